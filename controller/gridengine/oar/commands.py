"""Runs OAR's client programs, which select resources by SQL. Only numbers and our own words ever go into that."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands
from controller.gridengine.oar.output import MARK_PROPERTY, Resource, parse_resources
from controller.gridengine.unreadable import STRICT, Skipped
from controller.runner.local import Result

_NOTHING_SELECTED = 12
_CHANGED = re.compile(rb"^Set property | --> ", re.MULTILINE)
_WITH_SBIN = 'PATH=$PATH:/usr/sbin:/usr/local/sbin; exec "$@"'
# A property is a column. While PostgreSQL waits to add or drop one, it holds up every other use of the table, and so
# all of OAR. OAR 3 keeps that table in use for as long as an interactive job runs.
_IMPATIENT = "env", "PGOPTIONS=-c lock_timeout=1s"
_PYTHON_ERROR = re.compile(rb"^[\w.]+(?:Error|Exception): .*", re.MULTILINE)

ALIVE = "state = 'Alive' AND next_state = 'UnChanged'"
_JOBS_HOLDING = (
    "FROM assigned_resources a, jobs j WHERE a.assigned_resource_index = 'CURRENT'"
    " AND j.assigned_moldable_job = a.moldable_job_id AND j.state NOT IN ('Terminated', 'Error')"
)
ASSIGNED = f"resource_id IN (SELECT a.resource_id {_JOBS_HOLDING})"
# An admin's `-m on` changes nothing on a resource that an earlier release has closed, and shows only in the log.
IN_MAINTENANCE = (
    "EXISTS (SELECT 1 FROM resource_logs m WHERE m.resource_id = resources.resource_id"
    " AND m.attribute = 'maintenance' AND m.date_stop = 0 AND m.resource_log_id > (SELECT MAX(u.resource_log_id)"
    " FROM resource_logs u WHERE u.resource_id = resources.resource_id AND u.attribute = 'available_upto'))"
)


class Commands(EngineCommands):
    forced_variables: ClassVar = {"TZ": "UTC0"}  # the Gantt's range is given in local time

    def words_for(self, program: str) -> Sequence[str]:
        return ["/bin/sh", "-c", _WITH_SBIN, "sh", *(_IMPATIENT if program == "oarproperty" else ()), program]

    def output(self, program: str, *arguments: str) -> bytes:
        """Empty if an `--sql` selects nothing."""
        result = self._checked(program, *arguments)
        if result and program == "oarnodes" and not result.stdout.strip():
            raise GridnapError("oarnodes printed nothing, not even an empty list")
        return result.stdout if result else b""

    def select(self, condition: str, skipped: Skipped = STRICT) -> list[Resource]:
        return parse_resources(self.output("oarnodes", "-J", "--sql", condition), skipped)

    def change(self, condition: str, *changes: str) -> bool:
        """Changes only the resources that still meet the condition, which is our own text. False if none does."""
        result = self._checked("oarnodesetting", "--sql", condition, "--no-wait", *changes)
        # OAR 3 exits with 0 even if it has selected nothing, so only its word on what it has done counts.
        return result is not None and bool(_CHANGED.search(result.stdout))

    def _checked(self, program: str, *arguments: str) -> Result | None:
        result = self.run(program, *arguments)
        # After a database error OAR carries on, and exits as if it had found nothing.
        if result.status not in (0, _NOTHING_SELECTED) or b"DBD::" in result.stderr:
            raise GridnapError(f"{program} failed with {_complaint(result)}")
        return None if result.status else result


def _complaint(result: Result) -> str:
    if b"LockNotAvailable" in result.stderr:
        return "a lock timeout: the table of resources is in use, as it is for as long as any interactive job runs"
    # OAR 3 fails with a traceback, which ends in the cause.
    causes = _PYTHON_ERROR.findall(result.stderr)
    return (Result(result.status, b"", causes[-1]) if causes else result).complaint


def among(resources: Iterable[Resource]) -> str:
    return f"resource_id IN ({', '.join(str(resource.id) for resource in resources) or 'NULL'})"


def marked(part: str) -> str:
    return f"POSITION('{part}' IN {MARK_PROPERTY}) > 0"


def planned_before(epoch_s: float) -> str:
    return f"resource_id IN (SELECT r.resource_id {_jobs_planned('_visu', epoch_s)} AND j.queue_name <> 'besteffort')"


def reserved_before(epoch_s: float) -> str:
    return f"resource_id IN (SELECT r.resource_id {_jobs_planned('', epoch_s)} AND j.reservation <> 'None')"


def all_unused(resources: Iterable[Resource], until_epoch_s: float) -> str:
    """By the plan of the round under way, too."""
    own = among(resources)
    return (
        f"NOT EXISTS (SELECT 1 {_JOBS_HOLDING} AND a.{own})"
        f" AND NOT EXISTS (SELECT 1 {_jobs_planned('', until_epoch_s)} AND r.{own})"
    )


def _jobs_planned(suffix: str, epoch_s: float) -> str:
    return (
        f"FROM gantt_jobs_resources{suffix} r, gantt_jobs_predictions{suffix} p, moldable_job_descriptions m, jobs j"
        " WHERE r.moldable_job_id = m.moldable_id AND p.moldable_job_id = m.moldable_id"
        f" AND j.job_id = m.moldable_job_id AND j.state = 'Waiting' AND p.start_time <= {int(epoch_s)}"
    )
