"""The log's lines for events and samples."""

import logging

from controller.model.events import is_trouble
from controller.model.history import Event, Row, Sample

log = logging.getLogger(__name__)
minute_log = logging.getLogger("controller.minute")


def log_row(row: Row) -> None:
    if isinstance(row, Event):
        log.log(
            logging.WARNING if is_trouble(row.action) else logging.INFO,
            "%s: %s: %s",
            row.node or row.cluster or "gridnap",
            row.action,
            row.reason,
            extra={"cluster": row.cluster, "node": row.node, "action": row.action, "reason": row.reason},
        )
    elif isinstance(row, Sample):
        minute_log.info(
            f"{row.cluster}: machines {row.machines_on} on, {row.machines_asleep} asleep; "
            f"slots {row.slots_used} used, {row.slots_wasted} wasted, {row.slots_asleep} asleep; "
            f"{row.watts:.0f} W; {row.used_kwh:.3f} kWh used, {row.saved_kwh:z.3f} kWh saved",
            extra={"cluster": row.cluster},
        )
