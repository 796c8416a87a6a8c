"""The real engines and hardware of a site."""

from controller.daemon.executor import ClusterDrivers
from controller.gridengine.registry import open_engine
from controller.power.hardware import RealHardware
from controller.settings.schema import Settings


def real_drivers(settings: Settings) -> dict[str, ClusterDrivers]:
    return {
        cluster.name: ClusterDrivers(
            open_engine(cluster, ssh), RealHardware(cluster, ssh, settings, dry_run=settings.dry_run)
        )
        for cluster in settings.clusters
        for ssh in [settings.ssh_of(cluster)]
    }
