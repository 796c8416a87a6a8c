"""On Grid Engine, gridnap closes hosts by a switch of its own, and leaves `qmod -d` to the admin."""

import json
import shutil
import signal
import sqlite3
import time

import pytest

from tests.lab.bmc import write_script
from tests.lab.sge import PROGRAMS
from tests.lab.test_way_out import Elsewhere
from tests.support import GRIDNAP, wait_for


def closed(lab):
    return sorted(name for name, state in lab.queue_states().items() if "a" in state)


def disabled(lab):
    return sorted(name for name, state in lab.queue_states().items() if "d" in state)


def with_health_check(lab, daemon, names):
    return daemon.by_command(names, f'commands.health = ["test", "!", "-e", "{lab.folder}/sick-{{name}}"]')


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_with_stock_timers_a_disable_stands_whenever_it_comes_and_a_sleeper_is_closed_until_healthy(lab, daemon):
    lab.use_stock_timers()
    lab.set_scheduler(schedule_interval="0:30:0")  # so that a job starts only if gridnap asks for a run
    run_log = lab.folder / "root/default/common/schedd_runlog"
    run_log.write_text("the admin's own\n")
    daemon.configure(with_health_check(lab, daemon, ""), idle='"1h"').skip_proofs().start().wait_for_readings(1)
    daemon.cli("sleep", "node[1-2]", "--wait")
    assert lab.queue_states() == {"all.q@node1": "a", "all.q@node2": "a"}  # the engine has yet to miss them

    assert "already" not in lab.run("qmod -d all.q")
    job = lab.qsub("-w e")
    wait_for(lambda: "disabled" in daemon.verdict(job), what=daemon.status)
    assert (lab.room.signals, daemon.states()) == ([], {"node1": "held", "node2": "held"})

    (lab.folder / "sick-node1").touch()
    lab.enable("node1")
    wait_for(lambda: "commands.health gave" in daemon.reason("node1"), what=daemon.nodes)
    lab.disable("node1")  # during its wake
    wait_for(lambda: "disabled" in daemon.verdict(job), what=daemon.status)
    (lab.folder / "sick-node1").unlink()
    wait_for(lambda: lab.marks() == ["node2"] and daemon.states()["node1"] == "held", what=daemon.nodes)
    assert (lab.queue_states()["all.q@node1"], lab.job_states()) == ("d", {job: "qw"})

    (lab.folder / "sick-node2").touch()
    lab.room.switch("on", "node2")
    wait_for(lambda: "commands.health gave" in daemon.reason("node2"), what=daemon.nodes)
    lab.enable("node2")
    wait_for(lambda: "node2" in daemon.verdict(job), what=daemon.status)
    assert (closed(lab), lab.job_states()) == (["all.q@node2"], {job: "qw"})
    (lab.folder / "sick-node2").unlink()
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node2"]
    wait_for(lambda: run_log.read_text() == "the admin's own\n", what=run_log.read_text)


