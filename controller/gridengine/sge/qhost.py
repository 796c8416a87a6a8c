"""Parses `qhost -xml -q -F`: what each host reports of itself."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from controller.gridengine.sge import documents
from controller.gridengine.sge.documents import Element, own_text

GLOBAL = "global"


@dataclass(frozen=True, slots=True)
class HostReport:
    loads: dict[str, str]
    fixed: dict[str, str]
    remaining: dict[str, str]  # of consumables, rounded
    queues: frozenset[str] = frozenset()


def parse_hosts(output: bytes) -> dict[str, HostReport]:
    return documents.stream(output, "qhost", ["host"], _reports)


def _reports(hosts: Iterator[Element]) -> dict[str, HostReport]:
    reports = {}
    for host in hosts:
        name = host.get("name", "")
        report = reports[name] = HostReport(
            {}, {}, {}, frozenset(q.get("name", "") for q in host.iterchildren("queue"))
        )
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
                kept[sys.intern(value.get("name", ""))] = sys.intern(own_text(value))
        host.clear()
    return reports
