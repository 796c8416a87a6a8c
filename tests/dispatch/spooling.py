"""A simulated cluster that is a Launcher too. A command's line tells what it does: `takes=30 exits=1,0`, by its try."""

import collections
import dataclasses
import itertools
import re
from types import SimpleNamespace

from controller.errors import GridnapError
from controller.model.jobs import JobState, Tasks
from controller.model.launching import LogPart, Submitted, Trace
from controller.replay.logs.records import LoggedJob
from tests.simulation import FaultyCluster


class SpoolingCluster(FaultyCluster):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.launches, self.job_ids, self.claims = {}, {}, {}  # by tag
        self.tags = {}  # by job id
        self.starts = []  # the graph and the item of each script that has got its claim
        self.refusal_text = self.spool_error = ""
        self.hidden, self.held, self.staged, self.raised = set(), set(), {}, set()
        self.after_submit = lambda: None
        self._numbers, self._tries = itertools.count(1001), collections.Counter()

    def _start(self, job, now):
        if not super()._start(job, now):
            return False
        if tag := self.tags.get(job.id):
            self.running[job] = self.run_script(tag, self.launches[tag].script, now) + 1
        return True

    def run_script(self, tag, script, now):
        """Returns when it ends."""
        if tag in self.claims:
            return now
        key = tuple(tag.split("-")[2:4])
        takes, exits = (re.search(rf"\b{word}=([\d,]+)", script) for word in ("takes", "exits"))
        statuses = exits[1].split(",") if exits else ["0"]
        status, seconds = int(statuses[min(self._tries[key], len(statuses) - 1)]), int(takes[1]) if takes else 1
        self._tries[key] += 1
        self.starts.append((int(key[0]), key[1]))
        self.claims[tag] = SimpleNamespace(ends_at=now + seconds, trace=Trace(True, "n", 1, "exit", status, seconds))
        self.claims[tag].script = script
        return now + seconds

    def _listed(self, job):
        launch = self.launches.get(self.tags.get(job.id))
        listed = dataclasses.replace(super()._listed(job), name=launch.job_name if launch else "simulated")
        return dataclasses.replace(listed, tasks=(Tasks(JobState.HELD, 1),)) if job.id in self.held else listed

    def read(self):
        snapshot = super().read()
        return dataclasses.replace(snapshot, jobs=tuple(job for job in snapshot.jobs if job.id not in self.hidden))

    def jobs(self):
        return [*self.running, *self.waiting]

    def kill(self, job_id):
        """Outright, so its script notes nothing."""
        with self._present() as now:
            self.waiting = [job for job in self.waiting if job.id != job_id]
            for job in [job for job in self.running if job.id == job_id]:
                self.running[job] = now
                if (claim := self.claims.get(self.tags.get(job_id))) and claim.ends_at > now:
                    claim.ends_at = float("inf")

    # The launcher

    def queue_nodes(self, snapshot, pool):
        if pool.queue not in (None, "all.q"):
            raise GridnapError(f"there is no queue {pool.queue}")
        return {name: node.slots for name, node in snapshot.nodes.items()}

    def refusal(self, snapshot, pool, shape):
        return ""

    def jobs_per_node(self, snapshot, pool, shape):
        return None

    def verify(self, user, snapshot, pool, shape):
        return ""

    def submit(self, user, snapshot, launches):
        answers = []
        with self._present() as now:
            for launch in launches:
                tag = launch.run.tag
                if tag not in self.launches:
                    self.launches[tag] = launch
                    if not (self.refusal_text or self.is_away):
                        self.job_ids[tag] = job_id = str(next(self._numbers))
                        self.tags[job_id] = tag
                        self.waiting.append(LoggedJob(job_id, user, now, 1, launch.shape.slots))
                answers.append(
                    Submitted(self.job_ids.get(tag, ""), "" if tag in self.job_ids else self.refusal_text or "away")
                )
        self.after_submit()
        return answers

    def trace(self, tag, now):
        claim = self.claims.get(tag)
        return Trace() if claim is None else claim.trace if now >= claim.ends_at else Trace(True, "n")

    def look(self, user, runs, fenced=()):
        if self.spool_error:
            raise GridnapError(self.spool_error)
        with self._present() as now:
            for run in fenced:
                self.claims.setdefault(run.tag, SimpleNamespace(ends_at=now, trace=Trace(ending="fenced")))
            return {run: self.trace(run.tag, now) for run in (*runs, *fenced)}

    def cancel(self, user, job_ids):
        self._require_master()
        for job_id in job_ids:
            self.kill(job_id)

    def read_log(self, user, run, offset, most_bytes):
        text = f"<b>the log</b> of {user}'s try {run.number}\n"
        return LogPart(text[max(offset, 0) :], len(text), len(text), f"/spool/{run.tag}")

    def stage(self, user, key, copy):
        if copy.host == "dead":
            raise GridnapError("dead does not answer")
        self.staged[key] = copy
        return f"/spool/{key}"

    def unstage(self, user, key):
        self.staged.pop(key, None)

    def priorities(self, jobs):
        return {job.id: "0" for job in jobs}

    def raise_priority(self, formers):
        self.raised |= formers.keys()

    def restore_priority(self, formers):
        self.raised -= formers.keys()
