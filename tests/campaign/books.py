"""Whether the ledger's rows add up, and agree with what truly happened."""

import collections
import itertools
import json
import math

from controller.model.history import JOULES_PER_KWH
from tests.campaign.sites import IDLE_WATTS, OFF_WATTS

LONGEST_UNNOTICED_S = 200.0  # a sleeper that someone switches on is probed every 30 polls
LONGEST_UNSEEN_START_S = 20.0
BLURRING_FAULTS = "clock step", "state restored", "slow reading"


class Books:
    def __init__(self, referee):
        self.referee, self.fate, self.host, self.machines = referee, referee.fate, referee.host, referee.machines
        self._latest = {}  # each node's span
        self._unnoticed_s = collections.Counter()
        self._waits_s = collections.Counter()  # how long each job has truly gone without running

    def judge_span(self, span):
        require, site = self.fate.require, self.referee.site
        if self._latest.get(span.node) != (span.state, span.unconfirmed, span.saved_watts):
            is_held_off = span.state == "held" and span.watts == OFF_WATTS
            saves = (span.state in ("halting", "asleep", "waking") or is_held_off) and not site.is_dry_run
            is_right = span.saved_watts == 0 or (saves and math.isclose(span.saved_watts, IDLE_WATTS - span.watts))
            require(is_right, f"ledger: a false saving is booked for {span.node}")
            if span.state == "asleep":
                require(span.watts == OFF_WATTS, f"ledger: {span.node} is booked as asleep at other watts")
                require(span.unconfirmed or site.reads_power, f"ledger: nothing confirms the sleep of {span.node}")
        self._latest[span.node] = span.state, span.unconfirmed, span.saved_watts

    def advance(self, elapsed_s):
        """No saving is booked for long on a node that runs."""
        fate = self.fate
        for job in self.host.master.jobs:
            self._waits_s[job.id] += 0.0 if job.has_started else elapsed_s
        if fate.is_hindered():
            self._unnoticed_s.clear()
        for name, (state, _, saved_watts) in self._latest.items():
            is_saving = state == "asleep" or (state == "held" and saved_watts)
            if not is_saving or not self.machines[name].serves or fate.is_hindered(name):
                self._unnoticed_s[name] = 0.0
            else:
                self._unnoticed_s[name] += elapsed_s
                fate.require(self._unnoticed_s[name] < LONGEST_UNNOTICED_S, f"ledger: {name} runs, booked as asleep")

    def balance(self):
        """Just after a checkpoint."""
        fate, require, process = self.fate, self.fate.require, self.host.process
        spans, delays = collections.defaultdict(list), collections.Counter()
        rows = list(map(json.loads, self.host.disk.outbox.values()))
        checkpoints_s = {row["run"]: row["values"]["end_s"] for row in rows if row["table"] == "checkpoints"}
        for row in rows:
            if row["table"] == "node_spans":
                end_s = checkpoints_s[row["run"]] if row["values"]["is_steady"] else row["values"]["end_s"]
                spans[row["values"]["node"]].append(row["values"] | {"run": row["run"], "end_s": end_s})
            elif row["table"] == "boot_delays":
                delays[row["run"], row["values"]["job_id"]] += 1
                longest_s = fate.now + self.host.skipped_s  # across a restart, a step forward is time gone by
                require(0 <= row["values"]["delay_s"] <= longest_s, f"ledger: a boot delay is absurd; {row}")
                self._judge_delay(row["values"])
        require(set(delays.values()) <= {1}, "ledger: a job's boot delay is booked twice")
        for name in self.machines:
            self._judge_node(name, spans[name])
        last = [span for own in spans.values() for span in own if span["run"] == process.key]
        (shown,) = process.status["clusters"]
        for column, total in ("watts", "used_kwh"), ("saved_watts", "saved_kwh"):
            joules = sum(span[column] * _length_s(span) for span in last)
            is_equal = math.isclose(joules, shown[total] * JOULES_PER_KWH, rel_tol=1e-6, abs_tol=1)
            require(is_equal, f"ledger: {column} do not add up")

    def _judge_delay(self, row):
        fate = self.fate
        if not any(fate.struck[fault] for fault in BLURRING_FAULTS):
            is_true = row["delay_s"] <= self._waits_s[row["job_id"]] + LONGEST_UNSEEN_START_S
            fate.require(is_true, f"ledger: a boot delay is longer than the job's whole wait; {row}")

    def _judge_node(self, name, spans):
        fate, require, process = self.fate, self.fate.require, self.host.process
        require(all(_length_s(span) >= 0 for span in spans), f"ledger: a span of {name} runs backward")
        # A small step of the clock forward cannot be told from time passing.
        most_s = fate.now + 30 * fate.struck["clock step"] + 1e-3
        require(sum(map(_length_s, spans)) <= most_s, f"ledger: {name} is overbooked")
        if not fate.struck["clock step"]:
            pairs = itertools.pairwise(sorted((span["start_s"], span["end_s"]) for span in spans))
            require(all(a[1] <= b[0] + 1e-3 for a, b in pairs), f"ledger: spans of {name} overlap")
        if not (fate.struck["clock step"] or fate.struck["daemon freezes"]):
            booked_s = sum(_length_s(span) for span in spans if span["run"] == process.key)
            require(abs(booked_s - (fate.now - self.host.started_at)) <= 1, f"ledger: {name} has a gap")


def _length_s(span):
    return span["end_s"] - span["start_s"]
