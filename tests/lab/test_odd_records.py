"""What users and admins can write into a real engine costs no other job its wake."""

import pytest

from controller.gridengine.sge.qrstat import parse_reservations
from tests.lab.desk import Desk
from tests.lab.oar import OAR_3_PREFIX
from tests.support import wait_for

TWO_NODES = pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
ODD_TEXTS = ["a&b", "a<b>", 'a"b', "a\nb", "caf\udce9\x1b"]


def wakes_for_a_job(lab, daemon, node):
    job = lab.submit(node=node)
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    return lab.ran_on(job) == [node]


def reserve(lab, *options):
    said = lab.run(["qrsub", "-a", "203501010000", "-d", "600", *options], "alice")
    return said.split()[3]


@TWO_NODES
def test_every_option_of_qrsub_is_read_and_jobs_still_wake_nodes(lab, daemon):
    lab.add_pe("mpi", 1)
    lab.add_complexes("rack rack RESTRING == YES NO NONE 0")
    lab.load("-Ackpt", lab.run(["sh", "-c", "EDITOR=cat qconf -ackpt ck 2>/dev/null; true"]).partition("\nroot@")[0])
    lab.run("qconf -mattr queue ckpt_list ck all.q")
    lab.run("qconf -mattr queue slots 50 all.q")
    lab.run("qconf -mattr exechost complex_values rack=r1 node1")
    lab.run("qconf -au alice arusers")
    both = (("all.q", "node1", 1), ("all.q", "node2", 1))
    options = "-pe m* 2 -masterq all.q -q all.q -ckpt ck -he y -m abe -M a@b,c -u alice,!bob -w e -now n -l h_rt=60"
    first = reserve(lab, *options.split())
    [saved] = parse_reservations(lab.run(f"qrstat -xml -ar {first}").encode())
    assert (sorted(saved.granted), saved.pe) == (list(both), "m*")

    asked = {}
    for odd in ODD_TEXTS:
        named = ["-N", odd, "-A", odd] if odd.isprintable() else []
        asked[reserve(lab, *named, "-M", f"{odd}@{odd}", "-l", f"rack=r1|{odd}")] = f"r1|{odd}".replace(
            "\udce9", "\ufffd"
        )
    for words in (
        ["-N", "<!DOCTYPE"],
        ["-N", "<ar_summary>"],
        ["-M", f'x"/></ar_summary><ar_summary><id>{first}</id>'],
    ):
        asked[reserve(lab, *words, "-l", "rack=r1")] = "r1"
    snapshot = Desk(lab).snapshot
    found = {r.id: (sorted(r.granted), dict(r.resources).get("rack")) for r in snapshot.detail.reservations}
    assert found == {first: (list(both), None)} | {number: ([both[0]], rack) for number, rack in asked.items()}
    assert (snapshot.warnings, snapshot.brake) == ((), "")

    daemon.configure().skip_proofs().start().wait_until_asleep()
    lab.qsub("-l h_rt=60,h=node2")
    wait_for(lab.ends, what=daemon.status)


@TWO_NODES
def test_a_host_that_no_longer_resolves_is_left_alone_and_odd_requests_cost_nothing(lab, daemon):
    lab.add_complexes("note note STRING == YES NO NONE 0")
    lab.add_queue("a<b")
    for odd in ODD_TEXTS:
        words = ["-w", "n", "-b", "y", "-l", f"note={odd}", "-v", f"A={odd}", "-ac", f"a={odd}", "-M", odd]
        lab.run(["qsub", *words, "true", odd], "alice")
    snapshot = Desk(lab).snapshot
    assert (len(snapshot.jobs), snapshot.warnings) == (len(ODD_TEXTS), ())
    assert [(node.open_queues, node.trouble) for node in snapshot.nodes.values()] == [({"all.q", "a<b"}, "")] * 2
    lab.run("qconf -dq a<b")
    daemon.configure().skip_proofs().start().wait_until_asleep()

    lab.run(["sh", "-c", f"grep -v node1 {lab.folder}/hosts >/etc/hosts"])
    assert wakes_for_a_job(lab, daemon, "node2")
    wait_for(lambda: "cannot read node node1" in daemon.warnings(), what=daemon.warnings)
    assert "resolve" in daemon.warnings()
    assert not lab.room.is_on("node1")

    lab.run(f"cp {lab.folder}/hosts /etc/hosts")
    assert wakes_for_a_job(lab, daemon, "node1")
    assert "cannot read" not in daemon.warnings()


