"""Whether Slurm is set up to keep a job waiting until its woken nodes have passed their health commands."""

import re
import socket
import sysconfig
from collections.abc import Iterator

from controller import names
from controller.errors import GridnapError
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.config import Configuration
from controller.model.findings import Finding
from controller.runner.local import may_become, run_as_account
from controller.settings.schema import ClusterSettings, Settings

PROGRAM = "gridnap-prolog"
_COPY = f"/usr/local/sbin/{PROGRAM}"
MAKE_COPY = f"copy {sysconfig.get_path('data')}/share/gridnap/{PROGRAM} to {_COPY} with mode 755"
_SET_UP = f"{MAKE_COPY}, in slurm.conf write PrologSlurmctld={_COPY}, and restart slurmctld"
_CALL = rf"^[^#\n]*?([\w./+-]*{PROGRAM})"
_NO_TIMEOUT_S = 65534
_TRY_FOR_S = 30.0


def _prologs(config: Configuration) -> list[str]:
    """Newer releases take several, and number them."""
    return [value for key, value in config.values.items() if key.startswith("PrologSlurmctld") and "/" in value]


def prologs_with_ours(config: Configuration, commands: Commands) -> dict[str, str]:
    """Each PrologSlurmctld that is or runs ours, with the path by which it does so."""
    found = {}
    for program in _prologs(config):
        if program.endswith(f"/{PROGRAM}"):
            found[program] = program
        elif path := re.search(_CALL, commands.shell('grep -IF "$1" "$2"', PROGRAM, program).text, re.MULTILINE):
            found[program] = path[1]
    return found


def check_prolog(cluster: ClusterSettings, config: Configuration, commands: Commands) -> Iterator[Finding]:
    checked = tuple(name for name, group in cluster.groups.items() if group.health_command or group.commands.health)
    programs, ours = _prologs(config), prologs_with_ours(config, commands)
    if any("/share/gridnap/" in program for program in ours):
        yield Finding(f"{PROGRAM} is missing during an upgrade, and Slurm then ends each job that starts", _SET_UP)
    if not checked:
        return
    if not ours:
        problem = "Slurm would start jobs on it after a wake before its health command has passed"
        yield Finding(problem, f"{MAKE_COPY}, and have {programs[0]} run that" if programs else _SET_UP, checked)
        return
    is_direct = any(program == path for program, path in ours.items())
    if is_direct and not any(names.same_host(socket.gethostname(), master) for master in config.masters):
        problem = f"{PROGRAM} runs on Slurm's controller, and finds no daemon there"
        yield Finding(problem, "make PrologSlurmctld a script that runs it on this host over SSH", checked)
    for key in ("PrologEpilogTimeout", "PrologTimeout"):
        if (found := re.match(r"\d{1,9}", config.values.get(key, ""))) and 0 < int(found[0]) < _NO_TIMEOUT_S:
            problem = f"{key} is {found[0]} s, after which Slurm would end a job that waits in {PROGRAM}"
            yield Finding(problem, f"take {key} out of slurm.conf, and restart slurmctld")


def try_prolog(settings: Settings, config: Configuration, commands: Commands) -> Iterator[Finding]:
    """Proves that ours finds this daemon, by running it as SlurmUser. A site's own prolog is never run."""
    user, host = config.slurm_user, config.primary_controller
    for path in prologs_with_ours(config, commands).values():
        if not (host == "localhost" or names.same_host(host, socket.gethostname())):
            yield Finding(f"{PROGRAM} is not tested, since Slurm runs its prolog on {host}", "", is_fault=False)
        elif not may_become(user):
            yield Finding(f"{PROGRAM} cannot be tested", f"run `gridnap check` as root or {user}", is_fault=False)
        elif problem := _problem(settings, config, path):
            mend = f"{MAKE_COPY}, see that it names this installation's Python, and let {user} read the settings"
            yield Finding(f"{path} does not work as {user}, so no job waits for a health command: {problem}", mend)


def _problem(settings: Settings, config: Configuration, path: str) -> str:
    try:
        result = run_as_account(config.slurm_user, [path, "--self-test"], {"SLURM_CONF": config.file}, _TRY_FOR_S)
    except GridnapError as error:
        return str(error)
    if result.status:
        return f"it gave {result.complaint}; Slurm ends or requeues each job whose prolog fails"
    if not (state_dir := result.text.strip()):
        return (result.stderr.decode(errors="replace").strip() or "it printed nothing").splitlines()[-1]
    is_ours = state_dir == str(settings.state_dir.resolve())
    return "" if is_ours else f"it looks for the daemon in {state_dir}, and not in {settings.state_dir}"
