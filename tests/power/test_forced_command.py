"""gridnap-node as the forced command of a real sshd on loopback. tests/lab/test_least_privilege.py adds real sudo."""

import os
import subprocess
from pathlib import Path

import pytest

from controller.errors import GridnapError
from controller.inventory import probe
from controller.power import node_program
from controller.power.checks import check_node
from controller.power.node_program import RefusedError, ask
from controller.runner.local import Result
from tests.lab.bmc import write_script
from tests.lab.sshd import Site
from tests.power.site import NODE, hardware, settings

PROGRAM = Path(node_program.__file__).with_name("gridnap-node")
ODD_LINE = """echo "it's" é 100% \\\\101 '*' >&2; exit 255"""


@pytest.fixture(params=["paramiko", "system"])
def site(request, tmp_path, monkeypatch):
    with Site(tmp_path, request.param) as made:
        monkeypatch.setenv("PATH", f"{made.client_bin}:{os.environ['PATH']}")
        yield made


def test_only_its_verbs_and_the_listed_lines_run(site, tmp_path):
    forced, listed, trace = tmp_path / "gridnap-node", tmp_path / "node-commands", tmp_path / "trace"
    write_script(forced, PROGRAM.read_text().replace("/etc/gridnap/node-commands", str(listed)))
    listed.write_text(f"# comment\r\n\r\n  {ODD_LINE} \r\necho *\r\ntrue")
    (tmp_path / "jump_keys").write_text(f'restrict,port-forwarding,command="false" {(tmp_path / "id.pub").read_text()}')
    shell = site.shell(site.server(f"ForceCommand {forced}"), site.server(f"AuthorizedKeysFile {tmp_path}/jump_keys"))
    assert ask(shell, "run", ODD_LINE) == Result(255, b"", "it's é 100% \\101 *\n".encode())
    assert ask(shell, "run", "true").status == ask(shell, "allows", "true").status == 0
    for line in (f"touch {trace}", f"true; touch {trace}", f"true\ntouch {trace}", "echo other", "*", "# comment", ""):
        with pytest.raises(RefusedError, match="does not list this line"):
            ask(shell, "run", line)
    with pytest.raises(RefusedError, match="not one of its verbs"):
        ask(shell, "touch", str(trace))
    for words, reason in [
        (["touch", str(trace)], "only for gridnap's work"),
        (["GRIDNAP_NODE=1", "sh", "-s", "hello", f"$(touch {trace})"], "not plain words"),
        (["GRIDNAP_NODE=2", "sh", "-s", "hello"], "another version"),
    ]:
        assert reason in shell.run(words, 60).complaint
    assert shell.run(["GRIDNAP_NODE=1", "sh", "-s", "hello"], 60, f"touch {trace}".encode()).status == 0
    assert ask(shell, "wake", "perl", "0" * 14, NODE).status == 77
    assert not trace.exists()


def test_another_forced_command_that_exits_with_0_is_no_consent(site):
    given = settings({"ssh": site.settings(site.server("ForceCommand true"))}, sleep="ssh", sleep_command="true")
    driver = hardware(given)
    for call in (lambda: driver.veto(NODE), lambda: driver.switch_off(NODE, "ssh")):
        with pytest.raises(GridnapError, match=r"refused|ran no command"):
            call()
    (finding,) = check_node(driver, NODE, given.clusters[0].nodes[0], uses_ssh=True, is_up=True)
    assert finding.is_fault


def test_an_inhibit_file_behind_a_closed_folder_is_not_taken_for_absent(tmp_path):
    (tmp_path / "closed").mkdir(mode=0o600)
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []

    def survey(path):
        words = [*powerless, "sh", "-s", "survey", path]
        said = subprocess.run(words, input=PROGRAM.read_bytes(), cwd=tmp_path, capture_output=True, check=True)
        return node_program.parse_survey(Result(0, said.stdout, b""), path)

    assert "inhibit file" not in survey("absent/below/inhibit").veto
    with pytest.raises(RefusedError, match="may not look into"):
        survey("closed/below/inhibit")


def test_it_describes_a_node_by_inits_own_script():
    assert probe.SCRIPT[probe.SCRIPT.index("ip -d") :] in " ".join(PROGRAM.read_text().split())
    assert 'echo "bmc-problem missing"' in probe.SCRIPT, "by which an installed program knows it"
    assert probe.SCRIPT.endswith("; echo end") and not set("!#") & set(probe.SCRIPT)
    subprocess.run(["sh", "-n", "-c", probe.SCRIPT], check=True)
