"""`check` against the real engine, sshd and BMCs; and a daemon that reaches its master over SSH."""

import json

from tests.support import wait_for


def test_check_reports_all_faults_together(lab, daemon):
    lab.start_bmc("node1", guid=lab.nodes["node2"].guid)
    lab.start_bmc("node2")
    (lab.folder / "wrong_password").write_text("nonsense")
    (lab.folder / "known_hosts").write_text("node1,node2 " + (lab.folder / "host_key.pub").read_text())
    mac = lab.nodes["node1"].mac
    daemon.configure(
        f'names = "node1"\nsleep = ["ipmi"]\nwake = ["wol"]\nmac.node1 = "{mac}"\n{daemon.bmc()}',
        daemon.by_ipmi("node2", extra=f'mac.node2 = "{mac[:-2]}ff"').replace("bmc_password", "wrong_password"),
        f'names = "node[3,9],master"\nsleep = ["ssh"]\nsleep_command = "true"\nwake = ["wol"]\nmac.node3 = "{mac}"',
        top='database = "mysql://nobody:hunter2@127.0.0.1:3306/none"',
    )
    lab.run("qconf -ao alice")
    output = daemon.cli("check", status=1)
    for expected in (
        f"node[1,3]: the MAC {mac} is given to more than one node",
        "master,node9: wake-on-LAN has no MAC address",
        "node1: the identity of its BMC differs",
        f"node2: it has no network card with the MAC {mac[:-2]}ff",
        "node2: the BMC node2-bmc: the login of admin failed",
        "node3: SSH failed: its host key is not in",
        "master,node9: not listed by the engine",
        "Can't connect to MySQL server",
    ):
        assert expected in output
    assert "hunter2" not in output

    # The daemon warns of the same, runs, and keeps away from the nodes that it cannot switch safely.
    daemon.start()
    wait_for(lambda: "identity of its BMC differs" in daemon.log.read_text())
    wait_for(lambda: "login of admin failed" in daemon.reason("node2"), what=daemon.nodes)
    assert "more than one node" in daemon.reason("node1")
    assert (daemon.states()["master"], lab.room.log) == ("held", [])


def test_the_advice_on_packing_comes_only_where_gridnap_does_not_pack_and_does_pack_jobs(lab, daemon):
    lab.set_scheduler(queue_sort_method="seqno")
    assert "spreads jobs" not in daemon.configure().cli("check")
    lab.run("qconf -mattr queue suspend_thresholds np_load_avg=99 all.q")
    assert "gridnap packs no host of all.q" in daemon.cli("check")
    advice = daemon.configure(packing="false").cli("check")
    assert ("advice: the scheduler spreads jobs" in advice, "`packing` is off" in advice) == (True, True)
    for number, node in enumerate(lab.nodes):
        lab.run(f"qconf -mattr queue seq_no {number} all.q@{node}")
    assert json.loads(daemon.cli("check", "--json")) == {"findings": []}
    jobs = [lab.qsub(command="sleep 600") for _ in range(3)]
    assert [wait_for(lambda job=job: lab.ran_on(job)) for job in jobs] == [["node1"], ["node1"], ["node2"]]


def test_rights_are_checked_and_a_manager_on_a_remote_master_needs_no_more(lab, daemon):
    """The engine's commands run as bob, through SSH."""
    (lab.folder / "id.pub").chmod(0o644)
    environment = ", ".join(f'{name} = "{lab.environment[name]}"' for name in ("PATH", "SGE_ROOT", "SGE_CELL"))
    daemon.configure(daemon.by_command("node1"), master='"master"', environment=f"{{ {environment} }}")
    daemon.settings.write_text(daemon.settings.read_text().replace("[ssh]", '[ssh]\nuser = "bob"'))
    lab.run("qconf -ao bob")
    assert "bob is not a manager" in daemon.cli("check", status=1)
    daemon.start()
    wait_for(
        lambda: "must be manager" in daemon.reason("node1") and daemon.states() == {"node1": "idle"}, what=daemon.nodes
    )
    assert lab.room.log == []

    lab.run("qconf -am bob")
    assert "No fault found" in daemon.cli("check")
    daemon.cli("sleep", "node1", "--wait")
    lab.set_scheduler(schedule_interval="0:30:0", flush_submit_sec=0)
    scheduler, job = lab.run("qconf -ssconf"), lab.qsub("-l h=node1")
    wait_for(lambda: lab.ran_on(job))  # bob may not trim the log of `qconf -tsm`, so he starts the run another way
    assert (lab.run("qconf -ssconf"), (lab.folder / "root/default/common/schedd_runlog").exists()) == (scheduler, False)
