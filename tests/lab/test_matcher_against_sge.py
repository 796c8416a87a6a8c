"""On seeded random requests, the matcher must agree with what the real scheduler starts."""

import os
import random
import re

import pytest

from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.gridengine.sge.engine import GridEngine
from controller.model.jobs import Work
from controller.settings.schema import ClusterSettings
from tests.lab.bmc import write_script
from tests.lab.sge import PROGRAMS, only_on_ocs
from tests.support import IS_THOROUGH, wait_for

ROUNDS = int(os.environ.get("GRIDNAP_MATCHER_ROUNDS", "70" if IS_THOROUGH else "40"))
SEEDS = os.environ.get("GRIDNAP_MATCHER_SEEDS", "1,2" if IS_THOROUGH else "1").split(",")
RESOURCES = [
    *(f"gpu={count}" for count in (0, 1, 1, 2, 3)),
    *(f"h_vmem={size}" for size in ("500m", "2G", "3.5g", "5G", "20G")),
    *(f"h_rt={time}" for time in ("60", "0:30:0", "2:00:00", "100:00:00")),
    *(f"rack={rack}" for rack in ("r1", "r*", "r1|r3", "!r1", "(r1|r2)&!r2", "R1", "r[23]")),
    *(f"h={host}" for host in ("node1", "node[12]", "!node4", "node2|node3", "NODE3", "*4")),
    *(f"mem_free={size}" for size in ("1M", "9000G")),
    *(f"scratch={size}" for size in ("10G", "30G", "45G", "80G")),
    *("flex=1", "flex=3", "disk=4G", "disk=12G"),
    *("lic=1", "lic=2", "lic=4", "token=1", "token=2", "excl", "excl", "excl=false", "special", "special=false"),
    *("bigmem", "bigmem=false", "arch=lx-*", "arch=sol*", "os=DEBIAN", "os=!deb*", "level=2", "level=5", "q=long*"),
    *("speed=2", "speed=4", "num_proc=999", "s_stack=1G", "s_stack=8M"),
]
QUEUES = [
    "all.q",
    "long.q",
    "all.q@@small",
    "*@@big",
    "*@node[13]",
    "all.q@node1,long.q",
    "*@@nested",
    "vip.q",
    "mpi.q",
]
PES = ["smp", "fill", "rr", "two", "f*", "*", "staffpe", "narrow"]
SIZES = ["1", "2", "2", "3", "4", "4", "6", "2-4", "3-", "-2", "5-6", "3,5,7", "12", "30"]
# Two faults of 8.1.9 are kept out, here and in random_request; docs/grid-engine.md names them. With either, a parallel
# job never starts although nothing forbids it.
QUOTAS = """{
name people
enabled TRUE
limit users carol hosts @big to slots=0
limit users {@staff} projects !p1 to slots=7
limit users {*} pes !* queues long.q to slots=2,h_rt=3:0:0
}
{
name machines
enabled TRUE
limit pes rr hosts {node[12]} to slots=1
limit pes !* users !alice hosts {@big} to slots=$level-1
limit projects p1 to gpu=1
}
{
name off
enabled FALSE
limit users * to slots=0
}"""

# The rest is for Open Cluster Scheduler.
PROCESSORS = {
    "node1": "pack:1 core:2 pu:1",
    "node2": "pack:1 core:2 pu:2",
    "node3": "pack:2 core:3 pu:2",
    "node4": "pack:2 core:2 pu:1",
}
CARDS = {"node1": "1(a)", "node2": "2(a b)", "node3": "4(0-3)", "node4": "0"}
BINDINGS = [
    *(f"-bamount {count}" for count in (1, 1, 2, 3, 7)),
    *(f"-bamount {count} -bunit T" for count in (1, 3, 5)),
    *(f"-bamount {count} -btype host" for count in (2, 4)),
    *("-bamount 1 -bunit S", "-bamount 1 -bunit S -btype host", "-bamount 2 -bunit S", "-bamount 1 -bunit E"),
    *(f"-bamount {count} -bfilter '(N(S(c(t))(C(T))))'" for count in (1, 2)),
]
SCOPED = [
    *("card=1", "card=2", "card=3", "gpu=1", "gpu=2", "lic=1", "lic=2", "nic=1", "excl"),
    *("h_vmem=2G", "h_vmem=5G", "rack=r1", "rack=r[23]", "h=node3", "h=node[12]", "arch=lx-*", "level=5"),
]
RULES = ["1", "1", "2", "3", "$fill_up", "$round_robin"]


