"""A made-up Slurm cluster of any size, as the text that its commands would print."""

from collections import Counter

from controller.gridengine.slurm.output import JOB_FIELDS
from controller.runner.local import Result
from tests.gridengine.large_plan import LargePlan
from tests.gridengine.large_sge import SLOTS
from tests.support import FIXTURES

_SAVED = FIXTURES / "slurm-25"
_NODE = (_SAVED / "nodes.txt").read_text().partition("\n\n")[0] + "\n\n"
_SEPARATOR = "|SEP|"
PLANNED_BY_BACKFILL = 5000  # bf_max_job_test, at ten times its default


class LargeSlurm(LargePlan):
    """Jobs that are due have been given their sleepers, and wait for the boot."""

    def print(self):
        used, lines, planned = Counter(), [], 0
        for job in self.jobs():
            is_given = job.is_running or job.start_epoch_s == self.epoch_s
            planned += not is_given
            used.update(core // SLOTS for core in job.cores if is_given)
            lines.append(self._job(job, is_given, is_planned=planned <= PLANNED_BY_BACKFILL))
        self.listing = "".join(lines).encode()
        self.nodes = "".join(self._node(number, used[number]) for number in range(len(self.names))).encode()

    def _job(self, job, is_given, *, is_planned):
        first, last = job.host_numbers[0], job.host_numbers[-1]
        hosts = self.names[first] if first == last else f"node[{first:05}-{last:05}]"
        fields = {
            "ArrayJobID": job.number,
            "ArrayTaskID": "N/A",
            "State": "RUNNING" if job.is_running else "CONFIGURING" if is_given else "PENDING",
            "Partition": "main",
            "NodeList": hosts if is_given else "",
            "SchedNodes": hosts if is_planned and not is_given else "(null)",
            "StartTime": job.start_epoch_s if is_planned else "N/A",
            "SubmitTime": self.began_epoch_s - 86400 + job.number // 2,
            "UserName": job.user,
            "Dependency": "(null)",
            "Requeue": 1,
            "BatchFlag": 1,
            "NumCPUs": len(job.cores),
            "TimeLimit": "1:00:00",
            "Reason": "None" if is_given else "Priority",
            "Name": f"job{job.number}",
        }
        return "".join(f"{fields[field]}{_SEPARATOR}" for field in JOB_FIELDS) + "\n"

    def _node(self, number, used):
        state = "ALLOCATED" if used == SLOTS else "MIXED" if used else "IDLE"
        text = _NODE.replace("node1", self.names[number]).replace(
            "30.47", f"{(number + self.epoch_s) % 1600 / 100:.2f}"
        )
        text = text.replace("CPUAlloc=1 CPUEfctv=2 CPUTot=2", f"CPUAlloc={used} CPUEfctv={SLOTS} CPUTot={SLOTS}")
        if number >= self.busy_count:
            state += "+NOT_RESPONDING+POWERING_UP" if used else "+POWERED_DOWN"
            text = text[:-1] + "   Comment=gridnap\n\n"
        return text.replace("State=MIXED", f"State={state}")

    def shell(self, script, *arguments):
        return Result(0, b"", b"")

    def run(self, program, *arguments, timeout_s=None):
        self.calls.append((program, arguments[-1] if program == "scontrol" else ""))
        if program == "squeue":
            separator = arguments[2].partition(",")[0].partition(":")[2]
            return Result(0, self.listing.replace(_SEPARATOR.encode(), separator.encode()), b"")
        if arguments[-1] == "reservations":
            return Result(0, b"No reservations in the system\n", b"")
        if arguments[-1] == "nodes":
            return Result(0, self.nodes, b"")
        shown = (_SAVED / f"{arguments[-1]}.txt").read_text()
        return Result(0, "".join(line for line in shown.splitlines(True) if "SuspendExc" not in line).encode(), b"")
