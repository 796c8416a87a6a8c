"""On a Grid Engine that spreads jobs, gridnap closes running nodes so that they empty, and opens them when it must."""

import os
import signal

import pytest

from tests.lab.bmc import write_script
from tests.lab.hosts import children_of
from tests.lab.sge import STOCK_ADJUSTMENTS
from tests.support import wait_for

CLOSED = "closed to new jobs so that it can sleep"
LONG, SHORT = "-l h_rt=9:0:0", "-l h_rt=1:0:0"


@pytest.fixture(autouse=True)
def _spreading_over_four_slots(lab):
    lab.run("qconf -mattr queue slots 4 all.q")
    lab.set_scheduler(job_load_adjustments=STOCK_ADJUSTMENTS)
    write_script(lab.folder / "home/linger", f"until [ -e {lab.folder}/home/end-$JOB_ID ]; do sleep 0.5; done")


def begin(lab, options=SHORT):
    """Returns the job, which runs until `end`, and its node."""
    job = lab.qsub(options, f"{lab.folder}/home/linger")
    wait_for(lambda: lab.ran_on(job) and lab.job_states()[job] == "r", what=lab.queue_states)
    return job, lab.ran_on(job)[0]


def end(lab, *jobs):
    for job in jobs:
        (lab.folder / f"home/end-{job}").touch()
    wait_for(lambda: not lab.job_states().keys() & set(jobs))


def occupy(lab, *others):
    """node1 will be busy longest, so it is the one to stay open."""
    return [begin(lab, f"{LONG if node == 'node1' else SHORT} -l h={node}")[0] for node in ("node1", *others)]


def wait_until_closed(lab, daemon, *names):
    """These and the sleepers, and no others."""

    def is_so():
        nodes = daemon.nodes()
        sleepers = [name for name, node in nodes.items() if node["state"] == "asleep"]
        said = tuple(name for name, node in nodes.items() if CLOSED in node["reason"])
        return nodes and said == names and lab.marks() == sorted([*names, *sleepers])

    wait_for(is_so, what=daemon.nodes)


def test_jobs_that_fit_on_one_node_settle_on_one_and_nothing_else_is_touched(lab, daemon):
    scheduler, first = lab.run("qconf -ssconf"), dict(begin(lab, options) for options in (LONG, SHORT, SHORT))
    assert sorted(first.values()) == list(lab.nodes), "left alone, the engine spreads them"
    (long_job, kept), *rest = first.items()
    emptied = sorted(node for _, node in rest)
    daemon.configure().skip_proofs().start()
    wait_until_closed(lab, daemon, *emptied)
    assert set(daemon.states().values()) == {"busy"}
    [cluster] = daemon.status()["clusters"]
    assert (cluster["placement"], cluster["closed_for_packing"]) == ("spread", 2)
    assert all(CLOSED in daemon.cli("why", node) and f"{node}: pack" in daemon.log.read_text() for node in emptied)

    later = dict(begin(lab) for _ in range(2))
    assert set(later.values()) == {kept}
    assert (lab.job_states(), lab.room.log) == (dict.fromkeys(first | later, "r"), [])
    end(lab, *dict(rest))
    daemon.wait_until_asleep(*emptied)
    assert list(filter(lab.room.is_on, lab.nodes)) == [kept]
    end(lab, long_job, *later)
    assert (sorted(lab.runs()), sorted(lab.ends())) == (sorted((first | later).items()), sorted(first | later))
    assert (lab.failures(), lab.run("qconf -ssconf")) == ([], scheduler)


def test_a_job_that_needs_a_closed_node_gets_it_before_any_sleeper(lab, daemon):
    lab.add_pe("smp", "$pe_slots")
    occupy(lab, "node1", "node2")
    daemon.configure().skip_proofs().start().wait_until_asleep("node3")
    lab.set_scheduler(schedule_interval="0:30:0", flush_submit_sec=0, flush_finish_sec=0)  # so gridnap must ask
    wait_until_closed(lab, daemon, "node2")
    job, node = begin(lab, f"{SHORT} -pe smp 3")
    assert (node, lab.room.signals) == ("node2", [])
    assert f"node2: opened: for job {job}" in daemon.log.read_text()
    assert begin(lab, f"{SHORT} -pe smp 3")[1] == "node3"


