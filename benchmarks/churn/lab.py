"""Plays the jobs to a real engine under the real daemon, faster than life."""

import contextlib
import math
import sqlite3
import time

from benchmarks.churn import workload
from benchmarks.churn.counting import Record, Start, Wake
from tests.lab.bmc import write_script
from tests.lab.conftest import LABS
from tests.lab.daemon import LabDaemon
from tests.lab.sge import STOCK_ADJUSTMENTS
from tests.support import wait_for

SPEED = 10
NODE_SLOTS = {"sge": 4, "slurm": 2, "oar": 2}
# Each task notes its start and the nodes that the engine has given it. The accounting has only a job's first node.
_NODES_AND_TASK = {
    "sge": """nodes=$(cut -d' ' -f1 "${PE_HOSTFILE:-/dev/null}"); task=${SGE_TASK_ID#undefined}""",
    "slurm": """nodes=$(scontrol show hostnames); task=$SLURM_ARRAY_TASK_ID""",
    "oar": """nodes=$(sort -u "$OAR_NODEFILE"); task=$OAR_ARRAY_INDEX""",
}
_WORK = """{nodes_and_task}
name=$1; shift "${{task:-1}}"
echo "$name $(date +%s.%N) $1" ${{nodes:-$(hostname -s)}} >>{notes}-$USER
exec sleep "$1" """


def play(engine, jobs, span_s, site):
    with LABS[engine].started(node_count=workload.NODES) as lab:
        if engine == "sge":
            _shape_grid_engine(lab, site)
        write_script(
            lab.folder / "home/work",
            _WORK.format(nodes_and_task=_NODES_AND_TASK[engine], notes=lab.folder / "home/starts"),
        )
        daemon = LabDaemon(lab).configure(**site.settings(SPEED)).skip_proofs(boot_s=site.boot_s / SPEED + 1).start()
        _wait_until_asleep(lab, daemon)
        lab.room.boot_s = site.boot_s / SPEED
        record, began_s = Record(span_s), time.time()
        names = _submit_and_delete(lab, jobs, record, began_s)
        wait_for(lambda: not lab.unfinished(), 900, every_s=2)
        _wait_until_asleep(lab, daemon)
        daemon.stop()
        for line in (line for path in lab.folder.glob("home/starts-*") for line in path.read_text().splitlines()):
            name, epoch_s, run_s, *nodes = line.split()
            at_s = (float(epoch_s) - began_s) * SPEED
            end_s = min(at_s + float(run_s) * SPEED, record.deleted_s.get(name, math.inf))
            record.starts.append(Start(name, at_s, end_s, tuple(nodes)))
        switched = [entry for entry in lab.room.log if entry.verb in ("on", "off")]
        record.switchings = [((own.epoch_s - began_s) * SPEED, own.verb == "on") for own in switched]
        record.wakes = list(_wakes(lab, daemon, names, began_s))
        return record


def _wait_until_asleep(lab, daemon):
    """But for the node that keeps a slot free."""
    wait_for(lambda: sum(map(lab.room.is_on, lab.nodes)) <= 1, 900, what=daemon.nodes, every_s=1)


def _shape_grid_engine(lab, site):
    """The stock scheduler, at the lab's speed."""
    slots = NODE_SLOTS["sge"]
    lab.run(f"qconf -mattr queue slots {slots} all.q")
    lab.add_pe("smp", "$pe_slots")
    lab.add_pe("mpi", "$fill_up")
    timers = {
        "schedule_interval": f"0:0:{round(site.schedule_interval_s / SPEED)}",
        "load_adjustment_decay_time": "0:0:45",
    }
    lab.set_scheduler(**timers, flush_submit_sec=0, flush_finish_sec=0, job_load_adjustments=STOCK_ADJUSTMENTS)


def _submit_and_delete(lab, jobs, record, began_s):
    """Returns the jobs' names, by the engine's ids."""
    events = [(job.submit_s, False, job) for job in jobs] + [(job.delete_s, True, job) for job in jobs if job.delete_s]
    ids = {}
    for at_s, is_deletion, job in sorted(events):
        time.sleep(max(began_s + at_s / SPEED - time.time(), 0))
        if is_deletion:
            command = {"sge": "qdel", "slurm": "scancel", "oar": "oardel --array"}[lab.engine]
            lab.run(f"{command} {ids[job.name]}", check=False)  # it may have ended
            record.deleted_s[job.name] = (time.time() - began_s) * SPEED
        else:
            record.submitted_s[job.name] = (time.time() - began_s) * SPEED
            ids[job.name] = _submit(lab, job)
    # OAR gives each task of an array an id of its own.
    counts = {job.name: len(job.runs_s) if lab.engine == "oar" else 1 for job in jobs}
    return {str(int(first) + task): name for name, first in ids.items() for task in range(counts[name])}


def _submit(lab, job):
    command = f"{lab.folder}/home/work {job.name} " + " ".join(f"{run_s / SPEED:.1f}" for run_s in job.runs_s)
    tasks, limit_s = len(job.runs_s), job.limit_s and round(job.limit_s / SPEED)
    nodes = job.slots // NODE_SLOTS[lab.engine] if job.slots > NODE_SLOTS[lab.engine] else 0
    if lab.engine == "sge":
        options = [f"-pe {'mpi' if nodes else 'smp'} {job.slots}" * (job.slots > 1), f"-t 1-{tasks}" * (tasks > 1)]
        return lab.qsub(" ".join([*options, f"-l h_rt={limit_s}" if limit_s else ""]), command, job.user)
    if lab.engine == "slurm":
        options = [f"-n {job.slots}" if nodes else f"-c {job.slots}", f"-a 1-{tasks}" * (tasks > 1)]
        return lab.sbatch(" ".join([*options, f"-t 0:{limit_s}" if limit_s else ""]), command)
    shape = f"nodes={nodes}" if nodes else f"nodes=1/core={job.slots}"
    walltime = f",walltime=0:{limit_s // 60}" if limit_s else ""
    return lab.oarsub(f"-l {shape}{walltime} --array {tasks}", command)


def _wakes(lab, daemon, names, began_s):
    """From the machine room's own log. The ledger adds what each was for."""
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "ledger.sqlite")) as ledger:
        told = ledger.execute("SELECT node, time_s, reason FROM actions WHERE action = 'wake' ORDER BY 2").fetchall()
    for on in (entry for entry in lab.room.log if entry.verb == "on"):
        later = [entry for entry in lab.room.log if entry.node == on.node and entry.epoch_s >= on.epoch_s]
        times_s = (next((e.epoch_s for e in later if e.verb == verb), math.inf) for verb in ("on", "ready", "off"))
        reasons = [reason for node, time_s, reason in told if node == on.node and time_s <= on.epoch_s]
        reason = " ".join(names.get(word, word) for word in reasons[-1].split()) if reasons else "for no known reason"
        yield Wake(on.node, *((epoch_s - began_s) * SPEED for epoch_s in times_s), reason)
