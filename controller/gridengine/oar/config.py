"""The settings of OAR that bear on sleeping nodes, and what is wrong with them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from controller.errors import GridnapError
from controller.gridengine.oar.commands import Commands
from controller.model.findings import Finding

WAKE_HOOK = "SCHEDULER_NODE_MANAGER_WAKE_UP_CMD"
HOOK_LINE = f'{WAKE_HOOK}="/opt/gridnap/bin/gridnap nudge"'
HOOK_USER = "oar"
HOOK_PATH = "/bin:/sbin:/usr/bin:/usr/sbin:/usr/lib/oar/oardodo"  # as OAR's setuid wrapper sets it
ROUND_INTERVAL_S = 60  # with no event, and the hook runs only in a round
LEAD_SETTING = "SCHEDULER_NODE_MANAGER_WAKEUP_TIME"
_SLEEP_HOOK = "SCHEDULER_NODE_MANAGER_SLEEP_CMD"
_MODE = "ENERGY_SAVING_MODE"  # without which OAR 3 runs no hook
_ORDER, _PRIORITIES = "SCHEDULER_RESOURCE_ORDER", "SCHEDULER_PRIORITY_HIERARCHY_ORDER"
_SERVERS = ("SERVER_HOSTNAME", "DB_HOSTNAME", "DEPLOY_HOSTNAME", "COSYSTEM_HOSTNAME")
# Only these lines leave the file, which also has the database's password.
_WANTED = "|".join(
    [*_SERVERS, _ORDER, _PRIORITIES, _MODE, "OPENSSH_CMD", "ENERGY_SAVING_INTERNAL", "SCHEDULER_NODE_MANAGER_[A-Z_]*"]
)
_WANTED += "|HIERARCHY_LABELS"
_SHOW = 'uname -n; grep -E "^[[:space:]]*($1)[[:space:]]*=" "${OARCONFFILE:-/etc/oar/oar.conf}"'


@dataclass(frozen=True)
class Configuration:
    major_version: int = 2
    host: str = ""  # where the commands run
    values: Mapping[str, str] | None = None  # None if this user may not read them

    @property
    def servers(self) -> list[str]:
        return list(filter(None, [self.host, *((self.values or {}).get(key, "") for key in _SERVERS)]))

    @property
    def node_port(self) -> int:
        found = re.search(r"(?:-p\s*|Port[= ])(\d{1,5})", (self.values or {}).get("OPENSSH_CMD", "-p 6667"))
        return int(found[1]) if found else 22

    @property
    def wake_hook(self) -> str:
        return (self.values or {}).get(WAKE_HOOK, "")

    @property
    def hook_lead_s(self) -> int:
        """How long before a job's start OAR begins to name its sleepers to the wake hook."""
        written = (self.values or {}).get(LEAD_SETTING, "")
        return int(written) if written.isdecimal() else 1

    @property
    def ignores_sleepers(self) -> bool:
        return self.values is not None and self.major_version < 3 and not self.wake_hook

    def dangers(self) -> Iterator[Finding]:
        """Nothing sleeps while one of these stands."""
        values = self.values
        if values is not None and values.get("ENERGY_SAVING_INTERNAL", "no").lower() == "yes":
            module = "Hulot" if self.major_version < 3 else "Greta"
            problem = f"OAR's own energy saving ({module}) is on, and would be a second decider"
            yield Finding(problem, 'in oar.conf write ENERGY_SAVING_INTERNAL="no", and restart the OAR server')
        if self.ignores_sleepers:
            problem = f"{WAKE_HOOK} is not set, so OAR plans no job on a sleeping node"
            yield Finding(problem, f"in oar.conf write {HOOK_LINE}")
        is_timed = values and all(f"SCHEDULER_NODE_MANAGER_{time}_TIME" in values for time in ("IDLE", "SLEEP"))
        if self.major_version > 2:
            if values and values.get(_MODE) and _SLEEP_HOOK in values:
                problem = f"with {_MODE} and {_SLEEP_HOOK}, OAR 3's scheduler fails whenever a job needs a sleeper"
                yield Finding(problem, f"in oar.conf take out {_MODE}")
        elif values and is_timed and not _is_harmless(values.get(_SLEEP_HOOK, "")):
            problem = f"OAR halts idle nodes itself through {_SLEEP_HOOK}, and would be a second decider"
            yield Finding(problem, f'in oar.conf write {_SLEEP_HOOK}="/bin/true"')

    def advice(self, *, wakes_for_best_effort: bool) -> Iterator[Finding]:
        if self.values is None:
            problem = f"this user cannot read oar.conf, so {WAKE_HOOK} and ENERGY_SAVING_INTERNAL were not checked"
            yield Finding(problem, "run gridnap as root or as oar", is_fault=False)
        elif self.major_version > 2:
            return  # it runs no hook, and its plan has the best-effort jobs
        elif wakes_for_best_effort and "nudge" not in self.wake_hook:
            problem = "wake_for_best_effort is set, but only OAR's wake hook tells which nodes such jobs need"
            yield Finding(problem, f'in oar.conf write {WAKE_HOOK}="gridnap nudge", with its full path')
        elif not _is_harmless(self.wake_hook):
            problem = f"{WAKE_HOOK} is a program of the site's; if it switches nodes on, it ignores holds and limits"
            yield Finding(problem, f"in oar.conf write {HOOK_LINE}", is_fault=False)

    def advice_on_best_effort(self) -> Iterator[Finding]:
        """For a site that runs such jobs. As shipped, OAR ranks their nodes below every other, sleepers too."""
        values = self.values or {}
        ahead_of_state = values.get(_ORDER, "").partition("state_num")[0]
        # By resource_id alone, only the job's own cores are ranked lower.
        ranks_free_cores = set(values.get(_PRIORITIES, "").split("/")) - {"", "resource_id"}
        if ranks_free_cores and "scheduler_priority" in ahead_of_state:
            problem = f"by {_ORDER}, OAR calls a sleeper rather than use the free cores beside a best-effort job"
            mend = (
                f"in oar.conf put `state_num ASC` first in {_ORDER}, "
                "if OAR may then end best-effort jobs rather than call a sleeper"
            )
            yield Finding(problem, mend, is_fault=False)


def read_configuration(commands: Commands) -> Configuration:
    version = re.search(rb"(\d+)\.\d+", commands.output("oarstat", "-V"))
    if not version:
        raise GridnapError("oarstat -V names no version")
    shown = commands.shell(_SHOW, _WANTED)
    host, _, text = shown.text.partition("\n")
    return Configuration(int(version[1]), host, parse_values(text) if shown.status in (0, 1) else None)


def parse_values(text: str) -> dict[str, str]:
    lines = (line.partition("=") for line in text.splitlines())
    return {key.strip(): re.sub(r"""^(["'])(.*?)\1.*|\s+#.*""", r"\2", value.strip()) for key, _, value in lines}


def _is_harmless(hook: str) -> bool:
    return hook.rpartition("/")[2] in ("", "true") or "nudge" in hook
