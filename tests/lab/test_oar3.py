"""Where OAR 3 differs from OAR 2: its exit statuses, its locks, its hooks, and a plan that only its database has."""

import shlex
import signal
import subprocess
import time

import pytest

from controller.errors import GridnapError
from controller.gridengine.protocol import NO_QUEUES, WHOLE_NODE
from tests.lab.bmc import write_script
from tests.lab.desk import Desk
from tests.lab.oar import ONLY_OAR_3
from tests.support import wait_for

pytestmark = ONLY_OAR_3
ONE_NODE = pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
TWO_NODES = pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)


@pytest.fixture
def engine():
    return "oar"


def in_an_hour():
    return time.strftime("%F %T", time.localtime(time.time() + 3600))


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_what_an_admin_does_between_a_reading_and_our_change_is_never_taken_for_ours(lab):
    engine = Desk(lab).engine
    for program in ("oarnodesetting", "oarproperty"):
        write_script(lab.folder / "inside" / program, f'exec {shlex.join(lab.master.enter())} /usr/sbin/{program} "$@"')
    for node, change in {"node1": "-d on", "node2": "-m on -n", "node3": "-s Absent -n"}.items():
        lab.run(f"oarnodesetting -h {node} {change}")
        assert engine.drain(node, WHOLE_NODE) == WHOLE_NODE
    assert lab.sql("SELECT host FROM resources WHERE gridnap <> ''") == []

    assert engine.drain("node4", WHOLE_NODE) == NO_QUEUES
    wait_for(lambda: engine.read().nodes["node4"].is_settled)
    lab.disable("node4")
    with pytest.raises(GridnapError, match="someone has changed it"):
        engine.enter_standby("node4")
    for node in lab.nodes:
        engine.undrain(node, WHOLE_NODE, keep_mark=False, job_waits=False)
    assert {name: node.disabled for name, node in engine.read().nodes.items()} == {
        "node1": "an admin has drained it",
        "node2": "an admin has put it in maintenance in OAR",
        "node3": "someone else has set it Absent",
        "node4": "an admin has drained it",
    }
    assert [lab.column("node4", name) for name in ("state", "available_upto", "gridnap")] == ["Alive", 2147483647, ""]


@TWO_NODES
def test_a_first_start_beside_an_interactive_job_does_not_hold_up_oar(lab, daemon):
    home = lab.folder / "home"
    as_alice = ["setpriv", "--reuid", "alice", "--regid", "alice", "--clear-groups"]
    line = """oarsub -I -l core=1 -p "host='node1'" """
    session = lab.launch([*as_alice, "script", "-qec", line, "/dev/null"], stdin=subprocess.PIPE, bufsize=0)
    with session.stdin as typing:
        typing.write(f"touch {home}/in; until [ -e {home}/out ]; do sleep 0.2; done; exit\n".encode())
        wait_for((home / "in").exists)
        daemon.configure().skip_proofs().start()
        wait_for(lambda: "as long as any interactive job runs" in daemon.reason("node2"), what=daemon.nodes)
        job = lab.submit()
        wait_for(lambda: job in lab.ends(), what=daemon.status)
        (home / "out").touch()
        session.wait(90)
    daemon.wait_until_asleep("node2")


@TWO_NODES
def test_best_effort_work_where_it_is_allowed_and_a_standby_type_wake_their_nodes_with_no_hook(lab, daemon):
    daemon.configure(wake_for_best_effort="true").skip_proofs()
    assert "No fault found" in daemon.cli("check")
    daemon.start().wait_until_asleep()
    daemon.cli("pause")
    job = lab.oarsub("-t besteffort -p mem=32")
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node2"]
    assert lab.woken_since(0) == ["node2"]
    lab.oarsub("-t cosystem=standby -p mem=16")
    wait_for(lambda: lab.woken_since(0) == ["node1", "node2"], what=daemon.status)


@ONE_NODE
def test_the_settings_that_turn_its_hooks_on_break_its_scheduler_so_nothing_sleeps_under_them(lab, daemon):
    hooks = {f"SCHEDULER_NODE_MANAGER_{kind}_CMD": "/bin/true" for kind in ("SLEEP", "WAKE_UP")}
    lab.configure(ENERGY_SAVING_MODE="metascheduler_decision_making", **hooks)
    assert "take out ENERGY_SAVING_MODE" in daemon.configure().cli("check", status=1)
    daemon.start().wait_for_readings(2)
    assert "ENERGY_SAVING_MODE" in daemon.cli("sleep", "node1", status=1)

    lab.run("oarnodesetting -h node1 -s Absent")
    wait_for(lambda: lab.column("node1", "state") == "Absent")
    lab.submit()
    assert "NotImplementedError" in lab.run(["sh", "-c", "/usr/lib/oar/kao 2>&1 || true"])


@pytest.mark.parametrize("has_psql", [True, False])
def test_after_a_kill_the_reserved_sleeper_is_woken_and_the_others_take_no_reservation(lab, daemon, has_psql):
    if not has_psql:
        lab.run("rm /usr/bin/psql")  # from the master's own layer
    assert 'engine = "oar"' in daemon.cli("init", "--print", *lab.ssh_flags())
    said = daemon.configure().skip_proofs().cli("check")
    assert ("wake hook does not work in OAR 3" in said, "database cannot be read" in said) == (True, not has_psql)
    daemon.start().wait_until_asleep()
    daemon.cli("pause")
    job = lab.submit(node="node3")
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node3"]
    lab.oarsub(f"-r '{in_an_hour()}' -p mem=16")
    daemon.stop(signal.SIGKILL)
    daemon.cli("stopped")
    wait_for(lambda: lab.traces() == ["node2"])
    assert lab.woken_since(0) == ["node1", "node3"]
    with pytest.raises(AssertionError, match="KO"):
        lab.oarsub(f"-r '{in_an_hour()}' -p mem=32")

    waiting = lab.submit(node="node2")
    daemon.start()
    assert wait_for(lambda: lab.ran_on(waiting), what=daemon.status) == ["node2"]


@ONE_NODE
def test_a_graph_wakes_a_node_and_runs_in_order(lab, daemon):
    daemon.configure(**{"dispatch.spool_lag": '"3s"'}).add_settings("[[pool]]")
    [alice] = daemon.users("alice")
    daemon.skip_proofs().start().wait_until_asleep()
    daemon.cli("pause")
    graph = alice.submit('[a]\nrun = "echo a >>ran"\n[b]\nrun = "echo b >>ran"\nafter = "a"')
    assert "succeeded: 2 done" in graph.end()
    assert ((lab.folder / "home/ran").read_text(), lab.woken_since(0)) == ("a\nb\n", ["node1"])
