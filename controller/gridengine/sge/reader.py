"""Reads Grid Engine, with three commands for a poll however large the cluster is."""

import collections
import functools
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence

from controller import names
from controller.errors import GridnapError, NoAnswerError
from controller.garbage import uncollected
from controller.gridengine.commands import batches, succeeded
from controller.gridengine.parsing import while_parsing
from controller.gridengine.sge import binding, qconf, values, xml
from controller.gridengine.sge.commands import COMMON_FOLDER, Commands
from controller.gridengine.sge.job_details import JobDetails, parse_details
from controller.gridengine.sge.listing_reader import ListingReader
from controller.gridengine.sge.qhost import GLOBAL, parse_bound_topologies, parse_hosts
from controller.gridengine.sge.qrstat import AdvanceReservation, parse_record, split_records
from controller.gridengine.sge.qstat import JobEntry, Listing
from controller.gridengine.sge.questions import Questions
from controller.gridengine.sge.state import ClusterState, KnownJobs, to_snapshot
from controller.gridengine.unreadable import NO_ID, Skipped
from controller.model.jobs import JobState
from controller.model.snapshot import Snapshot

CONFIG_MAX_AGE_S = 60.0
QUICK_CONFIG_READ_S = 0.5  # a configuration that reads this fast is read again for every new job
DETAILS_MAX_AGE_S = 20.0  # `qalter -a` and `-tc` change nothing in the listing
UNCHANGED_DETAILS_MAX_AGE_S = 1800.0  # a busy version 9 may have answered from a copy that lacked the change
MAX_NEW_DETAILS = 2000  # jobs in one read
MAX_RENEWED_DETAILS = 200
DETAILS_IN_ONE_CALL = 200  # qmaster and qstat each hold the whole environments of so many
MAX_RESERVATIONS_ASKED_AGAIN = 200
MAX_UNSHOWN_OBJECTS = 200  # of one kind; more than that have a common cause
NAMES_IN_ONE_CALL = 1000
# `qconf -sss` names no master while the scheduler is away.
_SHOW_MASTERS = f'cd "{COMMON_FOLDER}" && cat act_qmaster && echo && cat shadow_masters'