@TWO_NODES
@pytest.mark.parametrize("engine", ["slurm"])
def test_slurm_is_read_whatever_its_names_comments_and_features_hold(lab, daemon):
    def update(*settings):
        lab.run(["scontrol", "update", "NodeName=node1", *settings])

    engine, pasted = Desk(lab).engine, lab.run("scontrol -o show node node2").replace("=IDLE", "=DOWN")
    for key in ("Comment", "Extra", "Gres"):
        texts = [*ODD_TEXTS, "x\nNodeName=node2 is its twin", "x\nNodeName=gone CPUs=2", "x Reason=gridnap: idle"]
        for odd in texts + [f"x\n{pasted}", "x State=DOWN CPUAlloc=9"] * (key != "Gres"):
            update(f"{key}={odd}")
            snapshot = engine.read()
            assert [(n.states, n.reason) for n in snapshot.detail.nodes] == [({"IDLE"}, "")] * 2, (key, odd)
            assert not snapshot.warnings, (key, odd)
        update(f"{key}=")

    odd_names = ["my course", "a Nodes=node2", "a Reason=b", "a\nb"]
    for day, name in enumerate(odd_names, start=1):
        when = [f"StartTime=now+{day}days", "Duration=10"]
        lab.run(["scontrol", "create", "reservation", f"ReservationName={name}", *when, "Users=alice", "Nodes=node1"])
        lab.run(["scontrol", "create", f"PartitionName={name}", "Nodes=node1"])
    for odd in ODD_TEXTS:
        lab.run(["sbatch", "-H", "-J", f"{odd}|", "--comment", odd, "--wrap", "true"], "alice")
    snapshot = engine.read()
    assert {r.id: r.nodes for r in snapshot.reservations} == {name: {"node1"} for name in odd_names}
    assert set(snapshot.detail.listed["node1"].partitions) == {"main", *odd_names}
    assert (len(snapshot.jobs), snapshot.warnings) == (len(ODD_TEXTS), ())

    update("Gres=x State=DOWN")
    lab.run(["scontrol", "update", "NodeName=node2", f"Comment=was\n{pasted}"])
    daemon.configure().skip_proofs().start().wait_until_asleep("node2")
    assert "cannot read node node1 (it has two values for State)" in daemon.warnings()

    odd = ["ReservationName=odd one", "StartTime=now+9days", "Duration=10", "Features=a Flags=MAINT"]
    lab.run(["scontrol", "create", "reservation", *odd, "Users=alice", "Nodes=node2"])
    wait_for(lambda: "reservation odd one may occupy any node" in daemon.warnings(), what=daemon.warnings)
    assert wakes_for_a_job(lab, daemon, "node2")
    wait_for(lambda: "nothing sleeps" in daemon.reason("node2"), what=daemon.nodes)
    lab.run(["scontrol", "delete", "ReservationName=odd one"])
    daemon.wait_until_asleep("node2")
    assert lab.room.is_on("node1")
    assert "State=IDLE " in lab.run("scontrol -o show node node1")


@TWO_NODES
@pytest.mark.parametrize("engine", ["oar"])
def test_oar_is_read_whatever_jobs_hold_and_an_unreadable_resource_costs_only_its_node(lab, daemon):
    odd = 'a"\n\\\x1b}' + ("é" if OAR_3_PREFIX else "\udce9")  # it takes only UTF-8
    lab.run(["oarsub", "--hold", "--name", odd, "--project", odd, "-d", f"/{odd}", f"true #{odd}"], "alice")
    column = "last_available_upto"
    lab.sql("ALTER TABLE resources " + (f"ALTER {column} DROP NOT NULL" if OAR_3_PREFIX else f"MODIFY {column} INT"))
    lab.sql("UPDATE resources SET last_available_upto = NULL WHERE resource_id = 1")
    daemon.configure().skip_proofs().start().wait_until_asleep("node2")
    assert "cannot read node node1" in daemon.warnings()
    assert wakes_for_a_job(lab, daemon, "node2")
    assert lab.room.is_on("node1")
    assert "node1" not in lab.traces()
