"""Every meter and sensor that the settings name."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.model.measurement import Source, Telemetry
from controller.power.bmc import Bmc, open_bmc, protocol_of
from controller.power.pdu import Pdu
from controller.power.room_devices import read_thermometer, read_ups
from controller.settings.devices import Outlet
from controller.settings.groups import NodeGroup
from controller.settings.schema import Settings
from controller.settings.wiring import shared_outlets


class RealGauges:
    def __init__(self, settings: Settings) -> None:
        self._pdus = {pdu.name: Pdu(pdu) for pdu in settings.pdus}
        self._on_shared_outlets = {node for finding in shared_outlets(settings) for node in finding.nodes}
        self._devices: dict[Source, str] = {}
        self._readers: dict[Source, Callable[[], Telemetry]] = {}
        for cluster in settings.clusters if settings.meters.enabled else ():
            for node, group in cluster.groups.items():
                self._add_node(Source("node", node, cluster.name), group)
        for sensor in settings.sensors:
            self._add(Source("sensor", sensor.name), sensor.address, functools.partial(read_thermometer, sensor))
        for ups in settings.upses:
            self._add(Source("ups", ups.name), ups.address, functools.partial(read_ups, ups))

    @property
    def sources(self) -> Mapping[Source, str]:
        return self._devices

    def read(self, source: Source) -> Telemetry:
        return _told(self._readers[source])

    def _add(self, source: Source, address: tuple[str, int], reader: Callable[[], Telemetry]) -> None:
        self._devices[source], self._readers[source] = f"{address[0].lower()}:{address[1]}", reader

    def _add_node(self, source: Source, group: NodeGroup) -> None:
        address, outlets = group.bmc_of(source.name), group.outlets_of(source.name)
        is_metered = bool(outlets) and all(self._pdus[outlet.pdu].is_metered for outlet in outlets)
        is_metered &= source.name not in self._on_shared_outlets  # its watts would be another's too
        if group.bmc and address:
            bmc = open_bmc(address, group.bmc, protocol_of(address))
            asked = outlets if is_metered or group.cuts_outlets(source.name) else ()
            # Under its BMC, which is the slow one: silent BMCs must not hold up the other nodes of a PDU.
            self._add(source, (address.host, address.port), lambda: self._read_node(bmc, asked, is_metered=is_metered))
        elif is_metered:
            place = self._pdus[outlets[0].pdu].settings.address
            self._add(source, place, lambda: self._read_node(None, outlets, is_metered=True))

    def _read_node(self, bmc: Bmc | None, outlets: tuple[Outlet, ...], *, is_metered: bool) -> Telemetry:
        try:
            readings, error = [self._pdus[outlet.pdu].read(outlet) for outlet in outlets], ""
        except GridnapError as fault:
            readings, error = [], str(fault)
        parts = [reading.watts for reading in readings if reading.watts is not None and is_metered]
        is_cut = bool(readings) and all(reading.power is Power.OFF for reading in readings)
        told = _told(bmc.telemetry) if bmc and not is_cut else Telemetry()  # without power, the BMC is dead too
        if parts and len(parts) == len(outlets):
            told = dataclasses.replace(told, watts=sum(parts), watts_from="pdu")
        elif is_metered and readings and told.watts is None and not is_cut:
            bare = next(outlet for outlet, reading in zip(outlets, readings, strict=True) if reading.watts is None)
            error = f"the PDU {bare.pdu} gives no watts for an outlet; if it has no meters, set its metered = false"
        return dataclasses.replace(told, error="; ".join(filter(None, (error, told.error))))


def _told(read: Callable[[], Telemetry]) -> Telemetry:
    try:
        return read()
    except GridnapError as error:
        return Telemetry(error=str(error))
