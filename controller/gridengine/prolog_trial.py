"""Proves that `gridnap-prolog` finds this daemon, by running it as SlurmUser. A site's own prolog is never run."""

import socket
from collections.abc import Iterator

from controller import names
from controller.errors import GridnapError
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.config import Configuration
from controller.gridengine.slurm.prolog import MAKE_COPY, PROGRAM, prologs_with_ours
from controller.gridengine.slurm.state import ClusterState
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot
from controller.runner.local import may_become, run_as_account
from controller.settings.schema import ClusterSettings, Settings

TIMEOUT_S = 30.0


def try_prolog(settings: Settings, cluster: ClusterSettings, snapshot: Snapshot) -> Iterator[Finding]:
    if not isinstance(snapshot.detail, ClusterState):
        return
    config = snapshot.detail.config
    user, host = config.slurm_user, config.primary_controller
    for path in prologs_with_ours(config, Commands(cluster, settings.ssh_of(cluster))).values():
        if not (host == "localhost" or names.same_host(host, socket.gethostname())):
            yield Finding(f"{PROGRAM} is not tested, since Slurm runs its prolog on {host}", "", is_fault=False)
        elif not may_become(user):
            yield Finding(f"{PROGRAM} cannot be tested", f"run `gridnap check` as root or {user}", is_fault=False)
        elif problem := _problem(settings, config, path):
            mend = f"{MAKE_COPY}, see that it names this installation's Python, and let {user} read the settings"
            yield Finding(f"{path} does not work as {user}, so no job waits for a health command: {problem}", mend)


def _problem(settings: Settings, config: Configuration, path: str) -> str:
    try:
        result = run_as_account(config.slurm_user, [path, "--self-test"], {"SLURM_CONF": config.file}, TIMEOUT_S)
    except GridnapError as error:
        return str(error)
    if result.status:
        return f"it gave {result.complaint}; Slurm ends or requeues each job whose prolog fails"
    if not (state_dir := result.text.strip()):
        return (result.stderr.decode(errors="replace").strip() or "it printed nothing").splitlines()[-1]
    is_ours = state_dir == str(settings.state_dir.resolve())
    return "" if is_ours else f"it looks for the daemon in {state_dir}, and not in {settings.state_dir}"
