"""Settings and drivers for one node on loopback."""

from controller.model.measurement import Source
from controller.power.gauges import RealGauges
from controller.power.hardware import RealHardware
from controller.settings.schema import Settings

NODE = "127.0.0.1"
SOURCE = Source("node", NODE, "main")


def settings(top=None, others=(), **group):
    commands = {"sleep": ["true"], "wake": ["true"], **group.pop("commands", {})}
    group = {"names": NODE, "sleep": "command", "wake": "command", "commands": commands, **group}
    return Settings.model_validate({"cluster": {"engine": "sge", "nodes": [group, *others]}, **(top or {})})


def hardware(given, **options):
    return RealHardware(given.clusters[0], given.ssh, given, **options)


def telemetry(given, source=SOURCE):
    return RealGauges(given).read(source)
