"""What a job needs beyond OAR's plan: whether it would do as well on another node than the planned one. No I/O.

The SQL conditions of a request are a user's text, so they are evaluated here, and no database ever gets them from us.
"""

import fnmatch
import operator
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from controller.gridengine.adapter import no_demand
from controller.gridengine.oar.output import ListedJob, Resource
from controller.gridengine.oar.state import STARTS_ON_SLEEPERS, ClusterState, in_service
from controller.model.demand import Demand
from controller.model.jobs import Job

Properties = Mapping[str, Any]
Filter = Callable[[Properties], bool]
_Value = Callable[[Properties], Any]

MAX_TOKENS = 20_000
MAX_TESTS = 200  # each may be tried on every node; a list after IN is one
MAX_LIKE_CHARACTERS = 255
MAX_DEPTH = 40  # far below what would overflow the stack
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|-?\d+(?:\.\d+)?(?!\w)|\w+|<=|>=|<>|!=|\S""")
_LIKE_TO_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})
_COMPARISONS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_COMPARISONS |= {"!=": operator.ne, "<>": operator.ne}
_FILTER = re.compile(r"\{([^{}]*)\}")
_SHARE_OF_NODE = ("network_address", "host", "resource_id")


def demand_of(state: ClusterState, job: Job) -> Demand:
    listed = cast(ListedJob, job.request)
    if job.booking and job.id in state.gantt and not listed.is_reservation:
        return Demand((), str, can_stand_in=StandIns(state, listed))
    return no_demand(_why_unbooked(state, listed))


def _why_unbooked(state: ClusterState, listed: ListedJob) -> str:
    if "besteffort" in listed.types:
        if state.best_effort_hosts is None:
            return "it is best-effort work, which wakes nothing unless wake_for_best_effort is set"
        if state.config.major_version < 3:
            return "it is best-effort work, and OAR's wake hook has named no node for it"
    if listed.types & STARTS_ON_SLEEPERS:
        return "it has a standby type, so it starts without a wake"
    if state.why_no_plan:
        return "only OAR's database tells where it is planned; nodes are woken for the plan as a whole"
    # OAR's message is a summary of the request, unless it has something to say.
    said = "" if listed.message.startswith("R=") else listed.message
    return "OAR has not planned it" + (said and f": {said}")


class StandIns:
    def __init__(self, state: ClusterState, job: ListedJob) -> None:
        self._state = state
        self._job = job
        self._entry = state.gantt[job.id]

    @cached_property
    def _conditions(self) -> list[Filter | set[str]]:
        """Of one that is beyond us, the words."""
        texts = [self._job.properties, *_FILTER.findall(self._job.wanted)]
        return [parse_filter(text) or set(re.findall(r"\w+", text)) for text in dict.fromkeys(texts) if text.strip()]

    @cached_property
    def _levels(self) -> set[str]:
        return set(re.findall(r"/(\w+)=", _FILTER.sub("", self._job.wanted)))

    def __call__(self, booked: str, other: str) -> bool:
        own = self._state.resources_of.get(booked, [])
        planned = [resource for resource in own if resource.id in self._entry.resources]
        offered = in_service(self._state.resources_of.get(other, []))
        for test in self._conditions if planned else ():
            if isinstance(test, set):  # a node that agrees in all that it mentions will do
                words = [name for name in planned[0].properties if name in test]
                offered = [r for r in offered if all(r.properties.get(w) == planned[0].properties[w] for w in words)]
            elif test(planned[0].properties):
                offered = [resource for resource in offered if test(resource.properties)]
        # A job that asks for whole nodes takes them at any size.
        takes_whole = len(planned) == len(in_service(own)) and self._levels <= {"network_address", "host"}
        is_enough = len(offered) >= (1 if takes_whole and self._levels else len(planned))
        return bool(planned) and is_enough and all(self._keeps(level, planned, offered) for level in self._levels)

    def _keeps(self, level: str, planned: Sequence[Resource], offered: Sequence[Resource]) -> bool:
        if level in _SHARE_OF_NODE:
            return True
        wanted, found = _values(planned, level), _values(offered, level)
        others = (self._state.hosts.get(host, ()) for host in self._entry.hosts if host != planned[0].host)
        # A level that the job's nodes share, such as a switch, must stay the same; cores need only be as many.
        is_shared = any(wanted & _values(resources, level) for resources in others)
        return wanted <= found if is_shared else len(found) >= len(wanted)


def _values(resources: Sequence[Resource], level: str) -> set[str]:
    return {str(value) for resource in resources if (value := resource.properties.get(level)) is not None}


def parse_filter(text: str) -> Filter | None:
    """None for anything beyond comparisons, IN, LIKE, AND, OR and NOT."""
    if len(tokens := deque(_TOKEN.findall(text))) > MAX_TOKENS:
        return None
    parser = _Parser(tokens)
    try:
        test = parser.either(depth=1)
    except (ValueError, IndexError):
        return None
    verdicts: dict[str, bool] = {}

    def remembered(properties: Properties) -> bool:
        """A node's cores, and most nodes, agree in all that a filter asks of them."""
        key = repr([properties.get(name) for name in parser.names])
        if key not in verdicts:
            verdicts[key] = test(properties)
        return verdicts[key]

    return None if tokens else remembered


