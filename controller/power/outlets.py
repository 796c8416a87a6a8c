"""The outlets of one node, and the evidence that it takes to cut them."""

import errno
import math
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from controller.errors import GridnapError, NotYetError
from controller.model.actions import Power
from controller.names import HostIndex, short
from controller.power.pdu import OutletReading, Pdu
from controller.runner.connection import SSH_PORT
from controller.settings.devices import Outlet
from controller.settings.groups import NodeGroup
from controller.settings.schema import SshSettings

CONNECT_TIMEOUT_S = 1.5  # long enough for a second SYN
Readings = dict[Outlet, OutletReading]


@dataclass(eq=False)
class NodeOutlets:
    node: str
    group: NodeGroup
    pdus: Mapping[str, Pdu]
    all_nodes: HostIndex
    shared: str  # tells of an outlet that the settings give to another node too
    ssh: SshSettings | None
    own_power: Callable[[], Power] | None  # by its BMC or commands.status; a suspended node reads ON
    _one_switch: threading.Lock = field(default_factory=threading.Lock)
    _quiet_since_s: float | None = None
    _started_s: float | None = None  # when we gave it power, until it responds
    _cut_s: float = -math.inf

    def note_running(self) -> None:
        self._quiet_since_s = self._started_s = None

    def are_off(self) -> bool:
        return all(reading.power is Power.OFF for reading in self.read().values())

    def read(self) -> Readings:
        return {outlet: self.pdus[outlet.pdu].read(outlet) for outlet in self.group.outlets_of(self.node)}

    def doubt(self, *, is_running: bool) -> str:
        """Why these outlets may not be the node's, or cannot be switched; empty if there is no sign of that."""
        readings = self.read()
        if doubt := self._sign_of_other_owner(readings):
            return doubt
        for outlet, reading in readings.items():
            if reading.power is Power.UNKNOWN and "pdu" in self.group.wake:
                return f"the outlet {outlet} reads neither on nor off, so it may not be a switched one"
            if reading.power is Power.OFF and is_running:
                return f"the outlet {outlet} is off while the node runs: someone switched it off, or it is another's"
        watts, is_whole = _watts(readings)
        if is_running and is_whole and watts <= self.group.standby_limit_watts:
            return (
                f"its outlets draw {watts:g} W while it runs, no more than standby_watts"
                f" ({self.group.standby_limit_watts:g}), so they may be another machine's"
            )
        return ""

    def cut(self, silent_s: float) -> bool:
        with self._one_switch:
            readings = self.read()  # all of them first: one silent PDU, and nothing is cut
            if all(reading.power is Power.OFF for reading in readings.values()):
                return True
            if self._why_not_cut(readings, silent_s):
                return False
            self._switch_off(readings)
            return True

    def start(self, *, may_cut: bool) -> None:
        """Only the caller knows that it has halted the node: silence alone may be a network that has failed."""
        with self._one_switch:
            readings, faults = self._read_reachable()  # one supply is enough to start on
            dead = _dead(readings)
            has_power, wait = len(dead) < len(readings), ""
            # A node starts when its power comes back, so one that never lost all of it must lose it first.
            if may_cut and has_power and not faults and not self._has_just_started:
                try:
                    if not (wait := self._why_not_cut(readings, math.inf)):
                        self._switch_off(readings)
                        dead = list(readings)
                except GridnapError as error:
                    faults.append(str(error))
                    dead = _dead(self._read_reachable()[0])
            faults += self._switch_on(dead, readings, is_start=len(dead) == len(readings))
            if faults:
                raise GridnapError("; ".join(dict.fromkeys(faults)))
            if wait:
                raise NotYetError(f"its outlets are live, and the start waits until it has shut down: {wait}")

    @property
    def _has_just_started(self) -> bool:
        return self._started_s is not None and time.monotonic() - self._started_s < self.group.outlet_settle_s

    def _why_not_cut(self, readings: Readings, silent_s: float) -> str:
        """Empty only on evidence of a finished shutdown. Raises where waiting will not help."""
        if doubt := self._sign_of_other_owner(readings):
            raise GridnapError(doubt)
        if self._has_just_started:
            return "it was just given power"
        watts, is_whole = _watts(readings)
        is_off = False
        if self.own_power:
            try:
                if not (is_off := self.own_power() is Power.OFF):
                    return "its power reads on, or it is suspended"
            except GridnapError:
                if not is_whole:
                    raise  # a reading that fails is not silence
        try:
            quiet_s = self._quiet_for_s()
        except GridnapError:
            if not (is_off or is_whole):
                raise
            quiet_s = 0.0
        if quiet_s is None:
            return "it answers on the network"
        is_settled = min(silent_s, quiet_s) >= self.group.outlet_settle_s
        if watts > self.group.standby_limit_watts:
            drawn = f"its outlets draw {watts:g} W, more than standby_watts ({self.group.standby_limit_watts:g})"
            if is_settled:
                raise GridnapError(f"{drawn}: they feed another machine too, or the node has not powered off")
            return drawn
        if is_off or is_whole:
            return ""
        if self._started_s is not None:
            return "it has not been heard since it was given power, and may be booting"
        return (
            "" if is_settled else f"it has been silent for less than outlet_settle ({self.group.outlet_settle_s:g} s)"
        )

    def _quiet_for_s(self) -> float | None:
        """For how long we have found it silent; None if it answers."""
        if self.ssh and self.ssh.jump:
            raise GridnapError("behind a jump host its silence tells nothing; give it a bmc or commands.status")
        if is_responding(self.node, self.ssh.port if self.ssh else SSH_PORT):
            self.note_running()
            return None
        since_s = self._quiet_since_s = self._quiet_since_s or time.monotonic()
        return time.monotonic() - since_s

    def _sign_of_other_owner(self, readings: Readings) -> str:
        for outlet, reading in readings.items():
            words = re.findall(r"[\w.-]+", reading.label) + re.findall(r"[^\W_]+", reading.label)
            named = {node for word in words if (node := self.all_nodes.find(word))}
            if named and self.node not in named and short(self.node) not in map(short, words):
                return f"the PDU labels the outlet {outlet} as that of {min(named)}"
        return self.shared

    def _switch_off(self, readings: Readings) -> None:
        for outlet, reading in readings.items():
            if reading.power is not Power.OFF:
                try:
                    self.pdus[outlet.pdu].switch(outlet, Power.OFF)
                finally:
                    self._cut_s = time.monotonic()

    def _switch_on(self, dead: list[Outlet], readings: Readings, *, is_start: bool) -> list[str]:
        faults = []
        if dead:  # supplies bridge a short gap, and the node would not notice it
            time.sleep(max(0.0, self._cut_s + self.group.outlet_off_s - time.monotonic()))
        for outlet in dead:
            try:
                if doubt := self._sign_of_other_owner({outlet: readings[outlet]}):
                    raise GridnapError(doubt)
                if is_start:  # before the switch, which may work and yet not be read back
                    self._started_s, self._quiet_since_s = time.monotonic(), None
                self.pdus[outlet.pdu].switch(outlet, Power.ON)
            except GridnapError as error:
                faults.append(str(error))
        return faults

    def _read_reachable(self) -> tuple[Readings, list[str]]:
        """And why the others could not be read."""
        readings, faults = {}, []
        for outlet in self.group.outlets_of(self.node):
            try:
                readings[outlet] = self.pdus[outlet.pdu].read(outlet)
            except GridnapError as error:
                faults.append(str(error))
        return readings, faults


def is_responding(host: str, port: int) -> bool:
    """A refusal counts: late in a shutdown no service listens, but the kernel still says so."""
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_S).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    except TimeoutError:
        return False
    except OSError as error:
        if error.errno in (errno.EHOSTUNREACH, errno.EHOSTDOWN):
            return False
        raise GridnapError(f"it cannot be told whether {host} is silent on the network: {error.strerror}") from None
    return True


def _dead(readings: Readings) -> list[Outlet]:
    return [outlet for outlet, reading in readings.items() if reading.power is Power.OFF]


def _watts(readings: Readings) -> tuple[float, bool]:
    """The sum of those that are metered, and whether all are."""
    parts = [reading.watts for reading in readings.values() if reading.watts is not None]
    return sum(parts), len(parts) == len(readings)
