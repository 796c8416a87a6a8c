"""How the commands print: JSON or plain lines, tables, errors and files."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from controller.errors import GridnapError
from controller.model.api import Document
from controller.text import printable


def show(document: Document, lines: Iterable[str], as_json: bool) -> None:
    for line in [json.dumps(document, indent=1)] if as_json else map(printable, lines):
        print(line)


def note(line: str) -> None:
    """Beside the output, which may be JSON."""
    print(printable(line), file=sys.stderr)


def print_errors(lines: Iterable[str]) -> None:
    for line in lines:
        note(f"gridnap: {line}")


def write_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise GridnapError(f"cannot write {path}: {error.strerror}") from None


def fold(nodes: Iterable[str]) -> str:
    from controller import names  # slow to load, and most commands can do without

    return names.fold(nodes)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    # One long range must not push every other row's text off the screen.
    widths = [min(max(map(len, column)), 32) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def alike(nodes: Iterable[Document], state_field: str = "state") -> Iterator[tuple[str, str, str, list[Document]]]:
    """For each state and reason: the folded names, that state, that reason, and the nodes."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node[state_field], node["reason"]].append(node)
    for (state, reason), group in sorted(groups.items()):
        yield fold(node["name"] for node in group), state, reason, group


def refusals(reply: Document) -> list[str]:
    by_reason = defaultdict(list)
    for node, reason in reply["refused"].items():
        by_reason[reason].append(node)
    return [f"{fold(nodes)}: {reason}" for reason, nodes in by_reason.items()]


def finding_lines(finding: Document, label: str = "") -> Iterator[str]:
    yield label + (f"{fold(finding['nodes'])}: " if finding["nodes"] else "") + finding["problem"]
    if finding["mend"]:
        yield f"  mend: {finding['mend']}"
