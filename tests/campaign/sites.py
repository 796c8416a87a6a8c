"""The cluster of one seed, and its settings."""

import tomllib
from dataclasses import dataclass

from controller.settings.schema import Settings

OWN_HOST = "n0"  # named in the settings, but the daemon runs there
HALT_TIMEOUT_S = 40.0
OFF_WATTS, IDLE_WATTS, BUSY_WATTS = 10.0, 100.0, 200.0

_COMMANDS = 'sleep = "command"\nwake = "command"\ncommands.sleep = ["x"]\ncommands.wake = ["x"]\n'
_BMC = 'sleep = "ipmi"\nbmc = { address = "{name}-bmc", user = "u", password_file = "p" }\n'
_WIRINGS = {
    "commands": _COMMANDS,
    "commands and status": _COMMANDS + 'commands.status = ["x"]\ncommands.health = ["x"]',
    "bmc": _BMC + 'wake = "ipmi"',
    "wol and force": _BMC + 'wake = ["wol", "ipmi"]\nhard_off = true\nbroadcast = "127.0.0.1"\nmac = { MACS }',
}
_REPAIRS = {
    "": "",
    "quarantines": "repair.retry_quarantined = true",
    "all": 'repair = { grace = "30s", restart_command = "x", return_nodes = true, power_cycle = true, power_on = true, '
    "retry_quarantined = true, attempts = 2 }",
}


@dataclass(frozen=True)
class Site:
    engine: str
    size: int = 4  # with the daemon's own host
    slots: int = 1  # of each node
    wiring: str = "commands"
    boot_timeout_s: int = 0  # 0: the default, which follows the measured boot
    idle_s: int = 10
    spare: int = 0
    repairs: str = ""
    limit: str = ""  # or "circuit", or "power_cap"
    most_busy: int = 0  # the nodes that this limit has room for
    has_sensor: bool = False
    is_dry_run: bool = False
    most_workers: int = 64  # of each pool; a larger cluster would take up the others

    @classmethod
    def draw(cls, engine, chance):
        size = chance.choice([2, 3, 3, 3, 4, 4, 4, 4, 4, 5, 5, 6, chance.randint(7, 12)])
        return cls(
            engine,
            size,
            slots=chance.choice([1, 1, 2, 4]),
            wiring=chance.choice(list(_WIRINGS)),
            boot_timeout_s=chance.choice([0, 100]),
            idle_s=chance.choice([10, 10, 25]),
            spare=chance.choice([0, 0, 0, 0, 1, 2]),
            repairs=chance.choice(["", "", "", "quarantines", "all", "all"]),
            limit=chance.choice([""] * 8 + ["circuit", "power_cap"]) if size > 2 else "",
            most_busy=chance.randint(2, max(size - 1, 2)),
            has_sensor=chance.random() < 0.3,
            is_dry_run=chance.random() < 0.04,
            most_workers=chance.choice([64, 64, 64, 1]),
        )

    @property
    def spreads_jobs(self):
        return self.engine == "sge" and self.slots > 1

    @property
    def names(self):
        """The engines fill them in this order."""
        return [*(f"n{number}" for number in range(1, self.size)), OWN_HOST]

    @property
    def controlled(self):
        return self.names[:-1]

    @property
    def limited(self):
        return {"": [], "circuit": self.controlled, "power_cap": self.names}[self.limit]

    @property
    def limit_watts(self):
        return self.most_busy * (BUSY_WATTS - OFF_WATTS) + len(self.limited) * OFF_WATTS + 20

    @property
    def reads_power(self):
        return self.wiring != "commands"

    def settings(self):
        macs = ", ".join(f'n{number} = "02:00:00:00:00:{number:02x}"' for number in range(self.size))
        lines = [
            f"dry_run = {str(self.is_dry_run).lower()}\n[ssh]",
            self.has_sensor and '[[sensor]]\nname = "aisle"\naddress = "x"\noid = "1.3.6.1"\nmax_celsius = 30',
            self.limit == "circuit"
            and f'[[circuit]]\nname = "rack"\nwatts = {self.limit_watts}\nnodes = {self.limited}',
            f'[[cluster]]\nengine = "{self.engine}"\npoll = "5s"\nmin_on = "0s"\ntimezone = "UTC"',
            f'idle = "{self.idle_s}s"',
            self.spare and f"spare = {self.spare}",
            self.limit == "power_cap" and f"power_cap = {self.limit_watts}",
            _REPAIRS[self.repairs],
            f'[[cluster.nodes]]\nnames = "n[0-{self.size - 1}]"\nhalt_timeout = "{HALT_TIMEOUT_S:.0f}s"',
            f"watts = {{ off = {OFF_WATTS}, idle = {IDLE_WATTS}, busy = {BUSY_WATTS} }}",
            self.boot_timeout_s and f'boot_timeout = "{self.boot_timeout_s}s"',
            _WIRINGS[self.wiring].replace("MACS", macs),
        ]
        return Settings.model_validate(tomllib.loads("\n".join(filter(None, lines))))
