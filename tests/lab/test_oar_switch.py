"""gridnap closes OAR's nodes by available_upto, so that an admin's own switches always stand."""

import time

import pytest

from tests.lab.oar import OAR_3_PREFIX
from tests.support import wait_for

FOR_EVER = 2147483647


@pytest.fixture
def engine():
    return "oar"


def columns(lab, node):
    return tuple(lab.column(node, name) for name in ("state", "drain", "available_upto"))


def test_a_maintenance_starts_no_kind_of_job_and_its_end_undoes_no_disable(lab, daemon):
    lab.sql("UPDATE resources SET available_upto = 2147483646 WHERE host = 'node2' AND cpuset = '1'")
    before = lab.sql("SELECT available_upto FROM resources ORDER BY resource_id")
    running = lab.submit(f'sh -c "until [ -e {lab.folder}/go ]; do sleep 0.2; done"', "node1")
    wait_for(lambda: lab.ran_on(running))
    daemon.configure(idle='"1h"', poll='"2s"').skip_proofs().start().wait_for_readings(1)
    daemon.cli("maintenance", "node[1-3]")
    wait_for(lambda: columns(lab, "node1") == ("Alive", "NO", 1), what=daemon.nodes)
    wait_for(lambda: [columns(lab, node) for node in ("node2", "node3")] == [("Absent", "NO", 1)] * 2)

    escapes_a_drain = lab.oarsub("-l '{mem=16 OR mem=17}/core=1'")
    # OAR 3 refuses a reservation on a closed node, so there it is an ordinary job.
    now = "" if OAR_3_PREFIX else f"-r '{time.strftime('%F %T')}'"
    reserved = lab.oarsub(f"{now} -p mem=32 -l core=1,walltime=0:10")
    lab.disable("node1")
    lab.run("oarnodesetting -h node3 -m on -n")
    wait_for(lambda: lab.sql(f"SELECT 1 FROM jobs WHERE job_id = {reserved} AND reservation <> 'toSchedule'"))
    daemon.wait_for_readings(2)
    assert lab.runs() == [(running, "node1")]

    lab.run(f"oardel {escapes_a_drain}")
    wait_for(lambda: escapes_a_drain not in [str(job["job_id"]) for job in lab.unfinished()])
    daemon.cli("maintenance", "node[1-3]", "--end")
    wait_for(lambda: not lab.sql("SELECT 1 FROM resources WHERE gridnap <> ''"), what=daemon.nodes)
    assert (columns(lab, "node1"), columns(lab, "node3")) == (("Alive", "YES", FOR_EVER), ("Absent", "NO", 0))
    lab.run("oarnodesetting -h node3 -m off")
    assert lab.sql("SELECT available_upto FROM resources ORDER BY resource_id") == before
    assert wait_for(lambda: lab.ran_on(reserved)) == ["node2"]


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_in_mid_sleep_a_drain_stands_a_reservation_is_accepted_and_alive_or_m_off_starts_no_job(lab, daemon):
    home = lab.folder / "home"

    def pausing(step, then="true"):
        return f'["sh", "-c", "touch {home}/{step}; until [ -e {home}/{step}-go ]; do sleep 0.1; done; {then}"]'

    slow_halt = daemon.by_command("node2").replace(
        f'["{lab.room.script}", "off", "{{name}}"]', pausing("halt", f"{lab.room.script} off node2")
    )
    slow_look = daemon.by_command("node1", f"commands.before_sleep = {pausing('look')}")
    daemon.configure(slow_look, slow_halt, poll='"2s"').skip_proofs().start()

    wait_for((home / "look").exists, what=daemon.nodes)
    tomorrow = time.strftime("%F %T", time.localtime(time.time() + 86400))
    if not OAR_3_PREFIX:  # which gives no reservation a closed node
        lab.oarsub(f"-r '{tomorrow}' -p mem=16 -l core=1")
    lab.disable("node1")
    (home / "look-go").touch()

    wait_for((home / "halt").exists, what=daemon.nodes)
    lab.run("oarnodesetting -h node2 -s Alive")
    wait_for(lambda: lab.column("node2", "state") == "Alive")
    job = lab.submit(node="node2")
    wait_for(lambda: lab.sql(f"SELECT 1 FROM jobs WHERE job_id = {job} AND message <> ''"))  # a round has seen it
    assert columns(lab, "node2") == ("Alive", "NO", 1)
    (home / "halt-go").touch()

    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert (lab.runs(), list(lab.failures()), lab.room.count("on", "node2")) == ([(job, "node2")], [], 1)
    assert (columns(lab, "node1"), daemon.states()["node1"]) == (("Alive", "YES", FOR_EVER), "held")
    assert lab.room.count("off", "node1") == 0

    def put_the_sleeper_in_maintenance():
        wait_for(lambda: lab.is_resting("node2"), what=daemon.nodes)
        lab.run("oarnodesetting -h node2 -m on -n")
        wait_for(lambda: lab.column("node2", "last_available_upto") == 1, what=daemon.nodes)

    put_the_sleeper_in_maintenance()
    job = lab.submit(node="node2")
    daemon.wait_for_readings(2)
    assert (columns(lab, "node2"), lab.room.count("on", "node2")) == (("Absent", "NO", 0), 1)
    lab.run("oarnodesetting -h node2 -m off")
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert (lab.runs(job), list(lab.failures()), lab.room.count("on", "node2")) == ([(job, "node2")], [], 2)

    put_the_sleeper_in_maintenance()
    daemon.stop()
    assert "removed the property gridnap\n" in daemon.cli("release", "--purge", status=1)
    assert (columns(lab, "node2"), lab.column("node2", "last_available_upto")) == (("Absent", "NO", 0), FOR_EVER)
    assert lab.room.count("on", "node2") == 2


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_nodes_that_an_earlier_release_left_drained_asleep_or_shelved_come_back(lab, daemon):
    lab.run("oarproperty --varchar --add gridnap")
    for node, left in {
        "node1": "drain = 'YES', gridnap = 'ours%drain'",
        "node2": "state = 'Absent', drain = 'YES', gridnap = 'ours%drain%absent'",
        "node3": "state = 'Absent', gridnap = 'ours%absent'",
        "node4": f"state = 'Absent', available_upto = 0, last_available_upto = {FOR_EVER}, "
        "gridnap = 'ours%absent%upto%was7'",
    }.items():
        lab.sql(f"UPDATE resources SET {left} WHERE host = '{node}'")
        if "Absent" in left:
            lab.room.switch("off", node)
    daemon.configure(idle='"1h"', poll='"2s"').skip_proofs().start()
    job = lab.submit(node_count=4)
    wait_for(lambda: job in lab.ends() and not lab.traces(), what=daemon.status)
    assert (lab.column("node4", "last_available_upto"), list(lab.failures())) == (7, [])
