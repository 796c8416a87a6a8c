"""Where Grid Engine would let a job run, if every node were awake and open. No I/O."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import cast

from controller.gridengine.adapter import no_demand
from controller.gridengine.sge import binding, scopes, values
from controller.gridengine.sge.host_filters import BOUNDS, TEXT_TYPES, HostFilters
from controller.gridengine.sge.like_hosts import HostKinds, Likeness, is_any_users
from controller.gridengine.sge.like_users import LikeUsers
from controller.gridengine.sge.qconf import Complex, Table, words
from controller.gridengine.sge.qstat import QueueInstance, Request
from controller.gridengine.sge.state import ClusterState
from controller.gridengine.sge.usage import Level, Usage, amounts_of, binding_rules, slot_needs
from controller.model.demand import Charge, Demand, Option, Seat, times_that_fit
from controller.model.jobs import Job
from controller.model.snapshot import Snapshot

_RELATIONS: dict[str, Callable[[float, float], bool]] = BOUNDS | {"==": operator.eq, "!=": operator.ne}
# `d` and `u` are the allocator's to judge: it knows which of them are ours.
_TAKES_JOBS = frozenset("duaA")


class SgeMatcher:
    def __init__(self, state: ClusterState, cached_load_values: Mapping[str, Mapping[str, str]]) -> None:
        self._state = state
        self._config = state.config
        self._kinds = HostKinds(state, cached_load_values)
        self._filters = HostFilters(state, self._kinds)
        # Options that get the same function share the work of sorting the nodes by it.
        self._kind_of = functools.cache(self._kind_function)
        self._setup_of = functools.cache(lambda likeness: functools.partial(self._setup, likeness))
        self._demands: dict[Request, Demand] = {}
        self._like_users = LikeUsers(state.config)
        self._options = functools.cache(self._options_in)
        self._place_tests = functools.cache(self._place_test)
        # Like jobs share one request, which is slow to hash. It is held here, so that no other gets its id.
        self._by_identity: dict[int, tuple[Hashable, Demand]] = {}

    @functools.cached_property
    def _usage(self) -> Usage:
        return Usage(self._state, self._kinds)

    def __call__(self, job: Job) -> Demand:
        if known := self._by_identity.get(id(job.request)):
            return known[1]
        request = cast(Request, job.request)
        if request not in self._demands:
            try:
                self._demands[request] = self._demand(request)
            except ValueError as error:  # one job's odd request costs only that job
                self._demands[request] = no_demand(str(error))
        self._by_identity[id(request)] = request, self._demands[request]
        return self._demands[request]

    def _demand(self, request: Request) -> Demand:
        if request.reservation:
            return no_demand(f"it runs in advance reservation {request.reservation}, whose nodes are woken for that")
        if request.immediate and not is_any_users(request):
            return no_demand("it asks to start at once (-now y), sooner than any node wakes, so it needs a free slot")
        reservations, example = self._max_reservations(request), self._like_users.example(request)
        if not request.pe:
            return Demand(self._options(example, ""), lambda: self._refusal(request, [""]), reservations)
        pes = [name for name in self._config.pes if values.matches(request.pe, name)]
        pes = [name for name in pes if self._admits_user(self._config.pes[name], request)]
        if not pes:
            return no_demand(f"no parallel environment {request.pe} is open to {request.owner}")
        options = tuple(option for pe in pes for option in self._options(example, pe))
        if not options:
            has_own = request.allocation_rule or request.master_allocation_rule or request.slave_allocation_rule
            rule = "its own allocation rule (-par)" if has_own else f"the allocation_rule of {', '.join(pes)}"
            return no_demand(f"its slot count is no multiple of {rule}")
        return Demand(options, lambda: self._refusal(request, pes), reservations)

    def _max_reservations(self, request: Request) -> int:
        """The scheduler does not even look at a job whose user has reached maxujobs."""
        scheduler = self._config.scheduler
        most = values.count(scheduler.get("max_reservation", "")) if request.reserves else 0
        if most and (max_jobs := values.count(scheduler.get("maxujobs", ""))):
            running = {(entry.id, entry.tasks) for entry in self._state.started if entry.request.owner == request.owner}
            return most if len(running) < max_jobs else 0
        return most

    def _options_in(self, request: Request, pe: str) -> tuple[Option, ...]:
        return tuple(self._parallel_options(request, pe)) if pe else (self._option(request, "", 1, 1),)

    def _parallel_options(self, request: Request, pe: str) -> Iterator[Option]:
        bound = binding.requested(request.binding) if binding.Rules(self._config.cluster).is_enabled else None
        spreads = scopes.spreads(request, self._config.pes[pe], binds_slots=bool(bound and not bound.is_per_host))
        for slots, per_host, on_master_host, can_grow in spreads:
            option = self._option(request, pe, slots, per_host)
            if can_grow:
                option = dataclasses.replace(option, most_slots=max(span[-1] for span in request.pe_slots if span))
            if on_master_host or request.has_scoped_resources or request.slave_queues:
                option = dataclasses.replace(option, first_node_slots=on_master_host, first_slot_differs=True)
            yield option

    def _option(self, request: Request, pe: str, slots: int, slots_per_node: int | None) -> Option:
        state, (only_on, settled, are_places_settled) = self._state, self._filters.apply(request)
        likeness = self._kinds.likeness_for(request, settled, are_places_settled=are_places_settled)
        measured = self._measured_amounts(request)
        stand_ins: dict[str, str] = {}  # for each example, a like host that the request leaves in

        @functools.cache
        def seats_at(host: str) -> list[Seat]:
            verdicts = (verdict for own in state.hosts.get(host, ()) for verdict in self._seats(request, pe, own))
            return [verdict for verdict in verdicts if isinstance(verdict, Seat)]

        @functools.cache
        def empty_seats(example: str) -> list[Seat]:
            return _recharged(seats_at(example), self._usage.on_empty_hosts, example)

        @functools.lru_cache(4)  # a plan asks about the same node several times running
        def seats_on(node: str) -> list[Seat]:
            if only_on is None and not measured and (example := likeness.empty_examples.get(node)):
                return empty_seats(example)
            if only_on is not None and node not in only_on:
                return []
            host = state.host_of.get(node, "")
            example = likeness.examples.get(host, host)
            example = example if only_on is None else stand_ins.setdefault(example, host)
            if host not in state.busy_hosts and host not in state.reserved_hosts:
                seats = empty_seats(example)  # the same counters as other requests find there
                return _recharged(seats, self._usage.as_measured, host) if measured and seats else seats
            if host == example:
                return seats_at(host)
            return _recharged(seats_at(example), self._usage.moved, example, host)

        kind_of, setup_of = self._kind_of(likeness, measured), self._setup_of(likeness)
        option = Option(slots, slots_per_node, seats_on, 0, kind_of, setup_of, only_on)
        if request.has_scoped_resources or request.slave_queues:
            return option
        shared_charges = functools.cache(lambda: self._usage.shared_charges(request, pe))
        return dataclasses.replace(option, slot_needs=slot_needs(self._config, request), shared_charges=shared_charges)

    def _measured_amounts(self, request: Request) -> tuple[tuple[str, float], ...]:
        """What each slot takes of the consumables that hosts also report. 0 if its slots differ."""
        return tuple(
            (name, 0.0 if request.has_scoped_resources else amounts_of(self._config, request).get(name, 0.0))
            for name in sorted(self._kinds.measured_for(request))
        )

    def _kind_function(self, likeness: Likeness, measured: tuple[tuple[str, float], ...]) -> Callable[[str], Hashable]:
        """Of what a host reports, only how many slots it has room for sets it apart."""
        if not measured:
            return functools.cache(functools.partial(self._kind, likeness))
        (name, amount), rest, host_of = measured[0], self._kind_of(likeness, measured[1:]), self._state.host_of
        reported = self._kinds.measured[name]

        def kind(node: str) -> Hashable:
            free = reported.get(host_of.get(node, ""), 0.0)
            return rest(node), times_that_fit(free, amount) if amount > 0 else free

        return functools.cache(kind)

    def _setup(self, likeness: Likeness, node: str) -> Hashable:
        return likeness.examples.get(self._state.host_of.get(node, "")) or (node,)

    def _kind(self, likeness: Likeness, node: str) -> Hashable:
        if example := likeness.empty_examples.get(node):
            return example, None
        host = self._state.host_of.get(node, "")
        try:
            return (likeness.examples[host], self._usage.used_on(host)) if host in likeness.examples else node
        except ValueError:  # a setting that we cannot read; the node's seats tell of it
            return node

    def _refusal(self, request: Request, pes: list[str]) -> str:
        verdicts = [self._seats(request, pe, instance) for pe in pes for instance in self._state.listing.queues]
        for whom, own in zip(("it", "its slave tasks"), zip(*verdicts, strict=True), strict=False):
            if not any(isinstance(verdict, Seat) for verdict in own):
                reasons = collections.Counter(own).most_common(4)
                return f"no queue instance suits {whom}: " + "; ".join(f"{said} ({count})" for said, count in reasons)
        return "" if verdicts else "no queue instance suits it: there is none"

    def _seats(self, request: Request, pe: str, instance: QueueInstance) -> tuple[Seat | str, ...]:
        """One for all its tasks, or one for the master task and one for the slave tasks."""
        if not (request.has_scoped_resources or request.slave_queues):
            return (self._seat(request, pe, instance),)
        for_slaves = scopes.of_slaves(request)._replace(queues=request.slave_queues or request.queues, master_queues=())
        slaves = self._seat(for_slaves, pe, instance)
        if isinstance(slaves, Seat):
            slaves = slaves._replace(leads=False)
        return self._master_seat(request, pe, instance), slaves

    def _master_seat(self, request: Request, pe: str, instance: QueueInstance) -> Seat | str:
        table = self._config.pes.get(pe, {})
        # The scheduler heeds that setting only for a job that asks something for its master task.
        is_free = scopes.frees_master_host(table) and bool(request.master_resources)
        own = scopes.of_master(request)._replace(queues=request.master_queues or request.queues, master_queues=())
        # The engine holds the master task's place to the slaves' requests too, even if no slave runs there.
        seat = self._seat(own if is_free else scopes.of_slaves(own), pe, instance)
        if isinstance(seat, str) or not seat.leads:
            return seat if isinstance(seat, str) else "what it asks for once for the job is not offered"
        first = scopes.of_first_slot(request, table, self._config.complexes)
        charges_of = functools.partial(self._usage.charges, pe=pe, queue=instance.queue, host=instance.host)
        charges = charges_of(scopes.of_slaves(request))
        if is_free:  # but not of what the whole cluster shares
            on_host = (charge for charge in charges_of(request) if not charge.counter.shared)
            charges = (*on_host, *(charge for charge in charges if charge.counter.shared))
        # The slaves' -q keeps them out of other queues on the master task's host only in these two cases.
        is_strict = bool(request.master_queues) or "$round_robin" in scopes.rules(request, table)
        is_alone = is_strict and bool(request.slave_queues) and not self._is_named(instance, request.slave_queues)
        return Seat(instance.queue, charges, leads_alone=is_alone, first_charges=charges_of(first))

    def _seat(self, request: Request, pe: str, instance: QueueInstance) -> Seat | str:
        """A seat, or the reason why there is none."""
        try:
            is_listed = not request.queues or self._is_named(instance, request.queues)
            leads = self._is_named(instance, request.master_queues) if request.master_queues else is_listed
            if not (leads or is_listed):
                return "not among its -q queues"
            levels = self._usage.levels(instance.queue, instance.host)
            objection = _state_objection(instance)
            if not (objection or is_any_users(request)):
                objection = (
                    self._access_objection(request, pe, levels)
                    or self._resource_objection(request, levels, leads=not pe)
                    or self._quota_objection(request, pe, instance)
                )
            if objection:
                return objection
            charges = self._usage.charges(request, pe, instance.queue, instance.host)
            leads = leads and not (pe and self._resource_objection(request, levels, leads=True))
            return Seat(instance.queue, charges, leads, leads_alone=not is_listed)
        except ValueError as error:  # of the request, or of a setting of this instance
            return str(error)

    def _is_named(self, instance: QueueInstance, patterns: tuple[str, ...]) -> bool:
        return self._place_tests(patterns, instance.queue)(instance.host)

    def _place_test(self, patterns: tuple[str, ...], queue: str) -> Callable[[str], bool]:
        """For the hosts on which these patterns name the queue."""
        parts = (pattern.partition("@") for pattern in patterns)
        places = {place or "*" for own, _, place in parts if not own or values.matches(own, queue)}
        of_groups = {place for place in places if place.startswith("@")}
        groups = [g for g in self._config.host_groups if any(values.matches(place, g) for place in of_groups)]
        is_named = values.host_test(sorted(places - of_groups))
        return lambda host: is_named(host) or any(self._config.in_host_group(host, group) for group in groups)

    def _admits_user(self, table: Table, request: Request) -> bool:
        def is_in(user_sets: list[str]) -> bool:
            return any(self._config.in_user_set(name, request.owner, request.group) for name in user_sets)

        allowed = words(table.get("user_lists", ""))
        return not is_in(words(table.get("xuser_lists", ""))) and (not allowed or is_in(allowed))

    def _access_objection(self, request: Request, pe: str, levels: tuple[Level, ...]) -> str:
        for level in levels:
            if not self._admits_user(level.table, request):
                return f"an access list keeps {request.owner} out"
            allowed, barred = words(level.table.get("projects", "")), words(level.table.get("xprojects", ""))
            if request.project in barred or (allowed and request.project not in allowed):
                return "a project list keeps it out"
        queue = levels[-1].table
        if pe and pe not in words(queue.get("pe_list", "")):
            return f"the parallel environment {pe} is not offered"
        if request.checkpoint and request.checkpoint not in words(queue.get("ckpt_list", "")):
            return f"the checkpointing environment {request.checkpoint} is not offered"
        if not pe and not request.checkpoint and "BATCH" not in words(queue.get("qtype", "")):
            return "not a batch queue"
        return ""

    def _resource_objection(self, request: Request, levels: tuple[Level, ...], *, leads: bool) -> str:
        for name in sorted(self._config.forced.difference(request.resource_names)):
            if any(name in level.configured or name in level.reported for level in levels):
                return f"{name} must be requested"
        for name, asked in request.resources:
            complex_ = self._config.complexes.get(name)
            if complex_ and complex_.consumable == "JOB" and not leads:
                continue  # only the master task's place needs it
            offers = [offer for level in levels for offer in _offers(complex_, level)] if complex_ else []
            if not complex_ or not offers:
                return f"{name} is not offered"
            if not all(satisfies(complex_, asked, offer) for offer in offers):
                return f"{name}={asked} is not met"
        return ""

    def _quota_objection(self, request: Request, pe: str, instance: QueueInstance) -> str:
        for rule, share in binding_rules(self._config, request, pe, instance.queue, instance.host):
            for name, asked in request.resources:
                complex_, limit = self._config.complexes[name], rule.limits.get(name, "$")
                if complex_.consumable == "NO" and "$" not in limit and not satisfies(complex_, asked, limit):
                    return f"{name}={asked} is over {share}"
        return ""


class SgeLoans:
    """What Grid Engine would be like with more hosts in a host group."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._state = ClusterState.of(snapshot)

    def problem(self, queue: str, group: str) -> str:
        config = self._state.config
        if queue not in config.queues:
            return f"there is no queue {queue}"
        if group not in config.host_groups:
            return f"there is no host group {group}"
        members = config.with_members(words(config.queues[queue].get("hostlist", "")))
        return "" if group in members else f"the hostlist of queue {queue} does not have {group}"

    def is_in_use(self, queue: str, node: str) -> bool:
        instances = self._state.hosts.get(self._state.host_of.get(node, ""), ())
        return any(instance.queue == queue and instance.slots_used for instance in instances)

    def as_if(self, queue: str, group: str, nodes: Collection[str]) -> Snapshot:
        state = self._state
        hosts = [state.host_of[node] for node in nodes]
        groups = state.config.host_groups
        members = " ".join([*words(groups[group].get("hostlist", "")), *hosts])
        config = dataclasses.replace(state.config, host_groups={**groups, group: {"hostlist": members}})
        added = []
        for node, host in zip(nodes, hosts, strict=True):
            slots = int(values.number(config.instance(queue, host).get("slots", "1")))
            added.append(QueueInstance(queue, host, slots, 0, "" if self._snapshot.nodes[node].responding else "u"))
        listing = dataclasses.replace(state.listing, queues=(*state.listing.queues, *added))
        return dataclasses.replace(self._snapshot, detail=dataclasses.replace(state, listing=listing, config=config))


