"""`gridnap patch` on the real engines."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.lab.bmc import write_script
from tests.lab.conftest import LABS
from tests.lab.hosts import children_of
from tests.lab.test_least_privilege import CONFIG, fit_node, install_rules
from tests.lab.test_machine_room import long_job
from tests.support import GRIDNAP, IS_THOROUGH, require_programs, wait_for

THOROUGH = pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it")
SYSTEMCTL = Path("/usr/bin/systemctl")


def stand_in_for_reboots(lab):
    """A lab shares this machine's kernel, so no node may reach the real systemctl."""
    require_programs(SYSTEMCTL)
    write_script(
        lab.folder / "systemctl",
        f"""[ "$1" = reboot ] || exit 1
        node=$(hostname -s)
        [ ! -e {lab.folder}/no-reboot-$node ] || {{ echo Access denied; exit 1; }}
        printf 'off %s reboot\\non %s reboot\\n' $node $node >{lab.folder}/orders
        sleep 60""",
    )
    mount = f"mount --bind {lab.folder}/systemctl {SYSTEMCTL}"
    boot = lab.folder / "boot"
    boot.write_text(f"{mount}\n{boot.read_text()}\n{mount}\n")  # last too, since OAR 3's boot covers /usr/bin
    for host in lab.master, *lab.nodes.values():
        lab.run(mount, host=host)
        seen = [Path(f"/proc/{pid}/root{SYSTEMCTL}") for pid in host.pids("sshd")]
        assert seen and all(path.samefile(lab.folder / "systemctl") for path in seen)
    for name in "reboot", "shutdown", "poweroff", "halt":
        assert (own := Path("/usr/sbin", name)).resolve() == SYSTEMCTL or not own.exists()


def patch_line(lab):
    """It notes each start, waits while a file `slow-NODE` exists, and fails while `bad-NODE` does.

    It also fails where the real systemctl is in reach, so that no reboot follows there.
    """
    write_script(
        lab.folder / "update",
        f"""cmp {SYSTEMCTL} {lab.folder}/systemctl || exit 99
        node=$(hostname -s); cd {lab.folder}; echo $node >>home/patched; echo "updating $node"
        while [ -e slow-$node ]; do sleep 0.2; done
        [ ! -e bad-$node ] || {{ echo "no space left" >&2; exit 3; }}""",
    )
    (lab.folder / "home/patched").touch()
    (lab.folder / "home/patched").chmod(0o666)
    return f"{lab.folder}/update"


def patched(lab):
    return (lab.folder / "home/patched").read_text().split()


def reboots(lab):
    return sorted(entry.node for entry in lab.room.log if (entry.verb, entry.by) == ("on", "reboot"))


class Patching:
    def __init__(self, daemon, *arguments):
        descriptor, name = tempfile.mkstemp(dir=daemon.lab.folder)
        self._output = Path(name)
        with os.fdopen(descriptor, "a") as output:
            words = [*GRIDNAP, "patch", *arguments]
            self._process = daemon.lab.launch(words, env=daemon.environment, stdout=output, stderr=subprocess.STDOUT)

    def says(self, text):
        wait_for(
            lambda: text in self._output.read_text() or self._process.poll() is not None, 240, self._output.read_text
        )
        assert text in self._output.read_text()

    def end(self, status, by=None):
        if by:
            os.kill(children_of(self._process.pid)[0], by)
        wait_for(lambda: self._process.poll() is not None, 300, self._output.read_text)
        print(said := self._output.read_text())
        assert status is None or self._process.returncode == status
        return said


