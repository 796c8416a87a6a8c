"""What is OAR's own: its kinds of job, its Gantt, its barrier, and nodes that others have set Absent."""

import json
import time

import pytest

from controller.gridengine.oar import commands
from tests.lab.bmc import write_script
from tests.lab.oar import OAR_3_PREFIX, ONLY_OAR_2
from tests.support import wait_for


@pytest.fixture
def engine():
    return "oar"


def test_each_kind_of_job_wakes_what_the_gantt_has_for_it_or_nothing(lab, daemon):
    daemon.configure().skip_proofs().start().wait_until_asleep()
    daemon.cli("pause", "--all")
    for options, nodes in {
        "-l '{mem<32}/host=1/core=1+{mem=48}/core=2'": "node[1,3]",
        "-l nodes=1,walltime=9:00 -l nodes=3,walltime=0:10": "node[1-3]",
    }.items():
        job = lab.oarsub(options)
        wait_for(lambda job=job, nodes=nodes: f"waits for {nodes} to wake" in daemon.verdict(job), what=daemon.status)
        lab.run(f"oardel {job}")
    wait_for(lambda: not lab.unfinished())  # OAR deletes a job some time after it is asked to
    held, best_effort = lab.oarsub("--hold"), lab.oarsub("-t besteffort")
    expected = {held: "it is held", best_effort: "best-effort work", lab.oarsub(f"-a {held}"): "OAR has not planned"}
    for job, words in expected.items():
        wait_for(lambda job=job, words=words: words in daemon.verdict(job), what=daemon.status)
    daemon.cli("pause")
    daemon.wait_for_readings(2)
    assert lab.room.signals == []
    lab.run(f"oardel {best_effort}")

    until_told = f'sh -c "until [ -e {lab.folder}/go ]; do sleep 0.2; done"'
    first = lab.oarsub("--array 2 -p 'mem>=48' -l core=1,walltime=1:00", until_told)
    dependent = lab.oarsub(f"-a {first} -p 'mem=32'")
    wait_for(lambda: len(lab.runs()) == 2, what=daemon.status)
    planned = "OAR has not planned it" if OAR_3_PREFIX else "plans to start it at"
    wait_for(lambda: planned in daemon.verdict(dependent), what=daemon.status)
    assert lab.woken_since(0) == ["node3"]
    (lab.folder / "go").touch()
    assert wait_for(lambda: lab.ran_on(dependent), what=daemon.status) == ["node2"]
    assert lab.woken_since(0) == ["node2", "node3"]


@pytest.mark.parametrize("lab", [{"node_count": 2, "domain": ".lab.example"}], indirect=True)
def test_a_reservation_wakes_its_sleeper_ahead_and_keeps_its_idle_node_awake(lab, daemon):
    # With a boot of 20 s, nodes are woken 43 s ahead, and kept from 86 s ahead.
    daemon.configure(idle='"1h"').skip_proofs(boot_s=20).start()
    wait_for(lambda: set(daemon.states().values()) == {"idle"})
    daemon.cli("sleep", "node1", "--wait")
    start_s = int(time.time()) + 70
    job = lab.oarsub(f"-r '{time.strftime('%F %T', time.localtime(start_s))}' -l nodes=2,walltime=0:05")
    wait_for(lambda: daemon.reason("node2") == f"kept for job {job}", what=daemon.nodes)
    assert f"kept for job {job}" in daemon.cli("sleep", "node2", status=1)
    wait_for(lambda: lab.column("node1", "state") == "Alive", what=daemon.status)
    assert start_s - 44 < lab.room.signals[0].epoch_s < start_s


def test_an_admins_absent_node_gets_a_stand_in_and_maintenance_outlasts_our_shelving(lab, daemon):
    lab.run("oarnodesetting -h node1 -s Absent")
    lab.room.switch("off", "node1")
    cheapest = daemon.by_command("node3", 'watts.idle = 20\nboot_timeout = "6s"')
    daemon.configure(daemon.by_command("node[1-2]"), cheapest).skip_proofs().start()
    daemon.wait_until_asleep("node2", "node3")
    daemon.cli("pause")
    assert "node1: someone else has set it Absent, so gridnap will not wake it" in daemon.cli("check")
    assert "node1 is held: someone else has set it Absent" in daemon.cli("why", "node1")

    only_there = lab.submit(node="node1")
    named = "the engine plans it on node1, but someone else has set it Absent"
    wait_for(lambda: daemon.verdict(only_there) == f"{named}; no sleeper can stand in", what=daemon.status)
    lab.run(f"oardel {only_there}")
    job = lab.oarsub("-l '{mem<48}/nodes=1'")
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node2"]
    assert {order.node for order in lab.room.signals} == {"node2"}
    assert lab.column("node1", "state") == "Absent"

    lab.room.broken.add("node3")
    daemon.cli("wake", "node3")
    wait_for(lambda: lab.column("node3", "available_upto") == 1, what=daemon.nodes)
    wait_for(lambda: daemon.states()["node3"] == "quarantined")
    lab.run("oarnodesetting -h node3 -m on -n")
    daemon.wait_for_readings(2)
    assert "node3: an admin has disabled it, so it stays off" in daemon.cli("release", status=1)
    lab.room.broken.clear()
    lab.room.switch("on", "node3")
    wait_for(lambda: not lab.column("node3", "gridnap"), what=daemon.nodes)
    assert (lab.column("node3", "state"), lab.column("node3", "available_upto")) == ("Absent", 0)
    lab.run("oarnodesetting -h node3 -m off")
    wait_for(lambda: "node3" not in lab.traces())