def configure(lab):
    lab.add_complexes(
        "gpu gpu INT <= YES YES 0 0",
        "h_vmem h_vmem MEMORY <= YES YES 1G 0",
        "lic lic INT <= YES YES 0 0",
        "token token INT <= YES JOB 0 0",
        "exclusive excl BOOL EXCL YES YES 0 0",
        "special special BOOL == FORCED NO 0 0",
        "bigmem bm BOOL == YES NO 0 0",
        "rack rack RESTRING == YES NO NONE 0",
        "os os CSTRING == YES NO NONE 0",
        "level level INT <= YES NO 0 0",
        "speed speed DOUBLE <= YES NO 0 0",
        "flex flex INT <= YES YES 0 0",
        "disk disk MEMORY <= YES YES 0 0",
        "scratch scratch MEMORY <= YES NO 0 0",
    )
    lab.add_host_group("@small", "node1", "node2")
    lab.add_host_group("@big", "node3", "node4")
    lab.add_host_group("@nested", "@big", "node1")
    lab.run("qconf -au alice,@bob staff")
    lab.run("qconf -au bob banned")
    for project in ("p1", "p2"):
        lab.load("-Aprj", f"name {project}\noticket 0\nfshare 0\nacl NONE\nxacl NONE")
    for name, rule in {"smp": "$pe_slots", "fill": "$fill_up", "rr": "$round_robin", "two": "2"}.items():
        lab.add_pe(name, rule)
    lab.add_pe("staffpe", "1", user_lists="staff")
    lab.add_pe("narrow", "$fill_up", slots=3, xuser_lists="banned")
    lab.run("qconf -aattr queue slots 4 all.q@@big")
    lab.run("qconf -mattr queue h_rt 1:0:0 all.q@node2")
    lab.run("qconf -mattr queue h_vmem 4G all.q@node4")
    lab.add_queue("long.q", hostlist="@nested", slots="1,[@big=2]", h_rt="48:0:0", pe_list="NONE,[node3=smp fill]")
    lab.run("qconf -mattr queue s_stack 16M long.q")
    lab.add_queue("vip.q", hostlist="node2", user_lists="staff", complex_values="special=true", pe_list="smp")
    lab.add_queue("mpi.q", hostlist="@small", qtype="NONE", pe_list="fill two", projects="p2")
    for host, values in {
        "global": "lic=3,flex=20",
        "node1": "h_vmem=8G,rack=r1,exclusive=true,os=Debian,token=1,slots=3",
        "node2": "h_vmem=4G,rack=r2,gpu=2,bigmem=false,speed=3",
        "node3": "h_vmem=32G,rack=r3,bigmem=true,exclusive=true,level=4,token=2,slots=5",
        "node4": "gpu=1,os=rocky,level=6,disk=100G",
    }.items():
        lab.run(f"qconf -rattr exechost complex_values {values} {host}")
    lab.run("qconf -rattr exechost xuser_lists banned node4")
    lab.run("qconf -rattr exechost xprojects p2 node3")
    lab.run("qconf -rattr exechost load_scaling scratch=2 node4")
    lab.load("-Arqs", QUOTAS)
    for node, size in {"node3": "50G", "node4": "25G"}.items():
        sensor = lab.folder / f"sensor-{node}"
        report = f"begin {node}:scratch:{size} {node}:disk:10G global:flex:2 end"
        write_script(sensor, f"while read -r line && [ -z $line ]; do printf '%s\\n' {report}; done")
        (lab.folder / "home" / node).write_text(f"load_sensor {sensor}\n")
        lab.run(f"qconf -Aconf {node}")
        lab.room.switch("off", node)  # an execd starts its sensor when it boots
        lab.room.switch("on", node)
    wait_for(lambda: lab.run("qhost -F scratch").count("scratch") == 2)


