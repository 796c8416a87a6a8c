"""Grid Engine's consumables, slots and resource quotas as counters, less what running jobs and reservations take."""

import collections
import contextlib
import dataclasses
import fnmatch
import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from controller.gridengine.sge import binding, scopes, values
from controller.gridengine.sge.like_hosts import HostKinds
from controller.gridengine.sge.qconf import Configuration, QuotaRule, Table, complex_values
from controller.gridengine.sge.qhost import GLOBAL
from controller.gridengine.sge.qrstat import AdvanceReservation
from controller.gridengine.sge.qstat import JobEntry, Request
from controller.gridengine.sge.state import ClusterState
from controller.model.demand import ANY_NODE, UNLIMITED_SLOTS, Charge, Counter, Per

_PER = {"YES": Per.SLOT, "JOB": Per.JOB, "HOST": Per.NODE}
_PER_SLOT = Per.SLOT  # looking up an enum's member is slow
_DURATION_OFFSET_S = 60  # the scheduler adds this to every job's run time
_QuotaSets = Sequence[Sequence[QuotaRule]]


class Level(NamedTuple):
    """The cluster, a host or a queue instance. A request must pass at every level that defines its resource."""

    place: str
    table: Table
    configured: Table
    reported: Table


class Usage:
    def __init__(self, state: ClusterState, kinds: HostKinds) -> None:
        self._state = state
        self._config = state.config
        self._loads, self._measured = kinds.loads, kinds.measured
        self._measured_counter = functools.cache(self._counter_of_load)
        self._counters: dict[str, Counter] = {}
        self._unused_counters: dict[tuple[str, float], Counter] = {}
        # By host: the counters that its jobs use, each under that of the like host which was matched in its place
        self._used_on: dict[str, dict[Counter, Counter]] = collections.defaultdict(dict)
        self.levels = functools.cache(self._levels)
        self.amounts = functools.cache(functools.partial(amounts_of, self._config))
        # For each reservation, the counters that it takes from, as they will stand when it starts.
        self._at_start: dict[AdvanceReservation, dict[Counter, Counter]] = {}
        self._global_level = self._host_level(GLOBAL)
        self._binding_rules = binding.Rules(self._config.cluster)
        self._bound_topologies = {state.listed_name(host): own for host, own in state.bound_topologies.items()}
        self._count_bound_cores()
        self._count_reservations()
        self._count_running_jobs(kinds.likeness_for(Request("")).examples)

    def _levels(self, queue: str, host: str) -> tuple[Level, Level, Level]:
        table = self._config.instance(queue, host)
        configured = {"slots": table.get("slots", "0")} | complex_values(table)
        limits = {name: table[name] for name in table.keys() & self._config.complexes.keys()}
        limits |= {"qname": queue, "hostname": host}
        limits.pop("slots", None)
        return self._global_level, self._host_level(host), Level(f"in {queue}@{host}", table, configured, limits)

    def _host_level(self, host: str) -> Level:
        table, loads = self._state.host_table(host), self._loads(host)
        place = "in the cluster" if host == GLOBAL else f"on {host}"
        return Level(place, table, complex_values(table), loads)

    def charges(self, request: Request, pe: str, queue: str, host: str) -> tuple[Charge, ...]:
        """For a job that would start now."""
        charges = [*self._capacity_charges(request, pe, queue, host), *self._quota_charges(request, pe, queue, host)]
        reserved = self._reserved(charges, self._state.epoch_s + self._duration_s(request))
        reported, bound = self._reported_charges(request, queue, host), self._binding_charges(request, queue, host)
        return (*charges, *reserved, *reported, *bound)

    def shared_charges(self, request: Request, pe: str) -> list[Charge]:
        """Those that it pays wherever it runs. A quota is among them if no rule of its set turns on the place."""
        if not (instance := next(iter(self._state.listing.queues), None)):
            return []
        place = request, pe, instance.queue, instance.host
        charges = (
            *_readable(self._capacity_charges(*place)),
            *_readable(self._quota_charges(*place, self._wide_quotas)),
        )
        return [charge for charge in charges if charge.counter.shared]

    @functools.cached_property
    def _wide_quotas(self) -> _QuotaSets:
        def is_wide(rule: QuotaRule) -> bool:
            return rule.filters.keys().isdisjoint(("hosts", "queues")) and "$" not in "".join(rule.limits.values())

        return [rules for rules in self._config.quota_sets if all(map(is_wide, rules))]

    def moved(self, charges: Iterable[Charge], example: str, host: str) -> tuple[Charge, ...]:
        """From a like host to this one. The label of a counter that is not shared ends with its host."""
        return tuple(
            [c if c.counter.shared else Charge(self._moved(c.counter, example, host), c.amount, c.per) for c in charges]
        )

    def as_measured(self, charges: Iterable[Charge], host: str) -> tuple[Charge, ...]:
        """With what this host reports, in place of what a like one does."""
        own = self._measured_counter
        return tuple(
            [Charge(own(c.counter.resource, host), c.amount, c.per) if c.counter.is_measured else c for c in charges]
        )

    def _counter_of_load(self, name: str, host: str) -> Counter:
        return Counter(f"{name} reported on {host}", self._measured[name][host], resource=name, is_measured=True)

    def _moved(self, counter: Counter, example: str, host: str) -> Counter:
        if counter.is_measured:
            return self._measured_counter(counter.resource, host)
        label = counter.label.removesuffix(example) + host
        return self._counters.get(label) or self._counter(label, counter.capacity, resource=counter.resource)

    def on_empty_hosts(self, charges: Iterable[Charge], example: str) -> tuple[Charge, ...]:
        """From a host to all the like ones that run no job."""

        def unused(counter: Counter) -> Counter:
            if counter.is_measured:  # left to `as_measured`
                return counter
            label = counter.label.removesuffix(example) + ANY_NODE
            blank = Counter(label, counter.capacity, resource=counter.resource)
            return self._unused_counters.setdefault((label, counter.capacity), blank)

        return tuple(c if c.counter.shared else Charge(unused(c.counter), c.amount, c.per) for c in charges)

    def used_on(self, host: str) -> Hashable:
        """Equal for like hosts whose jobs take as much of everything."""
        return frozenset([(counter.label.removesuffix(host), counter.used) for counter in self._used_on[host].values()])

    def _reported_charges(self, request: Request, queue: str, host: str) -> Iterator[Charge]:
        """A consumable that is also measured, such as free licences. Running jobs show in the measurement already."""
        amounts = self.amounts(request)
        for depth, level in enumerate(self.levels(queue, host)[:2]):
            for name in level.configured.keys() & level.reported.keys() & amounts.keys():
                complex_ = self._config.complexes[name]
                if amounts[name] and depth and host in self._measured.get(name, ()):
                    yield Charge(self._measured_counter(name, host), amounts[name], _PER[complex_.consumable])
                elif amounts[name] and complex_.relop == "<=":
                    free = values.number(level.reported[name])
                    counter = self._counter(f"{name} reported {level.place}", free, shared=depth == 0)
                    yield Charge(counter, amounts[name], _PER[complex_.consumable])

    def _binding_charges(self, request: Request, queue: str, host: str) -> Iterator[Charge]:
        asked, rules = binding.requested(request.binding), self._binding_rules
        if not asked or not rules.is_enabled:
            return
        topology = self.levels(queue, host)[1].reported.get(binding.TOPOLOGY, "NONE")
        if topology == "NONE":
            if rules.needs_topology:
                raise ValueError("the host reports no cores to bind")
            return
        per = Per.NODE if asked.is_per_host else Per.SLOT
        for unit, amount in binding.takes(asked, topology):
            label, _, usable = binding.pool(rules.usable(topology), unit, asked.core_kind)
            yield Charge(self._counter(f"{label} on {host}", usable, shared=False), amount, per)
        if asked.filter:
            left = binding.filtered(rules.usable(self._bound_topologies.get(host, topology)), asked.filter)
            label, _, free = binding.pool(left, binding.takes(asked, left)[0][0], asked.core_kind)
            counter = self._counter(f"{label} under {asked.filter} on {host}", free, shared=False)
            yield Charge(counter, asked.amount, per)

    def _count_bound_cores(self) -> None:
        for host, topology in self._bound_topologies.items():
            empty, now = (binding.pools(self._binding_rules.usable(own)) for own in (topology.upper(), topology))
            for (label, _, usable), (_, _, free) in zip(empty, now, strict=True):
                counter = self._counter(f"{label} on {host}", usable, shared=False)
                counter.used = usable - free
                self._used_on[host][counter] = counter

    def _counter(self, label: str, capacity: float, *, shared: bool = False, resource: str = "") -> Counter:
        if label not in self._counters:
            self._counters[label] = Counter(label, capacity, shared=shared, resource=resource)
        return self._counters[label]

    def _capacity_charges(self, request: Request, pe: str, queue: str, host: str) -> Iterator[Charge]:
        amounts = self.amounts(request)
        for depth, level in enumerate(self.levels(queue, host)):
            for name in level.configured.keys() & amounts.keys():
                label, complex_ = f"{name} {level.place}", self._config.complexes[name]
                if complex_.relop == "EXCL":
                    # An exclusive job takes all of a counter of which every other job takes a little.
                    counter = self._counter(label, UNLIMITED_SLOTS, shared=depth == 0)
                    whole = Charge(counter, UNLIMITED_SLOTS, Per.NODE if depth else Per.JOB)
                    # Once for the host, or a job's slave tasks would find it taken by their own master task.
                    little = Charge(counter, 1, Per.NODE if request.has_scoped_resources else Per.SLOT)
                    yield whole if amounts[name] else little
                elif amounts[name]:
                    capacity = values.number(level.configured[name])
                    counter = self._counter(label, capacity, shared=depth == 0, resource=name if depth == 1 else "")
                    yield Charge(counter, amounts[name], _PER[complex_.consumable])
        if pe in self._config.pes:
            capacity = values.number(self._config.pes[pe].get("slots", "0"))
            yield Charge(self._counter(f"slots of the parallel environment {pe}", capacity, shared=True), 1)

    def _quota_charges(
        self, request: Request, pe: str, queue: str, host: str, quota_sets: _QuotaSets | None = None
    ) -> Iterator[Charge]:
        amounts = self.amounts(request)
        host_level = self.levels(queue, host)[1]
        for rule, share in binding_rules(self._config, request, pe, queue, host, quota_sets):
            for name, written in rule.limits.items():
                if amounts.get(name):
                    capacity = limit_value(written, {**host_level.reported, **host_level.configured})
                    counter = self._counter(f"{name} under {share}", capacity, shared="hosts" not in rule.for_each)
                    yield Charge(counter, amounts[name], _PER[self._config.complexes[name].consumable])
        if max_jobs := values.count(self._config.scheduler.get("maxujobs", "")):
            yield Charge(self._counter(f"jobs of {request.owner} under maxujobs", max_jobs, shared=True), 1, Per.JOB)

    def _duration_s(self, request: Request) -> float:
        asked = [values.number_or_zero(value) for name, value in request.resources if name in ("h_rt", "s_rt")]
        default_s = values.number(self._config.scheduler.get("default_duration", "INFINITY"))
        return min(asked, default=default_s) + _DURATION_OFFSET_S

    def _reserved(self, charges: Sequence[Charge], end_epoch_s: float) -> Iterator[Charge]:
        """The same charges again, at the start of each reservation that the job would run into."""
        for reservation, counters in self._at_start.items():
            if reservation.start_epoch_s < end_epoch_s:
                yield from (c._replace(counter=counters[c.counter]) for c in charges if c.counter in counters)

    def _count_reservations(self) -> None:
        taken: dict[AdvanceReservation, list[tuple[Counter, float]]] = {}
        listed_name = self._state.listed_name
        for reservation in self._state.reservations:
            request, paid = Request("", resources=reservation.resources), set[object]()
            taken[reservation] = [
                (charge.counter, _due(charge, slots, host, reservation.id, paid))
                for queue, host, slots in reservation.granted
                for charge in _readable(self._capacity_charges(request, reservation.pe, queue, listed_name(host)))
            ]
        for reservation, own in taken.items():
            counters = self._at_start[reservation] = {
                counter: dataclasses.replace(
                    counter, label=f"{counter.label} (reservation {reservation.id})", resource=""
                )
                for counter, _ in own
            }
            for other, others in taken.items():
                if other.start_epoch_s <= reservation.start_epoch_s < other.end_epoch_s:
                    for counter, amount in others:
                        if counter in counters:
                            counters[counter].used += amount

    def _count_running_jobs(self, examples: Mapping[str, str]) -> None:
        @functools.cache
        def charges_at(request: Request, pe: str, queue: str, host: str) -> list[Charge]:
            place = request, pe, queue, host
            return [*_readable(self._capacity_charges(*place)), *_readable(self._quota_charges(*place))]

        paid: set[object] = set()
        per_job_counters: dict[Counter, tuple[str, str]] = {}
        for entry, request, slots in self._running_tasks():
            host = entry.host
            if request.reservation:  # a reservation pays for its jobs
                continue
            example, used_here = examples.get(host, host), self._used_on[host]
            charges = charges_at(request, entry.granted_pe, entry.queue, example)
            if self._at_start:
                end_epoch_s = (entry.time_epoch_s or self._state.epoch_s) + self._duration_s(request)
                charges = [*charges, *self._reserved(charges, end_epoch_s)]
            for counter, amount, per in charges:
                own = counter if counter.shared else used_here.get(counter)
                if own is None:
                    own = used_here[counter] = counter if host == example else self._moved(counter, example, host)
                if per is _PER_SLOT:
                    own.used += amount * slots
                    continue
                own.used += _due(Charge(own, amount, per), slots, host, (entry.id, entry.tasks), paid)
                if per is Per.JOB and entry.granted_pe:
                    per_job_counters[own] = own.label.partition(" ")[0], host
        # Only a parallel job's master host pays a per-job consumable. The listing does not name it, but qhost knows.
        for counter, (name, host) in per_job_counters.items():
            remaining = self._state.report(host).remaining.get(name)
            if remaining and counter.label == f"{name} on {host}":
                counter.used = counter.capacity - values.number_or_zero(remaining)

    def _running_tasks(self) -> Iterator[tuple[JobEntry, Request, int]]:
        """With what each slot has asked for, and how many such slots there are."""
        complexes = self._config.complexes
        for entry in self._state.started:
            request = self._state.request_of(entry)
            if not request.has_scoped_resources:
                yield entry, request, entry.slots
                continue
            request, pe = scopes.as_booked(request, complexes), self._config.pes.get(entry.granted_pe, {})
            if has_master := self._state.holds_master_task(entry):
                yield entry, scopes.of_first_slot(request, pe, complexes), 1
            if slaves := entry.slots - has_master:
                is_free = has_master and scopes.frees_master_host(pe)
                yield entry, request if is_free else scopes.of_slaves(request), slaves


