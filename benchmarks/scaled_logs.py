"""Large sites' job logs, made of real ones, in each format that the replay reads.

Stretches of the real logs are laid over each other by whole weeks, each with users of its own, so that bursts,
working hours, run times and limits stay real. Parallel jobs are then made wider, until the site has its load.
"""

import functools
import itertools
import json

from controller.replay.logs.reading import read_log
from controller.replay.logs.records import LoggedJob

WEEK_S = 7 * 86400
START_EPOCH_S = 1_704_067_200  # a Monday's midnight in UTC
CORES = 16
MIXED = "LPC-EGEE", "HPC2N", "SDSC-BLUE", "SDSC-SP2"  # from single cores to wide jobs
USAGE = "0.012781:0.005114:4472.000000:0:0:0:0:651:1:0:112.000000:40:0:0:0:22:12"


@functools.cache
def real_jobs(folder, name):
    return read_log(next(folder.glob(f"full/{name}*"))).jobs


def scaled_jobs(folder, names, count, weeks, nodes, load):
    """Each of the logs gives as many jobs."""
    jobs = [job for name in names for job in itertools.islice(_laid_over(folder, name, weeks), count // len(names))]
    wanted_slot_s = load * nodes * CORES * weeks * WEEK_S - sum(job.run_s for job in jobs if job.slots == 1)
    factor = wanted_slot_s / sum(job.run_s * job.slots for job in jobs if job.slots > 1)
    jobs.sort(key=lambda job: job.submitted_epoch_s)
    return [
        LoggedJob(str(number), *job[1:4], min(_scaled(job.slots, factor), nodes * CORES), job.limit_s)
        for number, job in enumerate(jobs, 1)
    ]


def _scaled(slots, factor):
    return max(round(slots * factor), 1) if slots > 1 else 1


def _laid_over(folder, name, weeks):
    jobs, span_s = real_jobs(folder, name), weeks * WEEK_S
    monday_s = jobs[0].submitted_epoch_s - (jobs[0].submitted_epoch_s - START_EPOCH_S) % WEEK_S
    for turn in itertools.count():
        for job in jobs:
            layer, at = divmod(job.submitted_epoch_s - monday_s + turn * 3 * WEEK_S, span_s)
            yield job._replace(user=f"{name}{turn}x{layer:.0f}x{job.user}", submitted_epoch_s=START_EPOCH_S + at)


def _clock(seconds):
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _swf(number, user, submitted, run, slots, limit):
    return (
        f"{number} {submitted - START_EPOCH_S} 0 {run} {slots} -1 -1 {slots} {limit or -1} -1 1 {user} 1 -1 1 1 -1 -1"
    )


def _category(user, limit):
    return f"-U lab -u {user} -l {f'h_rt={limit},' * bool(limit)}mem_free=4G"


def _sge(number, user, submitted, run, slots, limit):
    return (
        f"all.q:node{number % 900}:lab:{user}:align_{number}.sh:{number}:sge:0:{submitted}:{submitted}:"
        f"{submitted + run}:0:0:{run}:{USAGE}:NONE:defaultdepartment:NONE:{slots}:0:0.017895:0.000000:0.000038:"
        f"{_category(user, limit)}:0.000000:NONE:5038080.000000:0:0"
    )


def _sge_json(number, user, submitted, run, slots, limit):
    entry = {"job_number": number, "owner": user, "slots": slots, "category": _category(user, limit)}
    entry |= dict.fromkeys(("submission_time", "start_time"), submitted * 10**6)
    entry |= {"end_time": (submitted + run) * 10**6, "qname": "all.q", "job_name": f"align_{number}.sh", "failed": 0}
    return json.dumps(entry | {"usage": {f"ru_value{at}": at * 0.37 for at in range(25)}})


def _sacct(number, user, submitted, run, slots, limit):
    times = f"{submitted}|{submitted}|{submitted}|{submitted + run}|{_clock(run)}"
    return f"{number}|{user}|{times}|{slots}|{-(-slots // CORES)}|{_clock(limit) if limit else 'UNLIMITED'}|COMPLETED"


def _oar(number, user, submitted, run, slots, limit):
    return f"{number}|{user}|Terminated|{submitted}|{submitted}|{submitted + run}|{limit or ''}|{slots}|None|"


def _oar_json(number, user, submitted, run, slots, limit):
    entry = {"Job_Id": number, "owner": user, "state": "Terminated", "queue": "default", "reservation": "None"}
    entry |= {"submissionTime": submitted, "startTime": submitted, "stopTime": submitted + run, "walltime": limit}
    entry |= {"types": [], "message": f"R={slots},W={_clock(limit)},J=B", "command": f"./align_{number}.sh"}
    entry |= {"assigned_resources": list(range(1, slots + 1)), "launchingDirectory": f"/home/{user}"}
    entry |= {"assigned_network_address": [f"node{at}" for at in range(-(-slots // CORES))]}
    return f'{"," * (number > 1)}"{number}" : {json.dumps(entry, indent=3)}'


# Each with what comes before the jobs, the line of one, and what comes after them
FORMATS = {
    "swf": (f"; UnixStartTime: {START_EPOCH_S}\n; TimeZoneString: UTC\n", _swf, ""),
    "sge": ("", _sge, ""),
    "sge-json": ("", _sge_json, ""),
    "sacct": ("JobID|User|Submit|Eligible|Start|End|Elapsed|NCPUS|NNodes|Timelimit|State\n", _sacct, ""),
    "oar": ("job_id|job_user|state|submission_time|start_time|stop_time|walltime|cores|reservation|types\n", _oar, ""),
    "oar-json": ("{\n", _oar_json, "}\n"),
}


def write(path, form, jobs):
    head, line_of, tail = FORMATS[form]
    users = {}
    if form.startswith("sge"):  # it writes a record when its job ends
        jobs = sorted(jobs, key=lambda job: job.submitted_epoch_s + job.run_s)
    with path.open("w") as file:
        file.write(head)
        for job in jobs:
            user = users.setdefault(job.user, len(users) + 1)
            facts = int(job.submitted_epoch_s), int(job.run_s) or 1, job.slots, int(job.limit_s or 0)
            file.write(line_of(int(job.id), user if form == "swf" else f"user{user}", *facts) + "\n")
        file.write(tail)
    return path
