"""Numbers as a spreadsheet or a data frame may have saved them: grouped, or with decimals."""

import re
from collections.abc import Callable
from decimal import Decimal

from controller.replay.logs.records import UNREADABLE, Collector, RecordError

NOT_WHOLE = "number that is not whole, or that a spreadsheet has rounded (use the engine's own export)"
TWO_WAYS = "number such as 2.000, which may have thousands or decimals (save the file without grouping)"

_MARKS = r".,'\s\N{RIGHT SINGLE QUOTATION MARK}"
FORM = rf"\d[\d{_MARKS}]*+(?:[eE]\+?\d+)?"
_GROUPED = re.compile(rf"([1-9]\d{{0,2}}([{_MARKS}])(?:\d{{2,3}}\2)*\d{{3}})((?!\2)[.,]\d+)?")


def without_grouping(text: str) -> str:
    """For an id, which has no decimals."""
    found = None if text.isdecimal() else _GROUPED.fullmatch(text)
    return found[1].replace(found[2], "") if found else text


class Numbers:
    """Takes a file's records. One with a number that can be read in two ways waits for the rest to settle it."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._grouping_marks: set[str] = set()
        self._decimal_marks: set[str] = set()
        self._bare_columns: set[str] = set()  # with a number that has no mark
        self._ungrouped_columns: set[str] = set()  # with such a number of four digits or more
        self._is_at_end = False
        self._waiting: list[tuple[int, Callable[[], None]]] = []

    def take(self, line: int, take_record: Callable[[], None]) -> None:
        try:
            take_record()
        except RecordError as error:
            if error.args[0] == TWO_WAYS and not self._is_at_end:
                self._waiting.append((line, take_record))
            else:
                self._collector.skip(error.args[0], line)
        except (ValueError, ArithmeticError):
            self._collector.skip(UNREADABLE, line)

    def finish(self) -> None:
        self._is_at_end = True
        for line, take_record in self._waiting:
            self.take(line, take_record)

    def read(self, column: str, text: str, *, is_whole: bool = True) -> float:
        if text.isdecimal():
            (self._ungrouped_columns if len(text) > 3 else self._bare_columns).add(column)
            return float(text)
        if found := _GROUPED.fullmatch(text):
            whole, mark, decimals = found.groups("")
            may_be_decimal = mark in ".," and text.count(mark) == 1 and not decimals
            if not may_be_decimal or (is_whole and not text.endswith("000")) or self._groups(mark, column, is_whole):
                self._grouping_marks.add(mark)
                text = whole.replace(mark, "") + decimals
        number = float(text.replace(",", "."))
        if "." in text or "," in text:
            self._decimal_marks.add("." if "." in text else ",")
        is_rounded = "e" in text.lower() and number > 1e6 and Decimal(text.replace(",", ".")).as_tuple().exponent != 0
        if (is_whole and number % 1 > 0) or is_rounded:
            raise RecordError(NOT_WHOLE)
        return number

    def _groups(self, mark: str, column: str, is_whole: bool) -> bool:
        if self._is_at_end:
            if (mark in self._grouping_marks) != (mark in self._decimal_marks):
                return mark in self._grouping_marks
            # A format with three decimals would have left no number in the column without them.
            if is_whole if column in self._ungrouped_columns else column in self._bare_columns:
                return True
        raise RecordError(TWO_WAYS)
