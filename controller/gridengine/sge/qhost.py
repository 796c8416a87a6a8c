"""Parses `qhost -xml -q -F`: what each host reports of itself."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from controller.errors import GridnapError
from controller.gridengine.sge import xml
from controller.gridengine.sge.xml import Element, own_name, own_text
from controller.gridengine.unreadable import STRICT, Skipped

GLOBAL = "global"


@dataclass(frozen=True, slots=True)
class HostReport:
    loads: dict[str, str]
    fixed: dict[str, str]
    remaining: dict[str, str]  # of consumables, rounded
    queues: frozenset[str] = frozenset()


def parse_hosts(output: bytes, skipped: Skipped = STRICT) -> dict[str, HostReport]:
    return xml.stream(output, "qhost", ["host"], lambda hosts: _reports(hosts, skipped), [b"host"])


def parse_bound_topologies(output: str) -> dict[str, str]:
    """From `qhost -F m_topology`, since the XML does not show which cores are in use."""
    return dict(re.findall(r"^(\S+) .*\n(?:[ \t].*\n)*?[ \t].*:m_topology=\w+ \((\w+)\)", output, re.MULTILINE))


def _reports(hosts: Iterator[Element], skipped: Skipped) -> dict[str, HostReport]:
    reports = {}
    for host in hosts:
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
        report = reports[name] = HostReport({}, {}, {}, frozenset(map(own_name, host.iterchildren("queue"))))
        # Each host repeats the global values; they are kept once, on the global host.
        level = "g" if name == GLOBAL else "h"
        by_dominance = {
            f"{level}l": report.loads,
            f"{level}L": report.loads,
            f"{level}f": report.fixed,
            f"{level}c": report.remaining,
        }
        for value in host.iterchildren("resourcevalue"):
            if (kept := by_dominance.get(value.get("dominance", ""))) is not None:
                kept[sys.intern(own_name(value))] = sys.intern(own_text(value))
        host.clear()
    return reports
