"""Records of an engine that cannot be read, and what each costs the reading that it is part of."""

import dataclasses
from collections.abc import Iterable, Sized
from dataclasses import dataclass

from controller.errors import GridnapError
from controller.model.snapshot import Snapshot
from controller.text import printable

RECORD_ERRORS = (GridnapError, KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)
NO_ID = "?"
MAX_WARNINGS = 10


@dataclass(frozen=True, slots=True)
class Unreadable:
    what: str  # such as "job 12"
    problem: str
    effect: str
    node: str = ""  # which the reading must leave out, so that nothing is done to it
    stops_sleeps: bool = False  # it may occupy any node

    def __str__(self) -> str:
        return printable(f"cannot read {self.what[:100]} ({self.problem[:200]}); {self.effect}")


class Skipped:
    """Collects the unreadable records of one reading. A parser that is given none fails at the first such record."""

    def __init__(self) -> None:
        self._records: dict[str, Unreadable] = {}

    def __bool__(self) -> bool:
        return bool(self._records)

    @property
    def records(self) -> list[Unreadable]:
        return list(self._records.values())

    @property
    def nodes(self) -> set[str]:
        return {record.node for record in self._records.values() if record.node}

    def add(self, record: Unreadable) -> None:
        if record.stops_sleeps or record.what not in self._records:
            self._records[record.what] = record

    def extend(self, records: Iterable[Unreadable]) -> None:
        for record in records:
            self.add(record)

    def record(self, what: str, error: Exception, effect: str) -> None:
        self.add(Unreadable(what, _problem(error), effect))

    def node(self, name: str, error: Exception) -> None:
        self.add(Unreadable(f"node {name or NO_ID}", _problem(error), "it is left alone, as if not listed", name))

    def anywhere(self, what: str, error: Exception) -> None:
        self.add(Unreadable(what, _problem(error), "its nodes cannot be told", stops_sleeps=True))

    def require_some(self, readable: Sized) -> None:
        """Where no record at all can be read, the output is of another kind."""
        if self._records and not len(readable):
            STRICT.add(self.records[0])

    def told_in(self, snapshot: Snapshot) -> Snapshot:
        if not (records := self.records):
            return snapshot
        warnings = [str(record) for record in records[:MAX_WARNINGS]]
        if len(records) > MAX_WARNINGS:
            warnings.append(f"cannot read {len(records) - MAX_WARNINGS} more of the engine's records")
        brakes = (
            f"{printable(r.what[:100])} may occupy any node, so nothing sleeps" for r in records if r.stops_sleeps
        )
        return dataclasses.replace(
            snapshot,
            brake=snapshot.brake or next(brakes, ""),
            has_unplaced_work=any(r.stops_sleeps for r in records),
            warnings=(*snapshot.warnings, *warnings),
        )


class _Strict(Skipped):
    def add(self, record: Unreadable) -> None:
        raise GridnapError(printable(f"cannot read {record.what[:100]}: {record.problem[:200]}")) from None


STRICT: Skipped = _Strict()


def _problem(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
