"""What only Open Cluster Scheduler has, from a waiting job to the nodes that wake for it."""

from tests.lab.sge import only_on_ocs
from tests.support import gridnap, wait_for

pytestmark = only_on_ocs


def test_binding_and_scopes_wake_the_right_sleepers_and_the_accounting_replays(lab, daemon):
    lab.add_complexes("card card RSMAP <= YES YES 0 0")
    lab.add_pe("mpi", "$fill_up")
    lab.run(["qconf", "-mattr", "exechost", "complex_values", "card=2(a b)", "node2"])
    for node, cores in {"node1": 2, "node2": 2, "node3": 4}.items():
        lab.set_processors(node, f"pack:1 core:{cores} pu:1")
        lab.room.switch("off", node)
        lab.room.switch("on", node)
    wait_for(lambda: lab.run("qhost -F m_topology").count("=SCC\n") == 2 and "=SCCCC" in lab.run("qhost -F m_topology"))
    daemon.configure().skip_proofs().start()

    def woken_by(options):
        daemon.wait_until_asleep()
        wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=lab.queue_states)
        position, job = len(lab.room.log), lab.qsub(options)
        wait_for(lambda: job in lab.ends() and not lab.job_states(), what=daemon.status)
        return lab.ran_on(job), lab.woken_since(position)

    assert woken_by("-bamount 3") == (["node3"], ["node3"])
    scoped = "-pe mpi 3 -scope master -q all.q@node1 -scope slave -q all.q@node2"
    assert woken_by(scoped) == (["node1"], ["node1", "node2"])
    assert woken_by("-pe mpi 2 -par 2 -l card=1") == (["node2"], ["node2"])
    assert (lab.failures(), "card=2(a b)" in lab.run("qconf -se node2")) == ([], True)

    replayed = gridnap("replay", lab.accounting_file, "--nodes", 3, "--cores-per-node", 2, "--policy", "timeout")
    assert "(Grid Engine accounting): 3 jobs" in replayed.stdout, replayed.stderr
