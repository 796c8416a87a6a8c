"""What the daemon has been told, by readings and by orders, and what it has told in its event log."""

import collections
import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from controller.model.orders import Verb


class Sight(NamedTuple):
    """The truth as a reading began."""

    at: float = -math.inf
    legible: frozenset = frozenset()  # nodes; none, if the reading failed
    free: dict = {}  # noqa: RUF012  # the slots of each node that took jobs
    unplaced: tuple = ()  # jobs, of an engine that plans nothing on sleepers
    promised: frozenset = (
        frozenset()
    )  # nodes that the engine had given to jobs that had not started, or planned for them
    called: frozenset = frozenset()
    in_use: frozenset = frozenset()


@dataclass(frozen=True)
class Wishes:
    """The admin's orders that stand."""

    pause: str = ""  # or "sleeps", or "all"
    held: frozenset = frozenset()
    maintained: frozenset = frozenset()
    kept_off: frozenset = frozenset()  # among those
    due_back: frozenset = frozenset()  # they were, and have not been woken since
    orders: dict = field(default_factory=dict)  # for each node, "wake" or "sleep"

    def after(self, event):
        name, verb = event.node, event.action.removeprefix("order-")
        if not name:
            return self._after_order_for_all(verb)
        if event.action in ("came-back", "order-wake") and name in self.kept_off:
            return replace(self, kept_off=self.kept_off - {name}).after(event)
        if event.action in ("opened", "wake-failed") and name in self.due_back:
            return replace(self, due_back=self.due_back - {name}).after(event)
        if event.action in ("opened", "wake-failed") and self.orders.get(name) == "wake":
            return self.without_order(name)
        if not event.action.startswith("order-"):
            return self
        match verb:
            case Verb.WAKE | Verb.RELEASE | Verb.SLEEP:
                return replace(self, orders=self.orders | {name: "sleep" if verb == Verb.SLEEP else "wake"})
            case Verb.HOLD:
                return replace(self.without_order(name), held=self.held | {name})
            case Verb.UNHOLD:
                return replace(self, held=self.held - {name})
            case Verb.MAINTAIN:
                return replace(self.without_order(name), maintained=self.maintained | {name})
            case Verb.MAINTAIN_OFF:
                off = {"maintained": self.maintained | {name}, "kept_off": self.kept_off | {name}}
                return replace(self.without_order(name), **off)
        ended = {"kept_off": self.kept_off - {name}, "due_back": self.due_back | (self.kept_off & {name})}
        return replace(self, maintained=self.maintained - {name}, **ended)

    def _after_order_for_all(self, verb):
        if verb == Verb.RELEASE:
            frozen = {name for name in self.held if self.orders.get(name) != "wake"}
            return replace(self, pause="sleeps", maintained=self.maintained & (frozen | self.kept_off))
        pause = {Verb.PAUSE: "sleeps", Verb.PAUSE_ALL: "all", Verb.RESUME: ""}.get(verb)
        return self if pause is None else replace(self, pause=pause)

    def without_order(self, name):
        return replace(self, orders={other: order for other, order in self.orders.items() if other != name})

    def is_frozen(self, name):
        return name in self.held and name not in self.orders


class EventLog:
    def __init__(self):
        self._at = collections.defaultdict(dict)  # for each node, the latest last

    def note(self, event, now):
        self._at[event.node].pop(event.action, None)
        self._at[event.node][event.action] = now

    def last_at(self, node, *actions):
        own = self._at[node]
        return max([own.get(action, -math.inf) for action in actions])

    def is_between(self, node, beginnings, ends):
        latest = (action for action in reversed(self._at[node]) if action in beginnings or action in ends)
        return next(latest, None) in beginnings

    def has_failed(self, node):
        """Its wake has, and it has not been back in service since."""
        return self.is_between(node, ["wake-failed"], ["opened"])