def steps(daemon, *flags, status=0):
    document, _ = json.JSONDecoder().raw_decode(daemon.cli("patch", "--json", *flags, status=status))  # stderr follows
    return {node["name"]: node["step"] for node in document["nodes"]}


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
@pytest.mark.parametrize("engine", [pytest.param(name, marks=() if name == "slurm" else THOROUGH) for name in LABS])
def test_a_busy_an_idle_and_a_sleeping_node_are_patched_once_through_a_failure_and_kills(lab, daemon):
    """node1 has a job, node2 idles, node3 sleeps, and an admin has disabled node4."""
    stand_in_for_reboots(lab)
    line, job = patch_line(lab), long_job(lab, "node1")
    lab.disable("node4")
    daemon.configure(idle='"1h"', packing="false").skip_proofs().start().wait_for_readings(1)
    daemon.cli("sleep", "node3", "--wait")
    command = "node[1-4]", "--run", line, "--at-once", "1"

    (lab.folder / "slow-node2").touch()
    (lab.folder / "bad-node2").touch()
    first = Patching(daemon, *command)
    wait_for(lambda: patched(lab), 180, daemon.nodes)
    assert "another `gridnap patch` is running" in daemon.cli("patch", "--resume", status=1)
    first.end(None, by=signal.SIGKILL)
    second = Patching(daemon, *command)
    second.says("node2: running")
    (lab.folder / "slow-node2").unlink()
    said = second.end(1)
    assert "the line exited with 3" in said and "no space left" in said and "Still closed to jobs: node2." in said
    assert (patched(lab), reboots(lab), lab.room.is_on("node3")) == (["node2"], [], False)
    assert [name for name, node in daemon.nodes().items() if node["maintenance"]] == ["node2"]

    (lab.folder / "bad-node2").unlink()
    third = Patching(daemon, "--resume")
    wait_for(lambda: reboots(lab), 180, daemon.nodes)
    daemon.stop(signal.SIGKILL)
    third.says("for the daemon")
    daemon.start()
    third.says("node3: done")
    assert "node1" not in patched(lab)
    (lab.folder / "go").touch()
    assert "3 of 4 nodes are done" in third.end(1)
    assert (patched(lab), reboots(lab)) == (["node2", "node2", "node3", "node1"], ["node1", "node2", "node3"])
    assert (lab.ends(), lab.traces(), lab.is_disabled("node4")) == ([job], ["node4"], True)
    wide = lab.submit(node_count=3)
    wait_for(lambda: wide in lab.ends(), 180, what=lab.unfinished)


@THOROUGH
@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
@pytest.mark.parametrize("engine", list(LABS))
def test_people_health_and_lines_that_reboot(lab, daemon):
    stand_in_for_reboots(lab)
    line = patch_line(lab)
    group = daemon.by_command(extra=f'health_command = "! ls {lab.folder}/sick-$(hostname -s)"\nboot_timeout = "30s"')
    daemon.configure(group, idle='"1h"', packing="false").skip_proofs().start("--dry-run").wait_for_readings(1)
    assert "dry run" in daemon.cli("patch", "node1", "--run", line, status=1)
    assert steps(daemon, "node[1-2]", "--run", line, "--dry-run") == {"node1": "waiting", "node2": "waiting"}
    (alice,) = daemon.users("alice")
    assert "permission denied" in alice.cli("patch", "node1", "--run", line, status=1)
    daemon.stop()
    daemon.start().wait_for_readings(1)

    # A login holds its node up and no other, and Ctrl-C gives that node back.
    ssh = ["ssh", "-tt", "-i", lab.folder / "id", "-o", f"UserKnownHostsFile={lab.folder}/known_hosts"]
    login = lab.launch([*ssh, "node1", f"touch {lab.folder}/in; sleep 600"])
    wait_for((lab.folder / "in").exists)
    daemon.cli("pause")
    first = Patching(daemon, "node[1-2]", "--run", f"{line} && systemctl reboot", "--at-once", "1")
    first.says("no turn begins")
    assert not lab.traces()
    daemon.cli("resume")
    first.says("node2: done")
    assert "root is logged in" in first.end(130, by=signal.SIGHUP)
    wait_for(lambda: not lab.traces(), what=daemon.nodes)
    assert (patched(lab), reboots(lab)) == (["node2"], ["node2"])
    assert "is unfinished" in daemon.cli("patch", "node1", "--run", "false", status=1)

    # What an admin disables while it waits is neither patched nor enabled.
    second = Patching(daemon, "--resume")
    second.says("root is logged in")
    lab.disable("node1")
    assert "an admin has disabled it" in second.end(1)
    os.kill(children_of(login.pid)[0], signal.SIGTERM)
    wait_for(lambda: not daemon.nodes()["node1"]["ours"], what=daemon.nodes)
    assert (patched(lab), lab.is_disabled("node1")) == (["node2"], True)

    # Neither a line past its time nor one that has succeeded is begun again.
    for name in ("slow", "no-reboot", "sick"):
        (lab.folder / f"{name}-node2").touch()
    assert "still runs after 1s" in daemon.cli("patch", "node2", "--run", line, "--timeout", "1s", status=1)
    third = Patching(daemon, "--resume", "--timeout", "1h")
    third.says("node2: running")
    (lab.folder / "slow-node2").unlink()
    assert "`systemctl reboot` exited with 1: Access denied" in third.end(1)
    (lab.folder / "no-reboot-node2").unlink()
    assert "not fit for jobs: health_command" in Patching(daemon, "--resume").end(1)
    (lab.folder / "sick-node2").unlink()
    daemon.wait_for_readings()
    assert "failed on it" in daemon.reason("node2")
    Patching(daemon, "--resume").end(0)
    assert (patched(lab), reboots(lab), lab.traces()) == (["node2"] * 2, ["node2"] * 2, ["node1"])

    # A crash is no success.
    (lab.folder / "slow-node2").touch()
    fourth = Patching(daemon, "node2", "--run", line)
    wait_for(lambda: len(patched(lab)) == 3)
    lab.room.switch("off", "node2"), lab.room.switch("on", "node2")
    assert "rebooted before the line was seen to end" in fourth.end(1)
    assert "Still closed to jobs: node2." in daemon.cli("patch", "--cancel")
    assert steps(daemon, "node2", "--run", "false", status=1) == {"node2": "skipped"}


