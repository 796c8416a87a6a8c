"""Grid Engine deletes a reservation's waiting jobs at its end, and has no wake hook. So a stop wakes its nodes."""

import copy
import logging
from collections.abc import Mapping

from controller import names
from controller.allocator.node.node import LONGEST_BOOT_S
from controller.allocator.node.states import COMING, InService, PoweringOff
from controller.allocator.records import Records
from controller.cli.drivers import real_drivers
from controller.cli.unattended import nodes_of_other_daemons
from controller.clock import Clock
from controller.daemon.runtime import Daemon
from controller.model.snapshot import Snapshot
from controller.power.gauges import RealGauges
from controller.settings.schema import Settings

_AWAITED = *COMING, PoweringOff

log = logging.getLogger(__name__)


def wake_reserved_sleepers(
    settings: Settings, snapshots: Mapping[str, Snapshot | None], records: Mapping[str, Records]
) -> None:
    """By a daemon that lasts until they are open, so holds, limits and health commands count as ever."""
    reserved = {
        own.name: sleepers
        for own in settings.clusters
        if (snapshot := snapshots.get(own.name)) and (sleepers := _reserved_sleepers(snapshot) & own.groups.keys())
        if not own.groups.keys() & nodes_of_other_daemons(settings, own).keys()  # only that one knows its holds
    }
    if not reserved or settings.dry_run:
        return
    log.info("%s: waking for a reservation; waiting for that", names.fold(set().union(*reserved.values())))
    daemon = Daemon(
        settings,
        real_drivers(settings),
        Clock(),
        gauges=RealGauges(settings),
        records=copy.deepcopy(records),
        only=reserved,
    )
    with daemon.state() as state:
        clusters = [state[name].cluster for name in reserved]
    for cluster in clusters:
        cluster.wakes_all_reserved = True

    nodes = [cluster.nodes[name] for cluster in clusters for name in reserved[cluster.name]]

    def is_waking() -> bool:
        is_unread = any(cluster.reading is None for cluster in clusters)
        return is_unread or any(isinstance(node.state, _AWAITED) and not node.is_held for node in nodes)

    daemon.has_work_left = is_waking
    daemon.stop(LONGEST_BOOT_S)
    daemon.run()
    if closed := [node.name for node in nodes if not isinstance(node.state, InService)]:
        log.error("%s: reserved, but held, barred by a limit or not booting", names.fold(closed))


def _reserved_sleepers(snapshot: Snapshot) -> set[str]:
    reserved = set() if snapshot.has_standby else {node for own in snapshot.reservations for node in own.nodes}
    return {name for name, seen in snapshot.nodes.items() if name in reserved and seen.mark is not None}
