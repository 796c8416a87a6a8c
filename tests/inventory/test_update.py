"""`init --update` on files as people write them, and the protocol that `init` drafts for a BMC."""

import os
import ssl
import subprocess
import tomllib

import pytest

from controller.errors import GridnapError
from controller.inventory import added_nodes, bmc_probe, plan
from controller.inventory.first_settings import write_settings
from controller.inventory.request import Request
from controller.model.snapshot import EngineNode
from controller.power import redfish_http
from controller.settings.editing import SettingsFile
from controller.settings.loading import load_settings
from tests.power.redfish_mock import RedfishMock
from tests.power.serving import silent_port
from tests.power.test_ipmi import simulator
from tests.support import require_programs

ONE, TWO, NEW = (f"02:00:00:00:0a:0{number}" for number in (1, 2, 3))
TOP = '# ours\ndry_run = true  # for now\n[ssh]\n\n[[cluster]]\nengine = "sge"\n'
WAYS = 'sleep = ["ssh", "ipmi"]\nwake = ["wol", "ipmi"]\nwatts.idle = 70\n'
LOGIN = 'user = "me", password_file = "bmc"'
DOTTED = f"""{TOP}[[cluster.nodes]]  # rack 1
names = "n[1-2]"  # the old ones
{WAYS}bmc = {{ address = "{{name}}-bmc", {LOGIN} }}
mac.n1 = "{ONE}"
mac."n2" = "{TWO}"  # new board
# max_load = 2

[web]
"""
INLINE_GROUP = (
    f'{{ names = "n[1-2]", sleep = ["ssh", "ipmi"], wake = ["wol", "ipmi"], watts.idle = 70, '
    f'mac = {{ n1 = "{ONE}", n2 = "{TWO}" }}, bmc = {{ address = "{{name}}-bmc", {LOGIN} }} }}'
)
SPELLINGS = {
    "dotted": DOTTED,
    "bom-crlf": "\ufeff" + DOTTED.replace("\n", "\r\n"),
    "cr": DOTTED.replace("\n", "\r"),
    "no-last-line-end": DOTTED.partition("  # new board")[0],
    "indented": DOTTED.replace("\n", "\n\t"),
    "single-tables": DOTTED.replace("[[", "[").replace("]]", "]"),
    "list-of-names": DOTTED.replace('"n[1-2]"', "[\n  'n1',  # [x]\n  'n2',\n]"),
    "mac-table": DOTTED.replace("mac.n1", "[cluster.nodes.mac]\nn1").replace('mac."n2"', "n2"),
    "quoted-heading": DOTTED.replace("mac.n1", 'health_command = """\n[[cluster.nodes]]\nnames = "x"\n"""\nmac.n1'),
    "inline-list": f"{TOP}nodes = [\n  {INLINE_GROUP},  # rack 1\n]\n",
    "inline-table": f"{TOP}nodes = {INLINE_GROUP}\n",
    "all-inline": f'dry_run = true\nssh = {{}}\ncluster = [{{ engine = "sge", nodes = [{INLINE_GROUP}] }}]\n',
}


def request_for(folder, table, **given):
    (folder / "nodes.csv").write_text(f"name,mac,bmc,broadcast\n{table}\n")
    unset = dict.fromkeys(("engine", "master", "nodes", "state_dir", "bmc_user", "bmc_password_file"))
    usual = {"name": "main", "environment": {}, "ssh_keys": {}, "inventory": [folder / "nodes.csv"], "is_offline": True}
    return Request(**unset | usual | given)


