"""The SQL by which OAR's commands select resources. Only numbers and our own words ever go into it."""

from collections.abc import Iterable

from controller.gridengine.oar.output import MARK_PROPERTY, Resource

ALIVE = "state = 'Alive' AND next_state = 'UnChanged'"
_JOBS_HOLDING = (
    "FROM assigned_resources a, jobs j WHERE a.assigned_resource_index = 'CURRENT'"
    " AND j.assigned_moldable_job = a.moldable_job_id AND j.state NOT IN ('Terminated', 'Error')"
)
ASSIGNED = f"resource_id IN (SELECT a.resource_id {_JOBS_HOLDING})"
# An admin's `-m on` changes nothing on a resource that an earlier release has shelved, and shows only in the log.
IN_MAINTENANCE = (
    "EXISTS (SELECT 1 FROM resource_logs m WHERE m.resource_id = resources.resource_id"
    " AND m.attribute = 'maintenance' AND m.date_stop = 0 AND m.resource_log_id > (SELECT MAX(u.resource_log_id)"
    " FROM resource_logs u WHERE u.resource_id = resources.resource_id AND u.attribute = 'available_upto'))"
)


def among(resources: Iterable[Resource]) -> str:
    return f"resource_id IN ({', '.join(str(resource.id) for resource in resources) or 'NULL'})"


def marked(part: str) -> str:
    return f"POSITION('{part}' IN {MARK_PROPERTY}) > 0"


def planned_before(epoch_s: float) -> str:
    return f"resource_id IN (SELECT r.resource_id {_jobs_planned('_visu', epoch_s)} AND j.queue_name <> 'besteffort')"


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
