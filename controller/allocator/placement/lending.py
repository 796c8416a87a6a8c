"""Lends idle nodes to a starved queue, and takes them back once its demand has gone."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.parts import Loan
from controller.allocator.node.states import Asleep, Emptying, Up, WakeFailed
from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.model.actions import Lend, Outcome
from controller.model.demand import UNLIMITED_SLOTS, Matcher
from controller.model.snapshot import Snapshot
from controller.names import HostIndex
from controller.settings.schema import Lending

MOST_JOBS_TRIED = 200
LONGEST_LOOK_GAP_S = 30.0
LONGEST_UNUSED_S = 60.0
RETRY_S = 30.0
REST_AFTER_UNUSED_S = 1800.0


class Lender:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        index = HostIndex(cluster.nodes if cluster.settings.lending else ())
        self._nodes = {
            rule: [cluster.nodes[name] for name in filter(None, map(index.find, rule.nodes))]
            for rule in cluster.settings.lending
        }
        self._starved_since: dict[Lending, float] = {}
        self._looked_at = 0.0
        self._snapshot: Snapshot | None = None
        self._wanted_at = {name: cluster.now for name, node in cluster.nodes.items() if node.ours.loan}
        self._used: set[str] = set()
        self.problems: dict[Lending, str] = {}

    def decide(
        self,
        starved: Callable[[], Iterator[Need]],
        candidates: Callable[[], Sequence[Candidate]],
        match: Callable[[Snapshot], Matcher],
    ) -> None:
        cluster, snapshot = self._cluster, self._cluster.snapshot
        if not (self._nodes or self._wanted_at) or snapshot is None or snapshot is self._snapshot:
            return
        if cluster.engine_error or cluster.stops.changes:
            return
        self._snapshot = snapshot
        self._take_back(snapshot)
        gap_s = min([LONGEST_LOOK_GAP_S, *(rule.after_s / 4 for rule in self._nodes)])
        if cluster.now - self._looked_at < gap_s:
            return
        self._looked_at = cluster.now
        needs = [] if cluster.stops.unordered_changes else list(itertools.islice(starved(), MOST_JOBS_TRIED))
        usable = [own for own in candidates() if own.node not in cluster.demands] if needs else []
        for rule in self._nodes:
            helpful = self._helpful(rule, snapshot, needs, usable, match)
            if not helpful:
                self._starved_since.pop(rule, None)
            elif cluster.now - self._starved_since.setdefault(rule, cluster.now) >= rule.after_s:
                self._lend(rule, helpful)
                return  # the same jobs must not borrow by two rules at once

    def _helpful(
        self,
        rule: Lending,
        snapshot: Snapshot,
        needs: Sequence[Need],
        usable: Sequence[Candidate],
        match: Callable[[Snapshot], Matcher],
    ) -> list[Node]:
        """The nodes on which starved jobs would run, if the queue had them."""
        if snapshot.loans is None:
            return []
        self.problems[rule] = snapshot.loans.problem(rule.queue, rule.group)
        nodes = self._nodes[rule]
        is_pending = any(node.ours.loan and not self._cluster.current_view(node) for node in nodes)
        if not needs or is_pending or self.problems[rule]:
            return []
        spare = {own.node for own in usable if own.tier in (Tier.OPEN, Tier.EMPTYING, Tier.ASLEEP)}
        offered = {node.name: node for node in nodes if node.name in spare and self._may_lend(node, rule)}
        if not offered:
            return []
        matcher = match(snapshot.loans.as_if(rule.queue, rule.group, offered))
        widened = [_with_queue(own, rule.queue) if own.node in offered else own for own in usable]
        plan = make_plan([Need(need.work, matcher(need.work.job), need.shunned) for need in needs], widened)
        room = (rule.max_nodes or len(nodes)) - sum(node.ours.loan == Loan(rule.queue, rule.group) for node in nodes)
        chosen: dict[str, Node] = {}
        for allotment in (allotment for allotment in plan.allotments.values() if allotment.tasks):
            more = [name for name in allotment.nodes if name in offered and name not in chosen]
            if len(chosen) + len(more) <= room or allotment.tasks > 1:
                chosen |= {name: offered[name] for name in more[: max(room - len(chosen), 0)]}
        return list(chosen.values())

    def _may_lend(self, node: Node, rule: Lending) -> bool:
        intent, seen = node.intent, self._cluster.current_view(node)
        if seen is None or seen.has_jobs or seen.disabled_queues or seen.trouble:
            return False
        if rule.queue in seen.open_queues | seen.closed_queues:
            return False
        is_a_persons = intent.hold or intent.maintenance or intent.order or node.off_limits or seen.protected
        return _is_at_rest(node) and not (is_a_persons or node.ours.loan or self._cluster.now < node.ours.next_loan_at)

    def _lend(self, rule: Lending, nodes: Collection[Node]) -> None:
        cluster = self._cluster
        for node in nodes:
            node.ours.loan, self._wanted_at[node.name] = Loan(rule.queue, rule.group), cluster.now
            cluster.log(node.name, "lend", f"to queue {rule.queue}, by adding it to {rule.group}")
            cluster.do(node, Lend, rule.group, is_recall=False)

    def _take_back(self, snapshot: Snapshot) -> None:
        cluster = self._cluster
        self._wanted_at = {name: at for name, at in self._wanted_at.items() if cluster.nodes[name].ours.loan}
        afters_s: Mapping[Loan, float] = {Loan(rule.queue, rule.group): rule.after_s for rule in self._nodes}
        for name in self._wanted_at:
            node = cluster.nodes[name]
            loan, view = node.ours.loan, cluster.current_view(node)
            if loan is None or view is None or snapshot.loans is None:
                continue
            is_released = cluster.record.is_released or node.intent.held_after == "release"
            if loan.queue in view.disabled_queues and not is_released:
                continue  # an admin has disabled it there, which the end of the loan would erase
            is_in_use = snapshot.loans.is_in_use(loan.queue, name)
            self._used.update([name] if is_in_use else [])
            if (is_in_use or name in cluster.demands) and not is_released:
                self._wanted_at[name] = cluster.now
                continue
            unused_s = 0.0 if is_released else min(afters_s.get(loan, 0.0), LONGEST_UNUSED_S)
            is_due = cluster.now >= max(self._wanted_at[name] + unused_s, node.ours.next_loan_at)
            if is_due and _is_at_rest(node) and (not node.is_held or node.intent.held_after == "release"):
                # A loan that started nothing is not tried again at once.
                node.ours.next_loan_at = cluster.now + (0.0 if name in self._used else REST_AFTER_UNUSED_S)
                self._used.discard(name)
                cluster.do(node, Lend, loan.group, is_recall=True)


def _with_queue(candidate: Candidate, queue: str) -> Candidate:
    """That queue may have more slots there than the node's own have."""
    return candidate._replace(queues=candidate.queues | {queue}, free_slots=UNLIMITED_SLOTS)


def _is_at_rest(node: Node) -> bool:
    is_steady = isinstance(node.state, Up | Emptying | Asleep | WakeFailed)
    return is_steady and not (node.is_acting or node.is_quarantined_closed)


def note_loan(cluster: Cluster, node: Node, action: Lend, outcome: Outcome) -> None:
    """A loan that failed is still taken back: the command may have had its effect."""
    if outcome.error:
        node.ours.next_loan_at = cluster.now + RETRY_S
        cluster.log(node.name, "lend-error", outcome.error)
    elif action.is_recall or outcome.is_put_off:
        node.ours.loan = None
        cluster.log(node.name, "take-back", f"from {action.group}" if action.is_recall else "an admin had added it")