class _Parser:
    def __init__(self, tokens: deque[str]) -> None:
        self._tokens = tokens
        self._tests = 0
        self.names: set[str] = set()  # of the properties that it reads

    def _take(self, word: str) -> bool:
        return bool(self._tokens and self._tokens[0].upper() == word and self._tokens.popleft())

    def _require(self, word: str) -> None:
        if not self._take(word):
            raise ValueError(word)

    def either(self, depth: int) -> Filter:
        """Alternatives, each of terms that must all hold."""
        choices = [[self._term(depth)]]
        while (is_or := self._take("OR")) or self._take("AND"):
            if is_or:
                choices.append([])
            choices[-1].append(self._term(depth))
        return lambda properties: any(all(term(properties) for term in terms) for terms in choices)

    def _term(self, depth: int) -> Filter:
        if depth > MAX_DEPTH:
            raise ValueError("too deep")
        if self._take("NOT"):
            inner = self._term(depth + 1)
            return lambda properties: not inner(properties)
        if self._take("("):
            inner = self.either(depth + 1)
            self._require(")")
            return inner
        left, is_negated = self._value(), self._take("NOT")
        test = self._test()
        return lambda properties: left(properties) is not None and test(left(properties), properties) != is_negated

    def _test(self) -> Callable[[Any, Properties], bool]:
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise ValueError("too long")
        if self._take("LIKE"):
            if len(written := str(self._literal())) > MAX_LIKE_CHARACTERS:
                raise ValueError("too long")
            pattern = written.lower().translate(_LIKE_TO_GLOB)
            return lambda value, _: fnmatch.fnmatchcase(str(value).lower(), pattern)
        if self._take("IN"):
            self._require("(")
            choices = {_comparable(self._literal())}
            while self._take(","):
                choices.add(_comparable(self._literal()))
            self._require(")")
            return lambda value, _: _comparable(value) in choices
        sign, right = self._tokens.popleft(), self._value()
        if sign not in _COMPARISONS:
            raise ValueError(sign)
        return lambda value, properties: _compare(sign, value, right(properties))

    def _value(self) -> _Value:
        if self._tokens[0][0].isalpha() or self._tokens[0][0] == "_":
            name = self._tokens.popleft()
            self.names |= {name, name.lower()}
            return lambda properties: properties.get(name, properties.get(name.lower()))
        literal = self._literal()
        return lambda _: literal

    def _literal(self) -> str | float:
        token = self._tokens.popleft()
        return token[1:-1] if token[0] in "'\"" else float(token)


def _comparable(value: object) -> float | str:
    try:
        return float(str(value))
    except ValueError:
        return str(value).lower()


def _compare(sign: str, left: object, right: object) -> bool:
    if right is None:
        return False
    pair = _comparable(left), _comparable(right)
    if any(isinstance(side, str) for side in pair):
        pair = str(left).lower(), str(right).lower()
    return bool(_COMPARISONS[sign](*pair))
