"""A trial's clock, its only source of chance, and the story that it tells when it fails."""

import collections
import random

START_EPOCH_S = 1_799_064_000.0
# The usual chance of each: for each occasion, or, where the name is an event, for each second.
FAULTS = {
    "lost wake packet": 0.3,
    "slow boot": 0.2,
    "failed boot": 0.1,
    "unhealthy boot": 0.15,
    "ignored halt": 0.15,
    "hung halt": 0.1,
    "switch errs but works": 0.15,
    "silent BMC": 0.004,
    "lying BMC": 0.004,
    "lost probe": 0.05,
    "slow reading": 0.05,
    "cut reading": 0.1,
    "garbled reading": 0.1,
    "failed command": 0.1,
    "lost answer": 0.1,
    "slow action": 0.1,
    "master restart": 0.004,
    "admin": 0.03,
    "clock step": 0.003,
    "daemon dies": 0.01,
    "daemon dies midway": 0.04,
    "daemon freezes": 0.003,
    "disk fills": 0.003,
    "heat": 0.002,
    "state lost": 0.2,
    "state restored": 0.2,
}


class BrokenRuleError(AssertionError):
    pass


class Died(BaseException):
    """`kill -9`, which nothing in the daemon can catch."""


class Fate:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.now = 0.0  # true seconds, whatever the daemon's host believes
        self.story = []
        self.struck = collections.Counter()
        # Few kinds of fault at a high rate reach states that all of them at once would crowd out.
        share = self.chance.choice([0.15, 0.3, 0.5, 1.0])
        self.rates = {
            fault: rate * self.chance.choice([0.5, 1, 2])
            for fault, rate in FAULTS.items()
            if self.chance.random() < (max(share, 0.6) if fault in ("admin", "daemon dies midway") else share)
        }

    def strikes(self, fault, where="", times=1.0):
        if fault not in self.rates or self.chance.random() >= self.rates[fault] * times:
            return False
        self.struck[fault] += 1
        self.tell(f"fault: {fault} {where}")
        return True

    def after(self, least_s, most_s):
        return self.now + self.chance.uniform(least_s, most_s)

    def tell(self, line):
        self.story.append((self.now, line))

    def require(self, holds, rule):
        if not holds:
            raise BrokenRuleError(f"at {self.now:.0f} s: {rule}")
