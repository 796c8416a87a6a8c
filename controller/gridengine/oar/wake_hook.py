"""OAR's wake hook, and the jobs for which sleepers must be up in time."""

from controller.gridengine.oar.state import ClusterState
from controller.model.snapshot import Snapshot

ROUND_INTERVAL_S = 60  # with no event, and the hook runs only in a round
# As OAR's setuid wrapper sets it.
HOOK_PATH = "/bin:/sbin:/usr/bin:/usr/sbin:/usr/lib/oar/oardodo"


def due_nodes(snapshot: Snapshot, state: ClusterState) -> set[str]:
    until_epoch_s = state.epoch_s + state.config.hook_lead_s
    bookings = (job.booking for job in snapshot.jobs if job.booking)
    return {node for own in bookings for node, start in own.starts_epoch_s.items() if start <= until_epoch_s}


def reserved_nodes(snapshot: Snapshot, state: ClusterState) -> set[str]:
    reservations = {job.id for job in state.jobs if job.is_reservation}
    bookings = (job.booking for job in snapshot.jobs if job.booking and job.id in reservations)
    return {node for own in bookings for node in own.starts_epoch_s}