def _recharged(seats: list[Seat], change: Callable[..., tuple[Charge, ...]], *hosts: str) -> list[Seat]:
    return [
        Seat(queue, change(charges, *hosts), leads, leads_alone, first_charges and change(first_charges, *hosts))
        for queue, charges, leads, leads_alone, first_charges in seats
    ]


def _state_objection(instance: QueueInstance) -> str:
    letters = set(instance.state)
    if not letters <= _TAKES_JOBS:
        return f"in the state {instance.state}"
    # The alarm of a host that is not heard from, or that we have closed, ends when it is back.
    is_passing = "u" in letters or instance.is_closed_by_us
    return "over its load threshold" if letters & set("aA") and not is_passing else ""


def _offers(complex_: Complex, level: Level) -> list[str]:
    offers = [table[complex_.name] for table in (level.configured, level.reported) if complex_.name in table]
    is_bound = complex_.type not in TEXT_TYPES and complex_.relop not in ("==", "!=")
    # Of two bounds the tighter counts; otherwise what the admin set beats what the host reports.
    return offers if is_bound else offers[:1]


def satisfies(complex_: Complex, asked: str, offer: str) -> bool:
    if complex_.type not in TEXT_TYPES:
        return _RELATIONS.get(complex_.relop, operator.le)(values.number(asked), values.number(offer))
    if complex_.type == "HOST":
        fits = values.matches_host(asked, offer)
    elif complex_.type == "CSTRING":
        fits = values.matches(asked.lower(), offer.lower())
    else:
        fits = values.matches(asked, offer)
    return fits != (complex_.relop == "!=")
