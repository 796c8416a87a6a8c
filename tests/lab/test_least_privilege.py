"""The files of config/, as they are shipped, give an unprivileged account all that gridnap needs, and no more."""

import json
import subprocess
from pathlib import Path

import pytest

from controller.settings.loading import load_settings
from tests.lab.bmc import write_script
from tests.support import require_programs, wait_for

CONFIG = Path(__file__).parents[2] / "config"
VISUDO = "/usr/sbin/visudo"
HELPER = "/opt/gridnap/bin/gridnap-as-user"
ACCOUNT = """
    set -e
    [ "$(findmnt -no FSTYPE /etc | tail -1)" = overlay ]
    sed -i '/^gridnap:/d; /^cluster-users:/d' /etc/passwd /etc/group /etc/shadow
    echo gridnap:x:62100:62100::/:/bin/sh >>/etc/passwd
    echo 'gridnap:*:20000::::::' >>/etc/shadow
    printf 'gridnap:x:62100:\\ncluster-users:x:62101:alice\\n' >>/etc/group
"""
# Like the real one, it tells only root of wake-on-LAN.
ETHTOOL = """
    [ "$(id -u)" = 0 ] || exit 75
    if [ "$1" = -s ]; then echo "$4" >/run/wake-on; exit; fi
    printf '\\tSupports Wake-on: pg\\n\\tWake-on: %s\\n' "$(cat /run/wake-on 2>/dev/null || echo d)"
"""


@pytest.mark.parametrize("name", ["node/sudoers", "master-sudoers"])
def test_visudo_accepts_the_rules(name):
    require_programs(VISUDO)
    subprocess.run([VISUDO, "-csf", CONFIG / name], check=True)


def fit_node(lab, node):
    """Its mounts last, since the stand-in only freezes it."""
    host, public_key = lab.nodes[node], (lab.folder / "id.pub").read_text().strip()
    own = host.folder
    (own / "keys").write_text((CONFIG / "node/authorized_keys").read_text().replace("PUBLIC_KEY", public_key))
    (own / "keys").chmod(0o644)
    write_script(own / "ethtool", ETHTOOL)
    write_script(
        own / "systemctl",
        f"""echo "$(id -un) for $SUDO_USER: $*" >>{own}/systemctl.log
        [ "$1" != poweroff ] || {lab.room.script} freeze {node} ssh""",
    )
    steps = f"""
        mount --bind {own}/systemctl /usr/bin/systemctl
        mount --bind {own}/keys {lab.folder}/id.pub
        mount -t tmpfs -o mode=755 tmpfs /usr/local/sbin
        install {CONFIG}/node/gridnap-node {own}/ethtool /usr/local/sbin
        install -D -m 644 {CONFIG}/node/node-commands /etc/gridnap/node-commands
        chmod 400 /sys/class/dmi/id/product_uuid"""
    lab.run(["sh", "-c", ACCOUNT + steps], host=host)
    # The lab shares this machine's kernel, so the real systemctl must be out of the reach of whatever sshd starts.
    seen = [Path(f"/proc/{pid}/root/usr/bin/systemctl") for pid in host.pids("sshd")]
    assert seen and all(path.samefile(own / "systemctl") for path in seen)


def install_rules(lab, name, host):
    lab.run(["install", "-m", "440", CONFIG / name, "/etc/sudoers.d/gridnap"], host=host)


def fit_master(lab, daemon):
    """Of the users, only alice is in the rule's group."""
    helper = daemon.install("gridnap-as-user")
    (lab.folder / "id.pub").chmod(0o644)
    steps = f"""
        mkdir /run/upper /run/work
        mount -t overlay overlay -o lowerdir=/opt,upperdir=/run/upper,workdir=/run/work /opt
        install -D {helper} {HELPER}
        qconf -am gridnap"""
    lab.run(["sh", "-c", ACCOUNT + steps])
    install_rules(lab, "master-sudoers", lab.master)


