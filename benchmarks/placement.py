"""Where real Slurm and OAR put jobs on shared nodes, and when they call a sleeper. Needs root and `make lab-deps`."""

import argparse
import contextlib
import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tests.lab.bmc import write_script
from tests.lab.daemon import LabDaemon
from tests.lab.oar import OarLab
from tests.lab.slurm import SlurmLab
from tests.support import wait_for

CORES = 4
LARGEST_JOB = 2  # cores, in a trickle
RUNNING, SLEEPERS = ("node2", "node3"), ("node1", "node4")  # so that a sleeper comes first in node order
LONG = "sleep 3000"


class Slurm(SlurmLab):
    def __init__(self, cleanup, node_count, settings=None, partition="", sleepers=""):
        self._own = settings or {}, partition, sleepers
        super().__init__(cleanup, node_count)

    def write_files(self):
        super().write_files()
        settings, partition, sleepers = self._own
        usual = f"CPUs={CORES} RealMemory=4000 Weight=10"
        lines = [f"{node} {sleepers if sleepers and node in SLEEPERS else usual}" for node in self.nodes]
        self._settings |= {"NodeName": "\nNodeName=".join(lines), "SelectTypeParameters": "CR_Core"} | settings
        self._settings["PartitionName"] = f"{self._settings.pop('PartitionName')} {partition}"
        if "Epilog" in settings:
            self._settings["Epilog"] = self.folder / "epilog"
            write_script(self._settings["Epilog"], settings["Epilog"])
        self._write_settings()
        switches = "SwitchName=a Nodes=node[1-2]\nSwitchName=b Nodes=node[3-4]\nSwitchName=top Switches=a,b\n"
        (self.folder / "slurm/topology.conf").write_text(switches)

    def is_resting(self, node: str) -> bool:
        """A sleeper that has been held stays NOT_RESPONDING."""
        return self.node_states()[node].removesuffix("+NOT_RESPONDING") == "IDLE+POWERED_DOWN"

    def ask(self, shape: str) -> str:
        return self.sbatch(f"-t 60 {shape}", LONG)

    def occupy(self, cores: int, node: str = "", options: str = "") -> str:
        if node:
            return self.ask(f"-c {cores} -w {node} {options}")
        # An allocation is placed at once, where a batch job would wait up to a second.
        self.run(f"salloc --no-shell --immediate=30 -t 60 -c {cores}", "alice")
        return max(self.run("squeue -h -o %i").split(), key=int)

    def given(self, job: str) -> set[str]:
        """Empty until every task of an array has its nodes."""
        rows = [line.split() for line in self.run(f"squeue -h -r -j {job} -o '%T %N'").splitlines()]
        if any(row[0] == "PENDING" for row in rows):
            return set()
        return set(self.run(f"scontrol show hostnames {','.join(row[1] for row in rows)}").split())

    def has_started(self, job: str) -> bool:
        return set(self.run(f"squeue -h -j {job} -o %T").split()) == {"RUNNING"}

    def end(self, job: str) -> None:
        self.run(f"scancel {job}")
        wait_for(lambda: job not in self.run("squeue -h -o %F").split())

    def close(self, node: str) -> None:
        self.disable(node)

    def open(self, node: str) -> None:
        self.run(f"scontrol update NodeName={node} State=UNDRAIN")  # RESUME would close it until its next ping


class Oar(OarLab):
    def __init__(self, cleanup, node_count, **settings):
        super().__init__(cleanup, node_count)
        self.configure(**settings)

    def start_server(self):
        columns = "network_address, host, core, cpuset, mem, state, state_num"
        self.sql("TRUNCATE resources")
        for number, node in enumerate(self.nodes):
            rows = (f"('{node}', '{node}', {CORES * number + core}, {core}, 16, 'Alive', 1)" for core in range(CORES))
            self.sql(f"INSERT INTO resources ({columns}) VALUES {', '.join(rows)}")
        super().start_server()

    def ask(self, shape: str) -> str:
        return self.oarsub(shape, LONG)

    def occupy(self, cores: int, node: str = "", options: str = "") -> str:
        place = f"""-p "host='{node}'" """ if node else ""
        return self.ask(f"{place} {options} -l /host=1/core={cores}")

    def _tasks(self, job: str) -> dict[int, str]:
        rows = self.sql(f"SELECT job_id, state FROM jobs WHERE {job} IN (job_id, array_id)")
        return {row["job_id"]: row["state"] for row in rows}

    def given(self, job: str) -> set[str]:
        """By the plan, which also has the running jobs."""
        rows = self.sql(
            "SELECT job_id, host FROM jobs JOIN moldable_job_descriptions ON moldable_job_descriptions.moldable_job_id"
            " = job_id JOIN gantt_jobs_resources_visu AS plan ON plan.moldable_job_id = moldable_id"
            f" JOIN resources USING (resource_id) WHERE {job} IN (job_id, array_id)"
        )
        return {row["host"] for row in rows} if {row["job_id"] for row in rows} == set(self._tasks(job)) else set()

    def has_started(self, job: str) -> bool:
        return set(self._tasks(job).values()) == {"Running"}

    def end(self, job: str) -> None:
        wait_for(lambda: set(self._tasks(job).values()) <= {"Running", "Waiting"})
        self.run(["oardel", *map(str, self._tasks(job))], "alice")
        wait_for(lambda: set(self._tasks(job).values()) <= {"Error", "Terminated"})

    def close(self, node: str) -> None:
        self.run(f"oarnodesetting -h {node} -p available_upto=1")

    def open(self, node: str) -> None:
        self.run(f"oarnodesetting -h {node} -p available_upto=2147483647")
        self.run("oarnotify Term")


