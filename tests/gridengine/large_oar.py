"""Made-up OAR 2 and OAR 3 clusters of any size, as the text that their commands would print."""

import io
import json
import random

from controller.gridengine.oar.config import HOOK_LINE
from controller.runner.local import Result
from tests.gridengine.large_plan import RUN_S, LargePlan
from tests.gridengine.large_sge import SLOTS
from tests.support import FIXTURES

_RESOURCE = json.loads((FIXTURES / "oar/idle/gantt.json").read_text())["resources"][0]
_PROPERTIES = "(desktop_computing = 'NO') AND drain='NO'"


class _LargeOar(LargePlan):
    """Each core is a resource."""

    def _resources(self):
        for core in range(SLOTS * len(self.names)):
            number = core // SLOTS
            name, is_asleep = self.names[number], number >= self.busy_count
            yield _RESOURCE | {
                "resource_id": core + 1,
                "core": core + 1,
                "cpu": core // 8 + 1,
                "cpuset": str(core % SLOTS),
                "network_address": name,
                "host": name,
                "state": "Absent" if is_asleep else "Alive",
                "state_num": 2 if is_asleep else 1,
                "last_job_date": self.began_epoch_s - number + (self.epoch_s - number) // 100,
                "gridnap": "ours%absent" if is_asleep else None,
            }

    def _planned(self, job):
        return {
            "job_name": f"job{job.number}",
            "user": job.user,
            "state": "Running" if job.is_running else "Waiting",
            "start_time": job.start_epoch_s,
            "walltime": RUN_S,
            "network_address": [self.names[number] for number in job.host_numbers],
            "resource_id": [core + 1 for core in job.cores],
        }

    def _listed(self, job):
        planned = self._planned(job)
        return {
            "Job_Id": job.number,
            "name": planned["job_name"],
            "owner": job.user,
            "queue": "default",
            "state": planned["state"],
            "reservation": "None",
            "submissionTime": self.began_epoch_s - 86400 + job.number // 2,
            "message": f"R={len(job.cores)},W=1:0:0,J=B,N=job{job.number} (Karma=0.000,quota_ok)",
            "properties": _PROPERTIES,
            "assigned_network_address": planned["network_address"] if job.is_running else [],
            "assigned_resources": planned["resource_id"] if job.is_running else [],
            "types": [],
            "dependencies": [],
        }

    def shell(self, script, *arguments):
        self.calls.append(("sh", "psql" in script))
        return Result(0, self.answer if "psql" in script else f"master\n{HOOK_LINE}\n".encode(), b"")


class LargeOar2(_LargeOar):
    def print(self):
        self.gantt = self.listing = b""  # so that two listings are never held at once
        plan = ((job.number, self._in_gantt(job)) for job in self.jobs())
        self.gantt = _joined(
            ['{\n   "dead_resources" : {},\n   "resources" : ['],
            self._pretty(((None, resource) for resource in self._resources()), depth=2),
            ['\n   ],\n   "jobs" : {'],
            self._pretty(plan, depth=2),
            ["\n   }\n}\n"],
        )
        jobs = ((job.number, self._in_listing(job)) for job in self.jobs())
        self.listing = _joined(["{"], self._pretty(jobs, depth=1), ["\n}\n"])

    def _pretty(self, records, depth):
        """As Perl prints them: a line for each value, and the keys in another order at each run."""
        outer, inner, keys = "\n" + "   " * depth, "\n" + "   " * (depth + 1), None
        encode = json.JSONEncoder(separators=(f",{inner}", " : ")).encode
        for place, (name, record) in enumerate(records):
            keys = keys or random.Random(self.epoch_s).sample(list(record), len(record))
            lead = "," * bool(place) + outer + (f'"{name}" : ' if name else "")
            yield f"{lead}{{{inner}{encode({key: record[key] for key in keys})[1:-1]}{outer}}}"

    def _in_gantt(self, job):
        return self._planned(job) | {
            "job_id": job.number,
            "network_address": [self.names[core // SLOTS] for core in job.cores],
            "queue_name": "default",
            "project": "default",
            "submission_time": self.began_epoch_s - 86400 + job.number // 2,
            "stop_time": job.start_epoch_s + RUN_S,
            "properties": _PROPERTIES,
            "job_type": "PASSIVE",
            "launching_directory": f"/home/{job.user}",
            "command": f"./simulate --case {job.number}",
        }

    def _in_listing(self, job):
        return self._listed(job) | {
            "array_id": job.number,
            "array_index": 1,
            "command": f"./simulate --case {job.number}",
            "launchingDirectory": f"/home/{job.user}",
            "stdout_file": f"OAR.job{job.number}.{job.number}.stdout",
            "stderr_file": f"OAR.job{job.number}.{job.number}.stderr",
            "jobType": "PASSIVE",
            "startTime": job.start_epoch_s * job.is_running,
            "resubmit_job_id": 0,
            "project": "default",
            "cpuset_name": None,
        }

    def run(self, program, *arguments, timeout_s=None):
        self.calls.append((program, *arguments[:2]))
        shown = {("-V",): b"OAR version : 2.5.9\n", ("-J", "-g"): self.gantt, ("-J",): self.listing}
        return Result(0, shown[arguments[:2]], b"")


class LargeOar3(_LargeOar):
    def print(self):
        self.answer = b""
        self.answer = _joined(
            ['{"resources" : ['],
            _with_commas(map(json.JSONEncoder(separators=(",", ":")).encode, self._resources())),
            ['], "jobs" : { '],
            _with_commas(f'"{job.number}" : {json.dumps(self._planned(job))}' for job in self.jobs()),
            [" }}\0{ "],
            _with_commas(f'"{job.number}" : {json.dumps(self._in_answer(job))}' for job in self.jobs()),
            [" }\n"],
        )

    def _in_answer(self, job):
        return self._listed(job) | {"walltime": RUN_S, "wanted_resources": f"{{}}/resource_id={len(job.cores)}"}

    def run(self, program, *arguments, timeout_s=None):
        self.calls.append((program, *arguments[:2]))
        return Result(0, {("-V",): b"OAR version : 3.0.2\n"}[arguments], b"")


def _with_commas(texts):
    return (", " * bool(place) + text for place, text in enumerate(texts))


def _joined(*parts):
    joined = io.BytesIO()
    joined.writelines(text.encode() for part in parts for text in part)
    return joined.getvalue()
