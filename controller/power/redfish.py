"""One system of a Redfish service: its power and its identity."""

import contextlib
import uuid

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import Power
from controller.model.measurement import Telemetry
from controller.power.redfish_documents import Document, at, link_at, listed
from controller.power.redfish_http import ROOT, Visit, service_at
from controller.power.redfish_meter import read_meters
from controller.settings.devices import BmcSettings, RedfishAddress

# On its way off, a node still runs.
_POWER = {"off": Power.OFF, "on": Power.ON, "poweringon": Power.ON, "poweringoff": Power.ON, "paused": Power.ON}
# Each in order of choice. The button toggles, so it is pressed only in a settled state.
_ON, _SOFT_OFF, _HARD_OFF = ("On", "ForceOn", "PushPowerButton"), ("GracefulShutdown", "PushPowerButton"), ("ForceOff",)
_RESUME = ("Resume",)


class RedfishBmc:
    def __init__(self, address: RedfishAddress, settings: BmcSettings) -> None:
        self._service = service_at(address, settings)
        self._settings = settings
        self._given_link = address.system_path
        self._found_link = ""

    def power(self) -> Power:
        with self._visit() as visit:
            return _POWER[self._state(visit, self._system(visit))]

    def is_suspended(self) -> bool:
        return False  # Redfish's word for it, Paused, already reads as on

    def power_on(self) -> None:
        with self._visit() as visit:
            system = self._system(visit)
            state = self._state(visit, system)
            if state == "poweringoff":
                raise visit.fault("the node is still powering off; its start waits for that")
            if state == "off":
                self._reset(visit, system, _ON, ("on", "poweringon"))
            elif state == "paused":
                self._reset(visit, system, _RESUME, ("on", "poweringon"))

    def soft_off(self) -> None:
        with self._visit() as visit:
            system = self._system(visit)
            state = self._state(visit, system)
            if state not in ("off", "poweringoff"):
                self._reset(visit, system, _SOFT_OFF if state == "on" else _SOFT_OFF[:1], ("off", "poweringoff"))

    def hard_off(self) -> None:
        with self._visit() as visit:
            system = self._system(visit)
            if str(system.get("PowerState")).lower() != "off":
                self._reset(visit, system, _HARD_OFF, ("off",))

    def system_guid(self) -> bytes | None:
        with self._visit() as visit:
            text = str(self._system(visit).get("UUID"))
        try:
            return uuid.UUID(text).bytes
        except ValueError:
            return None

    def telemetry(self) -> Telemetry:
        with self._visit() as visit:
            return read_meters(visit, self._system(visit), self._settings.watts_sensor)

    def reset_problems(self, *, on: bool, soft_off: bool, hard_off: bool) -> list[str]:
        """What it does not allow of these. Switches nothing."""
        with self._visit() as visit:
            system = self._system(visit)
            allowed = self._allowed(visit, system)
        # Some BMCs list only what is possible in the present state.
        is_off = str(system.get("PowerState")).lower() == "off"
        needs = (
            [_ON] * (on and is_off) + [_SOFT_OFF] * (soft_off and not is_off) + [_HARD_OFF] * (hard_off and not is_off)
        )
        return [_not_allowed(types, allowed) for types in needs if allowed and not set(types) & set(allowed)]

    def _visit(self) -> contextlib.AbstractContextManager[Visit]:
        return self._service.visit(self._settings.timeout_s)

    def _system(self, visit: Visit) -> Document:
        if self._given_link:
            return visit.get(self._given_link)
        if system := visit.find(self._found_link):
            return system
        links = visit.members(visit.get(link_at(visit.get(ROOT), "Systems") or ROOT + "Systems"))
        if len(links) != 1:
            mend = f"; end bmc.address with the path of the node's own: {', '.join(links[:8])[:800]}" if links else ""
            raise visit.fault(f"it has {len(links)} systems{mend}")
        self._found_link = links[0]
        return visit.get(links[0])

    def _state(self, visit: Visit, system: Document) -> str:
        state = str(system.get("PowerState"))
        if state.lower() not in _POWER:
            raise visit.fault(f"its power state is {state[:40]}, which is neither on nor off")
        return state.lower()

    def _allowed(self, visit: Visit, system: Document) -> list[str]:
        """Empty if it does not say."""
        action = at(system, "Actions", "#ComputerSystem.Reset")
        if not isinstance(at(action, "target"), str):
            raise visit.fault("it offers no reset of this system; its user may lack the right")
        allowed, info_link = listed(action.get("ResetType@Redfish.AllowableValues")), action.get("@Redfish.ActionInfo")
        if not allowed and isinstance(info_link, str):
            for parameter in listed(at(visit.find(info_link), "Parameters")):
                if at(parameter, "Name") == "ResetType":
                    allowed = listed(parameter.get("AllowableValues"))
        return [str(name) for name in allowed]

    def _reset(self, visit: Visit, system: Document, types: tuple[str, ...], goal: tuple[str, ...]) -> None:
        allowed = self._allowed(visit, system)
        chosen = next((name for name in types if not allowed or name in allowed), None)
        if chosen is None:
            raise visit.fault(_not_allowed(types, allowed))
        try:
            visit.post(system["Actions"]["#ComputerSystem.Reset"]["target"], {"ResetType": chosen})
        except NoAnswerError:
            raise
        except GridnapError:  # a BMC refuses what has come about in the meantime
            if str(self._system(visit).get("PowerState")).lower() not in goal:
                raise


def _not_allowed(types: tuple[str, ...], allowed: list[str]) -> str:
    return f"Redfish does not allow {' or '.join(types)}, only {', '.join(allowed)[:200]}"
