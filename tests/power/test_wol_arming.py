"""Re-arming wake-on-LAN, through a real sshd with stand-ins for `ip` and `ethtool`."""

import pytest

from controller.power import wol
from controller.power.checks import check_node
from controller.power.node_program import RefusedError, ask
from tests.lab.bmc import write_script
from tests.lab.sshd import Site
from tests.power.site import NODE, hardware, settings

MAC = "02:00:00:00:00:01"
LINKS = f"""2: eno1: <UP> master bond0 link/ether {MAC} brd ff:ff:ff:ff:ff:ff
3: eno2: <UP> master bond0 link/ether {MAC} brd ff:ff:ff:ff:ff:ff permaddr 02:00:00:00:00:02"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("ssh"), "paramiko") as site:
        server = site.server()
        write_script(server.folder / "bin/ip", f"echo '{LINKS}'")
        write_script(server.folder / "bin/systemd-inhibit", "")
        yield site.settings(server), server.folder


def prepare(node, supported, now, *, obeys=True, wake="wol"):
    ssh, folder = node
    (folder / "now").write_text(now)
    (folder / "calls").write_text("")
    arm = f'echo "$*" >>{folder}/calls; ' + (f"echo $4 >{folder}/now" if obeys else "echo denied >&2; exit 75")
    tell = (
        f'printf "\\tSupports Wake-on: {supported}\\n\\tWake-on: %s\\n" $(cat {folder}/now)'
        if supported
        else "exit 127"
    )
    write_script(folder / "bin/ethtool", f'if [ "$1" = -s ]; then {arm}; else {tell}; fi')
    return settings({"ssh": ssh}, wake=wake, mac={NODE: MAC}), folder / "calls"


@pytest.mark.parametrize(
    ("supported", "now", "options", "call", "blocks"),
    [
        ("pumbg", "d", {}, "-s eno1 wol g", False),
        ("pumbg", "u", {}, "-s eno1 wol ug", False),
        ("pumbg", "g", {}, "", False),
        ("pumbg", "d", {"obeys": False}, "-s eno1 wol g", True),
        ("pumbg", "d", {"obeys": False, "wake": ["wol", "command"]}, "-s eno1 wol g", False),
        ("pumbg", "d", {"wake": "command"}, "", False),
        ("d", "d", {}, "", False),
        ("", "", {}, "", False),
    ],
)
def test_only_a_card_that_supports_it_and_stays_off_blocks_the_sleep(node, supported, now, options, call, blocks):
    given, calls = prepare(node, supported, now, **options)
    veto = hardware(given).veto(NODE)
    assert (calls.read_text().strip(), bool(veto), "exit 75: denied" in veto) == (call, blocks, blocks)


def test_a_refusal_to_ask_the_card_blocks_the_sleep(node, monkeypatch):
    given, _ = prepare(node, "g", "g")
    monkeypatch.setattr(wol, "ask", lambda shell, *_: ask(shell, "forbidden"))
    with pytest.raises(RefusedError):
        hardware(given).veto(NODE)


def test_a_dry_run_and_check_change_nothing(node):
    given, calls = prepare(node, "g", "d")
    assert hardware(given, dry_run=True).veto(NODE) == ""
    (finding,) = check_node(hardware(given), NODE, given.clusters[0].nodes[0], uses_ssh=True, is_up=True)
    assert (finding.problem.startswith("eno1 has wake-on-LAN off"), finding.is_fault) == (True, False)
    assert calls.read_text() == ""
