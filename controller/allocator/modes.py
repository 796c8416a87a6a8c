"""The one place that says what a pause and a dry run stop. Nothing else in a step reads either."""

from typing import NamedTuple

from controller.allocator.records import ClusterRecord


class Stops(NamedTuple):
    """Why each kind of work is stopped. Empty if it is not."""

    sleeps: str  # but for those that an admin orders; in a dry run they go as far as their vetoes
    wakes: str  # but for those that an admin orders
    repairs: str  # in a dry run they go as far as the choice of a remedy
    unordered_changes: str  # shedding, lending, and new tries of quarantined nodes
    changes: str  # of any kind, to the engine or the power


def stops(record: ClusterRecord, *, is_dry_run: bool) -> Stops:
    pause = f"paused by {record.paused_by}" if record.pause else ""
    dry_run = "this is a dry run" if is_dry_run else ""
    return Stops(
        sleeps=pause,
        wakes=pause if record.pause == "all" else "",
        repairs=pause,
        unordered_changes=pause or dry_run,
        changes=dry_run,
    )
