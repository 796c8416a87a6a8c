"""A report for a terminal or the body of a mail."""

from collections.abc import Iterable, Iterator

from controller.reports import wording
from controller.reports.wording import Document, Table
from controller.text import printable

MAX_LABEL_WIDTH = 40  # one long range must not push every row's figures off the screen


def as_text(report: Document) -> str:
    return "".join(f"{printable(line)}\n" for line in _lines(report))


def _lines(report: Document) -> Iterator[str]:
    cluster = f" of {report['cluster']}" if report["cluster"] else ""
    yield f"{wording.period(report)}, {wording.count(report['nodes'], 'node')}{cluster}"
    yield from _section("Caveats", _listed(report["caveats"]))
    yield from _section("", _table(wording.totals(report)))
    yield from _section("", _pairs(wording.facts(report)))
    if report["by"]:
        yield from _section("", _table(wording.rows(report)))
    yield from _section("", _table(wording.states(report)))
    yield from _section("", _table(wording.users(report)))
    yield from _section("Method", _listed(report["method"]))
    if report["dry_run"]:
        replay = [wording.DRY_RUN_WARNING, *_pairs(wording.dry_run(report)), *_listed(report["dry_run"]["method"])]
        yield from _section(wording.DRY_RUN_TITLE, replay)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    listed = list(lines)
    return ["", *filter(None, [title.upper()]), *listed] if listed else []


def _listed(sentences: Iterable[str]) -> Iterator[str]:
    return (f"- {sentence}" for sentence in sentences)


def _pairs(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (f"{label:<29}{value}" for label, value in pairs)


def _table(table: Table) -> Iterator[str]:
    if table.rows:
        lines = [[title.upper().replace("KWH", "kWh") for title in table.header], *table.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        for label, *cells in lines:
            yield "  ".join([label.ljust(min(first, MAX_LABEL_WIDTH)), *map(str.rjust, cells, widths)])
