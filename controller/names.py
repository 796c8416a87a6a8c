"""Node names: ranges such as node[01-40], and short against full host names."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.RangeSet import RangeSet, RangeSetException

from controller.errors import UsageError
from controller.text import quoted

MAX_NAMES = 100_000
MAX_NAME_CHARACTERS = 253
MAX_RANGE_CHARACTERS = 4 << 20
_MAX_ROWS_TO_MERGE = 300
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_BRACKET = re.compile(r"\[([^\[\]]*+)\]")
_TERM = re.compile(r"(^|[,!&^])((?:[^,!&^\[]++|\[[^\[\]]*+\]?)*+)")
_SPAN = re.compile(r"([0-9]+)(?:-([0-9]+)(?:/[0-9]+)?)?")
_NUMBER = re.compile(r"([0-9]+)")
_OPERATIONS = {"!": set.difference_update, "&": set.intersection_update, "^": set.symmetric_difference_update}


def is_host_name(text: str) -> bool:
    return bool(_HOST_NAME.fullmatch(text))


def expand(ranges: str) -> list[str]:
    """Not by NodeSet, which expands before it can be bounded, and joins names such as r1n2 in quadratic time."""
    if len(ranges) > MAX_RANGE_CHARACTERS:
        raise UsageError(f"{quoted(ranges)} has more than {MAX_RANGE_CHARACTERS:,} characters")
    text = re.sub(r" ?([,!&^\[-]) ?| (?=\])", r"\1", " ".join(ranges.split()))
    text = _BRACKET.sub(lambda found: found[0].replace(" ", ","), text).replace(" ", ",").strip(",")
    if not text:
        raise UsageError(f"{quoted(ranges)} names no node; write a range such as node[01-40]")
    terms = [found.groups() for found in itertools.islice(_TERM.finditer(text), MAX_NAMES + 1)]
    if sum(_upper_bound(term) for _, term in terms) > MAX_NAMES:
        raise UsageError(f"{quoted(ranges)} names more than {MAX_NAMES} nodes")
    names: set[str] = set()
    for operator, term in terms:
        try:
            _OPERATIONS.get(operator, set.update)(names, _expand_term(term))
        except (RangeSetException, ValueError) as error:
            raise UsageError(f"{quoted(ranges)} is not a node range such as node[01-40]: {error!s:.200}") from None
    if not names:
        raise UsageError(f"{quoted(ranges)} names no node; write a range such as node[01-40]")
    if odd := [name for name in names if not is_host_name(name)]:
        raise UsageError(f"{quoted(min(odd))} is not a host name; write a range such as node[01-40]")
    return sorted(names, key=_in_counting_order)


def _upper_bound(term: str) -> int:
    """Also refuses a term whose names would be too long."""
    if "[" not in term and len(term) <= MAX_NAME_CHARACTERS:
        return 1
    brackets = _BRACKET.findall(term)
    widths = (max(map(len, re.split(r"[,/-]", bracket))) or 1 for bracket in brackets[: MAX_NAME_CHARACTERS + 1])
    if len(_BRACKET.sub("", term).partition("[")[0]) + sum(widths) > MAX_NAME_CHARACTERS:
        raise UsageError(f"{quoted(term)} has a name of more than {MAX_NAME_CHARACTERS} characters")
    return math.prod(sum(map(_span_size, bracket.split(",", MAX_NAMES))) for bracket in brackets)


def _span_size(span: str) -> int:
    found = _SPAN.fullmatch(span)
    return max(int(found[2]) - int(found[1]) + 1, 1) if found and found[2] else 1


def _expand_term(term: str) -> Iterable[str]:
    if not term:
        raise ValueError("a name is missing beside a comma or an operator")
    if "[" not in term:
        return [term]
    parts: list[str] = _BRACKET.split(term)
    spans = (span for bracket in parts[1::2] for span in bracket.split(","))
    # RangeSet would also take 1_000 and negative numbers, which the bound has not counted.
    if "[" in "".join(parts[::2]) or not all(map(_SPAN.fullmatch, spans)):
        raise ValueError("each [ needs its ], with only numbers such as 1,5-8 between them")
    choices = (list(RangeSet(part).striter()) if at % 2 else [part] for at, part in enumerate(parts))
    return map("".join, itertools.product(*choices))


def _in_counting_order(name: str) -> tuple[str, list[tuple[int, str]]]:
    parts = _NUMBER.split(name)
    return "%".join(parts[::2]), [(len(number), number) for number in parts[1::2]]


def fold(names: Iterable[str]) -> str:
    listed = sorted(names)
    if not all(len(name) <= 100 and is_host_name(name) for name in listed):
        return ",".join(listed)
    rows = _rows(listed) if len(listed) > _MAX_ROWS_TO_MERGE else []
    # NodeSet merges rows in quadratic time, so very many are only listed.
    return ",".join(
        row[0] if len(row) == 1 else str(NodeSet.fromlist(row, resolver=RESOLVER_NOGROUP))
        for row in (rows if len(rows) > _MAX_ROWS_TO_MERGE else [listed])
    )


def _rows(names: list[str]) -> list[list[str]]:
    """The names of a row differ in one number only."""
    by_pattern = defaultdict(list)
    for name in names:
        parts = _NUMBER.split(name)
        by_pattern[tuple(parts[::2])].append((name, parts[1::2]))
    rows = defaultdict(list)
    for pattern, members in by_pattern.items():
        varieties = [len({numbers[at] for _, numbers in members}) for at in range(len(pattern) - 1)]
        axis = varieties.index(max(varieties)) if varieties else 0
        for name, numbers in members:
            rows[pattern, *numbers[:axis], *numbers[axis + 1 :]].append(name)
    return list(rows.values())


def short(host: str) -> str:
    host = host.lower()
    return host if host.replace(".", "").isdigit() else host.partition(".")[0]


def same_host(one: str, other: str) -> bool:
    if "." in one and "." in other:
        return one.lower() == other.lower()
    return short(one) == short(other)


class HostIndex:
    """Finds a host by its short or its full name, in any letter case."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._by_short_name: dict[str, list[str]] = defaultdict(list)
        for host in hosts:
            self._by_short_name[short(host)].append(host)

    def find(self, name: str) -> str | None:
        """The one host that `name` can mean; None if there is none, or more than one."""
        like = [host for host in self._by_short_name.get(short(name), ()) if same_host(host, name)]
        like = [host for host in like if host.lower() == name.lower()] or like
        return like[0] if len(like) == 1 else None