@ONLY_OAR_2
@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_where_it_is_allowed_best_effort_work_wakes_the_node_that_the_hook_names(lab, daemon):
    daemon.configure(wake_for_best_effort="true").skip_proofs()
    assert 'WAKE_UP_CMD="gridnap nudge"' in daemon.cli("check", status=1)
    lab.configure(SCHEDULER_NODE_MANAGER_WAKE_UP_CMD=daemon.install_nudge())
    daemon.start().wait_until_asleep()
    daemon.cli("hold", "node2")
    wait_for(lambda: lab.column("node2", "available_upto") == 1)
    daemon.cli("unhold", "node2")
    wait_for(lambda: lab.column("node2", "available_upto") == 2147483647)
    job = lab.oarsub("-t besteffort -p mem=32")
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node2"]
    assert set(lab.woken_since(0)) == {"node2"}  # perhaps twice: a busy OAR may be slower than this short timeout


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_a_round_that_began_before_the_close_starts_its_job_unharmed(lab, daemon):
    home = lab.folder / "home"
    pause = f"touch {home}/planned; until [ -e {home}/go ]; do sleep 0.1; done"
    if OAR_3_PREFIX:
        write_script(lab.folder / "slow", f'/usr/lib/oar/kamelot "$@"; {pause}')
        lab.configure(METASCHEDULER_MODE="external")
        lab.sql("ALTER TABLE resources ADD gridnap VARCHAR(255), ADD gridnap_daemon VARCHAR(255)")  # not in a round
        program = lab.folder / "slow"
    else:
        [queue] = lab.sql("SELECT scheduler_policy FROM queues WHERE queue_name = 'default'")
        plan = f'plan=$(/usr/lib/oar/schedulers/{queue["scheduler_policy"]} "$@")'
        write_script(lab.folder / "slow", f'{plan}; {pause}; echo "$plan"')
        program = f"../../../..{lab.folder}/slow"
    lab.sql(f"UPDATE queues SET scheduler_policy = '{program}' WHERE queue_name = 'default'")
    job = lab.submit(f'sh -c "until [ -e {home}/end ]; do sleep 0.2; done"')
    wait_for((home / "planned").exists)
    if OAR_3_PREFIX:  # with no earlier plan on show, gridnap would read this round's
        lab.sql("INSERT INTO gantt_jobs_predictions_visu VALUES (0, 0)")
    daemon.configure().skip_proofs().start()
    wait_for(lambda: lab.column("node1", "next_state") == "Alive")
    daemon.wait_for_readings(4)
    assert (daemon.states(), lab.column("node1", "next_state")) == ({"node1": "draining"}, "Alive")

    (home / "go").touch()
    wait_for(lambda: daemon.states() == {"node1": "busy"} and not lab.traces(), what=daemon.nodes)
    # These are asked where a job or OAR 3's database cannot be read.
    assert len(json.loads(lab.run(["oarnodes", "-J", "--sql", commands.ASSIGNED]))) == 1
    later, far_s = lab.submit(node_count=1), int(time.time()) + 86400
    wait_for(lambda: len(json.loads(lab.run(["oarnodes", "-J", "--sql", commands.planned_before(far_s)]))) == 2)
    lab.run(f"oardel {later}")
    (home / "end").touch()
    wait_for(lambda: job in lab.ends())
    assert lab.runs(job) == [(job, "node1")]


@ONLY_OAR_2
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_check_gives_the_line_for_each_setting_and_nothing_sleeps_under_them(lab, daemon):
    assert 'engine = "oar"' in daemon.cli("init", "--print", *lab.ssh_flags())
    lab.configure(
        SCHEDULER_NODE_MANAGER_WAKE_UP_CMD=None,
        ENERGY_SAVING_INTERNAL="yes",
        SCHEDULER_NODE_MANAGER_SLEEP_CMD="/bin/false",
        **{f"SCHEDULER_NODE_MANAGER_{kind}_TIME": 600 for kind in ("IDLE", "SLEEP")},
    )
    said = daemon.configure().cli("check", status=1)
    for line in ('_INTERNAL="no"', 'WAKE_UP_CMD="/opt/gridnap/bin/gridnap nudge"', 'SLEEP_CMD="/bin/true"', "3 faults"):
        assert line in said
    daemon.start().wait_for_readings(2)
    assert "Hulot" in daemon.cli("sleep", "node1", status=1)
    daemon.cli("maintenance", "node1")
    wait_for(lambda: "could not be closed: OAR ignores available_upto" in daemon.reason("node1"), what=daemon.nodes)
    assert (lab.traces(), lab.room.log) == ([], [])