@THOROUGH
@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
@pytest.mark.parametrize("engine", list(LABS))
def test_nodes_that_are_kept_off_forgotten_or_taken_out_of_the_settings_cost_only_themselves(lab, daemon):
    stand_in_for_reboots(lab)
    line, cluster = patch_line(lab), {"idle": '"1h"', "packing": "false"}
    daemon.configure(**cluster).skip_proofs().start().wait_for_readings(1)
    daemon.cli("maintenance", "node4", "--off", "--wait")
    for name in lab.nodes:
        (lab.folder / f"slow-{name}").touch()
    patching = Patching(daemon, "node[1-4]", "--run", line, "--max-failures", "3")
    wait_for(lambda: len(patched(lab)) == 3, 180, daemon.nodes)
    daemon.cli("reload")
    daemon.cli("forget", "node3")
    daemon.configure(daemon.by_command("node[1-2,4]"), **cluster).cli("reload")
    patching.says("node3: failed")
    daemon.cli("maintenance", "node2", "--off")
    wait_for(
        lambda: "it stays on, as a line of `gridnap patch` still runs" in daemon.reason("node2"), what=daemon.nodes
    )
    (lab.folder / "slow-node2").unlink()
    patching.says("node2: failed: in maintenance by root")
    wait_for(lambda: not lab.room.is_on("node2"), 180, daemon.nodes)
    (lab.folder / "slow-node1").unlink()
    patching.end(1)
    assert steps(daemon) == {"node1": "done", "node2": "failed", "node3": "failed", "node4": "skipped"}
    assert steps(daemon, "--resume", status=1) == {"node1": "done"} | {f"node{n}": "skipped" for n in (2, 3, 4)}
    assert (reboots(lab), lab.room.is_on("node2"), lab.room.is_on("node4")) == (["node1"], False, False)

    # A line past its time keeps the next patch's waiting.
    (lab.folder / "slow-node1").touch()
    assert "still runs" in daemon.cli("patch", "node1", "--run", line, "--no-reboot", "--timeout", "1s", status=1)
    daemon.cli("patch", "--cancel")
    daemon.cli("maintenance", "node1", "--end")
    wait_for(lambda: daemon.states()["node1"] == "idle", what=daemon.nodes)
    patching = Patching(daemon, "node1", "--run", line, "--no-reboot")
    patching.says("a line of `gridnap patch` still runs")
    assert patched(lab).count("node1") == 2
    (lab.folder / "slow-node1").unlink()
    patching.end(0)
    assert patched(lab).count("node1") == 3


