"""A Slurm job that gridnap submits has the limits, umask and niceness of one that its owner submits after a login."""

import os
import shutil
import sys

import pytest

from controller.settings.pools import PoolSettings
from tests.cli.unit_file import unit_value
from tests.lab.slurm import SlurmLab
from tests.lab.test_launcher import CAROL, ROOT, launch, launcher_in
from tests.support import require_programs, wait_for

REPORT = "{ cut -c-46 /proc/self/limits; umask; nice; } >$0.new; mv $0.new $0"
LIMITS = """
    @alice soft nofile 5000
    alice soft nofile 6000  # a user's line goes first, wherever it stands
    62001: soft cpu 600
    @62001: hard cpu 900
    @alice soft nofile 7000
    * soft nofile 3000
    * soft memlock 2048
    * soft core unlimited
    @alice - priority 3
    bob soft stack 1000
    root soft data 4000000
    @nogroupsuch soft fsize 1
    * soft nproc
"""
PROFILE = """
    if [ "$USER" = alice ]; then ulimit -Ss 20000; umask 027; fi
    setsid tail -f /dev/null >/dev/null 2>&1 &
"""


@pytest.fixture(scope="module")
def lab():
    """carol is gridnap's own account. On port 2222, sshd uses PAM."""
    require_programs("/usr/bin/sudo", "/usr/bin/python3")
    with SlurmLab.started(node_count=1) as lab:
        installed, home = lab.folder / "installed", lab.folder / "home"
        shutil.copytree(ROOT / "controller/dispatch/asuser", installed / "controller/dispatch/asuser")
        helper = installed / "gridnap-as-user"
        helper.write_text(
            "#!/usr/bin/python3\nfrom controller.dispatch.asuser.program import main\nraise SystemExit(main())\n"
        )
        for path, text in {".profile": PROFILE, "limits": LIMITS}.items():
            (home / path).write_text(text)
        steps = f"""set -e
            chmod -R a+rX {installed} {lab.folder}/id.pub {home}; chmod a+x {helper}
            echo 'carol ALL=(alice,bob) NOPASSWD: {helper}' >/etc/sudoers.d/gridnap
            cp {home}/limits /etc/security/limits.d/lab.conf
            printf 'account required pam_permit.so\\nauth required pam_permit.so\\n' >/etc/pam.d/sshd
            printf 'session required pam_limits.so\\nsession required pam_umask.so umask=0037\\n' >>/etc/pam.d/sshd
            /usr/sbin/sshd -f {lab.folder}/sshd_config -p 2222 -o UsePAM=yes"""
        lab.run(["sh", "-c", steps])
        with (lab.folder / "slurm/slurm.conf").open("a") as settings:
            settings.write("PropagatePrioProcess=1\n")
        lab.run("scontrol reconfigure")
        yield lab


def report_of(lab, name, submit):
    path = lab.folder / "home" / name
    submit(f"sh -c '{REPORT}' {path}")
    wait_for(path.exists, what=lab.unfinished)
    return [" ".join(line.split()) for line in path.read_text().splitlines()]


def plain_sbatch(lab, user, name, options=""):
    def submit(line):
        script = lab.folder / "home" / f"{name}.sh"
        script.write_text(f"#!/bin/sh\n{line}\n")
        login = ["ssh", "-F", os.devnull, "-i", lab.folder / "id", "-p", "2222", f"{user}@master"]
        login[1:1] = ["-o", f"UserKnownHostsFile={lab.folder}/known_hosts", "-o", "HostKeyAlias=master"]
        variables = f"SLURM_CONF={lab.environment['SLURM_CONF']}"
        sbatch = shutil.which("sbatch", path=lab.environment["PATH"])
        lab.run([*login, f"{variables} sh -l -c '{sbatch} -o /dev/null {options} {script}'"])

    return report_of(lab, name, submit)


@pytest.mark.parametrize(
    ("user", "uid", "options"),
    [("alice", 0, ""), ("bob", 0, ""), ("alice", CAROL, ""), ("alice", 0, "--propagate=STACK")],
    ids=["root", "other-user", "sudo", "pools-own-choice"],
)
def test_a_job_has_what_a_plain_sbatch_gives(lab, monkeypatch, tmp_path, user, uid, options):
    # The unit's limits; an older systemd's locked memory; and a stack as a root shell might have set it.
    limits = f"--nofile={unit_value('LimitNOFILE')} --core={unit_value('LimitCORE')} --memlock=65536 --stack=4000000:"
    confined = tmp_path / "python"
    confined.write_text(f'#!/bin/sh\nexec prlimit {limits.replace("infinity", "unlimited")} {sys.executable} "$@"')
    confined.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(confined))
    expected = plain_sbatch(lab, user, f"plain-{tmp_path.name}", options)
    left_running = lab.master.pids("tail")
    with launcher_in(lab, uid) as launcher:

        def submit(line):
            given = launch(line)._replace(pool=PoolSettings(options=options.split() or None))
            (submitted,) = launcher.submit(user, [given])
            assert submitted.job_id, submitted

        assert report_of(lab, f"ours-{tmp_path.name}", submit) == expected
    assert lab.master.pids("tail") == left_running
    if user == "alice" and not options:
        assert {"Max open files 6000", "Max locked memory 2097152", "Max core file size unlimited"} < set(expected)
        assert {"Max stack size 20480000", "Max cpu time 36000", "0027", "3"} < set(expected)
