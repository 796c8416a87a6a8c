"""Records of an engine that cannot be read, and what each costs the reading that it is part of."""

import dataclasses
from collections.abc import Sized
from typing import NamedTuple

from controller.errors import GridnapError
from controller.model.snapshot import Snapshot
from controller.text import printable

SHAPE_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)
RECORD_ERRORS = (GridnapError, *SHAPE_ERRORS)
NO_ID = "?"
MAX_WARNINGS = 10


class Unreadable(NamedTuple):
    what: str  # such as "job 12"
    problem: str
    effect: str
    node: str = ""  # which the reading must leave out, so that nothing is done to it
    stops_sleeps: bool = False  # it may occupy any node

    def __str__(self) -> str:
        return printable(f"cannot read {self.what[:100]} ({self.problem[:200]}); {self.effect}")


class Skipped(dict[str, Unreadable]):
    """The unreadable records of one reading. A parser that is given STRICT fails at the first such record."""

    @property
    def nodes(self) -> set[str]:
        return {record.node for record in self.values() if record.node}

    def add(self, *records: Unreadable) -> None:
        for record in records:
            if self is STRICT:
                raise GridnapError(printable(f"cannot read {record.what[:100]}: {record.problem[:200]}")) from None
            if record.stops_sleeps or record.what not in self:
                self[record.what] = record

    def record(self, what: str, error: Exception | str, effect: str) -> None:
        self.add(Unreadable(what, problem_of(error), effect))

    def node(self, name: str, error: Exception | str) -> None:
        self.add(Unreadable(f"node {name or NO_ID}", problem_of(error), "it is left alone, as if not listed", name))

    def anywhere(self, what: str, error: Exception | str) -> None:
        self.add(Unreadable(what, problem_of(error), "its nodes cannot be told", stops_sleeps=True))

    def require_some(self, readable: Sized) -> None:
        """Where no record at all can be read, the output is of another kind."""
        if not len(readable):
            STRICT.add(*self.values())

    def reported_in(self, snapshot: Snapshot) -> Snapshot:
        if not (records := list(self.values())):
            return snapshot
        warnings = [str(record) for record in records[:MAX_WARNINGS]]
        if len(records) > MAX_WARNINGS:
            warnings.append(f"cannot read {len(records) - MAX_WARNINGS} more of the engine's records")
        unplaced = [printable(record.what[:100]) for record in records if record.stops_sleeps]
        return dataclasses.replace(
            snapshot,
            brake=snapshot.brake or (f"{unplaced[0]} may occupy any node, so nothing sleeps" if unplaced else ""),
            has_unplaced_work=bool(unplaced),
            warnings=(*snapshot.warnings, *warnings),
        )


STRICT = Skipped()


def problem_of(error: Exception | str) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