def add_what_version_9_has(lab):
    lab.set_scheduler(queue_sort_method="seqno")
    put_first(lab, "node1")  # by load, the order would differ from run to run
    lab.add_complexes("card card RSMAP <= YES YES 0 0", "nic nic RSMAP <= YES HOST 0 0")
    lab.add_pe("forks", "$fill_up", ign_sreq_on_mhost="TRUE")
    lab.add_pe("extra", "$fill_up", job_is_first_task="FALSE", control_slaves="TRUE")
    for node, description in PROCESSORS.items():
        lab.run(["qconf", "-mattr", "exechost", "complex_values", f"card={CARDS[node]},nic=1(ib0)", node])
        lab.set_processors(node, description)
        lab.room.switch("off", node)
        lab.room.switch("on", node)
    wait_for(lambda: len(set(re.findall(r"m_topology=\w+", lab.run("qhost -F m_topology")))) == len(PROCESSORS))
    wait_for(lambda: lab.is_ready() and lab.run("qhost -F scratch").count("scratch") == 2)


def random_request_of_version_9(chance):
    def scope(name):
        asked = [f"-l '{chance.choice(SCOPED)}'"] if chance.random() < 0.6 else []
        asked += [f"-q '{chance.choice(QUEUES)}'"] if chance.random() < 0.25 else []
        asked += [f"-par '{chance.choice(RULES)}'"] if chance.random() < 0.25 else []
        return [f"-scope {name}", *asked] if asked else []

    kind = chance.choice(["binding", "map", "rule", "scopes", "scopes"])
    options = [chance.choice(BINDINGS)] if kind == "binding" else []
    options += [f"-l {chance.choice(['card=1', 'card=2', 'card=3', 'card=5', 'nic=1'])}"] if kind == "map" else []
    if kind in ("rule", "scopes") or chance.random() < 0.5:
        options.append(f"-pe {chance.choice(['smp', 'fill', 'fill', 'rr', 'two', 'forks', 'extra'])}")
        options.append(chance.choice(SIZES[:-2]))
    options += [f"-par '{chance.choice([*RULES, '$pe_slots'])}'"] if kind == "rule" else []
    options += [*scope("master"), *scope("slave")] if kind == "scopes" else []
    return " ".join(options), chance.choice(["alice", "alice", "bob"])


def random_request(chance):
    resources = {
        choice.partition("=")[0]: choice for choice in chance.choices(RESOURCES, k=chance.choice([0, 1, 1, 1, 2]))
    }
    options = [f"-l '{choice}'" for choice in resources.values()]
    options += [f"-q '{chance.choice(QUEUES)}'"] if chance.random() < 0.25 else []
    options += [f"-P {chance.choice(['p1', 'p2'])}"] if chance.random() < 0.3 else []
    if chance.random() < 0.5 and "q" not in resources:
        options.append(f"-pe '{chance.choice(PES)}' {chance.choice(SIZES)}")
        options += [f"-masterq '{chance.choice(QUEUES)}'"] if chance.random() < 0.15 else []
    return " ".join(options), chance.choice(["alice", "alice", "bob", "carol"])


