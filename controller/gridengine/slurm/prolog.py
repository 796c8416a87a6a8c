"""Whether Slurm is set up to keep a job waiting until its woken nodes have passed their health commands."""

import re
import socket
from collections.abc import Iterator

from controller import names
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.config import Configuration
from controller.model.findings import Finding
from controller.settings.schema import ClusterSettings

PROGRAM = "gridnap-prolog"
_NO_TIMEOUT_S = 65534


def check_prolog(cluster: ClusterSettings, config: Configuration, commands: Commands) -> Iterator[Finding]:
    checked = tuple(name for name, group in cluster.groups.items() if group.health_command or group.commands.health)
    if not checked:
        return
    # Newer releases take several, and number them.
    programs = [value for key, value in config.values.items() if key.startswith("PrologSlurmctld") and "/" in value]
    is_direct = any(program.endswith(f"/{PROGRAM}") for program in programs)
    if not (is_direct or any(commands.shell('grep -qF "$1" "$2"', PROGRAM, p).status == 0 for p in programs)):
        problem = "Slurm would start jobs on it after a wake before its health command has passed"
        line = f"in slurm.conf write PrologSlurmctld=/opt/gridnap/bin/{PROGRAM}, and restart slurmctld"
        yield Finding(problem, f"have {programs[0]} run {PROGRAM}" if programs else line, checked)
        return
    if is_direct and not any(names.same_host(socket.gethostname(), master) for master in config.masters):
        problem = f"{PROGRAM} runs on Slurm's controller, and finds no daemon there"
        yield Finding(problem, "make PrologSlurmctld a script that runs it on this host over SSH", checked)
    for key in ("PrologEpilogTimeout", "PrologTimeout"):
        if (found := re.match(r"\d{1,9}", config.values.get(key, ""))) and 0 < int(found[0]) < _NO_TIMEOUT_S:
            problem = f"{key} is {found[0]} s, after which Slurm would end a job that waits in {PROGRAM}"
            yield Finding(problem, f"take {key} out of slurm.conf, and restart slurmctld")
