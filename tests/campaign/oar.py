"""An OAR server that answers the real adapter's oarnodesetting. Absent kills a job, and so does a silent Alive node."""

import collections
import functools
import json
import re
import sqlite3

from controller.gridengine.oar.commands import IN_MAINTENANCE
from controller.gridengine.oar.engine import Oar
from controller.gridengine.oar.output import GanttEntry, ListedJob, parse_resources
from controller.gridengine.oar.state import ClusterState, to_snapshot
from controller.gridengine.protocol import WHOLE_NODE
from tests.campaign.fate import POLL_S, START_EPOCH_S
from tests.campaign.master import Master, fit

FOR_EVER = 2147483646
MISSED_AFTER_S = 60.0
IDS_PER_NODE = 10
_COLUMNS = "resource_id", "state", "next_state", "drain", "available_upto", "last_available_upto", "gridnap"
_DATABASE = sqlite3.connect(":memory:")


@functools.cache
def _holds(condition, values, is_unused):
    condition = re.sub(r"POSITION\(('\w+') IN (\w+)\)", r"instr(\2, \1)", condition.replace(IN_MAINTENANCE, "0"))
    condition = re.sub(r"NOT EXISTS .*", str(int(is_unused)), condition)
    row = ", ".join(f"? AS {column}" for column in _COLUMNS)
    return bool(_DATABASE.execute(f"SELECT 1 FROM (SELECT {row}) WHERE {condition}", values).fetchall())


@functools.cache
def _resources(items, slots):
    row = dict(items)
    rows = [row | {"resource_id": row["resource_id"] + core} for core in range(slots)]
    return parse_resources(json.dumps(rows).encode())


def _is_open(row):
    is_in_maintenance = not row["available_upto"] and "Alive" not in (row["state"], row["next_state"])
    return row["drain"] == "NO" and not is_in_maintenance and not 0 < row["available_upto"] < START_EPOCH_S


class Adapter(Oar):
    def __init__(self, master, cluster):
        super().__init__(cluster, None)
        self._commands, self._master, self.answers = master, master, master.room.answers

    def read(self):
        snapshot = self._master.read()
        self._state = snapshot.detail
        return snapshot

    def _fetch(self, node):
        self._known(node)
        self._master.reach()
        return self._master.resources(node)


