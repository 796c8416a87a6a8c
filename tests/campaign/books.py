"""Whether the ledger's rows add up, and agree with what truly happened."""

import collections
import itertools
import json
import math

LONGEST_UNNOTICED_S = 330.0  # a sleeper that someone switches on is probed every 30 polls


class Books:
    def __init__(self, fate, host, machines):
        self.fate, self.host, self.machines = fate, host, machines
        self._unnoticed_s = dict.fromkeys(machines, 0.0)

    def watch(self, elapsed_s):
        """No saving is booked for long on a node that runs."""
        process = self.host.process
        if not self.host.is_awake or process.cluster.engine_error:
            return
        booked = {span.node for span in process.state["main"].meter.open_spans() if span.state == "asleep"}
        for name, machine in self.machines.items():
            self._unnoticed_s[name] = self._unnoticed_s[name] + elapsed_s if machine.runs and name in booked else 0.0
            self.fate.require(self._unnoticed_s[name] < LONGEST_UNNOTICED_S, f"ledger: {name} runs, booked as asleep")

    def balance(self):
        require, process = self.fate.require, self.host.process
        meter = process.state["main"].meter
        process.write(meter.open_spans())
        spans, delays = collections.defaultdict(list), collections.Counter()
        for row in map(json.loads, self.host.disk.outbox.values()):
            if row["table"] == "node_spans":
                spans[row["run"], row["values"]["node"]].append(row["values"])
            elif row["table"] == "boot_delays":
                delays[row["run"], row["values"]["job_id"]] += 1
                longest_s = self.fate.now + self.host.skipped_s  # across a restart, a step forward is time gone by
                require(0 <= row["values"]["delay_s"] <= longest_s, f"ledger: a boot delay is absurd; {row}")
        require(set(delays.values()) <= {1}, "ledger: a job's boot delay is booked twice")
        for (_, name), own in spans.items():
            require(all(span["start_s"] <= span["end_s"] for span in own), f"ledger: a span of {name} runs backward")
        for name in self.machines.keys() & {name for _, name in spans}:
            own = [span for (_, node), listed in spans.items() if node == name for span in listed]
            require(
                sum(span["end_s"] - span["start_s"] for span in own) <= self._most_s(), f"ledger: {name} overbooked"
            )
            if not self.fate.struck["clock step"]:
                pairs = itertools.pairwise(sorted((span["start_s"], span["end_s"]) for span in own))
                require(all(a[1] <= b[0] + 1e-3 for a, b in pairs), f"ledger: spans of {name} overlap")
        last = [span for (run, _), own in spans.items() if run == process.key for span in own]
        if not (self.fate.struck["clock step"] or self.fate.struck["daemon freezes"]):
            for name in process.cluster.nodes:
                booked_s = sum(span["end_s"] - span["start_s"] for span in last if span["node"] == name)
                require(abs(booked_s - (self.fate.now - process.started_at)) <= 5, f"ledger: {name} has a gap")
        for column, joules in (("watts", meter.used_joules), ("saved_watts", meter.saved_joules)):
            booked = sum(span[column] * (span["end_s"] - span["start_s"]) for span in last)
            require(math.isclose(booked, joules, rel_tol=1e-6, abs_tol=1), f"ledger: {column} do not add up")

    def _most_s(self):
        """A small step of the clock forward cannot be told from time passing."""
        return self.fate.now + 30 * self.fate.struck["clock step"] + 1e-3
