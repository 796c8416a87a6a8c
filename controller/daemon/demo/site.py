"""The demo's settings, and the past that it begins with."""

import os
import socket
import uuid

from controller import __version__
from controller.ledger import outbox
from controller.ledger.database import Ledger
from controller.model.history import Session
from controller.replay.history import make_history
from controller.replay.site import USUAL_BOOT_S, Site, changed
from controller.settings.schema import ClusterSettings, RepairSettings, Settings

SLOTS_PER_NODE = 8
QUIET_S = 1500.0  # between bursts of synthetic jobs, which leaves room for submitted work
UNMETERED_GROUP = "old"
# The simulated cluster stands in for the engine and the commands; `false` is never run.
_METHODS = """sleep = ["command"]
wake = ["command"]
commands = { sleep = ["false"], wake = ["false"], status = ["false"] }"""
SETTINGS = f"""
state_dir = "."

[energy]
currency = "EUR"
carbon = 300
price = {{ base = 0.18, hours = [{{ days = "mon-fri", from = "08:00", to = "20:00", rate = 0.31 }}] }}

[meters]
every = "5m"

[[pool]]
name = "default"

[[licence]]
name = "renderer"
count = 3

[[cluster]]
name = "simulated"
engine = "sge"
delay_budget = "20s"
idle = "5m"
min_on = "2m"
spare = 1
proofs_at_once = 6

[cluster.repair]
clear_errors = true
retry_quarantined = true
# Long enough for a fault to be seen on the page
grace = "10m"
backoff = "15m"

[[cluster.nodes]]
group = "compute"
names = "sim[01-14]"
{_METHODS}
watts = {{ idle = 95, busy = 190, off = 10 }}

[[cluster.nodes]]
group = "bigmem"
names = "sim[15-18]"
{_METHODS}
watts = {{ idle = 160, busy = 340, off = 14 }}

[[cluster.nodes]]
group = "old"
names = "sim[19-24]"
{_METHODS}
watts = {{ idle = 130, busy = 220, off = 12 }}
"""


def metered(own: ClusterSettings) -> list[str]:
    return [name for name, group in own.groups.items() if group.name != UNMETERED_GROUP]


def write_history(settings: Settings, seed: int, seconds: float, end_s: float) -> None:
    """As an earlier run of the daemon, with a timeout: the adaptive policy would take minutes to play weeks."""
    # A timeout knows no budget; these spares keep its mean boot delay within the demo's.
    own, start_s = changed(settings.clusters[0], policy="timeout", idle_s=3600.0, spare=7), end_s - seconds
    own = changed(own, repair=RepairSettings.model_validate({"clear_errors": True}))  # a long grace is slow to play
    site = Site(own, dict.fromkeys(own.groups, SLOTS_PER_NODE), dict.fromkeys(own.groups, USUAL_BOOT_S))
    rows = make_history(site, metered(own), seed, start_s, end_s)
    origin = __version__, socket.gethostname(), os.getpid()
    rows.append(Session(start_s, end_s, *origin, len(own.groups), dry_run=False, simulated=True))
    run_key = uuid.uuid4().hex
    Ledger(settings).write([(number, outbox.encode(run_key, row)[1]) for number, row in enumerate(rows, 1)])
