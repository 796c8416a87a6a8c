"""An OAR server that answers the real adapter's oarnodesetting. Absent kills a job, and so does a silent Alive node."""

import functools
import json
import re
import sqlite3

from controller.gridengine.oar.commands import IN_MAINTENANCE
from controller.gridengine.oar.engine import Oar
from controller.gridengine.oar.output import GanttEntry, ListedJob, parse_resources
from controller.gridengine.oar.state import ClusterState, to_snapshot
from controller.gridengine.protocol import WHOLE_NODE
from tests.campaign.fate import START_EPOCH_S
from tests.campaign.master import Master

FOR_EVER = 2147483646
_COLUMNS = "resource_id", "state", "next_state", "drain", "available_upto", "last_available_upto", "gridnap"
_DATABASE = sqlite3.connect(":memory:")


@functools.cache
def _holds(condition, values, is_unused):
    condition = re.sub(r"POSITION\(('\w+') IN (\w+)\)", r"instr(\2, \1)", condition.replace(IN_MAINTENANCE, "0"))
    condition = re.sub(r"NOT EXISTS .*", str(int(is_unused)), condition)
    row = ", ".join(f"? AS {column}" for column in _COLUMNS)
    return bool(_DATABASE.execute(f"SELECT 1 FROM (SELECT {row}) WHERE {condition}", values).fetchall())


@functools.cache
def _resource(items):
    return parse_resources(json.dumps([dict(items)]).encode())[0]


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
        return [self._master.resource(node)]


class OarMaster(Master):
    queues = tuple(WHOLE_NODE)

    def __init__(self, fate, room):
        super().__init__(fate, room)
        self.rows = {
            name: dict(zip(_COLUMNS, (number, "Alive", "UnChanged", "NO", FOR_EVER, 0, ""), strict=True))
            | {"network_address": name}
            for number, name in enumerate(self.machines, start=1)
        }
        self._round_ends_at = 0.0
        self._launches = []  # that the round under way has decided on

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def resource(self, name):
        return _resource(tuple(self.rows[name].items()))

    def closed_queues(self, name):
        return () if _is_open(self.rows[name]) else WHOLE_NODE

    def marked_queues(self, name):
        """An admin's switch is never ours, so no mark excuses undoing it."""
        return ()

    def is_marked(self, name):
        return bool(self.rows[name]["gridnap"])

    def takes_jobs(self, name):
        row = self.rows[name]
        return _is_open(row) and "Alive" in (row["state"], row["next_state"]) and row["next_state"] != "Absent"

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
                self.fate.require(row["state"] == "Alive" or not self.machines[name].job, f"rule 1: {name} set Absent")
        self._plan()
        self._round_ends_at = self.fate.after(0, 5)

    def _plan(self):
        usable = [name for name, row in self.rows.items() if _is_open(row) and not self.machines[name].job]
        usable.sort(key=lambda name: self.rows[name]["state"] != "Alive")
        self._launches = []
        for job in self.jobs:
            job.plan = tuple(usable[: job.width]) if len(usable) >= job.width and not job.nodes else ()
            usable = usable[len(job.plan) :]
            if job.plan and all(self.rows[name]["state"] == "Alive" for name in job.plan):
                self._launches.append(job)

    def snapshot(self):
        epoch_s, jobs, gantt = START_EPOCH_S + self.fate.now, [], {}
        for job in self.jobs:
            state, hosts = "Running" if job.nodes else "Waiting", job.nodes or job.plan
            ids = tuple(self.rows[name]["resource_id"] for name in hosts)
            facts = job.nodes, ids if job.nodes else (), frozenset(), (), False, job.submitted_epoch_s, "", "", ""
            jobs.append(ListedJob(job.id, "job", "alice", "default", state, *facts))
            if hosts:
                gantt[job.id] = GanttEntry(job.id, "job", "alice", state, self.host_epoch_s(), hosts, ids)
        return to_snapshot(ClusterState(epoch_s, [self.resource(name) for name in self.rows], jobs, gantt))

    def maintenance_on(self, name):
        row = self.rows[name]
        self.fate.tell(f"admin: oarnodesetting -h {name} -m on")
        row["last_available_upto"] = row["available_upto"] or row["last_available_upto"]
        row["available_upto"], row["next_state"] = 0, "Absent"

    def maintenance_off(self, name):
        row = self.rows[name]
        self.fate.tell(f"admin: oarnodesetting -h {name} -m off")
        row["available_upto"], row["next_state"] = row["last_available_upto"], "Alive"

    def disable(self, name, queues):
        row = self.rows[name]
        if not row["available_upto"]:
            return set()
        is_parked = (row["state"], row["next_state"], row["drain"]) == ("Absent", "UnChanged", "NO")
        if is_parked and self.fate.chance.random() < 0.5:
            self.maintenance_on(name)
            return set(queues)
        was_drained, self.rows[name]["drain"] = self.rows[name]["drain"] == "YES", "YES"
        return set() if was_drained else set(queues)

    def enable(self, name, queues):
        """Their own drain or maintenance; or else all that gridnap has done."""
        row = self.rows[name]
        if row["drain"] == "YES":
            row["drain"] = "NO"
        elif not row["available_upto"]:
            if row["gridnap"] and row["last_available_upto"] != 1:  # too soon for `-m off`, so back to standby
                row["available_upto"] = row["last_available_upto"]
            else:
                self.maintenance_off(name)
        elif self.machines[name].runs:
            row["available_upto"], row["next_state"] = FOR_EVER, "Alive"

    # The adapter's commands

    def change(self, condition, *changes):
        name = list(self.rows)[int(re.match(r"resource_id IN \((\d+)\)", condition)[1]) - 1]
        row = self.rows[name]
        with self.command("oarnodesetting", name, *changes):
            is_unused = not any(name in (job.nodes or job.plan) for job in self.jobs)
            if not _holds(condition, tuple(row[column] for column in _COLUMNS), is_unused):
                self.fate.tell("  which selects nothing")
                return False
            for flag, value in zip(changes[::2], changes[1::2], strict=True):
                setting = {"--state": f"next_state={value}", "--drain": "drain=YES"}.get(flag, value)
                key, _, text = setting.partition("=")
                row[key] = int(text) if text.isdigit() else text
            return True