def test_it_covers_overrides_and_later_queues_and_never_a_host_that_is_not_ours(lab, daemon):
    lab.add_host_group("@big", "node2", "node3")
    overrides = "np_load_avg=99,[@big=np_load_avg=98],[node1=NONE]"
    lab.add_queue("odd.q", load_thresholds=overrides)
    lab.run("qconf -mattr exechost complex_values slots=2 node1")
    lab.run("qconf -au alice arusers")
    daemon.configure(daemon.by_command("node[1-2]")).skip_proofs().start().wait_until_asleep()

    def wait_until_closed(*queues):
        ours = sorted(f"{queue}@{node}" for queue in queues for node in ("node1", "node2"))
        wait_for(lambda: closed(lab) == ours, what=lab.queue_states)

    wait_until_closed("all.q", "odd.q")
    lab.add_queue("later.q")
    lab.run("qconf -rattr queue load_thresholds NONE all.q@node2")
    wait_until_closed("all.q", "later.q", "odd.q")
    lab.run("qconf -rattr exechost complex_values slots=2 node1")  # as a configuration manager would
    lab.run("qconf -rattr exechost complex_values NONE global")
    wait_until_closed("all.q", "later.q", "odd.q")
    greedy = lab.qsub("-t 1-3 -l gridnap_open=1000000000", "sleep 600")
    wait_for(lambda: len(lab.ran_on(greedy)) == 3)
    wait_until_closed("all.q", "later.q", "odd.q")
    assert lab.room.signals == []
    lab.run(f"qdel {greedy}")

    lab.run("qconf -mattr exechost complex_values gridnap_open=0 node3")  # as on a host that is a sleeper's copy
    wait_for(lambda: "node3: closed to jobs by gridnap_open=0" in daemon.warnings())
    assert "qconf -dattr exechost complex_values gridnap_open=0 HOST" in daemon.cli("check", status=1)
    lab.run("qconf -dattr exechost complex_values gridnap_open=0 node3")

    reservation = lab.run("qrsub -d 600 -q later.q@node1", "alice").split()[3]
    job = lab.qsub(f"-ar {reservation}")
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node1"]
    wait_for(lambda: not lab.job_states())
    daemon.cli("release", "--purge")
    assert "gridnap_open" not in lab.run(["sh", "-c", "qconf -sc; qconf -sq '*'; qconf -se global -se node1 -se node2"])
    assert overrides in lab.run("qconf -sq odd.q")


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_no_step_of_setting_it_up_or_removing_it_closes_another_host_and_each_may_fail(lab, daemon):
    """The states after each change are those that a crash there would leave."""
    folder = lab.folder / "bin"
    (folder / "failed").mkdir(parents=True)
    lab.add_queue("odd.q", load_thresholds="np_load_avg=99,[node2=np_load_avg=98]")
    write_script(
        folder / "qconf",
        f"""case $1 in -Mc) step=$1$(grep -c gridnap_open "$2") ;; -?attr) step="$*" ;;
        *) exec {PROGRAMS}/qconf "$@" ;; esac
        mkdir "{folder}/failed/$step" 2>/dev/null && exit 1
        {PROGRAMS}/qconf "$@"; status=$?
        echo "$step: $(qselect -qs a | grep node2)" >>{folder}/steps; exit $status""",
    )
    daemon.environment["PATH"] = f"{folder}:{daemon.environment['PATH']}"
    daemon.configure(daemon.by_command("node1"), idle='"1h"').skip_proofs().start().wait_for_readings(1)

    def succeeds(*arguments):
        return lab.launch([*GRIDNAP, *arguments], env=daemon.environment).wait(120) == 0

    wait_for(lambda: succeeds("sleep", "node1", "--wait"), what=daemon.nodes)
    wait_for(lambda: succeeds("release", "--purge"), what=daemon.nodes)
    steps = (folder / "steps").read_text().splitlines()
    assert [step for step in steps if not step.endswith(": ")] == []
    assert len(list((folder / "failed").iterdir())) == 8
    assert "gridnap_open" not in lab.run(["sh", "-c", "qconf -sc; qconf -sq '*'"])


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_a_switch_left_closed_passes_no_disable_off_as_ours_once_the_state_is_lost(lab, daemon):
    daemon.configure(idle='"1h"').skip_proofs().start().wait_for_readings(1)
    daemon.cli("sleep", "node1", "--wait")
    daemon.stop(signal.SIGKILL)
    shutil.rmtree(daemon.state_dir)
    lab.room.switch("on", "node1")
    lab.disable("node1")
    daemon.start()
    wait_for(lambda: lab.queue_states() == {"all.q@node1": "d"} and not lab.marks(), what=daemon.nodes)
    daemon.wait_for_readings()
    assert (lab.queue_states(), daemon.states()) == ({"all.q@node1": "d"}, {"node1": "held"})


