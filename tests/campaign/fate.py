"""A trial's clock, its only source of chance, and the story that it tells when it fails."""

import collections
import math
import random
from typing import NamedTuple

START_EPOCH_S = 1_799_064_000.0
POLL_S = 5.0


class Fault(NamedTuple):
    rate: float  # its usual chance: for each occasion, or, where it strikes out of the blue, for each second
    # How long after it, or after its end, a job that it touched may go on waiting. None: it excuses no wait.
    allowance_s: float | None = None


FAULTS = {
    "lost wake packet": Fault(0.3, 15 + POLL_S),  # until the next signal
    # These leave a node stuck, and `waits.py` has their allowance.
    "slow boot": Fault(0.2),
    "failed boot": Fault(0.1),
    "unhealthy boot": Fault(0.15),
    "ignored halt": Fault(0.15),
    "hung halt": Fault(0.1),
    "silent BMC": Fault(0.004),
    "lying BMC": Fault(0.004),
    "node crashes": Fault(0.0005),
    "node hangs": Fault(0.001),
    "engine daemon dies": Fault(0.001),
    "power cut": Fault(0.001),
    "switch errs but works": Fault(0.15, POLL_S),
    "lost probe": Fault(0.05, POLL_S),
    "slow reading": Fault(0.05, 0),
    "cut reading": Fault(0.1, POLL_S),
    "garbled reading": Fault(0.1, POLL_S),
    "failed command": Fault(0.1, 2 * POLL_S),  # and `Master.command` adds the back-off after several in a row
    "lost answer": Fault(0.1, 2 * POLL_S),
    "slow action": Fault(0.1, 0),
    "master restart": Fault(0.004, POLL_S),
    "daemon dies": Fault(0.01, 2 * POLL_S),
    "daemon dies midway": Fault(0.03, 2 * POLL_S),
    "daemon freezes": Fault(0.003, POLL_S),
    "state lost": Fault(0.2),
    "state restored": Fault(0.2),
    "admin": Fault(0.03),
    "admin cuts in": Fault(0.1),  # just after a change by the daemon, on the same node
    "job slips in": Fault(0.15),  # just before a close
    "login": Fault(0.02),
    "clock step": Fault(0.003),
    "disk fills": Fault(0.003),
    "heat": Fault(0.002),
}
_FAVOURED = "admin", "admin cuts in", "job slips in", "daemon dies midway"
BREAKDOWNS = "node crashes", "node hangs", "engine daemon dies", "power cut"


class BrokenRuleError(BaseException):
    """No `Exception`, which the executor would take for a failed action."""


class Died(BaseException):
    """`kill -9`, which nothing in the daemon can catch."""


class Fate:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.now = 0.0  # true seconds, whatever the daemon's host believes
        self.story = []
        self.struck = collections.Counter()
        self.rates = {}
        self.struck_at = collections.defaultdict(lambda: -math.inf)  # by node
        self._hindered_until = collections.defaultdict(lambda: -math.inf)  # by node; "" is the whole cluster

    def choose_faults(self, *, with_breakdowns):
        """Few kinds of fault at a high rate reach states that all of them at once would crowd out."""
        share = self.chance.choice([0.05, 0.1, 0.15, 0.3, 0.5, 1.0])
        shares = dict.fromkeys(FAULTS, share) | dict.fromkeys(_FAVOURED, 0.3 + share)
        shares |= dict.fromkeys(BREAKDOWNS, 0.6 * with_breakdowns)
        self.rates = {
            name: fault.rate * self.chance.choice([0.5, 1, 2])
            for name, fault in FAULTS.items()
            if self.chance.random() < shares[name]
        }

    def strikes(self, fault, node="", times=1.0, moment=""):
        if fault not in self.rates or self.chance.random() >= self.rates[fault] * times:
            return False
        self.struck[fault] += 1
        self.tell(f"fault: {fault} {node or moment}")
        self.lasts(fault, node)
        return True

    def lasts(self, fault, node="", for_s=0.0):
        self.struck_at[node] = max(self.struck_at[node], self.now + for_s)
        if (allowance_s := FAULTS[fault].allowance_s) is not None:
            self._hindered_until[node] = max(self._hindered_until[node], self.now + for_s + allowance_s)

    def is_hindered(self, node="", since=None):
        """By a fault, or within its allowance. With no node, by one that hinders the daemon in all that it does."""
        return self._hindered_until[node] >= (self.now if since is None else since)

    def after(self, least_s, most_s):
        return self.now + self.chance.uniform(least_s, most_s)

    def tell(self, line):
        self.story.append((self.now, line))

    def require(self, holds, rule):
        if not holds:
            raise BrokenRuleError(f"at {self.now:.0f} s: {rule}")