def engine_of(lab):
    """The real adapter, whose commands run on the lab's master."""
    folder = lab.folder / "remote"
    folder.mkdir()
    for program in ("qstat", "qhost", "qrstat", "qconf"):
        write_script(folder / program, f'exec {" ".join(lab.master.enter())} {PROGRAMS}/{program} "$@"')
    group = {"names": list(lab.nodes), "sleep": "ssh", "wake": "wol"}
    environment = lab.environment | {"PATH": f"{folder}:/usr/bin:/bin"}
    return GridEngine(
        ClusterSettings.model_validate({"engine": "sge", "environment": environment, "nodes": [group]}), None
    )


def nodes_to_wake(engine, job_id):
    """With every node taken for a sleeper of ours. That of the master task comes first."""
    snapshot = engine.read()
    [job] = [job for job in snapshot.jobs if job.id == job_id]
    sleepers = [Candidate(name, Tier.ASLEEP, node.closed_queues, 100) for name, node in snapshot.nodes.items()]
    plan = make_plan([Need(Work(job, 1), engine.matcher(snapshot, {})(job))], sleepers)
    return [candidate.node for candidate in plan.chosen]


def put_first(lab, first):
    """The scheduler tries hosts in one order only, and may give the master task's host away to slave tasks."""
    numbers = ",".join(f"[{node}={0 if node == first else place}]" for place, node in enumerate(lab.nodes, start=1))
    lab.run(f"qconf -rattr queue seq_no 1,{numbers} all.q long.q vip.q mpi.q")


def starts_on(lab, job, nodes):
    """Opens the nodes for a whole run of the real scheduler, and closes them again."""
    log = lab.folder / "root/default/common/schedd_runlog"
    log.write_text("")
    lab.run(["qmod", "-e", *(f"*@{node}" for node in nodes)])
    for runs in (1, 2):  # the first may have begun before the nodes opened
        lab.run("qconf -tsm")
        wait_for(lambda runs=runs: log.read_text(errors="replace").count("STOP-SCHEDULER-RUN") >= runs)
    lab.run("qmod -d '*'")
    return lab.job_states()[job] != "qw"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_the_chosen_nodes_start_the_job_and_no_nodes_start_a_refused_one(lab, seed):
    configure(lab)
    compare(lab, seed, random_request)


@only_on_ocs
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_so_it_is_with_scopes_allocation_rules_resource_maps_and_core_binding(lab, seed):
    configure(lab)
    add_what_version_9_has(lab)
    compare(lab, seed, random_request_of_version_9)


def compare(lab, seed, next_request):
    lab.run("qmod -d '*'")
    engine, chance = engine_of(lab), random.Random(seed)
    running, disagreements, outcomes = {}, [], []
    for _ in range(ROUNDS):
        options, user = next_request(chance)
        if not (job := lab.qsub(f"-w n {options}", "sleep 3000", user, check=False)):
            continue
        chosen = nodes_to_wake(engine, job)
        if len(chosen) > 1 and "-scope" in options:
            put_first(lab, chosen[0])
        has_started = starts_on(lab, job, chosen or lab.nodes)
        outcomes.append(has_started)
        if has_started != bool(chosen):
            places = re.findall(
                rf"^ +({job}|{'|'.join(running)}) .* (\S+@\S+) +(\S+)", lab.run("qstat -u '*' -g t"), re.M
            )
            disagreements.append(f"{job} {user}: {options}; we chose {chosen}; beside {running}; {places}")
        running[job] = f"{user}: {options}"
        # Some started jobs stay, so that later ones meet a part-full cluster.
        leaving = [other for other in running if (other == job and not has_started) or chance.random() < 0.3]
        if leaving:
            lab.run(["qdel", *leaving])
            wait_for(lambda leaving=leaving: lab.job_states().keys().isdisjoint(leaving))
            running = {other: request for other, request in running.items() if other not in leaving}
    print(f"{len(outcomes)} requests, of which the scheduler started {sum(outcomes)}")
    assert not disagreements, "\n".join(disagreements)
    assert min(outcomes.count(True), outcomes.count(False)) > ROUNDS / 5