def faults(daemon, status):
    said = json.loads(daemon.cli("check", "--json", status=status))
    return [finding["problem"] for finding in said["findings"] if finding["is_fault"]]


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_node_sleeps_and_a_users_graph_wakes_it_and_all_else_is_refused(lab, daemon):
    """node2 only relays the magic packet. On the master, the same key has a shell."""
    require_programs("/usr/bin/sudo", "/usr/bin/systemctl")
    node1 = lab.nodes["node1"]
    for node in lab.nodes:
        fit_node(lab, node)
    fit_master(lab, daemon)
    lab.disable("node2")
    environment = ", ".join(f'{name} = "{lab.environment[name]}"' for name in ("PATH", "SGE_ROOT", "SGE_CELL"))
    daemon.configure(
        f"""names = "node1"
        sleep = ["ssh"]
        sleep_command = "sudo -n systemctl poweroff"
        health_command = "sudo -n systemctl is-system-running"
        wake = ["wol"]
        wol_from = "node2"
        mac.node1 = "{node1.mac}" """,
        master='"master"',
        environment=f"{{ {environment} }}",
        repair='{ restart_command = "sudo -n systemctl start gridengine-exec" }',
        dispatch=f'{{ as_user_program = "{HELPER}" }}',
    ).add_settings("[[pool]]")

    def edit(old, new):
        daemon.settings.write_text(daemon.settings.read_text().replace(old, new))

    edit("[ssh]", '[ssh]\nuser = "gridnap"\nclient = "system"')
    assert faults(daemon, 1) == ["the login was refused `survey`, with exit 1: sudo: a password is required"]
    install_rules(lab, "node/sudoers", node1)
    edit('client = "system"', "")
    (problem,) = faults(daemon, 1)
    assert problem.startswith("health_command: ") and "node-commands does not list this line" in problem
    lab.run(["sh", "-c", "echo sudo -n systemctl is-system-running >>/etc/gridnap/node-commands"], host=node1)
    (problem,) = faults(daemon, 1)
    assert "sudo does not let gridnap run systemctl is-system-running" in problem
    lab.run(["sh", "-c", "echo /usr/bin/sudo systemctl is-system-running >>/etc/gridnap/node-commands"], host=node1)
    edit("sudo -n systemctl is-", "/usr/bin/sudo systemctl is-")
    assert faults(daemon, 1) == [problem]
    edit("/usr/bin/sudo systemctl is-system-running", "sudo -n systemctl restart slurmd")  # any that is allowed

    ssh = f"ssh -F /dev/null -i {lab.folder}/id -o UserKnownHostsFile={lab.folder}/known_hosts gridnap@node1"
    assert "only for gridnap's work" in lab.run(["sh", "-c", f"{ssh} touch {lab.folder}/home/trace 2>&1; :"])
    for host, words in [
        (node1, "systemctl reboot"),
        (node1, "/usr/local/sbin/gridnap-node run id"),
        (lab.master, "-u alice id"),
        (lab.master, f"-u bob {HELPER}"),
        (lab.master, HELPER),
    ]:
        assert "password is required" in lab.run(["sh", "-c", f"sudo -n {words} 2>&1; :"], "gridnap", host)
    assert not (lab.folder / "home/trace").exists() and not (node1.folder / "systemctl.log").exists()

    found = lab.folder / "found.toml"
    daemon.cli("--config", str(found), "init", "--ssh-user", "gridnap", *lab.ssh_flags())
    assert load_settings(found).clusters[0].groups["node1"].mac_of("node1") == node1.mac

    lab.run(["sh", "-c", "mkdir -m 700 /run/gridnap; touch /run/gridnap/inhibit"], host=node1)
    daemon.skip_proofs().start()
    wait_for(lambda: "the inhibit file" in daemon.reason("node1"), what=daemon.nodes)
    lab.run("rm /run/gridnap/inhibit", host=node1)
    daemon.wait_until_asleep("node1")
    (alice,) = daemon.users("alice")
    daemon.cli("pause")  # wakes go on
    alice.submit(f'name = "who"\nrun = "id -un >{lab.folder}/home/who"').end()
    assert (lab.folder / "home/who").read_text() == "alice\n"
    assert [(entry.verb, entry.by) for entry in lab.room.log[:2]] == [("freeze", "ssh"), ("on", "wol")]
    assert (node1.folder / "systemctl.log").read_text().startswith("root for gridnap: poweroff\n")
    assert Path(f"/proc/{node1.pids('sshd')[0]}/root/run/wake-on").read_text() == "g\n"
