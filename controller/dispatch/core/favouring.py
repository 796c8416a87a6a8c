"""Priority that an admin has given for a time, and its reflection in the engines."""

from collections.abc import Iterator, Mapping

from controller.dispatch.core.board import Board, RecordKey
from controller.dispatch.core.errands import AskPriorities, Errand, SetPriorities
from controller.dispatch.core.records import PriorityRecord, RaisedRecord
from controller.model.jobs import Job

JOBS_AT_ONCE = 500


def give(board: Board, subject: str, until_epoch_s: float | None, given_by: str) -> None:
    """None ends it."""
    record = PriorityRecord(subject, until_epoch_s, given_by) if until_epoch_s else None
    board.changed[RecordKey("priority", "", subject)] = record
    board.priorities.pop(subject, None)
    board.priorities |= {subject: record} if record else {}


def favoured(board: Board) -> frozenset[tuple[str, str]]:
    """Users, each with the name of one job, or with nothing for all of theirs."""
    users = {(subject.removeprefix("user "), "") for subject in board.priorities if subject.startswith("user ")}
    graphs = (progress for graph, progress in board.active.items() if f"graph {graph.id}" in board.priorities)
    return frozenset(users | {(run.owner, tag) for progress in graphs for tag, run in progress.runs.items()})


class Favouring:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._done_for: dict[str, object] = {}  # by cluster: the reading and the favours
        self._beyond_us: set[tuple[str, str]] = set()

    def errands(self) -> Iterator[Errand]:
        board = self._board
        for record in [own for own in board.priorities.values() if own.until_epoch_s <= board.epoch_s]:
            give(board, record.subject, None, "")
        if not (board.priorities or board.raised):
            self._beyond_us.clear()
            return
        wanted = favoured(board)
        for cluster, view in board.views.items():
            is_busy = any((kind, cluster, "") in board.lanes for kind in (AskPriorities, SetPriorities))
            if is_busy or view.engine_error or not view.snapshot or board.setback(("priority", cluster)):
                continue
            if self._done_for.get(cluster) != (view.read_at, wanted):
                jobs = {job.id: job for job in view.snapshot.jobs if {(job.user, ""), (job.user, job.name)} & wanted}
                self._beyond_us = {key for key in self._beyond_us if key[0] != cluster or key[1] in jobs}
                if errand := self._next(cluster, jobs):
                    yield errand
                else:
                    self._done_for[cluster] = view.read_at, wanted

    def _next(self, cluster: str, jobs: Mapping[str, Job]) -> Errand | None:
        raised = [record for record in self._board.raised.values() if record.cluster == cluster]
        if over := [record for record in raised if record.job_id not in jobs][:JOBS_AT_ONCE]:
            return SetPriorities(cluster, "", {record.job_id: record.former for record in over}, is_raising=False)
        if noted := [record for record in raised if not record.is_raised][:JOBS_AT_ONCE]:
            return SetPriorities(cluster, "", {record.job_id: record.former for record in noted}, is_raising=True)
        known = self._beyond_us | self._board.raised.keys()
        new = [job for job in jobs.values() if job.waiting_tasks and (cluster, job.id) not in known]
        return AskPriorities(cluster, "", new[:JOBS_AT_ONCE]) if new else None

    def take_formers(self, errand: AskPriorities, formers: Mapping[str, str]) -> None:
        for job in errand.jobs:
            if job.id in formers:
                self._keep(errand.cluster, job.id, RaisedRecord(errand.cluster, job.id, formers[job.id]))
            else:
                self._beyond_us.add((errand.cluster, job.id))

    def take_change(self, errand: SetPriorities) -> None:
        for job_id, former in errand.formers.items():
            raised = RaisedRecord(errand.cluster, job_id, former, is_raised=True)
            self._keep(errand.cluster, job_id, raised if errand.is_raising else None)

    def _keep(self, cluster: str, job_id: str, record: RaisedRecord | None) -> None:
        board = self._board
        board.changed[RecordKey("raised", cluster, job_id)] = record
        board.raised.pop((cluster, job_id), None)
        board.raised |= {(cluster, job_id): record} if record else {}