def test_a_daemon_that_ends_in_any_way_leaves_no_running_node_closed(lab, daemon):
    jobs = occupy(lab, "node2")
    daemon.configure().skip_proofs().start().wait_until_asleep("node3")
    wait_until_closed(lab, daemon, "node2")
    assert (daemon.stop(), lab.marks()) == (0, ["node3"])

    # No restart may mistake the opening for a person's, which would stand for an hour.
    wait_until_closed(lab, daemon.start(), "node2")
    [pid] = children_of(daemon.process.pid)
    [shell] = set(children_of(pid)) & set(lab.master.pids("sh"))
    os.kill(shell, signal.SIGKILL)  # as systemd would, before it runs `gridnap stopped`
    daemon.stop(signal.SIGKILL)
    assert "node2: closed to new jobs for packing" in daemon.cli("check", status=1)
    daemon.cli("stopped")
    assert lab.marks() == ["node3"]

    wait_until_closed(lab, daemon.start(), "node2")
    daemon.stop(signal.SIGKILL)
    jobs.append(begin(lab, f"{SHORT} -l h=node2")[0])
    assert (lab.marks(), lab.job_states(), lab.room.signals) == (["node3"], dict.fromkeys(jobs, "r"), [])


def test_a_hold_and_a_pause_open_nodes_and_an_admins_disable_stands(lab, daemon):
    occupy(lab, "node2")
    daemon.configure(idle='"1h"').skip_proofs().start()
    wait_until_closed(lab, daemon, "node2", "node3")
    assert daemon.states() == {"node1": "busy", "node2": "busy", "node3": "idle"}
    daemon.cli("hold", "node2")
    wait_until_closed(lab, daemon, "node1", "node3")  # the held one stays on anyway, so new jobs go there
    daemon.cli("unhold", "node2")
    wait_until_closed(lab, daemon, "node2", "node3")
    daemon.cli("pause")
    wait_until_closed(lab, daemon)
    daemon.cli("resume")
    wait_until_closed(lab, daemon, "node2", "node3")

    lab.disable("node2")
    wait_until_closed(lab, daemon, "node3")
    job = lab.qsub("-l h=node2")
    wait_for(lambda: "disabled" in daemon.verdict(job), what=daemon.status)
    lab.disable("node3")
    daemon.stop()
    assert lab.queue_states() == {"all.q@node1": "", "all.q@node2": "d", "all.q@node3": "d"}
    assert lab.runs(job) == []


def test_packing_goes_on_through_a_reload_and_ends_with_one_that_turns_it_off(lab, daemon):
    occupy(lab, "node2")
    daemon.configure(idle='"1h"').skip_proofs().start()
    [pid] = children_of(daemon.process.pid)

    def reload(*groups, **settings):
        before = daemon.log.read_text().count(" resumes")
        daemon.configure(*groups, idle='"1h"', **settings)
        os.kill(pid, signal.SIGHUP)
        wait_for(lambda: daemon.log.read_text().count(" resumes") > before, what=daemon.log.read_text)
        wait_for(daemon.nodes)

    wait_until_closed(lab, daemon, "node2", "node3")
    reload(daemon.by_command("node[1-2]"))  # nobody would open node3 again
    wait_until_closed(lab, daemon, "node2")
    reload(packing="false")
    wait_until_closed(lab, daemon)


def test_it_closes_nothing_if_turned_off_or_the_engine_packs_or_jobs_can_be_suspended(lab, daemon):
    def closes_nothing(placement="spread", **settings):
        daemon.configure(idle='"1h"', **settings).start().wait_for_readings(2)
        assert daemon.states() == {"node1": "busy", "node2": "busy", "node3": "idle"}
        assert daemon.status()["clusters"][0]["placement"] == placement
        daemon.stop()
        return ": pack" not in daemon.log.read_text()

    occupy(lab, "node2")
    assert closes_nothing(packing="false")
    lab.set_scheduler(queue_sort_method="seqno")
    lab.run("qconf -rattr queue seq_no 0,[node2=1],[node3=2] all.q")
    assert closes_nothing("packed")
    lab.set_scheduler(queue_sort_method="load")
    lab.add_queue("urgent.q", subordinate_list="all.q")
    assert closes_nothing()
    lab.run("qconf -dq urgent.q")
    wait_until_closed(lab, daemon.start(), "node2", "node3")


def test_interactive_jobs_still_find_a_slot(lab, daemon):
    occupy(lab, "node2")
    daemon.configure(idle='"1h"', spare=None).skip_proofs().start()
    wait_until_closed(lab, daemon, "node2", "node3")
    assert lab.run("qrsh -noshell /bin/hostname", "alice").strip() == "node1"
    wait_for(lambda: len(lab.job_states()) == 2)
    assert [begin(lab, f"{LONG} -now y")[1] for _ in range(3)] == ["node1"] * 3
    wait_for(lambda: len(lab.marks()) == 1, what=daemon.nodes)  # node1 is full, so another opens unasked
    assert lab.run("qrsh -noshell /bin/hostname", "alice").strip() in ("node2", "node3")
