"""Files that have several series, each in rows of its own: by area, say, or by auction."""

from collections import Counter
from collections.abc import Mapping, Sequence

from controller.tariffs.cells import is_number, parse_span
from controller.tariffs.sheet import Columns, Sheet
from controller.text import LineError, quoted

_MOST_LISTED = 12


def with_chosen_rows(sheet: Sheet, wanted: Sequence[tuple[str, str]]) -> Sheet:
    for name, value in wanted:
        every = range(len(sheet.header.cells or sheet.rows[0].cells))
        column = next((n for n in every if _plain(name) in (_plain(sheet.header.cell(n)), str(n + 1))), None)
        if column is None:
            names = _either([_name(sheet, n) for n in every])
            raise LineError(sheet.header.line, f"rows names the column {quoted(name)}, which is none of {names}")
        rows = [row for row in sheet.rows if row.cell(column).casefold() == _plain(value)]
        if not rows:
            problem = f"no row is left with {quoted(value)} under {quoted(name)}"
            raise LineError(sheet.header.line, problem, _setting(sheet, [column], wanted))
        sheet = sheet._replace(rows=rows, label_columns=(*sheet.label_columns, column))
    return sheet


def several_series(
    sheet: Sheet, columns: Columns, starts_s: Mapping[int, float], wanted: Sequence[tuple[str, str]]
) -> LineError | None:
    """For rows that share a time, the error that names the columns which tell them apart. `starts_s` is by line."""
    rows = [row for row in sheet.rows if row.line in starts_s]
    at_once = Counter(starts_s.values())
    labels = []
    for column in set(range(max(len(row.cells) for row in rows))) - {columns.start, columns.hour, columns.figure}:
        values = {row.cell(column) for row in rows}
        # Another figure differs from row to row too, but it has more values than there are series.
        is_text = not any(is_number(value) or parse_span(value) for value in values)
        if len(values) > 1 and (is_text or len(values) <= max(at_once.values())):
            labels.append((not is_text, len(values), column))
    keys: list[object] = [starts_s[row.line] for row in rows]
    # With a wrong zone, autumn's hour comes twice, and a flag for summer time tells those few rows apart.
    hours = {start_s % 86400 // 3600 for start_s, count in at_once.items() if count > 1}
    few = len(rows) // 20 if len(hours) == 1 else 0
    telling: list[int] = []
    for *_, column in sorted(labels)[:_MOST_LISTED]:
        finer: list[object] = [(key, row.cell(column)) for key, row in zip(keys, rows, strict=True)]
        if len(set(finer)) > len(set(keys)) + (len(rows) // 20 if telling else few):
            keys = finer
            telling.append(column)
    if not telling:
        return None
    names = " and ".join(f'"{_name(sheet, column)}"' for column in telling)
    problem = f"it has several series, told apart by the column{'s' * (len(telling) > 1)} {names}"
    return LineError(sheet.header.line, problem, _setting(sheet, telling, wanted))


def _setting(sheet: Sheet, columns: Sequence[int], wanted: Sequence[tuple[str, str]]) -> str:
    """One that would do as it stands, and the other values."""
    chosen = {_name(sheet, column): sheet.rows[0].cell(column) for column in columns}
    kept = {name: value for name, value in wanted if _plain(name) not in map(_plain, chosen)}
    pairs = ", ".join(f'"{name}" = "{value[:60]}"' for name, value in (kept | chosen).items())
    values = "; ".join(_either([*dict.fromkeys(row.cell(column) for row in sheet.rows)]) for column in columns)
    return f"rows = {{ {pairs} }} (the file has {values})"


def _name(sheet: Sheet, column: int) -> str:
    heading = sheet.header.cell(column)
    return heading if 0 < len(heading) <= 60 and '"' not in heading else str(column + 1)


def _either(values: Sequence[str]) -> str:
    return ", ".join(f'"{value[:60]}"' for value in values[:_MOST_LISTED]) + ", ..." * (len(values) > _MOST_LISTED)


def _plain(text: str) -> str:
    return " ".join(text.split()).casefold()
