"""Hands work to one cluster's engine as its owner: the engine's words from a Submitter, said through the helper."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field, TypeAdapter

from controller.dispatch.asuser import client
from controller.dispatch.asuser.client import AsUserClient
from controller.dispatch.asuser.scripts import run_folder
from controller.errors import GridnapError
from controller.gridengine.registry import open_submitter
from controller.model.findings import Finding
from controller.model.jobs import Job
from controller.model.launching import Copy, Launch, LogPart, RunId, Shape, Submitted, Trace
from controller.model.snapshot import Snapshot
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings, Settings

STAGE_TIMEOUT_S = 24 * 3600.0
UNSTAGE_TIMEOUT_S = 3600.0
VERIFY_TIMEOUT_S = 5.0  # while a user waits for the answer
TIMEOUTS_PER_BATCH = 3  # a batch begins no submission later than so many engine timeouts after its start
_PLAIN_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,100}")
_JOB_ID = re.compile(r"[0-9][0-9A-Za-z_.]{0,63}")

_SUBMISSIONS = TypeAdapter(list[client.Submission])
_NOTES = TypeAdapter(list[client.Notes])
_ANSWER = TypeAdapter(client.Answer)
_LOG = TypeAdapter(client.Log)
_PATH: TypeAdapter[str] = TypeAdapter(Annotated[str, Field(pattern=r"^/[^\x00-\x1f]*$", max_length=4096)])
_NOTHING: TypeAdapter[None] = TypeAdapter(None)


class RealLauncher:
    def __init__(self, settings: Settings, cluster: ClusterSettings) -> None:
        self._submitter = open_submitter(cluster, settings.ssh_of(cluster))
        self._helper = AsUserClient(settings, cluster, self._submitter.variables)
        self._timeout_s = cluster.engine_timeout_s

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]:
        return self._submitter.queue_nodes(snapshot, pool)

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        return self._submitter.refusal(snapshot, pool, shape)

    def jobs_per_node(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Mapping[str, int] | None:
        return self._submitter.jobs_per_node(snapshot, pool, shape)

    def verify(self, user: str, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        for words, refusal in self._submitter.questions(snapshot, pool, shape):
            fields = {"words": words, "engine_timeout_s": VERIFY_TIMEOUT_S}
            answer = self._helper.call(user, "verify", _ANSWER, VERIFY_TIMEOUT_S, **fields)
            if cause := refusal(answer.status, answer.said):
                return client.printable(cause)
        return ""

    def submit(self, user: str, snapshot: Snapshot, launches: Sequence[Launch]) -> list[Submitted]:
        try:
            spool = self._helper.call(user, "locate", _PATH, self._timeout_s)
        except GridnapError as error:
            return [Submitted(error=str(error), is_unsent=True)] * len(launches)
        outcomes: dict[int, Submitted] = {}
        asked: dict[int, dict[str, object]] = {}
        for index, launch in enumerate(launches):
            run, pool, shape, script, files, _ = launch
            try:
                last_word = self._submitter.script_word(f"{spool}/{run_folder(run)}/script")
                words = [*self._submitter.submit_words(snapshot, pool, shape, launch.job_name), last_word]
                asked[index] = {"folder": run_folder(run), "words": words, "script": script, "files": dict(files)}
                asked[index]["limit_prefix"] = self._submitter.limit_prefix(words)
            except GridnapError as error:
                outcomes[index] = Submitted(error=str(error))
        if asked:
            within_s = TIMEOUTS_PER_BATCH * self._timeout_s
            fields = {"launches": list(asked.values()), "start_within_s": within_s}
            fields["needs_login"] = self._submitter.passes_on_limits
            answers = self._helper.call(user, "submit", _SUBMISSIONS, within_s + self._timeout_s, **fields)
            _require_one_each(answers, len(asked))
            outcomes.update(zip(asked, map(self._submitted, answers), strict=True))
        return [outcomes[index] for index in range(len(launches))]

    def _submitted(self, answer: client.Submission) -> Submitted:
        if answer.error or not answer.output:
            return Submitted(error=client.printable(answer.error))
        job_id = self._submitter.job_id(answer.output)
        if not _JOB_ID.fullmatch(job_id):
            return Submitted(error=f"the engine's answer names no job: {client.printable(answer.output)}")
        return Submitted(job_id)

    def look(self, user: str, runs: Sequence[RunId], fenced: Sequence[RunId] = ()) -> dict[RunId, Trace]:
        every = list(dict.fromkeys([*runs, *fenced]))
        fields = {"folders": list(map(run_folder, every)), "fenced": list(map(run_folder, fenced))}
        notes = self._helper.call(user, "look", _NOTES, self._timeout_s, **fields)
        _require_one_each(notes, len(every))
        return {run: note.trace() for run, note in zip(every, notes, strict=True) if note.claim != "no room"}

    def revoke(self, user: str, runs: Sequence[RunId]) -> None:
        self._helper.call(user, "revoke", _NOTHING, self._timeout_s, folders=list(map(run_folder, runs)))

    def cancel(self, user: str, job_ids: Sequence[str]) -> None:
        if not job_ids:
            return
        if odd := [job_id for job_id in job_ids if not _JOB_ID.fullmatch(job_id)]:
            raise GridnapError(f"{odd[0]!r} cannot be a job's id")
        words = self._submitter.cancel_words(job_ids)
        outcome = self._helper.call(user, "cancel", _ANSWER, self._timeout_s, words=words)
        if problem := self._submitter.cancel_error(outcome.status, outcome.said):
            raise GridnapError(f"{words[0]} failed with {client.printable(problem)}")

    def read_log(self, user: str, run: RunId, offset: int, most_bytes: int) -> LogPart:
        fields = {"folder": run_folder(run), "offset": offset, "most_bytes": most_bytes}
        return self._helper.call(user, "read_log", _LOG, self._timeout_s, **fields).part(most_bytes)

    def stage(self, user: str, key: str, copy: Copy) -> str:
        return self._helper.call(user, "stage", _PATH, STAGE_TIMEOUT_S, key=_name(key), host=copy.host, path=copy.path)

    def unstage(self, user: str, key: str) -> None:
        self._helper.call(user, "unstage", _NOTHING, UNSTAGE_TIMEOUT_S, key=_name(key))

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        return self._submitter.priorities(jobs)

    def raise_priority(self, formers: Mapping[str, str]) -> None:
        self._submitter.raise_priority(formers)

    def restore_priority(self, formers: Mapping[str, str]) -> None:
        self._submitter.restore_priority(formers)

    def check(self) -> list[Finding]:
        try:
            return self._helper.survey()
        except GridnapError as error:
            return [Finding(str(error))]


def _require_one_each(answers: Sequence[object], count: int) -> None:
    if len(answers) != count:
        raise GridnapError(f"gridnap-as-user gave {len(answers)} answers for {count} runs")


def _name(key: str) -> str:
    """Of a data set's folder."""
    return key if _PLAIN_KEY.fullmatch(key) else "_" + hashlib.sha256(key.encode(errors="replace")).hexdigest()
