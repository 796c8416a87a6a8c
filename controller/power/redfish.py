"""One system of a Redfish service: its power, its identity and its meters."""

import logging
import uuid

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import Power
from controller.model.api import Document
from controller.model.measurement import Telemetry
from controller.power.redfish_http import ROOT, Client, at, link_at, listed, service_at
from controller.power.redfish_layout import Pages, nodes_among
from controller.power.redfish_meter import RedfishMeter
from controller.settings.devices import BmcSettings, RedfishAddress

# On its way off, a node still runs.
_POWER = {"off": Power.OFF, "on": Power.ON, "poweringon": Power.ON, "poweringoff": Power.ON, "paused": Power.ON}
# Each in order of choice. The button toggles, so it is pressed only in a settled state.
_ON, _SOFT_OFF = ("On", "ForceOn", "PushPowerButton"), ("GracefulShutdown", "PushPowerButton", "Off")
_HARD_OFF, _RESUME = ("ForceOff",), ("Resume",)
MAX_SYSTEMS_TO_TELL_APART = 8

log = logging.getLogger(__name__)


class _UnansweredResetError(NoAnswerError):
    """It was sent, and may well have been carried out."""


class RedfishBmc:
    def __init__(self, address: RedfishAddress, settings: BmcSettings) -> None:
        self._service = service_at(address, settings)
        self._settings = settings
        self._given_link = address.system_path
        self._found_link = ""
        self._meter = RedfishMeter(settings.watts_sensor)

    def power(self) -> Power:
        with self._client() as client:
            return _POWER[self._state(client, self._system(client))]

    def is_suspended(self) -> bool:
        return False  # Redfish's word for it, Paused, already reads as on

    def power_on(self) -> None:
        with self._client() as client:
            system = self._system(client)
            state = self._state(client, system)
            if state == "poweringoff":
                raise client.fault("the node is still powering off; its start waits for that")
            if state == "off":
                self._reset(client, system, _ON, ("on", "poweringon"))
            elif state == "paused":
                self._reset(client, system, _RESUME, ("on", "poweringon"))

    def soft_off(self) -> None:
        with self._client() as client:
            system = self._system(client)
            state = self._state(client, system)
            if state not in ("off", "poweringoff"):
                try:
                    self._reset(client, system, _SOFT_OFF if state == "on" else _SOFT_OFF[:1], ("off", "poweringoff"))
                except _UnansweredResetError as error:  # the next method would press the button again
                    log.warning("%s; the shutdown may have arrived, so it is not sent again", error)

    def hard_off(self) -> None:
        with self._client() as client:
            system = self._system(client)
            if str(system.get("PowerState")).lower() != "off":
                self._reset(client, system, _HARD_OFF, ("off",))

    def system_guid(self) -> bytes | None:
        with self._client() as client:
            text = str(self._system(client).get("UUID"))
        try:
            return uuid.UUID(text).bytes
        except ValueError:
            return None

    def telemetry(self) -> Telemetry:
        with self._client() as client:
            return self._meter.read(client, lambda: self._find_system(client))

    def reset_problems(self, *, on: bool, soft_off: bool, hard_off: bool) -> list[str]:
        """What it does not allow of these. Switches nothing."""
        with self._client() as client:
            system = self._system(client)
            allowed = self._allowed(client, system)
        # Some BMCs list only what is possible in the present state.
        is_off = str(system.get("PowerState")).lower() == "off"
        needs = (
            [_ON] * (on and is_off) + [_SOFT_OFF] * (soft_off and not is_off) + [_HARD_OFF] * (hard_off and not is_off)
        )
        return [_not_allowed(types, allowed) for types in needs if not _choose(types, allowed)]

    def _client(self) -> Client:
        return Client(self._service, self._settings.timeout_s)

    def _system(self, client: Client) -> Document:
        return self._find_system(client)[1]

    def _find_system(self, client: Client) -> tuple[str, Document]:
        if self._given_link:
            return self._given_link, client.get(self._given_link)
        if system := client.find(self._found_link):
            return self._found_link, system
        links = client.members(client.get(link_at(client.get(ROOT), "Systems") or ROOT + "Systems"))
        pages, nodes = Pages(client), links
        if 1 < len(links) <= MAX_SYSTEMS_TO_TELL_APART:
            nodes = nodes_among({link: pages.get(link) for link in links})
        if len(nodes) == 1:
            self._found_link = nodes[0]
            return nodes[0], pages.known.get(nodes[0]) or client.get(nodes[0])
        # A GPU board may not answer while its node is off. That node must still wake, and can come to no harm.
        answering = [link for link in nodes if pages.known.get(link)]
        if len(answering) == 1 and str(pages.get(answering[0]).get("PowerState")).lower() == "off":
            return answering[0], pages.get(answering[0])
        mend = f"; end bmc.address with the path of the node's own: {', '.join(nodes[:8])[:800]}" if nodes else ""
        unread = "".join(f"; {link[:100]} cannot be read" for link in pages.errors)
        raise client.fault(f"it has {len(nodes)} systems{unread}{mend}")

    def _state(self, client: Client, system: Document) -> str:
        state = str(system.get("PowerState"))
        if state.lower() not in _POWER:
            raise client.fault(f"its power state is {state[:40]}, which is neither on nor off")
        return state.lower()

    def _allowed(self, client: Client, system: Document) -> list[str]:
        """Empty if it does not say."""
        action = at(system, "Actions", "#ComputerSystem.Reset")
        if not isinstance(at(action, "target"), str):
            raise client.fault("it offers no reset of this system; its user may lack the right")
        allowed, info_link = listed(action.get("ResetType@Redfish.AllowableValues")), action.get("@Redfish.ActionInfo")
        if not allowed and isinstance(info_link, str):
            for parameter in listed(at(client.find(info_link), "Parameters")):
                if at(parameter, "Name") == "ResetType":
                    allowed = listed(parameter.get("AllowableValues"))
        return [str(name) for name in allowed]

    def _reset(self, client: Client, system: Document, types: tuple[str, ...], goal: tuple[str, ...]) -> None:
        allowed = self._allowed(client, system)
        if not (chosen := _choose(types, allowed)):
            raise client.fault(_not_allowed(types, allowed))
        client.renew_deadline()  # what the reads have left of it could cut the order short
        try:
            client.post(system["Actions"]["#ComputerSystem.Reset"]["target"], {"ResetType": chosen})
        except NoAnswerError as error:
            raise _UnansweredResetError(str(error)) if client.has_sent_request else error from None
        except GridnapError:  # a BMC refuses what has come about in the meantime
            if str(self._system(client).get("PowerState")).lower() not in goal:
                raise


def _choose(types: tuple[str, ...], allowed: list[str]) -> str:
    # Off is not in the standard. Beside ForceOff it is the graceful one, as on the Cray EX; alone it may be either.
    usable = [name for name in allowed if name != "Off" or "ForceOff" in allowed]
    return next((name for name in types if not allowed or name in usable), "")


def _not_allowed(types: tuple[str, ...], allowed: list[str]) -> str:
    types = tuple(name for name in types if name != "Off")
    return f"Redfish does not allow {' or '.join(types)}, only {', '.join(allowed)[:200]}"
