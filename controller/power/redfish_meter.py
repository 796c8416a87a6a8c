"""A node's readings by Redfish. A search finds where they are, and later readings ask only there."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator

from controller.clock import backoff_s
from controller.errors import GridnapError, NoAnswerError
from controller.model.api import Document
from controller.model.measurement import Telemetry
from controller.power import redfish_sensors, watt_sensors
from controller.power.redfish_http import MAX_MEMBERS, Client, links_at
from controller.power.redfish_layout import Chassis, Pages, own_chassis
from controller.power.redfish_sensors import Heat, Place, Sum, Unit, heat_at, watts_at

SEARCH_EVERY_S = 24 * 3600.0
FIRST_RETRY_S = 300.0
SINGLES_IN_TURN = 2


class RedfishMeter:
    def __init__(self, watts_sensors: tuple[str, ...]) -> None:
        self._watts_sensors = watts_sensors
        self._watts: Sum = []
        self._heat = _HeatSensors([])
        self._search: Pages | None = None  # a slow BMC is searched over several readings
        self._search_at_s = self._retry_at_s = 0.0
        self._failed_searches = 0
        self._was_on: bool | None = None  # at the last search; a node that is off hides sensors
        self._search_error = ""

    def read(self, client: Client, find_system: Callable[[], tuple[str, Document]]) -> Telemetry:
        pages, errors = Pages(client), []
        watts = watts_at(pages, self._watts)
        now_s = time.monotonic()
        is_due = self._search is not None or now_s >= self._search_at_s
        if is_due or not (watts and self._was_on):
            link, system = find_system()
            is_on = str(system.get("PowerState")).lower() == "on"
            if is_due or (is_on and (not self._was_on or now_s >= self._retry_at_s)):
                pages.known[link] = system
                try:
                    self._go_on_searching(pages, link, is_on=is_on)
                except NoAnswerError as error:
                    errors.append(f"{error}; the next reading goes on with the search for its sensors")
        heat: dict[Unit, dict[str, float]] = {"celsius": {}, "rpm": {}}
        try:
            watts = watts_at(pages, self._watts)
            self._heat.read(pages, heat)
        except GridnapError as error:
            errors = errors or [str(error)]
        errors += pages.errors.values()
        if watts is None and not errors:
            errors = [self._search_error or self._missing_sensor(client)]
        problems = "; ".join(list(dict.fromkeys(errors))[:3])
        return Telemetry(watts, "" if watts is None else "redfish", heat["celsius"], heat["rpm"], error=problems)

    def _missing_sensor(self, client: Client) -> str:
        return str(client.fault(watt_sensors.add_up(self._watts_sensors, {})[1])) if self._watts_sensors else ""

    def _go_on_searching(self, fresh: Pages, system_link: str, *, is_on: bool) -> None:
        earlier = self._search or Pages(fresh.client)
        pages = self._search = Pages(fresh.client, earlier.known | fresh.known, earlier.errors | fresh.errors)
        try:
            watts, places, metered = self._find_watts(pages, system_link)
            if watts or not self._watts:  # otherwise what we had may come back
                self._watts = places
            if watts or not self._heat.has_any:
                heat = _HeatSensors(_find_heat(pages, system_link, metered))
                heat.note(pages)
                self._heat = heat
        except NoAnswerError as error:
            if pages.awaited == earlier.awaited:  # one resource that hangs must not stop every search
                pages.known[pages.awaited], pages.errors[pages.awaited] = {}, str(error)
            raise
        except GridnapError:
            self._search = None
            raise
        finally:
            fresh.known |= {link: page for link, page in pages.known.items() if page and link not in earlier.known}
        is_in_doubt = bool(pages.errors) or (is_on and self._was_on is False)  # sensors appear during a boot
        self._search, self._was_on, self._search_error = None, is_on, next(iter(pages.errors.values()), "")
        retry_at_s = time.monotonic() + backoff_s(self._failed_searches, FIRST_RETRY_S, SEARCH_EVERY_S)
        self._retry_at_s = 0.0 if watts else retry_at_s
        self._search_at_s = retry_at_s if is_in_doubt else time.monotonic() + SEARCH_EVERY_S
        self._failed_searches = 0 if watts and not pages.errors else self._failed_searches + 1

    def _find_watts(self, pages: Pages, system_link: str) -> tuple[float, Sum, list[Document]]:
        """Also gives the chassis that has them. 0 W is taken only as the last resort: it often means no meter."""
        zero: Sum = []
        for group in own_chassis(pages, system_link):
            found = []
            for chassis in group:
                for places in self._sums(pages, chassis):
                    if watts := watts_at(pages, places):
                        found.append((watts, places, [chassis.document]))
                        break
                    zero = zero or (places if watts == 0 else [])
            if found:
                return max(found, key=lambda one: one[0])  # the whole draws more than its parts
        return 0.0, zero, []

    def _sums(self, pages: Pages, chassis: Chassis) -> Iterator[Sum]:
        if self._watts_sensors:
            yield redfish_sensors.named_sum(pages, chassis, self._watts_sensors)
        else:
            yield from redfish_sensors.sums_of(pages, chassis)


def _find_heat(pages: Pages, system_link: str, metered: list[Document]) -> Heat:
    own = (chassis.document for group in own_chassis(pages, system_link) for chassis in group)
    shared = map(pages.get, links_at(pages.get(system_link), "Links", "Chassis"))
    found = (redfish_sensors.heat_of(pages, box) for box in itertools.chain(metered, own, shared))
    return next(filter(None, found), [])


class _HeatSensors:
    """Lists are read whole. Of sensors that take a request each: the hottest, the slowest, and the others in turn."""

    def __init__(self, places: Heat) -> None:
        self.has_any = bool(places)
        self._lists = [(unit, place) for unit, place in places if place.list_key]
        self._singles = deque((unit, place) for unit, place in places if not place.list_key)
        self._last: dict[Unit, dict[Place, float]] = {"celsius": {}, "rpm": {}}

    def note(self, pages: Pages) -> None:
        for unit, place in self._singles:
            for _, value in heat_at(pages, place):
                self._last[unit][place] = value

    def read(self, pages: Pages, heat: dict[Unit, dict[str, float]]) -> None:
        hottest = sorted(self._last["celsius"], key=self._last["celsius"].__getitem__)[-1:]
        slowest = sorted(self._last["rpm"], key=self._last["rpm"].__getitem__)[:1]
        due = [
            (unit, place)
            for turn, (unit, place) in enumerate(self._singles)
            if turn < SINGLES_IN_TURN or place in hottest + slowest or place.link in pages.known
        ]
        self._singles.rotate(-SINGLES_IN_TURN)
        for unit, place in self._lists + due:
            self._last[unit].pop(place, None)
            for name, value in heat_at(pages, place):
                if len(heat[unit]) >= MAX_MEMBERS:
                    raise pages.client.fault(f"it lists more than {MAX_MEMBERS} sensors of one kind")
                heat[unit][watt_sensors.unique(name, heat[unit])] = value
                if not place.list_key:
                    self._last[unit][place] = value
