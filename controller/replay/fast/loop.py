"""Sleeps and wakes blocks of nodes as `cycle.step` would each node, had every action worked at once."""

import math
from collections.abc import Iterable, Iterator

from controller.allocator.policy import sleep_rules, targets
from controller.allocator.records import PolicyRecord
from controller.replay.fast.index import IdleEntry, Index, NodeClass
from controller.replay.fast.learning import Learning
from controller.replay.fast.packing import Packing
from controller.replay.fast.rate import Rate
from controller.replay.nodes import BOOTING, OFF, UP, Block, Past, first_position
from controller.replay.replay_loop import ReplayLoop
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.site import Site
from controller.settings.schema import Settings


class FastLoop(ReplayLoop):
    switches_blocks = True

    def __init__(self, site: Site, settings: Settings, replayed: ReplayedCluster, *, is_proven: bool = False) -> None:
        super().__init__(site, settings, replayed)
        own = self._settings
        for block in replayed.nodes.blocks:
            block.past = Past(is_proven=is_proven or site.is_ideal)
        self._index = Index(replayed.nodes)
        self._learning = Learning(site, own, replayed, self._index) if own.policy == "adaptive" else None
        self._packing = Packing(site, own, replayed) if site.is_packed_by_us else None
        self._lead_s = targets.wake_lead_s(own, max(site.boots_s.values()))
        self._target, self._target_until = targets.target(own, replayed.now, self._lead_s), replayed.now
        self._wake_rate, self._sleep_rate = Rate(own.wakes_per_minute), Rate(own.sleeps_per_minute)
        self._to_open: dict[Block, None] = {}  # they have booted, or packing has closed them and a job needs them
        self._to_wake: dict[Block, None] = {}  # they are off, and for a job or for their proof they must not be
        self._asleep = self._proving = self._booting = 0  # nodes; halting ones are asleep
        self._wakes_unasked = bool(self._learning or own.max_asleep_s)
        self._quiet_until = math.inf

    def learned(self) -> PolicyRecord | None:
        return self._learning.learned() if self._learning else None

    def _decide(self, *, may_begin_sleeps: bool) -> float:
        replayed, now = self._replayed, self._replayed.now
        if now >= self._target_until:
            self._target = targets.target(self._settings, now, self._lead_s)
            self._target_until = targets.changes_at(self._settings, now, self._lead_s)
        while True:
            self._quiet_until = self._target_until
            self._see_nodes(now)
            runs, replayed.changed_runs = replayed.changed_runs, {}
            replayed.has_node_news = replayed.has_switched = False
            if self._learning:
                self._look_again_by(self._learning.advise(runs, now))
            floor = sleep_rules.floor(self._target, self._lacks_free_slot)
            if self._asleep and (self._to_wake or floor or self._wakes_unasked):
                self._wake(floor, now)
            if self._target.may_sleep:
                self._sleep(floor, now, may_begin=may_begin_sleeps)
            if self._packing and runs:
                self._packing.see_jobs(runs, now)
            if not self._to_open:
                break
            self._open(now)
        if self._packing:
            if replayed.nodes.changed:
                self._see_nodes(now)
            self._look_again_by(self._packing.choose(self._target, self._asleep, now))
        return self._quiet_until

    def _look_again_by(self, moment: float) -> None:
        if moment < self._quiet_until:
            self._quiet_until = moment

    def _see_nodes(self, now: float) -> None:
        nodes = self._replayed.nodes
        changed, nodes.changed = nodes.changed, {}
        self._index.refresh(changed, now)
        if self._packing:
            self._packing.changed |= changed
        for block in changed:
            if not block.is_drained:
                continue
            if block.power is UP and (not block.is_packed or block.granted_slots > block.running_slots):
                self._to_open[block] = None
                if not (block.past.is_proven or block.is_packed):
                    self._proving -= len(block.positions)
                    block.past = block.past._replace(is_proven=True)
            elif block.power is OFF and (block.granted_slots or not block.past.is_proven):
                self._to_wake[block] = None

    def _open(self, now: float) -> None:
        blocks, self._to_open = self._to_open, {}
        for block in self._replayed.nodes.in_order_of_filing(blocks):
            if not block.is_packed:
                self._booting -= len(block.positions)
                next_cycle_at = sleep_rules.next_cycle_at(self._settings, block.past.halts_at)
                block.stays_on_until = max(now + self._settings.min_on_s, next_cycle_at)
            elif self._packing:
                self._packing.closed_nodes -= len(block.positions)
            block.is_packed, block.opened_at = False, now
            self._replayed.open(block)

    # Wakes

    def _wake(self, floor: int, now: float) -> None:
        if self._to_wake:
            self._wake_needed(now)
        if max_asleep_s := self._settings.max_asleep_s:
            self._wake_long_sleepers(max_asleep_s, now)
        ready = 0
        for own in self._index.classes:
            own_ready = own.free[UP] + own.free[BOOTING]
            if own.free[OFF] and (missing := sleep_rules.missing(own.advice, own_ready)) > 0:
                own_ready += self._wake_spares(own, missing, now)
            ready += own_ready
        if ready < floor:
            for own in sorted(self._index.classes, key=lambda own: own.watts.idle):
                ready += self._wake_spares(own, floor - ready, now)

    def _wake_needed(self, now: float) -> None:
        """For jobs in their order, and then to prove that nodes wake."""
        awaited = [block for block in self._replayed.awaited if block in self._to_wake]
        for block in dict.fromkeys([*awaited, *self._to_wake]):
            if self._boot(block, len(block.positions), now) == 0 or block.power is OFF:
                break
            del self._to_wake[block]

    def _wake_long_sleepers(self, max_asleep_s: float, now: float) -> None:
        while (room := self._settings.stage_size - self._booting) > 0:
            firsts = (next(iter(own)) for own in self._replayed.nodes.asleep if own)
            block = min(firsts, key=lambda block: block.switched_at, default=None)
            if block is None or block.power is not OFF or block in self._to_wake:
                return
            if now < block.switched_at + max_asleep_s:
                self._look_again_by(block.switched_at + max_asleep_s)
                return
            if not self._boot(block, room, now):
                return

    def _wake_spares(self, own: NodeClass, count: int, now: float) -> int:
        """The least worn, where a limit on cycles makes that matter, and then the longest asleep. Returns how many."""
        woken, chosen, left = 0, [], min(count, own.free[OFF])
        asleep: Iterable[Block] = own.asleep
        if self._settings.max_cycles_per_day and left > 0:
            asleep = sorted(asleep, key=lambda block: sleep_rules.halts_today(block.past.halts_at, now))
        for block in asleep:
            if left <= 0:
                break
            if block.power is OFF and block not in self._to_wake:
                chosen.append(block)
                left -= len(block.positions)
        for block in chosen:
            woken += self._boot(block, count - woken, now)
        return woken

    def _boot(self, block: Block, most: int, now: float) -> int:
        """Returns how many of its nodes."""
        wanted = min(most, len(block.positions))
        if (count := self._wake_rate.take(wanted, now)) < wanted:
            self._look_again_by(self._wake_rate.allows_more_at)
        if count:
            self._replayed.boot(self._replayed.split(block, count))
            self._asleep -= count
            self._booting += count
            self._see_nodes(now)
        return count

    # Sleeps

    def _sleep(self, floor: int, now: float, *, may_begin: bool) -> None:
        classes, above_floor = self._index.classes, -floor
        for own in classes:
            above_floor += own.free[UP]
        if (most_asleep := self._settings.max_nodes_asleep) is not None:
            above_floor = min(above_floor, most_asleep - self._asleep)
        if above_floor <= 0:
            return
        due: list[Block] = []
        surplus = {}
        for own in classes:
            if (count := sleep_rules.surplus(own.advice, own.free[UP])) > 0:
                surplus[own], least_idle_s = count, sleep_rules.least_idle_s(self._target, own.advice)
                due += self._idle_enough(own.idle, min(count, above_floor), least_idle_s, now)
                if own.idle_unproven:
                    due += self._idle_enough(own.idle_unproven, self._proofs_left, least_idle_s, now)
        if due and not may_begin:
            self._look_again_by(now)
        elif due:
            self._sleep_some(due, surplus, above_floor, now)

    def _sleep_some(self, due: list[Block], surplus: dict[NodeClass, int], above_floor: int, now: float) -> None:
        due.sort(key=lambda own: (sleep_rules.sleep_rank(own.hardware.watts, own.idle_since or 0.0), own.positions[0]))
        counts = {}
        for block in due:
            own = self._index.class_of[block.hardware]
            if count := self._admit_sleep(block, min(surplus[own], above_floor, len(block.positions)), now):
                counts[block] = count
                surplus[own] -= count
                above_floor -= count
        for block in sorted(counts, key=first_position):
            self._halt(self._replayed.split(block, counts[block]), now)

    @property
    def _proofs_left(self) -> int:
        return self._settings.proofs_at_once - self._proving

    def _idle_enough(self, entries: list[IdleEntry], most: int, least_idle_s: float, now: float) -> Iterator[Block]:
        for idle_since, _, _, block in entries:
            if most <= 0:
                return
            if now < idle_since + least_idle_s:
                self._look_again_by(idle_since + least_idle_s)
                return
            if now < block.stays_on_until:
                self._look_again_by(block.stays_on_until)
            else:
                most -= len(block.positions)
                yield block

    def _admit_sleep(self, block: Block, most: int, now: float) -> int:
        """Returns of how many of its nodes."""
        wanted = most if block.past.is_proven else min(most, self._proofs_left)
        if (count := self._sleep_rate.take(wanted, now)) < wanted:
            self._look_again_by(self._sleep_rate.allows_more_at)
        self._proving += 0 if block.past.is_proven else count
        return count

    def _halt(self, block: Block, now: float) -> None:
        if most_cycles := self._settings.max_cycles_per_day:
            block.past = block.past._replace(halts_at=(*block.past.halts_at, now)[-most_cycles:])
        if self._packing and block.is_packed:
            self._packing.closed_nodes -= len(block.positions)
        block.is_packed, block.idle_since = False, None
        self._asleep += len(block.positions)
        self._replayed.halt(block)