def update(folder, text, table, only_cluster="", **given):
    path, document = folder / "gridnap.toml", {}
    path.write_bytes(text.encode())
    added_nodes.Update(request_for(folder, table, **given), path, lambda *_: {}, print).run(
        only_cluster, document, saves=True
    )
    groups = {name: group for own in load_settings(path).clusters for name, group in own.groups.items()}
    return groups, path.read_bytes().decode(), "\n".join(finding["problem"] for finding in document["findings"])


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_nodes_are_added_to_a_file_in_any_spelling_and_the_rest_stays(tmp_path, text):
    groups, new, _ = update(tmp_path, text, f"n3,{NEW},,\ngpu1,02:00:00:00:0b:01,192.0.2.7,")
    assert (groups["n3"] is groups["n1"], groups["n3"].mac_of("n3"), groups["n2"].mac_of("n2")) == (True, NEW, TWO)
    gpu = groups["gpu1"]
    assert (gpu.wake, gpu.bmc.user, gpu.bmc_of("gpu1").host) == (("wol", "ipmi"), "me", "192.0.2.7")
    assert (groups["n3"].watts.idle, gpu.watts.idle, gpu.mac) == (70, 95, {"gpu1": "02:00:00:00:0b:01"})
    assert [line.partition("#")[2] for line in new.splitlines() if "#" in line] == [
        line.partition("#")[2] for line in text.splitlines() if "#" in line
    ]
    assert (new[0], "\n" in new.replace("\r\n", ""), new[-1].isspace()) == (
        text[0],
        "\n" in text.replace("\r\n", ""),
        text[-1].isspace(),
    )
    assert (tmp_path / "gridnap.toml.bak").read_bytes() == text.encode()

    file = SettingsFile(tmp_path / "gridnap.toml")
    file.set(("dry_run",), False)
    file.save()
    assert file.path.read_bytes().decode() == new.replace("dry_run = true", "dry_run = false")


def test_only_the_lines_that_must_change_do(tmp_path):
    expected = DOTTED.replace("n[1-2]", "n[1-3]").replace("board\n", f'board\nmac.n3 = "{NEW}"\n')
    assert update(tmp_path, DOTTED, f"n3,{NEW},n3-bmc,")[1] == expected
    assert update(tmp_path, expected, f"n3,{NEW},n3-bmc,")[1] == expected
    assert f'n2 = "{TWO}", n3 = "{NEW}"' in update(tmp_path, f"{TOP}\t\tnodes = {INLINE_GROUP}", f"n3,{NEW},,")[1]


def test_a_link_stays_a_link_and_the_file_keeps_its_mode_and_owner(tmp_path):
    (real := tmp_path / "real.toml").touch(0o640)
    os.chown(real, *((1234, 1235) if os.geteuid() == 0 else (-1, -1)))
    (tmp_path / "gridnap.toml").symlink_to(real.name)
    before = real.stat()
    update(tmp_path, DOTTED, f"n3,{NEW},,")
    after = real.stat()
    assert NEW in real.read_text() and (tmp_path / "gridnap.toml").is_symlink()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


def test_an_edit_that_someone_made_meanwhile_is_not_lost(tmp_path):
    (path := tmp_path / "gridnap.toml").write_text(DOTTED)
    file = SettingsFile(path)
    file.set(("dry_run",), False)
    path.write_text(DOTTED + "# theirs")
    with pytest.raises(GridnapError, match="changed by someone else"):
        file.save()
    assert path.read_text() == DOTTED + "# theirs"


def test_no_node_gets_what_would_switch_another(tmp_path):
    text = f"""{TOP}[[cluster.nodes]]
        names = "a1"
        sleep = "command"
        wake = "command"
        commands = {{ sleep = ["off", "a1"], wake = ["on", "a1"] }}
        [[cluster.nodes]]
        names = "b1"
        sleep = "redfish"
        wake = "redfish"
        bmc = {{ address = "https://192.0.2.1:8443", {LOGIN} }}
        [[cluster.nodes]]
        names = "c1"
        sleep = ["ssh", "pdu"]
        wake = ["pdu", "wol"]
        broadcast = "192.0.2.255"
        mac.c1 = "{ONE}"
        outlets.c1 = "rack:1"
        [[pdu]]
        name = "rack"
        address = "192.0.2.9"
        model = "apc-rpdu2"
        snmp.community_file = "community"
        [[circuit]]
        name = "left"
        nodes = "c1"
        watts = 900
    """
    table = f"a2,{TWO},,\nb2,,192.0.2.2,\nb3,,192.0.2.1,\nc2,{NEW},,198.51.100.255\nc3,{ONE},,"
    groups, _, said = update(tmp_path, text, table)
    assert set(groups) == {"a1", "a2", "b1", "b2", "c1", "c2"}
    assert (groups["a2"].wake, groups["a2"].commands.sleep) == (("wol",), None)
    assert groups["b2"].bmc_of("b2") == ("192.0.2.2", 8443, "https", "")
    c2 = groups["c2"]
    assert (c2.sleep, c2.wake, c2.outlets, c2.broadcast) == (("ssh",), ("wol",), {}, "198.51.100.255")
    for expected in (
        'without the "pdu"',
        "not under the circuit left",
        f"the MAC {ONE} is shared",
        "2.1 is shared",
    ):
        assert expected in said


