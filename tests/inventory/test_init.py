"""`init` on inventory files, through the real command; and how it reads the networks that the lab cannot build."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from controller.inventory.node_plan import NodePlan
from controller.inventory.probe import parse_answer
from controller.inventory.records import Record
from controller.settings.loading import load_settings
from tests.support import FIXTURES, gridnap

SAMPLES = FIXTURES / "inventory"
OFFLINE = ("--offline", "--engine", "sge")
LOGIN = ("--bmc-user", "admin", "--bmc-password-file", "bmc")
MACS = {f"node0{n}": f"02:00:00:00:0a:0{n}" for n in (1, 2, 3)}
ONE, TWO = MACS["node01"], MACS["node02"]


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.settings = folder / "etc/gridnap.toml"
        # With no PATH, no engine of this machine can be asked.
        self.environment = {**os.environ, "GRIDNAP_CONFIG": str(self.settings), "PATH": "", "SGE_ROOT": ""}

    def run(self, *arguments, status=0):
        result = gridnap(*arguments, cwd=self.folder, env=self.environment)
        assert result.returncode == status and "Traceback" not in result.stderr, result.stdout + result.stderr
        return result

    def init(self, *contents, flags=(), status=0):
        """Each is a path, or the content of a file whose name tells nothing of its format."""
        for number, content in enumerate(contents, start=1):
            if not isinstance(content, Path):
                (self.folder / f"list{number}").write_bytes(content.encode() if isinstance(content, str) else content)
            flags = (*flags, "--inventory", content if isinstance(content, Path) else f"list{number}")
        return self.run("init", *OFFLINE, *flags, status=status)

    @property
    def cluster(self):
        return load_settings(self.settings).clusters[0]

    def macs(self):
        return {node: group.mac_of(node) for node, group in self.cluster.groups.items()}

    def bmcs(self):
        return {node: group.bmc_of(node).host for node, group in self.cluster.groups.items() if group.bmc}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_table_becomes_one_group_in_a_dry_run(site):
    site.init(SAMPLES / "nodes.csv", flags=(*LOGIN, "--ssh-key", "keys/id", "--state-dir", "state", "--name", "hpc"))
    settings = load_settings(site.settings)
    (group,) = site.cluster.nodes
    assert (settings.dry_run, site.cluster.name) == (True, "hpc")
    assert (group.sleep, group.wake, site.macs()) == (("ssh", "ipmi"), ("wol", "ipmi"), MACS)
    assert site.bmcs() == {f"node0{n}": f"192.0.2.10{n}" for n in (1, 2, 3)}
    assert 'names = "node[01-03]"' in site.settings.read_text()
    paths = settings.ssh.key_file, settings.state_dir, group.bmc.password_file
    assert paths == (site.folder / "keys/id", site.folder / "state", site.folder / "bmc")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffNodes;;\r\n;;\r\nNAME;Mac Address;Prix\r\nNODE01;02-00-00-00-0A-01;1,5\r\nNode02;0200.0000.0a02;2",
        f"MAC\tHost name\n{ONE}\tnode01\n{TWO}\tnode02\n",
        f"sep=;\nnom;adresse MAC;pièce\nnode01;{ONE};été\n\nnode02; {TWO} ;\n",
        f'#node,BMC MAC,mac\nnode01,02:00:00:00:0b:01,="020000000a01"\n# gone,,\nnode02,n/a,{TWO}\n',
        f"host    mac\nnode01  {ONE}\nnode02  {TWO}\n",
        f"# mac,name\n2:0:0:0:a:1 NODE01\n{TWO}\tnode02 # new\n02:00:00:00:0b:01 node01-bmc\n",
    ],
    ids=["title-bom-semicolons", "tabs", "french", "commented-header", "spaces", "ethers"],
)
def test_files_as_people_save_them(site, content):
    site.init(content)
    assert site.macs() == {"node01": ONE, "node02": TWO}


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ([f"name,mac\nn1,{ONE}\nN1,{TWO}"], f"list1, line 3: n1 has the MAC {TWO}, but {ONE} in list1, line 2; remove"),
        ([f"name,mac\nn1,{ONE}", f"\n{TWO} n1.example.org"], f"list2, line 2: n1.example.org has the MAC {TWO}, but"),
        ([f"{ONE} n1\n{ONE} n2"], f"list1, line 2: n2 has the MAC {ONE}, as n1 has in list1, line 1; give each"),
        (["name,bmc\nn1,192.0.2.1\nn2,192.0.2.1"], "line 3: n2 has the BMC 192.0.2.1, as n1 has"),
        ([f"Racks\nname,eth0 MAC,eth1 MAC\nn1,{ONE},{TWO}"], "line 2: the columns 'eth0 MAC' and 'eth1 MAC' could"),
        (["name;mac\nn1;1,2E+11"], "line 2: n1: a spreadsheet has turned the MAC into the number 1,2E+11; format"),
        (["name,mac\nn1,20000000001.0"], "into the number 20000000001.0"),
        (["name,mac\nn1,20000000001"], "the MAC 20000000001 is too short, as if a spreadsheet had dropped its"),
        (["name,bmc\nn1,192.0.2"], "line 2: n1: '192.0.2' is not a BMC's address"),
        ([f"name,mac\nn1,{ONE}\n,{TWO}"], f"line 3: {TWO} has no node"),
        ([f"node,hostname,mac\n7,n1,{ONE}"], "line 2: the columns 'node' and 'hostname' name different hosts"),
        ([f'name,mac,note\nn1,{ONE},"19 inch\nn2,{TWO},'], "line 2: not valid CSV"),
        ([f"{ONE} n1.a.org\n{TWO} n1.b.org\n02:00:00:00:00:09 n1"], "line 3: n1 could be n1.a.org or n1.b.org"),
        ([f'name,mac\n"n1""\n[web]",{ONE}'], "is not a host name"),
        ([f"n1,{ONE}"], "list1: it is not Grid'5000 JSON, ethers lines, or a table with known headings; a table needs"),
        ([f"name,mac\nn1,{ONE}".encode("utf-16")], "list1: line 1 is not text in UTF-8; save the file as UTF-8"),
        ([b"PK\x03\x04\0\0"], "save it as CSV"),
        (['// nodes\n{"uid": "n1", "network_adapters": []}'], "list1, line 1: not valid JSON"),
    ],
)
def test_what_is_ambiguous_is_named_and_nothing_is_written(site, contents, expected):
    assert expected in site.init(*contents, status=2).stderr
    assert not site.settings.parent.exists()


def test_lines_that_are_skipped_are_told_and_those_of_other_hosts_do_no_harm(site):
    said = site.init(f"{ONE} node01\n{TWO} 192.0.2.2\n02:00:zz printer\n", flags=("--nodes", "NODE[01,07]")).stderr
    assert site.macs() == {"node01": ONE}
    assert "list1, line 2: skipped, since 192.0.2.2 is an IP address\n  mend: write the node's name" in said
    assert "NODE07: in --nodes, but not listed" in said


def test_a_bmcs_mac_is_not_the_nodes(site):
    said = site.init(f"name,BMC MAC,iDRAC IP\nn1,{ONE},192.0.2.1\n", flags=LOGIN).stderr
    assert "list1, line 1: 'BMC MAC' is ignored" in said
    assert (site.macs(), site.cluster.nodes[0].wake) == ({"n1": None}, ("ipmi",))


def test_no_secret_is_written_or_shown(site):
    table = f"name,mac,bmc,BMC password\nn1,{ONE},n1-bmc,hunter2\n"
    good = site.init(table, flags=(*LOGIN, "--json", "--env", "SLURM_JWT=hunter2", "--env", "SGE_CELL=c"))
    assert "'BMC password' is ignored" in good.stdout and "SLURM_JWT looks like a secret" in good.stdout
    assert site.cluster.environment == {"SGE_CELL": "c"}
    shifted = site.init(table + f"n2,{TWO},hunter2\n", flags=(*LOGIN, "--print"), status=2)
    assert "line 3: it has 3 cells under 4 headings" in shifted.stderr
    assert "hunter2" not in good.stdout + good.stderr + shifted.stdout + shifted.stderr + site.settings.read_text()


def test_text_stays_inside_its_string(site):
    odd = 'a"\\\n[web]\x7f\x1b\x9b\u202e é'
    site.init(SAMPLES / "ethers", flags=("--env", f"ODD={odd}", "--ssh-user", odd))
    assert (site.cluster.environment, load_settings(site.settings).ssh.user) == ({"ODD": odd}, odd)
    assert site.settings.read_text().replace("\n", "").isprintable()


def test_bmcs_with_no_login_are_commented_out_and_work_once_uncommented(site):
    said = site.init(f"name,mac,bmc\nn1,{ONE},n1-bmc\nn2,,n2-bmc\nn3,,\nn4,,\n").stderr
    assert (site.macs(), site.bmcs()) == ({"n1": ONE}, {})
    assert "n2: left out: only its BMC can wake it" in said and "n[3-4]: left out: nothing can wake it" in said
    site.settings.write_text(re.sub(r"(?m)^# (?=[\w.]+ = |\[\[)", "", site.settings.read_text()))
    assert site.bmcs() == {"n1": "n1-bmc", "n2": "n2-bmc"}


def test_without_ssh_only_bmcs_switch_and_with_no_node_nothing_is_written(site):
    failed = json.loads(site.init(SAMPLES / "ethers", flags=("--no-ssh", "--json"), status=1).stdout)
    assert (failed["path"], site.settings.exists()) == (None, False)
    assert "without SSH only a BMC" in failed["nodes"][0]["left_out"]
    site.init(SAMPLES / "nodes.csv", flags=("--no-ssh", *LOGIN))
    assert (load_settings(site.settings).ssh, site.cluster.nodes[0].sleep) == (None, ("ipmi",))


def test_hosts_that_must_stay_on_are_left_out(site):
    hosts = [socket.gethostname().upper(), "head", "gate", "node01"]
    ethers = "".join(f"02:00:00:00:00:0{number} {host}\n" for number, host in enumerate(hosts, start=1))
    site.init(ethers, flags=("--master", "head.example.org", "--ssh-jump", "me@gate:2222"))
    assert list(site.macs()) == ["node01"]


@pytest.mark.parametrize("shape", ["page", "list", "folder"])
def test_grid5000_gives_each_node_its_own_card_and_bmc(site, shape):
    items = json.loads((SAMPLES / "grid5000.json").read_text())["items"]
    (folder := site.folder / "nodes").mkdir()
    (folder / "cluster.json").write_text('{"uid": "fern", "type": "cluster"}')
    for item in items:
        (folder / f"{item['uid']}.json").write_text(json.dumps(item))
    site.init({"page": SAMPLES / "grid5000.json", "list": json.dumps(items), "folder": folder}[shape], flags=LOGIN)
    assert site.macs() == {"fern-1": "02:00:00:00:01:e0", "fern-2": "02:00:00:00:02:e1"}
    assert [group.bmc.address for group in site.cluster.nodes] == ["{name}-bmc.site.example.org"]


def test_grid5000_with_two_likely_cards_is_refused(site):
    text = (SAMPLES / "grid5000.json").read_text().replace("fern-2.site", "fern-2-eth1.site")
    said = site.init(text, status=2).stderr
    assert "list1, line 8: fern-2: eth0 (02:00:00:00:02:e0) and eth1 (02:00:00:00:02:e1) could each" in said


def test_a_real_grid5000_node(site):
    if "GRIDNAP_SAMPLES" not in os.environ:
        pytest.skip("other sites' data is not part of gridnap; GRIDNAP_SAMPLES names a folder that has it")
    path = Path(os.environ["GRIDNAP_SAMPLES"], "g5k_paradoxe-1.json").absolute()
    site.init(path, flags=LOGIN)
    assert site.macs() == {"paradoxe-1": json.loads(path.read_text())["network_adapters"][0]["mac"]}
    assert site.bmcs() == {"paradoxe-1": "paradoxe-1-bmc.rennes.grid5000.fr"}


def test_a_file_is_replaced_only_when_asked_and_every_old_one_is_kept(site):
    site.settings.parent.mkdir()
    site.settings.write_text("mine")
    site.settings.chmod(0o640)
    assert "exists; --force" in site.run("init", "--inventory", "not-even-read", status=2).stderr
    printed = site.init(SAMPLES / "ethers", flags=["--print"]).stdout
    site.init("name,mac\nn1,bad", flags=["--force"], status=2)
    assert [path.read_text() for path in site.settings.parent.iterdir()] == ["mine"]
    site.init(SAMPLES / "ethers", flags=["--force"])
    document = json.loads(site.init(f"{ONE} n1", flags=["--force", "--json"]).stdout)
    kept = {path.name: path.read_text() for path in site.settings.parent.iterdir()}
    assert kept == {"gridnap.toml": document["settings"], "gridnap.toml.bak": "mine", "gridnap.toml.bak2": printed}
    assert (document["backup"], site.settings.stat().st_mode & 0o777) == (f"{site.settings}.bak2", 0o640)


def test_config_may_stand_before_the_command(site):
    site.run("--config", "other.toml", "init", *OFFLINE, "--inventory", SAMPLES / "ethers")
    assert [path.name for path in site.folder.iterdir()] == ["other.toml"]


def test_bad_flags_are_all_named_together(site):
    flags = "--engine pbs --ssh-port 0 --ssh-key none --nodes n[1- --bmc-user u --name a/b --offline --json"
    problems = [
        finding["problem"] for finding in json.loads(site.run("init", *flags.split(), status=2).stdout)["findings"]
    ]
    assert [problem.split()[0] for problem in problems] == [
        *("--name:", "--engine:", "--ssh-port:", "--offline", "give", "--nodes:")
    ]


def test_other_commands_do_not_pay_for_init():
    script = "import sys; from controller.cli.main import make_app; make_app(); "
    script += "print({'pydantic', 'paramiko', 'ClusterShell'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def link(name, number, details="", master="", flags="UP,LOWER_UP"):
    hardware = "infiniband " + ":".join(["0a"] * 20) if name.startswith("ib") else f"ether 02:00:00:00:00:0{number}"
    head = f"link {number}: {name}: <BROADCAST,{flags}> mtu 1500 qdisc mq {master and 'master ' + master} state UP"
    return f"{head}\\    link/{hardware} brd ff:ff:ff:ff:ff:ff promiscuity 0 " + (details and f"\\    {details}")


def address(interface, subnet):
    return f"address 2: {interface}    inet 127.0.{subnet}.5/24 scope global {interface}\\       valid_lft forever"


def ethtool(card, supported="pumbg", now="g"):
    return f"ethtool {card} Supports Wake-on: {supported}\nethtool {card} Wake-on: {now}"


def plan_of(*lines, listed_mac=""):
    """Of a node that was reached in subnet 1."""
    answer = parse_answer("\n".join(["connection 127.0.1.1 40000 127.0.1.5 22", *lines]))
    node = NodePlan("n1", [Record("list1, line 2", "n1", listed_mac)])
    node.take_answer(answer, "")
    return node


DOCKER = link("docker0", 8, "bridge"), link("veth1@if3", 9, "veth", "docker0"), address("docker0", 9)


def test_the_card_is_found_beneath_a_bridge_on_a_vlan_on_a_bond():
    node = plan_of(
        *(link("eno1", 1), address("eno1", 7), ethtool("eno1"), *DOCKER),
        link("eno2", 2, "bond_slave state BACKUP perm_hwaddr 02:00:00:00:00:02", "bond0", flags="NO-CARRIER,UP"),
        link("eno3", 2, "bond_slave state ACTIVE perm_hwaddr 02:00:00:00:00:03", "bond0"),
        *(ethtool("eno2"), ethtool("eno3"), link("bond0", 2, "bond mode active-backup")),
        *(link("bond0.5@bond0", 2, "vlan protocol 802.1Q id 5", "br0"), link("vnet0", 6, "tun type tap", "br0")),
        *(link("br0", 7, "bridge forward_delay 1500"), address("br0", 1)),
    )
    assert (node.card, node.mac, node.broadcast) == ("eno3", "02:00:00:00:00:03", "127.0.1.255")


def test_a_node_reached_by_infiniband_wakes_by_ethernet_if_there_is_no_doubt():
    node = link("ib0", 1), address("ib0", 1), *DOCKER, link("eno1", 2), address("eno1", 2), ethtool("eno1")
    assert (plan_of(*node).mac, plan_of(*node).broadcast) == ("02:00:00:00:00:02", "127.0.2.255")
    node += link("eno2", 3), address("eno2", 3), ethtool("eno2")
    assert not plan_of(*node).mac and "eno1 or eno2 could be" in plan_of(*node).why_no_mac
    assert plan_of(*node, listed_mac="02:00:00:00:00:03").broadcast == "127.0.3.255"


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (ethtool("eno1", now="d"), "off"),
        (ethtool("eno1", supported="d", now="d"), "unsupported"),
        ("ethtool eno1 Link detected: yes", "unsupported"),
        ("ethtool eno1 netlink error: Operation not permitted\nethtool eno1 Link detected: yes", "unknown"),
        ("", "unknown"),
    ],
)
def test_what_ethtool_says_of_wake_on_lan(said, expected):
    assert plan_of(link("eno1", 1), address("eno1", 1), said).wake_on_lan == expected


@pytest.mark.parametrize(
    "content",
    [
        f"Nodes, MACs and BMCs;;\nName;MAC;Rack\nnode01;{ONE};4\n",
        f"Nodes,MAC inventory 2026,\nRack,Name,MAC\n4,node01,{ONE}\n",
        f'Name,"MAC\nAddress"\nnode01,{ONE}\n',
        f"#,Name,MAC\n#1,node01,{ONE}\n",
        f"Name;Management MAC;MAC\nnode01;{TWO};{ONE}\n",
        f"{TWO} node01.ipmi.cluster\n{ONE} node01\n",
    ],
)
def test_titles_wrapped_headings_and_other_cards_do_not_mislead(site, content):
    site.init(content)
    assert site.macs() == {"node01": ONE}


def test_a_bmc_column_is_known_by_longer_headings_and_must_hold_addresses(site):
    assert "'yes' is not a BMC's address" in site.init(f"name,mac,IPMI\nnode01,{ONE},yes\n", status=2).stderr
    site.init("name,IPMI LAN IP (static)\nnode01,192.0.2.7\n", flags=LOGIN)
    assert site.bmcs() == {"node01": "192.0.2.7"}