class OarMaster(Master):
    """All resources of a node are alike, so one row stands for them."""

    queues = tuple(WHOLE_NODE)

    def __init__(self, fate, room):
        super().__init__(fate, room)
        self.rows = {
            name: dict(zip(_COLUMNS, (number * IDS_PER_NODE, "Alive", "UnChanged", "NO", FOR_EVER, 0, ""), strict=True))
            | {"network_address": name}
            for number, name in enumerate(self.machines, start=1)
        }
        self._round_ends_at = 0.0
        self._launches = []  # that the round under way has decided on

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def resources(self, name):
        return _resources(tuple(self.rows[name].items()), self.slots)

    def closed_queues(self, name):
        return () if _is_open(self.rows[name]) else WHOLE_NODE

    def is_marked(self, name):
        return bool(self.rows[name]["gridnap"])

    def takes_jobs(self, name):
        row = self.rows[name]
        return _is_open(row) and "Alive" in (row["state"], row["next_state"]) and row["next_state"] != "Absent"

    def is_dropped(self, name):
        return self.rows[name]["state"] == "Suspected"

    def calls(self, name):
        row = self.rows[name]
        return "Alive" in (row["state"], row["next_state"]) and not self.machines[name].runs

    def lose_jobs(self, name):
        super().lose_jobs(name)
        self.rows[name]["state"] = "Suspected"
        self.fate.tell(f"OAR suspects {name}")

    def schedule(self):
        """A round launches what it planned at its start, and only then are changes of state applied."""
        if self.fate.now < self._round_ends_at:
            return
        for job in self._launches:
            self.grant(job, job.plan)
            self.start(job)
        for name, row in self.rows.items():
            if row["next_state"] != "UnChanged":
                row["state"], row["next_state"] = row["next_state"], "UnChanged"
                is_harmless = row["state"] == "Alive" or not self.machines[name].jobs
                self.fate.require(is_harmless, f"rule 1: {name} is set Absent under a job")
            machine = self.machines[name]
            is_missed = machine.is_broken and self.fate.now > machine.silent_since + MISSED_AFTER_S
            if is_missed and row["state"] == "Alive":
                self.lose_jobs(name)
        self._plan()
        self._round_ends_at = self.fate.after(0, 5)

    def _plan(self):
        self._launches = []
        if not (waiting := [job for job in self.jobs if not job.nodes]):
            return
        usable = self.free_slots(name for name, row in self.rows.items() if _is_open(row) and not self.is_dropped(name))
        free = dict(sorted(usable.items(), key=lambda item: self.rows[item[0]]["state"] != "Alive"))
        for job in waiting:
            job.plan = fit(job, free)
            if job.plan and all(self.rows[name]["state"] == "Alive" for name in job.plan):
                self._launches.append(job)

    def snapshot(self):
        jobs, gantt, taken = [], {}, collections.Counter()
        for job in self.jobs:
            state, hosts = "Running" if job.nodes else "Waiting", job.nodes or job.plan
            firsts = [self.rows[name]["resource_id"] + taken[name] for name in hosts]
            ids = tuple(first + core for first in firsts for core in range(job.share))
            taken.update(dict.fromkeys(hosts, job.share))
            facts = job.nodes, ids if job.nodes else (), frozenset(), (), False, job.submitted_epoch_s, "", "", ""
            jobs.append(ListedJob(job.id, "job", "alice", "default", state, *facts))
            if hosts:
                gantt[job.id] = GanttEntry(job.id, "job", "alice", state, self.host_epoch_s(), hosts, ids)
        resources = [resource for name in self.rows for resource in self.resources(name)]
        return to_snapshot(ClusterState(START_EPOCH_S + self.fate.now, resources, jobs, gantt))

    def maintenance_on(self, name):
        row = self.rows[name]
        self.fate.tell(f"admin: oarnodesetting -h {name} -m on")
        row["last_available_upto"] = row["available_upto"] or row["last_available_upto"]
        row["available_upto"], row["next_state"] = 0, "Absent"
        self.note_disable(name, self.queues)

    def maintenance_off(self, name):
        row = self.rows[name]
        self.fate.tell(f"admin: oarnodesetting -h {name} -m off")
        row["available_upto"], row["next_state"] = row["last_available_upto"], "Alive"
        began_at = min(self.disables[name].values(), default=self.fate.now)
        self.disables[name] = {}
        # It sets a node Alive, up or not. Only a daemon that has seen the `-m on` can have made that harmless.
        is_hindered = self.fate.is_hindered(since=began_at) or self.fate.is_hindered(name, since=began_at)
        if self.takes_jobs(name) and (is_hindered or self.fate.now < began_at + 3 * POLL_S):
            self.opened_at[name] = self.fate.now

    def disable(self, name, queues):
        row = self.rows[name]
        is_parked = (row["state"], row["next_state"]) == ("Absent", "UnChanged")
        if self.disables[name]:
            return
        if is_parked and self.fate.chance.random() < 0.5:
            self.maintenance_on(name)
        else:
            row["drain"] = "YES"
            self.note_disable(name, queues)

    def enable(self, name):
        row = self.rows[name]
        if row["drain"] == "YES":
            row["drain"], self.disables[name] = "NO", {}
        elif not row["available_upto"]:
            self.maintenance_off(name)

    def force_open(self, name):
        self.enable(name)
        if not self.takes_jobs(name) or self.is_dropped(name):
            self.rows[name] |= {"available_upto": FOR_EVER, "next_state": "Alive"}
            self.opened_at[name] = self.fate.now

    # The adapter's commands

    def change(self, condition, *changes):
        name = list(self.rows)[int(re.match(r"resource_id IN \((\d+)", condition)[1]) // IDS_PER_NODE - 1]
        row = self.rows[name]
        with self.command(name, "oarnodesetting", name, *changes):
            is_unused = not any(name in (job.nodes or job.plan) for job in self.jobs)
            if not _holds(condition, tuple(row[column] for column in _COLUMNS), is_unused):
                self.fate.tell("  which selects nothing")
                return False
            for flag, value in zip(changes[::2], changes[1::2], strict=True):
                setting = {"--state": f"next_state={value}", "--drain": "drain=YES"}.get(flag, value)
                key, _, text = setting.partition("=")
                row[key] = int(text) if text.isdigit() else text
            return True
