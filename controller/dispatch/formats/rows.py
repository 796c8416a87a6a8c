"""What a task fans out over: a list of names, or the rows of a CSV file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from controller.dispatch.formats import limits, values
from controller.dispatch.formats.parameters import line_value
from controller.dispatch.formats.placeholders import Template, variable, words_in_braces
from controller.dispatch.formats.values import shown
from controller.text import LineError, csv_rows

_PREFIX = "ROW"
_SEPARATORS = ",;\t"
_NAMING_COLUMNS = "sample", "sample_id", "sample_name", "name", "id"


@dataclass(eq=False)
class Rows:
    columns: Sequence[str]  # in lower case
    cells: Mapping[str, Sequence[str]]  # by the row's name
    kind: frozenset[object]  # tasks over rows of one kind wait for each other row by row

    def lines(self, line: str) -> Iterator[tuple[str, str, dict[str, str]]]:
        """For each row its name, the line with its values, and its variables."""
        words = {column: at for at, column in enumerate(self.columns)}
        words |= {word: words[word.lower()] for word in sorted(words_in_braces(line)) if word.lower() in words}
        template, variables = Template(line, words, _PREFIX), [variable(own, _PREFIX) for own in self.columns]
        used = template.used_names
        for name, cells in self.cells.items():
            own = {word: values.within(f", row {name}", line_value, cells[words[word]]) for word in used}
            yield name, values.text(template.fill(own, limits.LINE_BYTES)), dict(zip(variables, cells, strict=True))


def from_names(value: object) -> Rows:
    if not isinstance(value, list):
        raise ValueError(f'should be a list such as ["liver", "lung"], not {shown(value)}')
    return _rows(["name"], [(f"item {at}", [_exact_text(item)]) for at, item in enumerate(value, 1)])


def from_tables(tables: list[object]) -> Rows:
    header, rows = list(values.table(tables[0])) if tables else [], []
    for at, table in enumerate(map(values.table, tables), 1):
        if table.keys() != set(header):
            raise ValueError(f"row {at} has other keys than the first")
        rows.append((f"row {at}", [_exact_text(table[key]) for key in header]))
    return _rows(header, rows)


def _exact_text(value: object) -> str:
    if isinstance(value, float):
        raise ValueError(f"put {shown(value)} in quotes, so that it stays as you wrote it")
    return values.scalar_text(value)


def from_csv(text: str) -> Rows:
    hint = re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text)  # as Excel reads and writes it
    text = text[hint.end() :] if hint else text
    first = re.search(r"[^\r\n]*\w[^\r\n]*|$", re.sub(r'"[^"]*"', "x", text[: 1 << 16]))
    separator = hint[1] if hint else max(_SEPARATORS, key=(first[0] if first else "").count)
    try:
        lines = [(f"line {at}", [cell.strip() for cell in cells]) for at, cells in csv_rows(text, separator)]
    except LineError as error:
        raise ValueError(f"line {error.line}: {error}") from None
    lines = [(place, cells) for place, cells in lines if any(cells)]
    if not lines:
        raise ValueError("it is empty")
    (header_place, header), rows = lines[0], []
    named = [at for at, cell in enumerate(header) if cell]
    for place, cells in lines[1:]:
        if len(cells) <= named[-1] or sum(map(bool, cells)) > sum(bool(cells[at]) for at in named):
            raise ValueError(
                f"the values of {place} do not match the column names of {header_place}; "
                "the first line names every column, and each other line has a value for each"
            )
        rows.append((place, [values.text(cells[at]) for at in named]))
    return _rows([header[at] for at in named], rows)


def _rows(header: Sequence[str], rows: Sequence[tuple[str, Sequence[str]]]) -> Rows:
    if not rows:
        raise ValueError("there is nothing to run it for")
    if len(header) > limits.PARAMETERS:
        raise limits.TooLargeError(limits.PARAMETERS, "columns")
    columns = [re.sub(r"^(?=\d)", "_", re.sub(r"[^a-z0-9_]+", "_", own.lower()).strip("_")) or "_" for own in header]
    if twice := next((own for at, own in enumerate(columns) if own in columns[:at]), None):
        raise ValueError(f"two columns would both be {{{twice[:60]}}}; rename one")
    if not columns:
        raise ValueError(f"{rows[0][0]} is empty")
    return _named(columns, rows)


def _named(columns: Sequence[str], rows: Sequence[tuple[str, Sequence[str]]]) -> Rows:
    """Rows that share a name are numbered, as other users see names and must not see other values."""
    at = next((columns.index(own) for own in _NAMING_COLUMNS if own in columns), 0)
    totals, seen = Counter(own[at] for _, own in rows), Counter[str]()
    cells, places, kind = dict[str, Sequence[str]](), dict[tuple[str, ...], str](), set[object]()
    for place, own in rows:
        if not 0 < len(name := own[at]) <= limits.NAME_CHARACTERS or values.CONTROL.search(name):
            wanted = f"a name of 1 to {limits.NAME_CHARACTERS} plain characters"
            raise ValueError(f"{place} needs {wanted} as its {{{columns[at][:60]}}}")
        if (first := places.setdefault(tuple(own), place)) != place:
            raise ValueError(f"{place} repeats {first}; remove one")
        seen[name] += 1
        if is_shared := totals[name] > 1:
            name += f"#{seen[name]}"
        if cells.setdefault(name, own) is not own:
            raise ValueError(f"{place} would be named {shown(name)}, as another is; rename one")
        kind.add((columns[at], name, is_shared and frozenset(zip(columns, own, strict=True))))
    return Rows(columns, cells, frozenset(kind))