def leave_as_version_0_1(lab, daemon, node, mark, record):
    lab.run(f"qconf -mattr exechost complex_values gridnap={mark} {node}")
    with sqlite3.connect(daemon.state_dir / "state.sqlite") as state:
        where = "WHERE kind = 'node' AND name = ?"
        [(body,)] = state.execute(f"SELECT record FROM journal {where}", [node])
        new = json.loads(body)
        kept = {"since": new["state"]["since"], "proven_for": new["history"]["wake_tested_with"], "boot_s": 1.0}
        state.execute(f"UPDATE journal SET record = ? {where}", [json.dumps(kept | record), node])
        if not record:
            state.execute(f"DELETE FROM journal {where}", [node])


@pytest.mark.parametrize("lab", [{"node_count": 6}], indirect=True)
def test_what_version_0_1_left_carries_over_and_a_disable_in_doubt_stays(lab, daemon):
    lab.use_stock_timers()
    lab.add_queue("extra.q")
    lab.add_complexes("gridnap gridnap STRING == NO NO NONE 0")
    daemon.configure(idle='"1h"').skip_proofs()
    asleep = {"phase": "asleep", "slept_by_us": True}
    cordoned = {"phase": "cordoned", "maintenance": "root", "is_shut": True, "needs_check": True}
    left = {
        "node1": ("ours%all.q", asleep | {"closed": ["all.q"]}),  # it has just gone to sleep
        "node2": ("ours", asleep),  # it was enabled again, and then an admin disabled it
        "node3": ("ours%all.q", cordoned | {"closed": ["all.q"]}),
        "node4": ("ours%all.q", {}),  # asleep, and the journal is lost
        "node5": ("ours%all.q", {}),  # running, with a mark that was never removed, and an admin's disable
        "node6": ("ours", asleep),  # it has slept for long
    }
    for node, (mark, record) in left.items():
        leave_as_version_0_1(lab, daemon, node, mark, record)
    lab.run("qmod -d extra.q all.q")
    lab.enable("node6")
    for node in ("node1", "node2", "node4", "node6"):
        lab.room.switch("off", node)
    wait_for(lambda: lab.room.count("off") == 4)

    daemon.start()
    admins = sorted(["all.q@node2", "all.q@node5", *(f"extra.q@{node}" for node in lab.nodes)])
    wait_for(lambda: disabled(lab) == admins and "gridnap=" not in lab.run("qhost -F"), what=lab.queue_states)
    assert lab.marks() == ["node1", "node2", "node3", "node4", "node6"]
    assert "node5: all.q stays disabled, since it is unclear whether you" in daemon.warnings()
    daemon.cli("maintenance", "node3", "--end")
    jobs = {node: lab.submit(node=node) for node in ("node1", "node3", "node4", "node6")}
    wait_for(lambda: all(lab.ran_on(job) == [node] for node, job in jobs.items()), what=daemon.status)
    assert (disabled(lab), lab.room.is_on("node2")) == (admins, False)

    daemon.cli("wake", "node2", "--wait")
    daemon.cli("release", "--purge")
    assert ("gridnap" in lab.run("qconf -sc"), disabled(lab)) == (False, admins)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_daemon_that_ends_wakes_the_nodes_of_reservations_but_for_held_ones(lab, daemon, number):
    lab.run("qconf -au alice arusers")
    daemon.configure().skip_proofs().start().wait_until_asleep()
    daemon.cli("hold", "node2")
    for node in ("node1", "node2"):
        lab.run(f"qrsub -a {time.localtime().tm_year + 2}01011200 -d 600 -l h={node}", "alice")
    daemon.wait_for_readings()
    assert lab.room.signals == []
    other = Elsewhere(daemon)  # it knows nothing of the hold
    other.cli("stopped", status=0)
    assert lab.room.signals == []
    daemon.stop(number)
    if number == signal.SIGKILL:
        daemon.cli("stopped")
    assert (lab.woken_since(0), lab.marks()) == (["node1"], ["node2", "node3"])
    job = lab.qsub()
    assert wait_for(lambda: lab.ran_on(job)) == ["node1"]
