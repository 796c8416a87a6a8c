"""The scripts that run on nodes, and the helper with a stand-in for the engine."""

import ast
import contextlib
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from controller.dispatch.asuser import client
from controller.dispatch.asuser.program import MAX_LOG_BYTES, NOT_TRIED
from controller.dispatch.asuser.scripts import command_script, run_folder, wrapped
from controller.dispatch.service import launcher as launcher_module
from controller.errors import GridnapError
from controller.model.launching import CommandText, Copy, Launch, RunId, Shape, Submitted, Trace
from controller.runner.local import LocalRunner
from controller.settings.pools import PoolSettings
from controller.settings.schema import Settings
from tests.support import skip_lab, wait_for

RUN, OTHER, THIRD = (RunId("abc123", 7, item, 1) for item in "123")
USER = "daemon"  # every Linux has it, and min_uid = 1 lets it pass for a user


def start(spool, script, shell="/bin/sh", **variables):
    process = subprocess.Popen(
        ["env", "--default-signal", shell],  # a suite that runs in the background ignores SIGINT
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"GRIDNAP_SPOOL": str(spool), **variables},
        start_new_session=True,
        umask=0o027,
    )
    with process.stdin:
        process.stdin.write(script.encode())
    return process


def finish(process):
    with process:
        last_line = process.stdout.read().splitlines()[-1]
    assert process.returncode == 0
    return Trace(**json.loads(last_line))


def run(spool, line, shell="/bin/sh", variables=None, **fields):
    trace = finish(start(spool, command_script(RUN, CommandText(line, **fields)), shell, **variables or {}))
    return trace, (spool / run_folder(RUN) / "log").read_text()


def has_ended(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


def noted_pid(path):
    return int(wait_for(lambda: path.exists() and path.read_text().strip()))


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_frames_run_in_turn_until_one_fails(tmp_path, shell):
    line = "cat; echo '%%MI_FRAME%%' \"%%MI_START%%\" %%MI_END%%; [ %%MI_FRAME%% != 1 ] || exit 124"
    trace, log = run(tmp_path, line, shell, start=-1, end=5, timeout_s=500)
    assert log == "-1 -1 5\n0 -1 5\n1 -1 5\n"
    assert trace._replace(seconds=None) == Trace(True, os.uname().nodename, 2, "exit", 124)


def test_the_environment_reaches_the_line_and_cannot_break_the_script(tmp_path):
    odd = "it's $(odd)\nGN_END\n#$ -q other\nŁé\\"
    environment = {"ODD": odd, "PATH": "/nowhere", "IFS": "1", "gn_run": "x", "gn_frame": "9", "PULI_LOG": "x"}
    line = 'printf "%s|" "$ODD" "$PATH" "$PULI_LOG" "$PULI_ALLOCATED_CORES"; umask; : >"$GRIDNAP_OUTPUT/%%MI_FRAME%%"'
    trace, log = run(tmp_path, line, end=2, environment=environment, cores=3)
    assert log == f"{odd}|/nowhere|{tmp_path / run_folder(RUN)}/log|3|0027\n" * 2
    assert (trace.frames_done, trace.exit_status) == (2, 0)
    assert sorted(path.name for path in (tmp_path / run_folder(RUN)).with_name("output").iterdir()) == ["1", "2"]
    assert "\n#$" not in command_script(RUN, CommandText(odd, environment=environment))


@pytest.mark.parametrize(
    ("variable", "listing"), [("PE_HOSTFILE", "a 2 q@a X\nb 2 q@b X\n"), ("OAR_NODEFILE", "a\na\nb\nb\n")]
)
def test_the_engine_tells_nodes_and_cores(tmp_path, variable, listing):
    (tmp_path / "nodes").write_text(listing)
    variables = {variable: str(tmp_path / "nodes"), "NSLOTS": "4"}
    assert run(tmp_path, "echo $GRIDNAP_NODES $PULI_ALLOCATED_CORES", variables=variables)[1] == "a b 2\n"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"directory": "/no/such"}, "cannot enter the directory /no/such"),
        ({"environment": {"a;b": ""}}, "'a;b' cannot"),
    ],
)
def test_a_command_that_cannot_begin_fails_with_its_reason(tmp_path, fields, reason):
    trace, log = run(tmp_path, "echo began", **fields)
    assert (trace.ending, trace.exit_status) == ("exit", 1)
    assert reason in log and "began" not in log


def test_a_run_happens_once(tmp_path):
    script = wrapped(RUN, f"echo once >>{tmp_path}/count; exit 99")
    for process in [start(tmp_path, script) for _ in range(5)]:
        finish(process)
    assert finish(start(tmp_path, script)).exit_status == 99
    assert (tmp_path / "count").read_text() == "once\n"


def test_nothing_runs_on_a_node_without_the_spool(tmp_path):
    assert finish(start(tmp_path / "absent", wrapped(RUN, f"touch {tmp_path}/ran"))) == Trace()
    assert not list(tmp_path.iterdir())