class Reader:
    """Used by one thread at a time."""

    def __init__(self, commands: Commands, controlled: Sequence[str]) -> None:
        self._commands = commands
        self._controlled = controlled
        self._listings = ListingReader(commands)
        self._questions: Questions | None = None
        self._config: qconf.Configuration | None = None
        self._config_read_at = 0.0
        self._config_took_s = 0.0
        self._config_covers: set[object] = set()
        self._config_skipped = Skipped()
        self._details: dict[str, JobDetails] = {}
        self._details_read: dict[str, tuple[float, JobEntry]] = {}  # when, and how it was listed then; oldest first
        self._unchanged_jobs: set[str] = set()  # since their details were read, by the spool
        self._details_errors: dict[str, GridnapError] = {}
        self._garbling_jobs: set[str] = set()  # each has failed by itself, and would fail those read with it
        self._known_jobs = KnownJobs()
        self._schedule_interval_s = 0.0

    def read(self) -> Snapshot:
        skipped = Skipped()
        changed = self._listings.changed_jobs()
        self._unchanged_jobs = set() if changed is None else self._unchanged_jobs - changed
        listing = self._listings.read(self._schedule_interval_s, skipped)
        reports = parse_hosts(self._commands.output("qhost", "-xml", "-q", "-F"), skipped)
        config = self._current_config(listing)
        skipped.add(*self._config_skipped.values())
        if skipped.nodes:
            listing = _without_hosts(listing, skipped.nodes)
            skipped.require_some(listing.queues)
        reservations = self._read_reservations(skipped)
        self._renew_details(listing)
        for job, error in sorted(self._details_errors.items()):
            skipped.record(f"the details of job {job}", error, "it is matched without them")
        details, bound = dict(self._details), self._read_bound_topologies(listing)
        state = ClusterState(time.time(), listing, reports, details, reservations, config, self._controlled, bound)
        with while_parsing("Grid Engine's output"), uncollected:
            snapshot = to_snapshot(state, self._known_jobs)
        self._schedule_interval_s = snapshot.schedule_interval_s
        return skipped.reported_in(snapshot)

    def forget_config(self) -> None:
        """From any thread."""
        self._config_read_at = -math.inf

    def _read_bound_topologies(self, listing: Listing) -> dict[str, str]:
        """They matter only while one job that asks for binding waits and another runs."""
        bound = (entry for entry in listing.jobs if entry.request.binding and binding.requested(entry.request.binding))
        if len({bool(entry.host) for entry in bound}) < 2:
            return {}
        return parse_bound_topologies(self._commands.output("qhost", "-F", binding.TOPOLOGY).decode(errors="replace"))

    def _read_reservations(self, skipped: Skipped) -> list[AdvanceReservation]:
        ids = [number for number, _ in split_records(self._commands.output("qrstat", "-xml", "-u", "*"))]
        if not all(map(values.count, ids)):
            skipped.anywhere(f"reservation {NO_ID}", "its id is no number")
        ids = list(filter(values.count, ids))
        shown = collections.defaultdict(list)
        for batch in batches(ids, NAMES_IN_ONE_CALL):
            for number, record in self._show_reservations(batch) or ():
                shown[number].append(record)
        # A mail address can imitate another reservation. Asked for alone, the true one comes first.
        doubted = [number for number in ids if len(shown[number]) != 1]
        for count, number in enumerate(doubted):
            alone = self._show_reservations([number]) if count < MAX_RESERVATIONS_ASKED_AGAIN else None
            shown[number] = [record for own, record in (alone or ())[:1] if own == number]
            if not shown[number] and alone != []:
                skipped.anywhere(f"reservation {number}", "qrstat does not show it")
        reservations = [r for number in ids for record in shown[number] if (r := parse_record(record, skipped))]
        for reservation in reservations:
            if not reservation.granted:
                skipped.anywhere(f"reservation {reservation.id}", "it names no queue")
        return reservations

    def _show_reservations(self, ids: Sequence[str]) -> list[tuple[str, str]] | None:
        """None if qrstat has crashed, perhaps on one of them. Those that have ended meanwhile are left out."""
        result = self._commands.run("qrstat", "-xml", "-ar", ",".join(ids))
        if result.status == 0 or b"<ar_unknown>" in result.stdout:
            return split_records(result.stdout)
        if result.status == 1:
            raise GridnapError(f"qrstat -ar failed with {result.complaint}")
        return None

    def _current_config(self, listing: Listing) -> qconf.Configuration:
        waiting = [entry for entry in listing.jobs if entry.state is JobState.WAITING]
        named: set[object] = {(instance.queue, instance.host, instance.slots) for instance in listing.queues}
        requests = {id(entry.request): entry.request for entry in waiting}.values()  # like jobs share one
        named |= {name for request in requests for name in (request.pe, *request.resource_names)}
        started_at = time.monotonic()
        is_old = started_at - self._config_read_at > max(CONFIG_MAX_AGE_S, 20 * self._config_took_s)
        has_new_job = any(entry.id not in self._details_read for entry in waiting)
        is_cheap = self._config_took_s < QUICK_CONFIG_READ_S
        if self._config is None or is_old or not named <= self._config_covers or (has_new_job and is_cheap):
            skipped = Skipped()
            config = self._read_config(skipped)
            self._config = config.following(self._config) if self._config else config
            self._config_read_at, self._config_took_s = started_at, time.monotonic() - started_at
            self._config_covers, self._config_skipped = named, skipped
        return self._config

    def _read_config(self, skipped: Skipped) -> qconf.Configuration:
        questions = Questions(self._commands, self._questions)
        show, show_objects = questions.qconf, functools.partial(self._show_objects, questions, skipped)
        hosts = show_objects("host", "-sel", "-se", "hostname", GLOBAL)
        for host in hosts.keys() - {GLOBAL}:
            try:
                values.number(qconf.complex_values(hosts[host]).get("slots", "0"))
            except ValueError as error:
                skipped.node(host, f"in its slots, {error}")
        config = qconf.Configuration(
            complexes=qconf.parse_complexes(show("-sc"), skipped),
            queues=qconf.read_queues(show),
            hosts=hosts,
            host_groups=show_objects("host group", "-shgrpl", "-shgrp", "group_name"),
            pes=show_objects("parallel environment", "-spl", "-sp", "pe_name"),
            user_sets=show_objects("user set", "-sul", "-su", "name"),
            quota_sets=qconf.parse_quota_sets(show("-srqs"), skipped),
            scheduler=qconf.parse_table(show("-ssconf")),
            cluster=qconf.parse_table(show("-sconf")),
            masters=(*show("-sss").split(), *self._commands.shell(_SHOW_MASTERS).text.split()),
        )
        self._questions = questions
        return config

    def _show_objects(
        self, asked: Questions, skipped: Skipped, kind: str, list_flag: str, show_flag: str, name_key: str, *also: str
    ) -> dict[str, qconf.Table]:
        """qconf stops at the first that it cannot show, such as a host whose name no longer resolves."""
        tables: dict[str, qconf.Table] = {}
        unshown_count = 0
        left = list(batches([*also, *asked.qconf(list_flag).split()], NAMES_IN_ONE_CALL))
        while left:
            batch = left.pop(0)
            words = [word for name in batch for word in (show_flag, name)]
            # A host comes with its load values, so that answer is never the same twice.
            result = self._commands.run("qconf", *words) if kind == "host" else asked.run(*words)
            shown = qconf.parse_tables(result.text, name_key)
            if result.status == 0:
                tables |= shown
                continue
            error = GridnapError(f"qconf {show_flag} failed with {result.complaint}")
            if len(batch) > 1:
                # The last that it has shown may be cut short, or may have the complaint in it.
                done = min(max(len(shown) - 1, 0), len(batch) - 1)
                tables |= dict(list(shown.items())[:done])
                left[:0] = filter(None, [batch[done : done + 1], batch[done + 1 :]])
            elif batch[0] in (*also, *self._commands.qconf(list_flag).split()):  # which fails if qmaster is away
                unshown_count += 1
                if kind == "host" and batch[0] != GLOBAL:
                    skipped.node(batch[0], error)
                else:
                    skipped.record(f"{kind} {batch[0]}", error, "jobs are matched without it")
            if unshown_count > MAX_UNSHOWN_OBJECTS:
                raise error
        return tables

    def _renew_details(self, listing: Listing) -> None:
        now, read = time.monotonic(), self._details_read
        entries = {job: own[0] for job, own in listing.by_job.items()}
        for job in [job for job in read if job not in entries]:
            del read[job]
            self._details.pop(job, None)
            self._unchanged_jobs.discard(job)
        self._details_errors = {job: error for job, error in self._details_errors.items() if job in entries}
        self._garbling_jobs.intersection_update(self._details_errors)
        new = [
            job
            for job, entry in entries.items()
            if (job != NO_ID if job not in read else entry.state is JobState.WAITING and _differ(entry, read[job][1]))
        ]
        new += sorted(self._jobs_with_unknown_master(listing).difference(new, self._details_errors))
        wanted = [
            *new[:MAX_NEW_DETAILS],
            *itertools.islice(self._old_details(entries, set(new), now), MAX_RENEWED_DETAILS),
        ]
        apart = [job for job in wanted if job in self._garbling_jobs]
        together = [job for job in wanted if job not in self._garbling_jobs]
        errors: dict[str, GridnapError] = {}
        for jobs in (*batches(together, DETAILS_IN_ONE_CALL), *batches(apart, DETAILS_IN_ONE_CALL)):
            errors |= self._read_details(jobs)
        self._details_errors = {job: self._details_errors[job] for job in self._details_errors.keys() - wanted} | errors
        self._unchanged_jobs.update(wanted)
        for job in wanted:
            read.pop(job, None)
            read[job] = now, entries[job]

    def _old_details(self, entries: Mapping[str, JobEntry], but: set[str], now: float) -> Iterator[str]:
        """Those that may have changed come first."""
        expired = []
        for job, (read_at, _) in self._details_read.items():
            if now - read_at <= DETAILS_MAX_AGE_S:
                break
            if job in but or not (entries[job].state is JobState.WAITING or job in self._details_errors):
                continue
            if job not in self._unchanged_jobs or job in self._details_errors:
                yield job
            elif now - read_at > UNCHANGED_DETAILS_MAX_AGE_S:
                expired.append(job)
        yield from expired

    def _jobs_with_unknown_master(self, listing: Listing) -> set[str]:
        """The listing does not tell which of a job's hosts pays what was asked for its master task."""
        started = (entry for entry in listing.jobs if entry.granted_pe and entry.request.has_scoped_resources)
        return {e.id for e in started if e.id in self._details and not self._details[e.id].master_queue(e)}

    def _read_details(self, jobs: Sequence[str], splits_left: int = 12) -> dict[str, GridnapError]:
        """A job whose details cannot be had is matched without them, and costs the others nothing."""
        try:
            result = self._commands.run("qstat", "-xml", "-j", ",".join(jobs))
            if result.status == 1 or any(f"<{tag}".encode() in result.stdout[:200] for tag in xml.NO_ANSWER_TAGS):
                raise NoAnswerError(f"qstat -j failed with {result.complaint}")
            succeeded(result, "qstat -j")  # else it crashed, perhaps on one job
            self._details.update((own.id, own) for own in parse_details(result.stdout))
        except NoAnswerError:
            raise
        except GridnapError as error:
            if len(jobs) == 1:
                self._garbling_jobs.update(jobs)
            if len(jobs) == 1 or not splits_left:
                return dict.fromkeys(jobs, error)
            half = len(jobs) // 2
            first = self._read_details(jobs[:half], splits_left - 1)
            # Both halves bad would mean a command for every job; the second gets fewer tries then.
            return first | self._read_details(jobs[half:], 0 if first else splits_left - 1)
        return {}


def _without_hosts(listing: Listing, hosts: set[str]) -> Listing:
    index = names.HostIndex({instance.host for instance in listing.queues})
    listed = hosts | {index.find(host) for host in hosts}
    return Listing(tuple(instance for instance in listing.queues if instance.host not in listed), listing.jobs)


def _differ(entry: JobEntry, earlier: JobEntry) -> bool:
    return entry.engine_state != earlier.engine_state or entry.request != earlier.request
