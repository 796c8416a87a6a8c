"""Node names: ranges such as node[01-40], and short against full host names."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from controller.errors import UsageError

MAX_NAMES = 100_000
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


def expand(ranges: str) -> list[str]:
    text = re.sub(r"\s*([,\[-])\s*|\s+(?=\])", r"\1", ranges.strip())
    text = re.sub(r"\s+", ",", text).strip(",")
    # NodeSet expands while it parses, so a mistyped bound must be caught before it.
    for pattern in re.split(r"[,!&^](?![^\[]*\])", text):
        if math.prod(_upper_bound(bracket) for bracket in re.findall(r"\[(.*?)\]", pattern)) > MAX_NAMES:
            raise UsageError(f"{ranges!r} names more than {MAX_NAMES} nodes")
    try:
        names = list(NodeSet(text, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, ValueError) as error:
        raise UsageError(f"{ranges!r} is not a node range such as node[01-40]: {error}") from None
    if not names:
        raise UsageError(f"{ranges!r} names no node; write a range such as node[01-40]")
    for name in names:
        if not _HOST_NAME.fullmatch(name):
            raise UsageError(f"{name!r} is not a host name; write a range such as node[01-40]")
    return names


def _upper_bound(bracket: str) -> int:
    spans = re.findall(r"(\d{1,18})-(\d{1,18})", bracket)
    return max(1, sum(int(last) - int(first) + 1 for first, last in spans))


def fold(names: Iterable[str]) -> str:
    listed = sorted(names)
    if all(_HOST_NAME.fullmatch(name) for name in listed):
        return str(NodeSet.fromlist(listed, resolver=RESOLVER_NOGROUP))
    return ",".join(listed)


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