def test_nodes_that_are_left_out_on_purpose_are_added_only_by_name(tmp_path):
    text = DOTTED.replace('"n[1-2]"', '"n[1-3]!n3"').replace('"sge"', '"sge"\nleave_out = "login1"')
    table = f"n3,{NEW},,\nlogin1,02:00:00:00:0b:01,,\nn4,02:00:00:00:0b:02,,"
    assert set(update(tmp_path, text, table)[0]) == {"n1", "n2", "n4"}
    assert set(update(tmp_path, text, table, nodes="n3")[0]) == {"n1", "n2", "n3"}


def test_a_node_that_two_clusters_could_have_needs_a_choice(tmp_path):
    text = DOTTED + f'[[cluster]]\nname = "b"\nengine = "sge"\nnodes = {INLINE_GROUP}\n'.replace("n[1-2]", "m1")
    with pytest.raises(GridnapError, match="settings are unchanged"):
        update(tmp_path, text, f"n3,{NEW},,")
    new = update(tmp_path, text, f"n3,{NEW},,", only_cluster="b")[1]
    assert new.startswith(DOTTED) and tomllib.loads(new)["cluster"][1]["nodes"][1]["mac"] == {"n3": NEW}


@pytest.mark.parametrize(
    ("is_trusted", "has_ipmi", "method"), [(True, True, "redfish"), (False, True, "ipmi"), (False, False, "redfish")]
)
def test_redfish_is_drafted_and_never_without_a_check_of_its_certificate(
    tmp_path, monkeypatch, is_trusted, has_ipmi, method
):
    require_programs("/usr/bin/openssl")
    making = "/usr/bin/openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=bmc -addext"
    subprocess.run([*making.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert") if is_trusted else os.devnull)
    monkeypatch.setattr(redfish_http, "_tls", redfish_http._tls.__wrapped__)
    monkeypatch.setattr(bmc_probe, "_answers_ipmi", lambda _: has_ipmi)
    node = EngineNode("n1", frozenset(), frozenset(), responding=True, has_jobs=False, slots=1, slots_used=0)
    monkeypatch.setattr(plan, "discover", lambda *_: ("sge", {"n1": node}, {}))
    with RedfishMock(tls) as mock:
        login = {"bmc_user": "me", "bmc_password_file": tmp_path / "key", "ssh_keys": None, "is_offline": False}
        request = request_for(tmp_path, f"n1,,127.0.0.1:{mock.server_port},", **login)
        write_settings(request, tmp_path / "gridnap.toml", {}, print, may_replace=False)
    [group] = load_settings(tmp_path / "gridnap.toml").clusters[0].nodes
    assert (group.sleep, group.wake, group.bmc.verify_tls) == ((method,), (method,), True)
    assert (group.bmc_of("n1").port, set(mock.requests)) == (mock.server_port, {("GET", "/redfish/v1/")})


def test_a_bmc_that_speaks_ipmi_is_told_from_one_that_is_silent(tmp_path, monkeypatch):
    with simulator(tmp_path, []) as port:
        assert bmc_probe._answers_ipmi(f"127.0.0.1:{port}")
    monkeypatch.setattr(bmc_probe, "IPMI_TIMEOUT_S", 0.01)
    with silent_port() as port:
        assert not bmc_probe._answers_ipmi(f"127.0.0.1:{port}")
