"""Reads Grid Engine, with three commands for a poll however large the cluster is."""

import math
import time
from collections.abc import Iterator, Sequence

from controller.errors import GridnapError, NoAnswerError
from controller.gridengine.parsing import understanding
from controller.gridengine.sge import qconf
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.details import JobDetails, parse_details
from controller.gridengine.sge.qhost import GLOBAL, parse_hosts
from controller.gridengine.sge.qrstat import AdvanceReservation, parse_reservations
from controller.gridengine.sge.qstat import JobEntry, Listing, parse_listing
from controller.gridengine.sge.state import ClusterState, KnownJobs, to_snapshot
from controller.model.jobs import JobState
from controller.model.snapshot import Snapshot

CONFIG_MAX_AGE_S = 60.0
QUICK_CONFIG_READ_S = 0.5  # a configuration that reads this fast is read again for every new job
DETAILS_MAX_AGE_S = 20.0  # `qalter -a` and `-tc` change nothing in the listing
MAX_NEW_DETAILS = 2000  # jobs in one read
MAX_RENEWED_DETAILS = 200
NAMES_IN_ONE_CALL = 1000  # over SSH a whole command is one argument, and Linux takes none beyond 128 KiB
# `qconf -sss` names no master while the scheduler is away.
_SHOW_MASTERS = (
    'cd "${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}/common" && cat act_qmaster && echo && cat shadow_masters'
)


class Reader:
    """Used by one thread at a time."""

    def __init__(self, commands: Commands, controlled: Sequence[str]) -> None:
        self._commands = commands
        self._controlled = controlled
        self._config: qconf.Configuration | None = None
        self._config_read_at = 0.0
        self._config_took_s = 0.0
        self._config_covers: set[object] = set()
        self._details: dict[str, JobDetails] = {}
        self._details_read: dict[str, tuple[float, object]] = {}  # job: when, and how it was listed then
        self._known_jobs: KnownJobs = {}

    def read(self) -> Snapshot:
        # -ext adds the project and drops the times; -urg brings the times back. -s overrides an sge_qstat file.
        listing = parse_listing(
            self._commands.output("qstat", "-xml", "-f", "-r", "-ext", "-urg", "-explain", "aE", "-u", "*", "-s", "a")
        )
        reports = parse_hosts(self._commands.output("qhost", "-xml", "-q", "-F"))
        reservations = self._read_reservations()
        config = self._current_config(listing)
        warnings = self._renew_details(listing)
        state = ClusterState(time.time(), listing, reports, dict(self._details), reservations, config, self._controlled)
        with understanding("Grid Engine's output"):
            return to_snapshot(state, warnings, self._known_jobs)

    def forget_config(self) -> None:
        """From any thread."""
        self._config_read_at = -math.inf

    def _read_reservations(self) -> list[AdvanceReservation]:
        summary = parse_reservations(self._commands.output("qrstat", "-xml", "-u", "*"))
        batches = _batches([reservation.id for reservation in summary])
        outputs = (self._commands.output("qrstat", "-xml", "-ar", ",".join(ids)) for ids in batches)
        return [reservation for output in outputs for reservation in parse_reservations(output)]

    def _current_config(self, listing: Listing) -> qconf.Configuration:
        waiting = [entry for entry in listing.jobs if entry.state is JobState.WAITING]
        named: set[object] = {(instance.queue, instance.host, instance.slots) for instance in listing.queues}
        named |= {entry.request.pe for entry in waiting} | {name for e in waiting for name, _ in e.request.resources}
        started_at = time.monotonic()
        is_old = started_at - self._config_read_at > max(CONFIG_MAX_AGE_S, 20 * self._config_took_s)
        has_new_job = any(entry.id not in self._details_read for entry in waiting)
        is_cheap = self._config_took_s < QUICK_CONFIG_READ_S
        if self._config is None or is_old or not named <= self._config_covers or (has_new_job and is_cheap):
            config = self._read_config()
            self._config = config.following(self._config) if self._config else config
            self._config_read_at, self._config_took_s = started_at, time.monotonic() - started_at
            self._config_covers = named
        return self._config

    def _read_config(self) -> qconf.Configuration:
        show = self._commands.qconf

        def tables(list_flag: str, show_flag: str, name_key: str, *also: str) -> dict[str, qconf.Table]:
            batches = _batches([*also, *show(list_flag).split()])
            shown = (show(*(word for name in batch for word in (show_flag, name))) for batch in batches)
            return qconf.parse_tables("\n".join(shown), name_key)

        return qconf.Configuration(
            complexes=qconf.parse_complexes(show("-sc")),
            # Not by name: qconf reads queue names as expressions.
            queues=qconf.parse_tables(show("-sq", "*") if show("-sql") else "", "qname"),
            hosts=tables("-sel", "-se", "hostname", GLOBAL),
            host_groups=tables("-shgrpl", "-shgrp", "group_name"),
            pes=tables("-spl", "-sp", "pe_name"),
            user_sets=tables("-sul", "-su", "name"),
            quota_sets=qconf.parse_quota_sets(show("-srqs")),
            scheduler=qconf.parse_table(show("-ssconf")),
            cluster=qconf.parse_table(show("-sconf")),
            masters=(*show("-sss").split(), *self._commands.shell(_SHOW_MASTERS).text.split()),
        )

    def _renew_details(self, listing: Listing) -> list[str]:
        now = time.monotonic()
        entries: dict[str, JobEntry] = {}
        for entry in sorted(listing.jobs, key=lambda entry: entry.state is not JobState.WAITING):
            entries.setdefault(entry.id, entry)
        self._details = {job: details for job, details in self._details.items() if job in entries}
        read = self._details_read = {job: when for job, when in self._details_read.items() if job in entries}
        waiting = {job for job, entry in entries.items() if entry.state is JobState.WAITING}
        new = [job for job, e in entries.items() if job not in read or (job in waiting and read[job][1] != _look(e))]
        old = sorted((read[job][0], job) for job in waiting.difference(new) if now - read[job][0] > DETAILS_MAX_AGE_S)
        wanted = new[:MAX_NEW_DETAILS] + [job for _, job in old[:MAX_RENEWED_DETAILS]]
        warnings = self._read_details(wanted) if wanted else []
        read.update((job, (now, _look(entries[job]))) for job in wanted)
        return warnings

    def _read_details(self, jobs: list[str], splits_left: int = 12) -> list[str]:
        """A job whose details cannot be had is matched without them, and costs the others nothing."""
        try:
            result = self._commands.run("qstat", "-xml", "-j", ",".join(jobs))
            if result.status == 1 or b"<comunication_error" in result.stdout[:200]:
                raise NoAnswerError(f"qstat -j failed with {result.complaint}")
            if result.status != 0:  # it crashed, perhaps on one job
                raise GridnapError(f"qstat -j failed with {result.complaint}")
            self._details.update((details.id, details) for details in parse_details(result.stdout))
        except NoAnswerError:
            raise
        except GridnapError as error:
            if len(jobs) == 1 or not splits_left:
                return [f"cannot read the details of job {', '.join(jobs[:5])}: {error}"]
            half = len(jobs) // 2
            first = self._read_details(jobs[:half], splits_left - 1)
            # Both halves bad would mean a command for every job; the second gets fewer tries then.
            return first + self._read_details(jobs[half:], 0 if first else splits_left - 1)
        return []


def _batches(names: Sequence[str]) -> Iterator[Sequence[str]]:
    return (names[at : at + NAMES_IN_ONE_CALL] for at in range(0, len(names), NAMES_IN_ONE_CALL))


def _look(entry: JobEntry) -> object:
    return entry.engine_state, entry.request
