"""What an admin or a user did stays done."""

import json
import os
import shutil
import signal

from tests.lab.hosts import children_of
from tests.support import wait_for


def test_a_queue_disabled_before_or_during_a_sleep_stays_disabled(lab, daemon):
    lab.add_queue("extra.q")
    lab.run("qmod -d extra.q@node1 '*@node3'")
    daemon.configure().skip_proofs().start().wait_until_asleep("node1", "node2")
    wait_for(lambda: lab.is_resting("node1") and lab.is_resting("node2"))
    lab.run("qmod -d '*@node2'")
    wait_for(lambda: daemon.states()["node2"] == "held")

    job = lab.qsub("-l h=node2")
    wait_for(lambda: "disabled" in daemon.verdict(job))
    anywhere = lab.qsub()
    assert wait_for(lambda: lab.ran_on(anywhere)) == ["node1"]
    assert not lab.room.is_on("node2")

    lab.run("qmod -e all.q@node2")
    assert wait_for(lambda: lab.ran_on(job)) == ["node2"]
    daemon.cli("release")
    disabled = {name for name, state in lab.queue_states().items() if "d" in state}
    assert disabled == {"extra.q@node1", "extra.q@node2", "all.q@node3", "extra.q@node3"}
    assert lab.room.count("off", "node3") == 0
    assert lab.marks() == []


def test_held_and_impossible_jobs_wake_nothing(lab, daemon):
    lab.add_complexes("lic lic INT <= YES JOB 0 0", "rack rack RESTRING == YES NO NONE 0")
    lab.run("qconf -mattr exechost complex_values lic=1 global")
    lab.add_pe("smp", "$pe_slots")
    lab.load("-Arqs", "{\nname nobob\nenabled TRUE\nlimit users bob to slots=0\n}")
    daemon.configure().skip_proofs().start().wait_until_asleep()
    signals = len(lab.room.signals)
    held = lab.qsub("-h")
    expected = {
        held: "held",
        lab.qsub(f"-hold_jid {held}"): f"waits for job {held}",
        lab.qsub("-a 203701011200"): "not start before 2037",
        lab.qsub("-pe smp 3"): "more than there is",
        lab.qsub("-l lic=2"): "lic=2 is not met",
        lab.qsub("-l arch=sol-sparc"): "arch=sol-sparc is not met",
        lab.qsub("-l mem_free=9000G"): "mem_free=9000G is not met",
        lab.qsub(user="bob"): "quota nobob/1",
        lab.qsub("-l rack=a\x1bb\udce9 -v V=\x1b[0m\udce9"): "rack is not offered",
    }
    for job, words in expected.items():
        wait_for(lambda job=job, words=words: words in daemon.verdict(job), what=daemon.status)
    assert "held" in daemon.cli("why", held)
    daemon.wait_for_readings()
    assert len(lab.room.signals) == signals

    # The engine forgets a sleeper's free memory, and so does a daemon that does not write it down.
    wait_for(lambda: "mem_free" not in lab.run("qhost -F mem_free"))
    daemon.stop()
    daemon.start()
    possible = lab.qsub("-l mem_used=9000G")
    wait_for(lambda: lab.ran_on(possible))
    assert len(lab.room.signals) == signals + 1


def test_a_login_an_inhibit_file_and_a_site_command_each_veto_a_sleep(lab, daemon):
    ssh = ["ssh", "-tt", "-i", lab.folder / "id", "-o", f"UserKnownHostsFile={lab.folder}/known_hosts"]
    login = lab.launch([*ssh, "node1", f"touch {lab.folder}/in; sleep 600"])
    wait_for((lab.folder / "in").exists)
    lab.run("sh -c 'mkdir /run/gridnap; touch /run/gridnap/inhibit'", host=lab.nodes["node2"])
    (lab.folder / "veto-node3").touch()
    veto = f'commands.veto = ["test", "!", "-e", "{lab.folder}/veto-{{name}}"]'
    daemon.configure(daemon.by_command(extra=veto)).skip_proofs().start()
    for node, words in {"node1": "root is logged in", "node2": "inhibit file", "node3": "commands.veto"}.items():
        wait_for(lambda node=node, words=words: words in daemon.reason(node), what=daemon.nodes)
    assert lab.room.log == []

    lab.run("rm /run/gridnap/inhibit", host=lab.nodes["node2"])
    (lab.folder / "veto-node3").unlink()
    daemon.wait_until_asleep("node2", "node3")
    assert lab.room.count("off", "node1") == 0
    os.kill(children_of(login.pid)[0], signal.SIGTERM)
    daemon.wait_until_asleep()


def test_manual_control_a_dry_run_and_release_with_no_daemon(lab, daemon):
    complexes = lab.run("qconf -sc")
    daemon.configure().start("--dry-run")
    wait_for(lambda: all("would sleep" in node["reason"] for node in daemon.nodes().values()), what=daemon.nodes)
    assert "dry run" in daemon.cli("sleep", "node1", status=1)
    assert daemon.stop() == 0
    assert (lab.room.log, lab.run("qconf -sc")) == ([], complexes)

    daemon.configure(idle='"1h"').start()
    assert "already running" in daemon.cli("run", status=1)
    daemon.cli("hold", "node3", "--reason", "new disk")
    assert "held by root (new disk)" in daemon.cli("sleep", "node3", status=1)
    daemon.cli("sleep", "node[1-2]", "--wait")
    daemon.cli("pause", "--all")
    job = lab.qsub("-l h=node1")
    daemon.stop(signal.SIGKILL)
    daemon.start()
    wait_for(lambda: "paused" in daemon.verdict(job))
    assert daemon.states() == {"node1": "asleep", "node2": "asleep", "node3": "held"}
    daemon.cli("pause")
    wait_for(lambda: lab.ran_on(job))
    daemon.cli("unhold", "node3")
    daemon.cli("sleep", "node3", "--wait")
    lab.room.switch("on", "node3")
    wait_for(lambda: daemon.states()["node3"] == "idle", what=daemon.nodes)
    assert daemon.stop() == 0

    assert "node2" in daemon.cli("run", "--dry-run", status=1)
    shutil.rmtree(daemon.state_dir)  # the marks alone must do
    assert "node2" in daemon.cli("run", "--dry-run", status=1)
    assert "node2: awake and released" in daemon.cli("release")
    assert ("d" in "".join(lab.queue_states().values()), lab.marks()) == (False, [])
    daemon.start()
    assert json.loads(daemon.cli("status", "--json"))["clusters"][0]["pause"] == "sleeps"
