"""The parts of `gridnap patch` that need no engine. tests/lab/test_patching.py has the whole."""

import json
import secrets
import subprocess
import time
from types import SimpleNamespace

import pytest

from controller.daemon.patching import rollout
from controller.daemon.patching.planning import choose_patch
from controller.daemon.patching.progress import FORMAT, NodeProgress, Patch, PatchFolder
from controller.daemon.patching.rollout import choose_turns
from controller.daemon.patching.shared import Shared
from controller.errors import GridnapError
from controller.power.node_program import parse_survey, program_text
from controller.runner.local import Result
from controller.settings.loading import load_settings
from tests import formats
from tests.support import wait_for

WAITING = [
    {"name": name, "state": state, "slots_used": used}
    for name, state, used in [
        ("full", "busy", 8),
        ("half", "busy", 4),
        ("nearly", "busy", 1),
        ("off1", "asleep", 0),
        ("off2", "asleep", 0),
        ("coming", "waking", 0),
        ("idle", "idle", 0),
    ]
]


@pytest.mark.parametrize(
    ("moving", "held_up", "expected"),
    [
        (0, 0, ["idle", "off1", "nearly", "half"]),
        (0, 2, ["idle", "off1"]),
        (0, 3, ["idle"]),
        (2, 1, ["nearly"]),
        (3, 0, ["nearly"]),
        (1, 3, []),
    ],
)
def test_busy_nodes_keep_no_free_one_waiting_and_at_most_twice_as_many_are_closed(moving, held_up, expected):
    assert [node["name"] for node in choose_turns(WAITING, 2, moving=moving, held_up=held_up)] == expected


@pytest.mark.parametrize(
    ("line", "may_reboot"),
    [
        ("dnf -y update && /sbin/reboot", True),
        ("needs-restarting -r || shutdown -r now", True),
        ("rm -f /run/reboot-required", False),
        ("/root/reboot.d/patch.sh", False),
    ],
)
def test_a_line_that_names_a_reboot_may_be_cut_off_by_it(line, may_reboot):
    assert Patch(line=line, nodes={}).line_may_reboot is may_reboot


def test_progress_is_private_and_damage_is_named(tmp_path):
    folder, patch = PatchFolder(tmp_path), Patch(line="é", nodes={"node1": NodeProgress(step="running")})
    with folder.locked():
        folder.save(patch)
        assert folder.is_locked()
    assert (folder.load(), folder.is_locked(), (tmp_path / "patch").stat().st_mode & 0o77) == (patch, False, 0)
    (tmp_path / "patch/progress.json").write_text('{"line"')
    with pytest.raises(GridnapError, match="is damaged"):
        folder.load()


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_stored_progress_opens_whole_and_a_later_format_is_refused(tmp_path, version):
    folder, file = PatchFolder(tmp_path), tmp_path / "patch/progress.json"
    stored = json.loads((formats.FOLDER / f"patch-{version}.json").read_text())
    with folder.locked():
        file.write_text(json.dumps(stored))
        folder.save(folder.load())
    assert json.loads(file.read_text()) == stored
    file.write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(GridnapError, match="from a later gridnap"):
        folder.load()


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "gridnap.toml").write_text(
        '[ssh]\n[[cluster]]\nengine = "sge"\n[[cluster.nodes]]\nnames = "n[1-2]"\nsleep = ["command"]\n'
        'wake = ["command"]\ncommands = { sleep = ["false"], wake = ["false"] }'
    )
    return load_settings(tmp_path / "gridnap.toml")


def unfinished(step, **more):
    nodes = {"n1": NodeProgress(step="done"), "n2": NodeProgress(step=step, boot="b", line_id="a")}
    return Patch(line="update", nodes=nodes, **more)


def test_next_months_command_does_not_pass_over_the_nodes_that_were_done_last_month(settings):
    new, old = unfinished("failed"), unfinished("failed", begun_epoch_s=time.time() - 30 * 86400)
    assert choose_patch(settings, new, "n[1-2]", {"line": "update"}, resume=False).at("done") == ["n1"]
    with pytest.raises(GridnapError, match="is unfinished"):
        choose_patch(settings, old, "n[1-2]", {"line": "update"}, resume=False)
    assert choose_patch(settings, old, "", {}, resume=True).at("done") == ["n1"]


@pytest.mark.parametrize("step", ["running", "failed"])
def test_a_mended_line_does_not_take_the_old_ones_result(settings, step):
    node = choose_patch(settings, unfinished(step), "", {"line": "mended"}, resume=True).nodes["n2"]
    assert (node.step, node.line_id) == ("waiting", "")


@pytest.mark.parametrize(("state", "veto"), [("S", "a line of `gridnap patch` still runs"), ("Z", "")])
def test_a_line_that_runs_keeps_its_node_on(state, veto):
    said = f"sample 9\nprocess 1 0 S 0 0 init\nprocess 7 1 {state} 5 0 gridnap-patch\nend"
    assert parse_survey(Result(0, said.encode(), b""), "/inhibit").veto == veto


def test_only_lasting_slowness_of_the_daemon_slows_the_patch(settings, tmp_path, monkeypatch):
    answers_s, slept_s, now_s = [0.01, 20, 0.01, 2, 2, 2, 2, 2], [], [0.0]
    patch, folder = Patch(line="update", nodes={"n1": NodeProgress()}), PatchFolder(tmp_path)

    def status(*_):
        now_s[0] += answers_s.pop(0) if answers_s else 0
        patch.nodes["n1"].step = "waiting" if answers_s else "done"
        return {"clusters": [], "nodes": [], "dry_run": False}

    monkeypatch.setattr(rollout.client, "call", status)
    monkeypatch.setattr(rollout, "time", SimpleNamespace(monotonic=lambda: now_s[0], sleep=slept_s.append))
    with folder.locked():
        rollout.Rollout(settings, Shared(tmp_path, folder, patch, print)).run()
    assert slept_s == pytest.approx([0.5] * 7 + [10])


def test_a_node_starts_a_line_once_and_only_in_the_boot_that_is_given(tmp_path):
    line_id, program = secrets.token_hex(16), program_text().replace(b"/var/tmp", bytes(tmp_path))

    def ask(*words):
        said = subprocess.run(["sh", "-s", *words], input=program, capture_output=True, check=False, cwd=tmp_path)
        return said.stdout.decode().partition("answers\n")[2].split() if said.returncode == 0 else said.stderr.decode()

    boot, line = ask("patch_look", line_id)[0], "echo begun; until [ -e go ]; do sleep 0.05; done; exit 3"
    ask("patch_start", line_id, line, "another-boot")
    assert ask("patch_look", line_id)[3:] == ["absent"]
    ask("patch_start", line_id, line, boot)
    try:
        ask("patch_start", line_id, "echo again", boot)
        wait_for(lambda: ask("patch_look", line_id)[3:] == ["running", "begun"])
    finally:
        (tmp_path / "go").touch()
    wait_for(lambda: ask("patch_look", line_id)[3:] == ["3", "begun"])
    ask("patch_clean", line_id)
    assert [path.name for path in tmp_path.iterdir()] == ["go"]
    assert "no id of a patch" in ask("patch_clean", "../go")
    (tmp_path / f"gridnap-patch-{line_id}").symlink_to(tmp_path)
    assert "another user's" in ask("patch_start", line_id, "true", boot)