Lab = Slurm | Oar


class Setup(NamedTuple):
    name: str
    kind: type[Lab]
    options: dict[str, object]
    shapes: Sequence[str] = ()
    cores_in_use: int = 2  # on each running node
    running_with: str = ""  # the options of the jobs that use them

    def started(self, node_count: int) -> contextlib.AbstractContextManager[Lab]:
        return self.kind.started(node_count=node_count, **self.options)


def slurm(name: str, shapes: Sequence[str] = (), partition: str = "", sleepers: str = "", **settings: object) -> Setup:
    return Setup(f"Slurm, {name}", Slurm, {"settings": settings, "partition": partition, "sleepers": sleepers}, shapes)


FEW_SHAPES = ("-n 1", "-c 2", "-n 3", "-n 4", "-N 2", "--array 1-4")
MORE_SHAPES = ("-n 2 -c 2", "-N 2 --ntasks-per-node 2", "-n 4 --ntasks-per-node 2", "-N 1-4", "-n 4 --spread-job")
MEMORY_SHAPES = ("--mem 3000", "-n 4 --mem-per-cpu 1500")
OAR_SHAPES = ("-l /core=1", "-l /core=4", "-l /host=1/core=2", "-l /host=2/core=1", "--array 4 -l /core=1")
OAR_MOLDABLE = "-l /host=1/core=4,walltime=1 -l /host=1/core=2,walltime=2"
WITH_MEMORY = {"SelectTypeParameters": "CR_Core_Memory", "DefMemPerCPU": 500}
LLN = slurm("CR_LLN", FEW_SHAPES, SelectTypeParameters="CR_Core,CR_LLN")
OAR = Setup("OAR", Oar, {}, [*OAR_SHAPES, OAR_MOLDABLE, "-l /core=1 -r SOON"])
BEST_EFFORT = Setup("OAR, beside best effort", Oar, {}, ["-l /core=1", "-l /host=2/core=1"], 2, "-t besteffort")
ALIVE_FIRST = {
    "SCHEDULER_RESOURCE_ORDER": "state_num ASC, scheduler_priority ASC, available_upto DESC, suspended_jobs ASC, "
    "network_address ASC, resource_id ASC"
}
TRICKLES = (
    slurm("CR_Core"),
    slurm("CR_Core_Memory", **WITH_MEMORY),
    slurm("select/linear", SelectType="select/linear", SelectTypeParameters=None),
    LLN,
    slurm("LLN=YES", partition="LLN=YES"),
    OAR,
)
CALLS = (
    slurm("CR_Core_Memory", [*FEW_SHAPES, *MORE_SHAPES, *MEMORY_SHAPES], **WITH_MEMORY),
    slurm("lighter sleepers", FEW_SHAPES, sleepers=f"CPUs={CORES} Weight=1"),
    slurm("larger sleepers", FEW_SHAPES, sleepers=f"CPUs={2 * CORES} Weight=10"),
    slurm("backfill alone", FEW_SHAPES, SchedulerParameters="sched_interval=-1,bf_interval=1"),
    slurm("topology/tree", FEW_SHAPES, TopologyPlugin="topology/tree"),
    LLN,
    slurm("OverSubscribe=FORCE:2", ["-n 1"], partition="OverSubscribe=FORCE:2")._replace(cores_in_use=CORES),
    slurm("OverSubscribe=YES:2", ["-s"], partition="OverSubscribe=YES:2")._replace(
        cores_in_use=CORES, running_with="-s"
    ),
    OAR,
    BEST_EFFORT,
    BEST_EFFORT._replace(name="OAR, state_num first", options=ALIVE_FIRST),
    BEST_EFFORT._replace(name="OAR, state_num first, full", options=ALIVE_FIRST, cores_in_use=CORES),
)
EPILOGS = (slurm("Epilog", Epilog="sleep 5"), slurm("Epilog, CompleteWait", Epilog="sleep 5", CompleteWait=10))


