"""`init` against the real engine and sshd. Lab nodes have no wake-on-LAN or local BMC, so two tools are fakes."""

import json
import re

import pytest

from controller.settings.loading import load_settings
from tests.lab import bmc
from tests.support import wait_for

ETHTOOL = r"""
if [ "$1" = -P ]; then echo "Permanent address: not set"; exit; fi
printf 'Settings for %s:\n\tSpeed: 1000Mb/s\n\tDuplex: Full\n' "$1"
printf '\tSupports Wake-on: pumbg\n\tWake-on: {wake_on}\n\tLink detected: yes\n'
"""
# The first LAN channel has no address, and the next is number 3.
IPMITOOL = """
case "$*" in
    "lan print 1") address=0.0.0.0 ;;
    "lan print 3") address={address} ;;
    *) echo "Invalid channel: $3" >&2; exit 1 ;;
esac
echo "Set in Progress         : Set Complete
IP Address Source       : Static Address
IP Address              : $address
Subnet Mask             : 255.255.255.0
SNMP Community String   : hunter2
Default Gateway IP      : 127.0.0.1"
"""


def fit(lab, node, wake_on=None, bmc_address="0.0.0.0"):
    """Without `wake_on`, the real ethtool tells of the virtual card."""
    tools = {"ipmitool": IPMITOOL.format(address=bmc_address)}
    tools |= {"ethtool": ETHTOOL.format(wake_on=wake_on)} if wake_on else {}
    lab.run("mount -t tmpfs tmpfs /usr/local/sbin", host=lab.nodes[node])
    for name, script in tools.items():
        bmc.write_script(lab.folder / name, script)
        lab.run(f"cp {lab.folder / name} /usr/local/sbin", host=lab.nodes[node])


def edit(daemon, key, line):
    text, count = re.subn(rf"(?m)^{key} = .*", lambda _: line, daemon.settings.read_text())
    assert count
    daemon.settings.write_text(text)


def test_from_init_to_a_node_woken_by_what_it_found(lab, daemon):
    (lab.folder / "root/default/common/shadow_masters").write_text("master\nnode3\n")
    for number, node in enumerate(lab.nodes, start=1):
        fit(lab, node, "g", f"127.0.1.{number}")
    for line in ("link add docker0 type bridge", "addr add 198.18.2.1/24 brd + dev docker0", "link set docker0 up"):
        lab.run(f"ip {line}", host=lab.nodes["node1"])
    lab.run("sh -c 'mkdir .ssh && cp ../id .ssh/id_ed25519 && cp ../known_hosts .ssh'")

    said = daemon.cli("init", "--state-dir", str(daemon.state_dir))
    assert "node3: left out: it is a master of the engine" in said
    (group,) = load_settings(daemon.settings).clusters[0].nodes
    assert (group.mac, group.broadcast) == ({node: lab.nodes[node].mac for node in ("node1", "node2")}, lab.broadcast)
    assert '# bmc.address = "{name}-bmc"' in daemon.settings.read_text()
    assert "No fault found" in daemon.cli("check")

    # Before any daemon runs: a lab node shares this machine's kernel.
    freeze = f"{lab.room.script} freeze $(hostname -s) ssh; sleep 20"
    edit(daemon, "sleep_command", f'sleep_command = "{freeze}"')
    edit(daemon, "delay_budget", "")
    edit(daemon, "idle", 'idle = "1s"\npoll = "1s"\nmin_on = "0s"')
    assert {group.sleep_command for group in load_settings(daemon.settings).clusters[0].nodes} == {freeze}
    daemon.start()
    wait_for(lambda: all("would sleep" in daemon.reason(node) for node in group.names), what=daemon.nodes)
    assert (daemon.stop(), lab.room.log) == (0, [])

    edit(daemon, "dry_run", "")
    daemon.start()
    wait_for(lambda: all(lab.room.count("ready", node) for node in group.names), 180, what=daemon.nodes)
    for node in group.names:
        assert [(e.verb, e.by) for e in lab.room.log if e.node == node][:2] == [("freeze", "ssh"), ("on", "wol")]
    assert lab.room.count("freeze", "node3") == 0


@pytest.mark.parametrize("lab", [{"node_count": 5, "domain": ".lab.test"}], indirect=True)
def test_each_nodes_trouble_is_named_and_the_rest_still_pass_check(lab, daemon):
    fit(lab, "node1", "d", "127.0.1.1")
    fit(lab, "node2", bmc_address="127.0.1.2")
    fit(lab, "node3")
    lab.start_bmc("node1")
    lab.start_bmc("node2")
    (lab.folder / "known_hosts").write_text("node1*,node2*,node3* " + (lab.folder / "host_key.pub").read_text())
    (lab.folder / "ethers").write_text("02:00:00:00:09:09 NODE1\nnonsense printer\n")
    flags = ["--ssh-key", "../id", "--ssh-known-hosts", "../known_hosts", "--inventory", "../ethers"]
    flags += ["--state-dir", str(daemon.state_dir)]
    flags += ["--bmc-user", bmc.USER, "--bmc-password-file", "../bmc_password"]

    said = daemon.cli("init", *flags)
    for expected in (
        "node1.lab.test: eth0 supports wake-on-LAN, but has it off\n  mend: run `ethtool -s eth0 wol g`",
        f"ethers, line 1 gives the MAC 02:00:00:00:09:09, but its card eth0 has {lab.nodes['node1'].mac}",
        "node3.lab.test: eth0 does not support wake-on-LAN, and its BMC has the address",
        "node[4-5].lab.test: left out: SSH failed: its host key is not in",
    ):
        assert expected in said
    groups = load_settings(daemon.settings).clusters[0].groups
    assert {node: (group.wake, group.bmc_of(node)) for node, group in groups.items()} == {
        "node1.lab.test": (("wol", "ipmi"), ("127.0.1.1", 623)),
        "node2.lab.test": (("ipmi",), ("127.0.1.2", 623)),
        "node3.lab.test": (("wol",), None),
    }
    assert "No fault found" in daemon.cli("check")
    assert not re.search(f"hunter2|{bmc.PASSWORD}", said + daemon.settings.read_text())

    fit(lab, "node2", "g", "127.0.1.1")
    text = daemon.cli("init", *flags, "--nodes", "node[1-2]", "--print", "--json")
    nodes = json.JSONDecoder().raw_decode(text)[0]["nodes"]
    assert [(node["wake_on_lan"], node["bmc"]) for node in nodes] == [("off", None), ("on", None)]
    assert "the BMC 127.0.1.1 is shared by several nodes" in text
