"""The real launcher on a Grid Engine master. Run as a program, this file is the launcher's side of the tests."""

import contextlib
import itertools
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from controller.dispatch.asuser.scripts import command_script
from controller.dispatch.service.launcher import RealLauncher
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.model.launching import CommandText, Copy, Launch, RunId, Shape
from controller.settings.loading import load_settings
from controller.settings.pools import PoolSettings
from tests.lab.daemon import LabDaemon
from tests.lab.sge import SgeLab
from tests.support import require_programs, wait_for

ROOT = Path(__file__).parents[2]
ALICE, CAROL = 62001, 62003
GRAPHS = itertools.count(1)


def serve(settings_path, uid):
    settings = load_settings(Path(settings_path))
    cluster = settings.clusters[0]
    launcher, snapshot = RealLauncher(settings, cluster), open_engine(cluster, settings.ssh_of(cluster)).read()
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
    with contextlib.suppress(EOFError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            if name == "submit":
                arguments = arguments[0], snapshot, arguments[1]
            try:
                answer = getattr(launcher, name)(*arguments)
            except GridnapError as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.flush()


class OnMaster:
    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        def call(*arguments):
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
            if isinstance(answer := pickle.load(self._process.stdout), GridnapError):
                raise answer
            return answer

        return call


@contextlib.contextmanager
def launcher_in(lab, uid=0, client=None, login="root", spool=None):
    dispatch = f'as_user_program = "{lab.folder}/installed/gridnap-as-user"' + (f', spool = "{spool}"' if spool else "")
    keys = {"dispatch": f"{{ {dispatch} }}"}
    if client:
        variables = ", ".join(f'{name} = "{lab.environment[name]}"' for name in lab.variables)
        keys |= {"master": '"master"', "environment": f"{{ {variables} }}"}
        keys["cluster_ssh"] = f'{{ client = "{client}", user = "{login}" }}'
    settings = LabDaemon(lab).configure(**keys).settings
    settings.write_text(settings.read_text().replace("cluster_ssh", "ssh"))
    command = [sys.executable, "-m", "tests.lab.test_launcher", settings, str(uid)]
    environment = lab.environment | {"PYTHONPATH": str(ROOT)}
    with lab.launch(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield OnMaster(process)


@pytest.fixture(scope="module")
def lab():
    """carol is gridnap's own account, and may work as alice and bob. Only alice has a key, which all logins take."""
    require_programs("/usr/bin/sudo", "/usr/bin/sftp", "/usr/bin/python3")
    with SgeLab.started(node_count=1) as lab:
        installed = lab.folder / "installed"
        shutil.copytree(ROOT / "controller/dispatch/asuser", installed / "controller/dispatch/asuser")
        helper = installed / "gridnap-as-user"
        helper.write_text(
            "#!/usr/bin/python3\nfrom controller.dispatch.asuser.program import main\nraise SystemExit(main())\n"
        )
        lab.run(["chmod", "-R", "a+rX,u+x,go+x", installed])
        lab.run(["sh", "-c", f"umask 337; echo 'carol ALL=(alice,bob) NOPASSWD: {helper}' >/etc/sudoers.d/gridnap"])
        keys = lab.folder / "home/.ssh"
        keys.mkdir()
        shutil.copy(lab.folder / "known_hosts", keys)
        os.chown(shutil.copy(lab.folder / "id", keys / "id_ed25519"), ALICE, ALICE)
        yield lab


def launch(line, **fields):
    run = RunId("abc123", next(GRAPHS), "1", 1)
    return Launch(run, PoolSettings(), Shape(), command_script(run, CommandText(line, **fields)))


@pytest.mark.parametrize(
    "way",
    [{}, {"uid": CAROL}, {"client": "paramiko"}, {"client": "system"}, {"client": "system", "login": "carol"}],
    ids=["root", "sudo", "paramiko", "system-ssh", "ssh-and-sudo"],
)
def test_work_runs_as_its_owner_and_is_cancelled_whole(lab, way):
    with launcher_in(lab, **way) as launcher:
        assert launcher.check() == []
        short = launch("echo $(id -un) $WORD %%MI_FRAME%%; exit 100", environment={"WORD": "é"}, start=4, end=5)
        short = short._replace(files={"large": "x" * 3_000_000})  # more than an SSH window
        long = launch("echo began; tail -f /dev/null")
        (first,), (second,) = launcher.submit("alice", [short]), launcher.submit("bob", [long])
        assert first.job_id and second.job_id, (first, second)
        assert launcher.submit("alice", [short]) == [first]

        wait_for(lambda: launcher.look("alice", [short.run])[short.run].ending)
        assert launcher.look("alice", [short.run])[short.run][:5] == (True, "node1", 0, "exit", 100)
        log = launcher.read_log("alice", short.run, 0, 100)
        assert log.text == "alice é 4\n" and log.path.startswith(f"{lab.folder}/home/.gridnap-alice/")
        assert Path(log.path).with_name("large").stat().st_size == 3_000_000
        assert launcher.read_log("bob", short.run, 0, 100).text == ""

        wait_for(lambda: lab.nodes["node1"].pids("tail"))
        with pytest.raises(GridnapError, match="qdel failed"):
            launcher.cancel("alice", [second.job_id])
        launcher.cancel("bob", [second.job_id])
        wait_for(lambda: not lab.unfinished() and not lab.nodes["node1"].pids("tail"))
        launcher.cancel("bob", [second.job_id])
        (refused,) = launcher.submit("root", [launch("true")])
        assert refused.is_unsent and re.search(r"system account|sudo:", refused.error)


def test_a_missing_sudo_rule_is_named(lab):
    with launcher_in(lab, uid=ALICE) as launcher:
        (refused,) = launcher.submit("bob", [launch("true")])
    assert refused.is_unsent and "sudo:" in refused.error


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def start_server(lab, port, *options):
    """It ends with the lab."""
    words = ["/usr/sbin/sshd", "-D", "-f", lab.folder / "sshd_config", "-p", str(port), "-o", "PidFile=none"]
    lab.launch([*words, *(word for option in options for word in ("-o", option))], lab.nodes["node1"])
    wait_for(lambda: f":{port} " in lab.run("ss -tln", host=lab.nodes["node1"]))
    with (lab.folder / "home/.ssh/known_hosts").open("a") as known:
        known.write(f"[node1]:{port} " + (lab.folder / "host_key.pub").read_text())
    return f"bob@node1:{port}"


@pytest.mark.parametrize(
    ("port", "options"), [(2201, []), (2202, ["ForceCommand=internal-sftp"])], ids=["shell", "sftp"]
)
def test_data_is_staged_whole_or_not_at_all(lab, port, options):
    source, spool = lab.folder / f'it\'s "$(a)" [set]* #{port}', lab.folder / f"spool{port}"
    (source / "deep er/empty").mkdir(parents=True)
    for name in ["-r", ".hidden", "deep er/é *\\x"]:
        (source / name).write_bytes(name.encode() * 1000)
    (source / "deep er").chmod(0o555)
    spool.mkdir()
    spool.chmod(0o1777)
    host = start_server(lab, port, *options)
    with (
        launcher_in(lab, spool=spool) as one,
        launcher_in(lab, uid=CAROL, spool=spool) as two,
        ThreadPoolExecutor() as pool,
    ):
        tree = Copy(str(source), host)
        (staged,) = set(pool.map(lambda launcher: Path(launcher.stage("alice", "../tree", tree)), [one, two]))
        assert staged.is_relative_to(spool / "alice/data") and staged.stat().st_uid == ALICE
        assert contents(staged) == contents(source)
        single = Path(one.stage("alice", "file", Copy(f"{source}/-r", host)))
        assert contents(single) == {Path("-r"): b"-r" * 1000}

        (source / "link").symlink_to("-r")
        assert one.stage("alice", "../tree", tree) == str(staged)
        for user, copy, reason in [
            ("alice", tree, "link did not come"),
            ("alice", Copy("/no/such", host), "not found"),
            ("alice", Copy("/proc/uptime", host), "differs from its source"),
            ("bob", tree, "Permission denied"),
        ]:
            with pytest.raises(GridnapError, match=reason):
                one.stage(user, "faulty", copy)
            assert [path.name for path in (spool / user / "data/faulty").iterdir()] == ["lock"]
        for key in ["../tree", "file", "faulty", "file"]:
            two.unstage("alice", key)
        assert not list((spool / "alice/data").iterdir())


if __name__ == "__main__":
    serve(*sys.argv[1:])
