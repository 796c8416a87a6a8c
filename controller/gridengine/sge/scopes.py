"""What a parallel job asks for its master task and its slave tasks apart (`-scope` and `-par`, from version 9)."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controller.gridengine.sge import values
from controller.gridengine.sge.qconf import Complex, Table
from controller.gridengine.sge.qstat import Request


class Spread(NamedTuple):
    slots: int
    slots_per_host: int | None  # None: any share
    master_host_slots: int = 0  # if that host has a share of its own
    can_grow: bool = False


def rules(request: Request, pe: Table) -> tuple[str, str]:
    """The allocation rules for the master task's host and for the others."""
    rule = request.allocation_rule or pe.get("allocation_rule", "")
    return request.master_allocation_rule or rule, request.slave_allocation_rule or rule


def spreads(request: Request, pe: Table, *, binds_slots: bool) -> Iterator[Spread]:
    """For the smallest size that the allocation rules allow: a larger one is never easier to place."""
    master_rule, slave_rule = rules(request, pe)
    # The scheduler makes no second round for a job that binds each slot, nor for the master task's rule alone.
    if master_rule == "$round_robin" and (binds_slots or slave_rule != master_rule):
        master_rule = "1"
    if slave_rule == "$round_robin" and binds_slots:
        slave_rule = "1"
    per_host, on_master_host = values.count(slave_rule), 0
    if request.master_allocation_rule or request.slave_allocation_rule:
        on_master_host = values.count(master_rule) or 1
    step = per_host or 1
    spans = (span[max(-((span.start - on_master_host) // span.step), 0) :] for span in request.pe_slots)
    sizes = [size for span in spans for size in span[:step] if (size - on_master_host) % step == 0]
    if not (size := min(sizes, default=0)):
        return
    if master_rule == "$pe_slots" or size == on_master_host:
        yield Spread(size, size, can_grow=not on_master_host)
    elif slave_rule == "$pe_slots":
        yield Spread(size, size - on_master_host, on_master_host)
    elif not per_host and not values.count(master_rule):
        yield Spread(size, None, can_grow=True)
    else:
        yield Spread(size, per_host or None, on_master_host)
        if master_rule == "$fill_up":
            yield Spread(size, size)


def frees_master_host(pe: Table) -> bool:
    """Slave tasks beside the master task need nothing of what was asked for slaves."""
    return pe.get("ign_sreq_on_mhost", "").upper() == "TRUE"


def of_slaves(request: Request) -> Request:
    return request._replace(resources=request.resources + request.slave_resources)


def of_master(request: Request) -> Request:
    return request._replace(resources=request.resources + request.master_resources)


def of_first_slot(request: Request, pe: Table, complexes: Mapping[str, Complex]) -> Request:
    """Unless the job is its own first task, a slave task has that slot and the master task comes on top."""
    asked = dict(of_master(request).resources)
    has_slave = pe.get("job_is_first_task", "").upper() == "FALSE"
    for name, value in () if frees_master_host(pe) else request.slave_resources:
        if (complex_ := complexes.get(name)) and (has_slave or complex_.relop == "EXCL"):
            asked[name] = repr(values.number_or_zero(asked.get(name, "0")) + values.number_or_zero(value))
    return request._replace(resources=tuple(asked.items()))


def as_booked(request: Request, complexes: Mapping[str, Complex]) -> Request:
    """Of a consumable that has a default, the engine books the default whatever a scope has asked for."""

    def booked(resources: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        known = ((complexes[name], value) for name, value in resources if name in complexes)
        return tuple((own.name, value) for own, value in known if not values.number_or_zero(own.default))

    return request._replace(
        master_resources=booked(request.master_resources), slave_resources=booked(request.slave_resources)
    )
