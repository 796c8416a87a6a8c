"""SSH connections and processes outside the engine keep a node on. Run as a program, this file asks for vetoes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from controller.power.hardware import RealHardware
from controller.settings.loading import load_settings
from tests.lab.hosts import children_of
from tests.lab.oar import ONLY_OAR_2
from tests.lab.test_least_privilege import fit_node, install_rules
from tests.support import wait_for

SSHD = os.environ.get("GRIDNAP_SSHD", "/usr/sbin/sshd")  # for trying another release
PORT, OTHER_PORT = 2222, 2223


def serve(path):
    """Keeps a connection to node1, its wol_from host, as the daemon does; and looks twice at once, as with `check`."""
    settings = load_settings(Path(path))
    hardware = RealHardware(settings.clusters[0], settings.ssh, settings, dry_run=True)
    assert hardware.relay_problem("node1") == ""
    with ThreadPoolExecutor() as pool:
        for _ in sys.stdin:
            print(" | ".join(pool.map(hardware.veto, ["node1"] * 2)).strip(" |"), flush=True)


def ssh(lab, words, program="ssh"):
    options = ["-F", os.devnull, "-i", lab.folder / "id", "-o", f"UserKnownHostsFile={lab.folder}/known_hosts"]
    options += ["-o", "HostKeyAlias=node1", "-o", "KexAlgorithms=curve25519-sha256"]
    return lab.launch([program, *options, *words.split()], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


def end(process):
    os.kill(children_of(process.pid)[0], signal.SIGKILL)
    process.communicate()


@pytest.mark.parametrize("engine", ["slurm"])
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
@pytest.mark.parametrize(("client", "user"), [("paramiko", "root"), ("system", "gridnap")])
def test_every_connection_but_our_own_is_a_veto(lab, daemon, client, user):
    node = lab.nodes["node1"]
    (lab.folder / "id.pub").chmod(0o644)
    (lab.folder / "open.pub").write_text((lab.folder / "id.pub").read_text())
    if user != "root":
        fit_node(lab, "node1")
        install_rules(lab, "node/sudoers", node)
    for port, keys in (PORT, "id.pub"), (OTHER_PORT, "open.pub"):
        lab.run(f"{SSHD} -f {lab.folder}/sshd_config -p {port} -o AuthorizedKeysFile={lab.folder}/{keys}", host=node)
    (lab.folder / "known_hosts").write_text("* " + (lab.folder / "host_key.pub").read_text())
    text = daemon.configure(daemon.by_ssh_and_wol(extra='wol_from = "node1"')).settings.read_text()
    daemon.settings.write_text(text.replace("[ssh]", f'[ssh]\nclient = "{client}"\nuser = "{user}"\nport = {PORT}'))
    environment = lab.environment | {"PYTHONPATH": str(Path(__file__).parents[2])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with lab.launch([sys.executable, "-m", __name__, daemon.settings], env=environment, **pipes) as asker:

        def veto():
            print(file=asker.stdin, flush=True)
            return asker.stdout.readline()

        # A port probe, or a scanner, that never logs in.
        lab.launch(["bash", "-c", f"exec 3<>/dev/tcp/node1/{PORT}; sleep 600"])
        wait_for(lambda: veto() == "\n", what=veto)
        for name, words, program in [
            (user, f"-p {OTHER_PORT} {user}@node1 sleep 100", "ssh"),
            ("root", f"-p {OTHER_PORT} -N node1", "ssh"),
            ("alice", f"-p {OTHER_PORT} -N alice@node1", "ssh"),
            ("bob", f"-P {OTHER_PORT} bob@node1", "sftp"),
        ]:
            connection = ssh(lab, words, program)
            wait_for(lambda name=name: veto() == f"{name} is logged in | {name} is logged in\n", what=veto)
            end(connection)
            wait_for(lambda: veto() == "\n", what=veto)


@ONLY_OAR_2
@pytest.mark.parametrize("engine", ["oar"])
def test_a_command_by_ssh_and_a_computation_keep_their_nodes_on_and_oars_probes_do_not(lab, daemon):
    lab.configure(FINAUD_FREQUENCY=5, LOG_LEVEL=3)
    os.kill(min(lab.master.pids("Almighty")), signal.SIGTERM)
    wait_for(lambda: not lab.master.pids("Almighty"))
    lab.start_server()
    command = ssh(lab, "node1 sleep 600")
    (lab.folder / "id.pub").chmod(0o644)
    left = ssh(lab, "alice@node2 nohup nice sha256sum /dev/zero >/dev/null 2>&1 &")
    left.communicate()
    wait_for(lambda: lab.nodes["node2"].pids("sha256sum") and len(lab.nodes["node1"].pids("sleep")) == 2)
    daemon.configure().skip_proofs().start()
    daemon.wait_until_asleep("node3")
    wait_for(lambda: "root is logged in" in daemon.cli("why", "node1"), what=daemon.nodes)
    wait_for(
        lambda: "busy with processes outside the engine: sha256sum" in daemon.cli("why", "node2"), what=daemon.nodes
    )
    assert (lab.room.count("off", "node1"), lab.room.count("off", "node2")) == (0, 0)
    end(command)
    os.kill(*lab.nodes["node2"].pids("sha256sum"), signal.SIGKILL)
    daemon.wait_until_asleep()
    assert "[PingChecker]" in (lab.master.folder / "oar/log").read_text()


@pytest.mark.parametrize("engine", ["slurm"])
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_without_ssh_both_check_and_status_say_that_logins_go_unseen(daemon):
    daemon.configure(ssh=False, idle='"1h"').start()
    assert "gridnap sees no logins" in daemon.cli("check")
    assert "warning: node1: without [ssh], gridnap sees no logins" in daemon.cli("status")


if __name__ == "__main__":
    serve(sys.argv[1])
