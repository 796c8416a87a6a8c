"""One engine's soak: a stretch with `kill -9`, a longer one that one daemon lives through, and a calm."""

import contextlib
import os
import shutil
import signal
import sqlite3
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.lab.bmc import write_script
from tests.lab.daemon import LabDaemon
from tests.lab.hosts import children_of
from tests.lab.mariadb import MariaDb
from tests.soak import judging, outages, plan, usage
from tests.support import wait_for

SHARE_WITH_KILLS = 0.4
LONGEST_GAP_S = 60
LONGEST_AIM_S = 15
CALM_S = 400
_LOGS = "gridnap.*", "home/soak-*", "state/state.sqlite*"


def _has_come(condition, timeout_s, every_s=0.5):
    try:
        return wait_for(condition, timeout_s, every_s=every_s)
    except AssertionError:
        return False


def _counted(states):
    return ", ".join(f"{count} {state}" for state, count in Counter(states).most_common())


class Soak:
    def __init__(self, lab, seed):
        self.lab, self.daemon = lab, LabDaemon(lab)
        self.database = MariaDb(lab.folder / "ledger-db", 3307, lab.launch)
        self.rounds = plan.rounds(seed, list(lab.nodes))
        self.submitted, self.samples, self.faults = {}, [], Counter()
        self.began_s = time.monotonic()
        # By a name of ours, since OAR gives a job a new id if it could not reach the node.
        self.script = lab.folder / "home/work"
        notes = lab.folder / "home/soak"
        write_script(self.script, f'echo "$1=$(date +%s)" >>{notes}-starts; sleep "$2" && echo "$1" >>{notes}-ends')
        self.daemon.configure(
            self.daemon.by_command(extra='boot_timeout = "2m"'),
            top=f'database = "{self.database.url}"\ndatabase_password_file = "{self.database.password_file}"',
            idle='"4s"',
            poll='"2s"',
            # An engine may set a node aside that was cut off, and leave it so.
            repair='{ grace = "30s", return_nodes = true, clear_errors = true }',
        )

    def say(self, text):
        print(f"{self.lab.engine} {time.monotonic() - self.began_s:4.0f} s  {text}", flush=True)

    def run(self, seconds):
        """Returns what is wrong. A short one runs over, until it has had every kind of fault."""
        self.daemon.start()
        began_s = time.monotonic()
        while time.monotonic() < began_s + seconds * SHARE_WITH_KILLS:
            self._play(next(self.rounds), with_kill=True)
        self._use_every_node("warm-up")  # thread pools grow to the most that they are asked for at once
        with usage.measuring(children_of(self.daemon.process.pid)[0], self.samples):
            while time.monotonic() < began_s + seconds or not all(self.faults[kind] for kind in plan.OUTAGES):
                self._play(next(self.rounds), with_kill=False)
            states = self._calm()
        self.daemon.cli("release")
        _has_come(lambda: not self.lab.traces(), CALM_S, every_s=2)
        status = self.daemon.stop()
        return [*self._judge(states), *([f"the daemon's exit status was {status}"] if status else [])]

    def _play(self, round_, *, with_kill):
        assert self.daemon.process.poll() is None, "the daemon has ended by itself"
        _has_come(lambda: self._states().count("asleep") >= round_.sleepers, LONGEST_GAP_S)
        self._submit(round_.jobs)
        time.sleep(round_.outage_after_s)  # these are the workload's own pace, not waits
        self.say(f"{round_.outage}, with nodes {_counted(self._states())}")
        with self._outage(round_):
            end_s = time.monotonic() + round_.outage_s
            if round_.outage != plan.MASTER:
                self._submit(round_.late_jobs)
            if with_kill:
                self._kill(round_.kill_at_state)
            time.sleep(max(end_s - time.monotonic(), 0))
            if round_.outage in (plan.STOPPED, plan.FROZEN):
                wait_for(self._waiting_rows, every_s=0.5)
        self.faults[round_.outage] += 1

    def _outage(self, round_):
        if round_.outage == plan.CUT:
            return outages.cut_off(self.lab, max([round_.node, *self.lab.nodes], key=self.lab.room.is_on))
        if round_.outage == plan.MASTER:
            return outages.master_away(self.lab)
        return self.database.frozen() if round_.outage == plan.FROZEN else outages.stopped(self.database)

    def _kill(self, at_state):
        _has_come(lambda: at_state in self._states(), LONGEST_AIM_S, every_s=0.2)
        states = self._states()
        assert self.daemon.stop(signal.SIGKILL) != 0
        self.say(f"{plan.KILL}, with nodes {_counted(states)}")
        self.faults[plan.KILL] += 1
        self.daemon.start()

    def _submit(self, jobs):
        for job in jobs:
            self.lab.submit(f"{self.script} {job.name} {job.run_s}", job.node, job.node_count)
            self.submitted[job.name] = time.time()

    def _calm(self):
        """Each node must still wake, run a job and sleep again. Returns their states then."""
        self.say("the faults stop")
        self._use_every_node("last")
        return dict.fromkeys(self.lab.nodes, "unlisted") | self.daemon.states()

    def _use_every_node(self, name):
        self._submit([plan.Job(f"{name}-on-{node}", 0, node) for node in self.lab.nodes])
        _has_come(lambda: set(self.submitted) <= set(self._notes("ends")), CALM_S)
        _has_come(lambda: not self.lab.unfinished() and self.daemon.is_asleep(), CALM_S, every_s=2)

    def _states(self):
        return list(self.daemon.states().values())

    def _notes(self, kind):
        path = self.lab.folder / f"home/soak-{kind}"
        return path.read_text().split() if path.exists() else []

    def _starts(self):
        return [note.split("=") for note in self._notes("starts")]

    def _waits_s(self):
        return {name: int(epoch_s) - self.submitted[name] for name, epoch_s in self._starts() if name in self.submitted}

    def _waiting_rows(self):
        address = f"file:{self.daemon.state_dir}/state.sqlite?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as state:
            return state.execute("SELECT count(*) FROM outbox").fetchone()[0]

    def _switched_off(self):
        return [entry.node for entry in self.lab.room.log if entry.verb == "off"]

    def _judge(self, states):
        lab, query = self.lab, self.database.query
        halts = [row["node"] for row in query("SELECT node FROM actions WHERE action = 'halt'")]
        problems = [
            *judging.jobs(self.submitted, [name for name, _ in self._starts()], self._notes("ends")),
            *judging.waits(self._waits_s()),
            *judging.nodes(states, [node for node in lab.nodes if not lab.room.is_on(node)], lab.traces()),
            *judging.spans(query("SELECT * FROM node_spans")),
            *judging.lost_rows(self._switched_off(), halts, self._waiting_rows()),
            *judging.log(self.daemon.log.read_text()),
            *judging.coverage(self.faults, self._switched_off(), lab.nodes),
            *judging.level(self.samples),
        ]
        for table, columns in {
            "actions": "time_s, node, action, reason",
            "samples": "time_s",
            "boot_delays": "job_id",
        }.items():
            rows = query(f"SELECT {columns} FROM {table}")
            problems += judging.repeated_rows(table, [tuple(row.values()) for row in rows])
        return problems

    def print_figures(self):
        self.say(f"{len(self.submitted)} jobs, {len(self._notes('ends'))} ended; {len(self._switched_off())} sleeps")
        self.say(f"the longest wait of a job: {max(self._waits_s().values(), default=0):.0f} s")
        self.say(f"the machine's load over the last 15 minutes: {os.getloadavg()[2]:.1f}")
        self.say("faults: " + ", ".join(f"{count} {kind}" for kind, count in sorted(self.faults.items())))
        tables = "sessions", "node_spans", "actions", "boot_delays", "samples"
        counts = (f"{self.database.query(f'SELECT count(*) AS n FROM {name}')[0]['n']} {name}" for name in tables)
        self.say("ledger rows: " + ", ".join(counts))
        if len(self.samples) >= judging.LEAST_SAMPLES:
            self.say(f"the last daemon over {len(self.samples) * usage.EVERY_S:.0f} s (least early, least late, most):")
            most = map(max, zip(*self.samples, strict=True))
            for name, *figures in zip(judging.Usage._fields, *judging.early_and_late(self.samples), most, strict=True):
                self.say(f"  {name}: " + ", ".join(f"{figure:g}" for figure in figures))

    def keep_logs(self):
        kept = Path(tempfile.mkdtemp(prefix=f"gridnap-soak-{self.lab.engine}-"))
        for path in (*self.lab.engine_logs(), *(path for own in _LOGS for path in self.lab.folder.glob(own))):
            shutil.copy(path, kept / "-".join(path.relative_to(self.lab.folder).parts))
        (kept / "switchings").write_text("".join(f"{entry}\n" for entry in self.lab.room.log))
        (kept / "usage").write_text("".join(f"{sample}\n" for sample in self.samples))
        self.say(f"the logs are in {kept}")
