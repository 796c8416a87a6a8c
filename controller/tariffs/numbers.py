"""A column of figures, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Sequence

from controller.tariffs.faults import SeriesError
from controller.text import quoted

_BLANKS = {"", "-", "--", ".", "\N{EM DASH}", "?", "n/a", "#n/a", "n/e", "na", "nan", "none", "null", "\\n"}
_DRESSING = re.compile(r"[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3})|^[A-Z]{3} | [A-Z]{3}$| ?[€£$] ?")
_SHAPE = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")
_READINGS = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}


def _bare(cell: str) -> str:
    return re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", _DRESSING.sub("", cell))  # as accountants write a minus


def is_number(cell: str) -> bool:
    return bool(_SHAPE.fullmatch(cell) or _SHAPE.fullmatch(_bare(cell)))


def read_numbers(cells: Sequence[tuple[int, str]], decimal: str | None, likely: str | None) -> list[float | None]:
    """Any cell that can be read in only one way settles all. `likely` holds if none does."""
    marks, texts = [decimal] if decimal else [".", ","], []
    for line, cell in cells:
        text = "" if cell.lower() in _BLANKS else cell if _SHAPE.fullmatch(cell) else _bare(cell)
        if text and not _SHAPE.fullmatch(text):
            raise SeriesError(line, f"{quoted(cell)} is not a number; mend it, or leave it blank")
        fitting = [mark for mark in marks if _READINGS[mark].fullmatch(text)]
        if not fitting:
            why = "as the setting decimal says" if decimal else "as on the lines above"
            raise SeriesError(line, f"{quoted(cell)} is not a number with {marks[0]!r} for its decimals, {why}")
        marks = fitting
        texts.append(text)
    if len(marks) > 1 and not likely:
        for (line, cell), text in zip(cells, texts, strict=True):
            if found := re.search("[.,]", text):
                problem = f"the {found[0]!r} in {quoted(cell)} may mark decimals or thousands"
                raise SeriesError(line, problem, 'decimal = "," or "."')
    group = "," if marks[0] == "." else "."
    numbers = [float(text.replace(group, "").replace(",", ".")) if text else None for text in texts]
    for (line, cell), number in zip(cells, numbers, strict=True):
        if number and not (math.isfinite(number) and abs(number) < 1e9):
            raise SeriesError(line, f"{quoted(cell)} is too large; figures must be below a billion")
    return numbers