def amounts_of(config: Configuration, request: Request) -> dict[str, float]:
    """What the job takes of each consumable, defaults included."""
    asked = dict(request.resources) | {"slots": "1"}
    consumables = (complex_ for complex_ in config.complexes.values() if complex_.consumable in _PER)
    return {own.name: values.number_or_zero(asked.get(own.name, own.default)) for own in consumables}


def slot_needs(config: Configuration, request: Request) -> tuple[tuple[str, float], ...]:
    amounts = amounts_of(config, request).items()
    return tuple(
        (name, amount) for name, amount in amounts if amount > 0 and config.complexes[name].consumable == "YES"
    )


def _due(charge: Charge, slots: int, host: str, payer: object, paid: set[object]) -> float:
    if charge.per is Per.SLOT:
        return charge.amount * slots
    receipt = payer, charge.counter, host if charge.per is Per.NODE else ""
    if receipt in paid:
        return 0.0
    paid.add(receipt)
    return charge.amount


def _readable(charges: Iterable[Charge]) -> Iterator[Charge]:
    """A setting that we cannot read must cost only the jobs that it binds, and not all through one that runs."""
    with contextlib.suppress(ValueError):
        yield from charges


def binding_rules(
    config: Configuration, request: Request, pe: str, queue: str, host: str, quota_sets: _QuotaSets | None = None
) -> Iterator[tuple[QuotaRule, str]]:
    """The first matching rule of each set, with the name of the share that the job counts against."""
    facts = {"users": request.owner, "projects": request.project, "pes": pe, "queues": queue, "hosts": host}

    def names_it(kind: str, entry: str) -> bool:
        fact = facts.get(kind, "")
        if kind == "users" and entry.startswith("@"):
            return config.in_user_set(entry[1:], request.owner, request.group)
        if kind == "hosts" and entry.startswith("@"):
            return any(config.in_host_group(host, group) for group in fnmatch.filter(config.host_groups, entry))
        if kind == "hosts":
            return values.matches_host(entry, host)
        return bool(fact) and fnmatch.fnmatchcase(fact, entry)

    def passes(kind: str, scope: tuple[str, ...]) -> bool:
        wanted = [entry for entry in scope if not entry.startswith("!")]
        if any(names_it(kind, entry[1:]) for entry in scope if entry.startswith("!")):
            return False
        return not wanted or any(names_it(kind, entry) for entry in wanted)

    for rules in config.quota_sets if quota_sets is None else quota_sets:
        for rule in rules:
            if all(passes(kind, scope) for kind, scope in rule.filters.items()):
                share = " ".join(facts.get(kind, "") for kind in sorted(rule.for_each, reverse=True)).rstrip()
                yield rule, f"quota {rule.label}" + (f" for {share}" if share else "")
                break


def limit_value(written: str, host_values: Mapping[str, str]) -> float:
    """A number, or a sum of the host's values such as `$num_proc*2-1`."""
    if "$" not in written:
        return values.number(written)
    total = 0.0
    for sign, term in re.findall(r"([-+]?)([^-+]+)", written):
        product = -1.0 if sign == "-" else 1.0
        for factor in term.split("*"):
            product *= values.number(host_values.get(factor[1:], "0") if factor.startswith("$") else factor)
        total += product
    return total