def trickle(lab: Lab, most_cores: int, job_count: int, *, closes: bool = False) -> str:
    """Jobs come one by one, and others end at random to make room. A step is one arrival, so time plays no part."""
    chance, closed = random.Random(1), set[str]()
    jobs: list[tuple[str, int, str, str]] = []  # the id, the cores, its node, and its node under "fullest first"
    touched, steps = set[str](), []

    def use(column: int) -> Counter[str]:
        return Counter(job[column] for job in jobs for _ in range(job[1]))

    for step in range(job_count):
        cores = chance.choice((1, 1, 1, LARGEST_JOB))
        # The load rises and falls, which leaves nodes part full.
        while sum(job[1] for job in jobs) + cores > (most_cores if step % 20 < 10 else max(CORES, most_cores // 2)):
            lab.end(jobs.pop(chance.randrange(len(jobs)))[0])
        if closes:
            closed = close_all_but_the_fullest(lab, use(2), closed)
        job = lab.occupy(cores)
        wait_for(lambda job=job: lab.has_started(job))
        (node,) = wait_for(lambda job=job: lab.given(job))
        model = use(3)
        jobs.append((job, cores, node, max((n for n in lab.nodes if model[n] + cores <= CORES), key=model.__getitem__)))
        touched.add(node)
        steps.append((len(use(2)), len(use(3)), math.ceil(use(2).total() / CORES)))
    means = "".join(f"{statistics.mean(column):9.2f}" for column in zip(*steps, strict=True))
    return f"{most_cores:6}{len(touched):9}{max(step[2] for step in steps):9}{means}"


def close_all_but_the_fullest(lab: Lab, use: Counter[str], closed: set[str]) -> set[str]:
    """The most that closing could gain: it acts before every job, and knows the largest."""
    fullest_first = sorted(lab.nodes, key=use.__getitem__, reverse=True)
    last_open = next(place for place, node in enumerate(fullest_first) if use[node] + LARGEST_JOB <= CORES)
    wanted = set(fullest_first[last_open + 1 :])
    for node in wanted ^ closed:
        (lab.close if node in wanted else lab.open)(node)
    return wanted


def print_trickles(setups: Sequence[Setup], job_count: int) -> None:
    print(f"{job_count} jobs of 1 or {LARGEST_JOB} cores, on 6 nodes of {CORES} that are all up")
    print(f"{'':30}{'peak':>6}{'nodes':>18}{'mean of busy nodes':>27}")
    print(f"{'':30}{'cores':>6}{'touched':>9}{'fewest':>9}{'engine':>9}{'fullest':>9}{'fewest':>9}")
    for setup in setups:
        # select/linear gives each job a node, so the higher load would not fit.
        for most_cores in (CORES,) if "linear" in setup.name else (CORES, 3 * CORES):
            for closes in (False, True) if setup in (LLN, OAR) else (False,):
                with setup.started(6) as lab:
                    figures = trickle(lab, most_cores, job_count, closes=closes)
                print(f"{setup.name + (', closing' if closes else ''):30}{figures}", flush=True)


@contextlib.contextmanager
def half_asleep(setup: Setup) -> Iterator[tuple[Lab, LabDaemon, list[str]]]:
    with setup.started(4) as lab:
        jobs = [lab.occupy(setup.cores_in_use, node, setup.running_with) for node in RUNNING]
        wait_for(lambda: all(map(lab.has_started, jobs)))
        daemon = LabDaemon(lab)
        daemon.configure(daemon.by_command(",".join(SLEEPERS))).skip_proofs().start()
        yield lab, daemon, jobs


def settle(lab: Lab, daemon: LabDaemon) -> None:
    daemon.wait_until_asleep(*SLEEPERS)
    wait_for(lambda: all(map(lab.is_resting, SLEEPERS)))


def place(lab: Lab, shape: str, *, waits_for_boots: bool) -> set[str]:
    job = lab.ask(shape.replace("SOON", time.strftime("'%F %T'", time.localtime(time.time() + 20))))
    nodes = wait_for(lambda: lab.given(job), 40)
    if waits_for_boots:
        wait_for(lambda: all(map(lab.room.is_on, nodes)))
    if not nodes & set(SLEEPERS):
        wait_for(lambda: lab.has_started(job))
    lab.end(job)
    return nodes


def print_calls(setups: Sequence[Setup]) -> None:
    print("node1 and node4 sleep. node2 and node3 are half full; with OverSubscribe, or where it says so, full.")
    print(f"{'':30}{'shape':30}{'given':26}{'boots':7}given while the sleepers are held")
    for setup in setups:
        with half_asleep(setup) as (lab, daemon, running):
            for shape in setup.shapes:
                settle(lab, daemon)
                position = len(lab.room.log)
                nodes, otherwise = place(lab, shape, waits_for_boots=True), set[str]()
                boots = len(lab.woken_since(position))
                if boots:
                    settle(lab, daemon)
                    with held(lab, daemon):
                        otherwise = place(lab, shape, waits_for_boots=False)
                given, instead = ",".join(sorted(nodes)), ",".join(sorted(otherwise))
                print(f"{setup.name:30}{shape[:29]:30}{given:26}{boots:<7}{instead}", flush=True)
            if ended := sum(not lab.has_started(job) for job in running):
                print(f"{setup.name:30}{ended} of the running jobs were ended to make room")


@contextlib.contextmanager
def held(lab: Lab, daemon: LabDaemon) -> Iterator[None]:
    daemon.cli("hold", *SLEEPERS)
    wait_for(lambda: not any(map(lab.is_resting, SLEEPERS)))
    yield
    daemon.cli("unhold", *SLEEPERS)


def print_completing(setups: Sequence[Setup]) -> None:
    print("node2 is full, and node3 has room but runs a job's Epilog for 5 s. A serial job comes.")
    for setup in setups:
        with half_asleep(setup) as (lab, daemon, _):
            jobs = [lab.occupy(2, "node2"), lab.occupy(1, "node3")]
            wait_for(lambda jobs=jobs: all(map(lab.has_started, jobs)))
            settle(lab, daemon)
            lab.run(f"scancel {jobs[1]}")
            print(f"{setup.name:30}given {place(lab, '-n 1', waits_for_boots=True).pop()}", flush=True)


def print_closing(setups: Sequence[Setup], rounds: int) -> None:
    print("node2 is full, node3 is half full and closed, and the others sleep. A serial job comes.")
    print("node3 is opened as soon as the job has been placed or planned.")
    print(f"{'':30}{'given':8}{'after s':9}{'ran on':8}boots")
    for setup in setups:
        with half_asleep(setup) as (lab, daemon, _):
            filler = lab.occupy(CORES - setup.cores_in_use, "node2")
            wait_for(lambda lab=lab, filler=filler: lab.has_started(filler))
            for _ in range(rounds):
                settle(lab, daemon)
                print(f"{setup.name:30}{come_upon_a_closed_node(lab)}", flush=True)


def come_upon_a_closed_node(lab: Lab) -> str:
    lab.close("node3")
    position, began_s = len(lab.room.log), time.monotonic()
    job = lab.ask("-n 1" if isinstance(lab, Slurm) else "-l /core=1")
    (node,) = wait_for(lambda: lab.given(job), every_s=0.1)
    after_s = time.monotonic() - began_s
    lab.open("node3")
    (ran_on,) = wait_for(lambda: lab.ran_on(job))
    lab.end(job)
    return f"{node:8}{after_s:<9.1f}{ran_on:8}{len(lab.woken_since(position))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=("trickle", "calls", "epilog", "closing"), help="the default is all")
    parser.add_argument("--only", default="", help="the set-ups whose names contain this")
    parser.add_argument("--jobs", type=int, default=40, help="in each trickle")
    parser.add_argument("--rounds", type=int, default=3, help="of a job that comes upon a closed node")
    options = parser.parse_args()

    def chosen(setups: Sequence[Setup]) -> list[Setup]:
        return [setup for setup in setups if options.only in setup.name]

    if options.part in (None, "trickle"):
        print_trickles(chosen(TRICKLES), options.jobs)
    if options.part in (None, "calls"):
        print_calls(chosen(CALLS))
    if options.part in (None, "epilog"):
        print_completing(chosen(EPILOGS))
    if options.part in (None, "closing"):
        print_closing(chosen([LLN, OAR]), options.rounds)


if __name__ == "__main__":
    main()
