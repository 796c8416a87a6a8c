"""The jobs of a made-up cluster of any size whose engine plans them itself, for `large_slurm` and `large_oar`."""

import itertools
import time
from typing import NamedTuple

from tests.gridengine.large_sge import REQUESTS, SLOTS, USERS

RUN_S = 3600


class PlacedJob(NamedTuple):
    number: int
    cores: range  # counted through the whole cluster
    start_epoch_s: int
    is_running: bool

    @property
    def user(self):
        return f"user{self.number % USERS}"

    @property
    def host_numbers(self):
        return range(self.cores[0] // SLOTS, self.cores[-1] // SLOTS + 1)


class LargePlan:
    """Busy nodes come first, each with one job or `jobs_per_node` serial ones. The others sleep.

    The first waiting jobs are due now on the sleepers, and the rest follow on all nodes, an hour's worth at a time.
    """

    def __init__(self, node_count, job_count, busy_share, *, jobs_per_node=0):
        self.names = [f"node{number:05}" for number in range(node_count)]
        self.busy_count = int(busy_share * node_count)
        self.sleepers = self.names[self.busy_count :]
        self.calls = []
        self.began_epoch_s = self.epoch_s = int(time.time())
        self._numbers, self._sizes = itertools.count(1), itertools.cycle(slots for slots, _ in REQUESTS)
        firsts = (host * SLOTS + core for host in range(self.busy_count) for core in range(jobs_per_node or 1))
        self._running = [self._start(range(first, first + (1 if jobs_per_node else SLOTS))) for first in firsts]
        self._waiting = [self._submit() for _ in range(job_count)]
        self.print()

    def move_on(self, chance, share=0.01):
        """That share of the waiting jobs and of the running ones go, and as many come. All is planned anew."""
        not_due = range(len(self._waiting) // 2, len(self._waiting))
        leaving = set(chance.sample(not_due, int(share * len(self._waiting))))
        self._waiting = [job for place, job in enumerate(self._waiting) if place not in leaving]
        self._waiting += [self._submit() for _ in leaving]
        self.epoch_s += 1
        for place in chance.sample(range(len(self._running)), int(share * len(self._running))):
            self._running[place] = self._start(self._running[place].cores)
        self.print()

    def _submit(self):
        return next(self._numbers), min(next(self._sizes), SLOTS * len(self.names))

    def _start(self, cores):
        return PlacedJob(next(self._numbers), cores, self.epoch_s, is_running=True)

    def jobs(self):
        yield from self._running
        core, start_epoch_s = self.busy_count * SLOTS, self.epoch_s
        for number, size in self._waiting:
            if core + size > SLOTS * len(self.names):
                core, start_epoch_s = 0, start_epoch_s + RUN_S
            yield PlacedJob(number, range(core, core + size), start_epoch_s, is_running=False)
            core += size

    def print(self):
        """Makes the text ahead, so that a reading's time is the adapter's alone."""
        raise NotImplementedError