@THOROUGH
@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
@pytest.mark.parametrize("engine", ["slurm"])
def test_a_node_that_slurms_health_check_drains_after_its_reboot_stops_the_patch(lab, daemon):
    """slurmd listens, then runs that check, and only then registers."""
    stand_in_for_reboots(lab)
    drain = f"{lab.changing_program} update NodeName=node1 State=DRAIN Reason='no GPU'"
    conf = lab.environment["SLURM_CONF"]
    write_script(lab.folder / "nhc", f"[ -e {lab.folder}/broken ] || exit 0; /bin/sleep 8; SLURM_CONF={conf} {drain}")
    lab.configure(HealthCheckProgram=lab.folder / "nhc", HealthCheckInterval=3600)
    daemon.configure(idle='"1h"').skip_proofs().start().wait_for_readings(1)
    line = f"{patch_line(lab)} && touch {lab.folder}/broken"
    said = Patching(daemon, "node[1-2]", "--run", line, "--at-once", "1").end(1)
    assert "node1: failed: it is patched, but out of service: someone else has drained it (no GPU)" in said
    assert (reboots(lab), lab.traces()) == (["node1"], ["node1"])


@THOROUGH
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_a_forced_command_runs_only_the_listed_lines(lab, daemon):
    require_programs("/usr/bin/sudo", SYSTEMCTL)
    line, host = patch_line(lab), lab.nodes["node1"]
    stand_in_for_reboots(lab)
    fit_node(lab, "node1")
    install_rules(lab, "node/sudoers", host)
    (host.folder / "systemctl").write_text((lab.folder / "systemctl").read_text())
    with (lab.folder / "boot").open("a") as boot:
        boot.write(
            f"\nmount --bind {host.folder}/keys {lab.folder}/id.pub; mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin"
        )
        boot.write(f"\ninstall {CONFIG}/node/gridnap-node /usr/local/sbin\n")
    daemon.configure(idle='"1h"', packing="false")
    daemon.settings.write_text(
        daemon.settings.read_text().replace("[ssh]", '[ssh]\nuser = "gridnap"\nclient = "system"')
    )
    daemon.skip_proofs().start().wait_for_readings(1)

    def allow(text, file):
        lab.run(["sh", "-c", f"echo '{text}' >>{file}"], host=host)

    assert "does not list this line" in daemon.cli("patch", "node1", "--run", line, status=1)
    wait_for(lambda: not lab.traces(), what=daemon.nodes)
    allow(f"{line}\nsudo -n systemctl reboot", "/etc/gridnap/node-commands")
    assert "sudo does not let gridnap run systemctl reboot" in daemon.cli("patch", "--resume", "--dry-run", status=1)
    allow("gridnap ALL=(root) NOPASSWD: /usr/bin/systemctl reboot", "/etc/sudoers.d/gridnap")
    Patching(daemon, "--resume").end(0)
    assert (patched(lab), reboots(lab), lab.traces()) == (["node1"], ["node1"], [])


@THOROUGH
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
@pytest.mark.parametrize("engine", ["oar"])
def test_a_node_that_oar_has_suspected_meanwhile_returns(lab, daemon):
    stand_in_for_reboots(lab)
    line = patch_line(lab)
    daemon.configure(idle='"1h"').skip_proofs().start().wait_for_readings(1)
    (lab.folder / "slow-node1").touch()
    patching = Patching(daemon, "node1", "--run", line)
    patching.says("node1: running")
    lab.sql("UPDATE resources SET state = 'Suspected', state_num = 3")
    daemon.wait_for_readings(1)
    (lab.folder / "slow-node1").unlink()
    patching.end(0)
    assert (reboots(lab), lab.traces()) == (["node1"], [])
