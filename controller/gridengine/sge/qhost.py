"""Parses `qhost -xml -q -F`: what each host reports of itself."""

import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from controller.errors import GridnapError
from controller.garbage import uncollected
from controller.gridengine.sge import xml
from controller.gridengine.sge.xml import Element, own_name, own_text
from controller.gridengine.unreadable import STRICT, Skipped

GLOBAL = "global"
_USUAL_HOST = re.compile(rb"<host name='(?!global')([-.\w]++)'>([^<]*+(?:<(?!/?host[\s>]|[!?])[^<]*+)*)</host>[ \n]*+")
_PLAIN_VALUE = re.compile(r">(?! )([ -$'-;=?-~]*+)(?<! )</")  # nothing in it is escaped or stripped
_PLACE = "\ue000"  # stands for a value; no ASCII can imitate it


@dataclass(frozen=True, slots=True)
class HostReport:
    loads: dict[str, str]
    fixed: dict[str, str]
    remaining: dict[str, str]  # of consumables, rounded
    queues: frozenset[str] = frozenset()


class _Layout(NamedTuple):
    places: list[list[tuple[str, int]]]  # among a host's values: of each load, each fixed and each remaining one
    queues: frozenset[str]


def parse_hosts(output: bytes, skipped: Skipped = STRICT) -> dict[str, HostReport]:
    with uncollected:
        usual = xml.Shortcut(output, "host", _USUAL_HOST, _usual_report)
        return xml.stream(usual.rest, "qhost", ["host"], lambda hosts: _reports(hosts, usual, skipped), [b"host"])


def parse_bound_topologies(output: str) -> dict[str, str]:
    """From `qhost -F m_topology`, since the XML does not show which cores are in use."""
    return dict(re.findall(r"^(\S+) .*\n(?:[ \t].*\n)*?[ \t].*:m_topology=\w+ \((\w+)\)", output, re.MULTILINE))


def _usual_report(found: re.Match[bytes]) -> tuple[str, HostReport] | None:
    name, body = found.groups()
    parts = _PLAIN_VALUE.split(body.decode()) if body.isascii() else None
    if parts is None or (layout := _layout(_PLACE.join(parts[::2]))) is None:
        return None
    values = [*map(sys.intern, parts[1::2])]
    loads, fixed, remaining = ({key: values[place] for key, place in kind} for kind in layout.places)
    return name.decode(), HostReport(loads, fixed, remaining, layout.queues)


@functools.lru_cache(maxsize=256)
def _layout(markup: str) -> _Layout | None:
    """Like hosts differ only in their values. So lxml reads one host for all, with each value's place for the value."""
    first, *others = markup.split(_PLACE)
    body = first + "".join(f">{_PLACE}{place}</{part}" for place, part in enumerate(others))
    if (host := xml.element_of(f"<host>{body}</host>".encode())) is None:
        return None
    report = _report(host, "h")
    kinds = report.loads, report.fixed, report.remaining
    if "&#" in markup or not all(value.startswith(_PLACE) for kind in kinds for value in kind.values()):
        return None
    return _Layout([[(key, int(value[1:])) for key, value in kind.items()] for kind in kinds], report.queues)


def _reports(
    hosts: Iterator[Element], usual: xml.Shortcut[tuple[str, HostReport]], skipped: Skipped
) -> dict[str, HostReport]:
    reports: dict[str, HostReport] = {}
    for host in hosts:
        if run := usual.behind(host):
            reports.update(run)
            continue
        name = host.get("name", "")
        try:
            xml.require_sound(host)
        except GridnapError as error:
            if not name:
                skipped.anywhere("a host in qhost", error)
            elif name == GLOBAL:
                skipped.record("the global host in qhost", error, "jobs are matched without its values")
            else:
                skipped.node(name, error)
            continue
        # Each host repeats the global values; they are kept once, on the global host.
        reports[name] = _report(host, "g" if name == GLOBAL else "h")
        host.clear()
    return reports


def _report(host: Element, level: str) -> HostReport:
    report = HostReport({}, {}, {}, frozenset(map(own_name, host.iterchildren("queue"))))
    by_dominance = {
        f"{level}l": report.loads,
        f"{level}L": report.loads,
        f"{level}f": report.fixed,
        f"{level}c": report.remaining,
    }
    for value in host.iterchildren("resourcevalue"):
        if (kept := by_dominance.get(value.get("dominance", ""))) is not None:
            kept[sys.intern(own_name(value))] = sys.intern(own_text(value))
    return report