def test_a_timeout_covers_all_frames(tmp_path):
    trace, log = run(tmp_path, "sleep 0.1", end=100_000, timeout_s=0.5)
    assert (trace.ending, trace.exit_status) == ("timeout", None)
    assert "timeout of 0.5 s" in log


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1", "USR2", "XCPU", "KILL"])
def test_a_signal_to_the_script_leaves_no_child(tmp_path, name):
    line = f"sh -c 'trap \"\" TERM; echo $$ >{tmp_path}/pid; exec sleep 600' & wait"
    process = start(tmp_path, command_script(RUN, CommandText(line)))
    child = noted_pid(tmp_path / "pid")
    process.send_signal(signal.Signals[f"SIG{name}"])
    if name == "KILL":
        with process:
            process.wait()
    else:
        assert finish(process).ending == "killed"
    wait_for(lambda: has_ended(child))


def test_the_helper_has_the_syntax_of_python_3_6_and_imports_only_what_is_sent_before_it():
    known = set()
    for name in client._MODULES:
        tree = ast.parse(Path(client.__file__).with_name(f"{name}.py").read_text(), feature_version=(3, 6))
        imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        imported |= {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
        assert {module for module in imported if module.partition(".")[0] not in sys.stdlib_module_names} <= known
        known.add(f"{client.__package__}.{name}")


def test_the_local_runner_gives_stdin():
    assert LocalRunner().run(["cat"], 60, b"\0x" * 500_000).stdout == b"\0x" * 500_000


class StandIn:
    """Its submit program is the shell text in a shape's words."""

    passes_on_limits = False

    def __init__(self):
        self.variables = {"ENGINE": "here"}

    def submit_words(self, snapshot, pool, shape, tag):
        return ["sh", "-c", *shape.words, "sh"]

    def limit_prefix(self, words):
        return ""

    def script_word(self, path):
        return path

    def job_id(self, output):
        return output.strip()


@pytest.fixture
def spool():
    if os.geteuid():
        skip_lab("it needs root, to become a user")
    folder = Path(tempfile.mkdtemp(prefix="gridnap-", dir="/var/tmp"))
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def make_launcher(spool, monkeypatch):
    def make(min_uid=1, engine_timeout="60s"):
        nodes = {"names": "n1", "sleep": ["command"], "wake": ["command"]}
        nodes["commands"] = {"sleep": ["true"], "wake": ["true"]}
        cluster = {"engine": "sge", "engine_timeout": engine_timeout, "nodes": nodes, "dispatch": {"spool": str(spool)}}
        settings = Settings.model_validate({"cluster": cluster, "dispatch": {"min_uid": min_uid}})
        return launcher_module.RealLauncher(settings, settings.clusters[0])

    monkeypatch.setattr(launcher_module, "open_submitter", lambda *_: StandIn())
    return make


@pytest.fixture
def launcher(make_launcher):
    return make_launcher()


def launch(run, submit_line='"$1" >/dev/null; echo 41', line="echo hello", **files):
    script = command_script(run, CommandText(line, directory="/"))
    return Launch(run, PoolSettings(), Shape(words=(submit_line,)), script, files)


@pytest.mark.parametrize(("user", "min_uid"), [("root", 1), ("nobody", 1), (USER, 1000)])
def test_root_and_system_accounts_are_refused(make_launcher, spool, user, min_uid):
    (refused,) = make_launcher(min_uid).submit(user, None, [launch(RUN)])
    assert refused.is_unsent and "root or a system account" in refused.error
    assert not list(spool.iterdir())


def test_the_engine_is_asked_as_the_user_in_a_clean_environment(launcher, spool):
    seen = spool / "seen"
    given = launch(RUN, f"{{ env; cat /proc/self/status; }} >{seen}; echo 41", token="t")
    assert launcher.submit(USER, None, [given]) == [Submitted("41")]
    uid, lines = pwd.getpwnam(USER).pw_uid, seen.read_text().splitlines()
    names = {line.partition("=")[0] for line in lines if "=" in line} - {"PWD", "SHLVL", "_"}
    assert names == {"ENGINE", "HOME", "LOGNAME", "PATH", "SHELL", "USER"}
    assert f"Uid:\t{uid}\t{uid}\t{uid}\t{uid}" in lines
    assert all("0" not in line.split() for line in lines if line.startswith(("Gid:", "Groups:")))
    assert (spool / USER).stat().st_mode & 0o777 == 0o700
    assert (spool / USER / run_folder(RUN) / "token").stat().st_mode & 0o777 == 0o600


def test_the_engine_is_asked_once_even_while_an_earlier_helper_is_at_work(launcher, spool):
    given = [launch(RUN, f"echo $$ >>{spool}/asked; until [ -e {spool}/go ]; do sleep 0.05; done; echo 41")]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(launcher.submit, USER, None, given)
        try:
            noted_pid(spool / "asked")
            assert launcher.submit(USER, None, given) == [Submitted()]
        finally:
            (spool / "go").touch()
    assert first.result() == launcher.submit(USER, None, given) == [Submitted("41")]
    assert len((spool / "asked").read_text().split()) == 1


def test_a_refusal_spares_the_batch_and_a_silence_stops_it(launcher, make_launcher):
    refused, taken = launcher.submit(USER, None, [launch(RUN, "echo no room >&2; exit 1"), launch(OTHER)])
    assert "no room" in refused.error and taken == Submitted("41")
    last = launch(THIRD._replace(number=2))
    silent, untried = make_launcher(engine_timeout="1s").submit(USER, None, [launch(THIRD, "exec sleep 600"), last])
    assert "no answer" in silent.error and untried.error.startswith(NOT_TRIED)
    assert launcher.submit(USER, None, [last]) == [Submitted("41")]


def test_a_fence_stops_only_what_has_not_started(launcher, spool):
    launcher.submit(USER, None, [launch(RUN), launch(OTHER, "echo 42")])
    traces = launcher.look(USER, [THIRD], fenced=[RUN, OTHER])
    assert (traces[RUN].exit_status, traces[OTHER], traces[THIRD]) == (0, Trace(ending="fenced"), Trace())
    assert finish(start(spool / USER, launch(OTHER).script)) == Trace(ending="fenced")
    assert launcher.read_log(USER, OTHER, 0, 100).size_bytes == 0


def test_forged_notes_are_not_passed_on(launcher, spool):
    launcher.submit(USER, None, [launch(RUN)])
    folder = spool / USER / run_folder(RUN)
    end = (folder / "end").read_text()
    (folder / "host").write_text("<b>\x1b")
    (folder / "frames").write_text("9" * 5000)
    (folder / "submitted").write_text("-u all")
    for forged in [
        "[" * 100_000,
        end.replace('"exit_status":0', '"exit_status":-7'),
        end.replace('"seconds":', '"seconds":1e99,"x":'),
    ]:
        (folder / "end").write_text(forged)
        assert launcher.look(USER, [RUN]) == {RUN: Trace(has_started=True)}
    assert launcher.submit(USER, None, [launch(RUN)])[0].job_id == ""


def test_a_log_is_read_in_bounded_parts(launcher):
    launcher.submit(USER, None, [launch(RUN, line="printf aéb; head -c 2000000 /dev/zero; printf end")])
    assert launcher.read_log(USER, RUN, 0, 2)[:3] == ("a", 1, 2_000_007)
    assert launcher.read_log(USER, RUN, 1, 3).text == "éb"
    assert launcher.read_log(USER, RUN, -3, 100)[:2] == ("end", 2_000_007)
    assert launcher.read_log(USER, RUN, 0, 1 << 40).next_offset == MAX_LOG_BYTES


@pytest.mark.parametrize("swap", ["link", "hard link", "linked folder", "linked spool", "pipe"])
def test_a_log_replaced_by_a_link_to_a_secret_reveals_nothing(launcher, spool, swap):
    """The user may read this secret, so only the refusal of links keeps it from an admin who views the log."""
    launcher.submit(USER, None, [launch(RUN)])
    log = spool / USER / run_folder(RUN) / "log"
    log.write_text("swordfish")
    swapped = {"linked folder": log.parent.parent, "linked spool": spool / USER}.get(swap, log)
    secret = swapped.rename(spool / "elsewhere")
    if swap == "pipe":
        os.mkfifo(log)
    else:
        (os.link if swap == "hard link" else os.symlink)(secret, swapped)
    with pytest.raises(GridnapError, match=r"is a link|not a plain file") as refusal:
        launcher.read_log(USER, RUN, 0, 100)
    assert "swordfish" not in str(refusal.value)


def test_a_spool_folder_of_someone_else_is_refused(launcher, spool):
    (spool / USER).mkdir()
    (spool / USER).chmod(0o777)
    assert "not its user's own folder" in launcher.submit(USER, None, [launch(RUN)])[0].error


def test_check_finds_a_spool_that_is_unsafe_or_missing(launcher, spool):
    assert launcher.check() == []
    spool.chmod(0o777)
    assert "replace one another's" in launcher.check()[0].problem
    shutil.rmtree(spool)
    findings = launcher.check()
    spool.mkdir()
    assert "is not a folder" in findings[0].problem


@pytest.mark.parametrize(
    "copy", [Copy("/a", "-oBatchMode=no"), Copy("/a", "a b"), Copy("/a\nls", "localhost"), Copy("/a")]
)
def test_odd_sources_are_refused_before_any_connection(launcher, copy):
    with pytest.raises(GridnapError, match=r"is not a host|is not a path"):
        launcher.stage(USER, "set", copy)
