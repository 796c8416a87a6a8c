"""Parses `qrstat -xml`: advance reservations."""

from dataclasses import dataclass

from controller.errors import GridnapError
from controller.gridengine.parsing import epoch_s, whole_number
from controller.gridengine.sge import documents
from controller.gridengine.sge.documents import text
from controller.gridengine.sge.qstat import split_instance


@dataclass(frozen=True, slots=True)
class AdvanceReservation:
    id: str
    start_epoch_s: float
    end_epoch_s: float
    # Only `qrstat -ar ID` gives these.
    granted: tuple[tuple[str, str, int], ...]  # queue, host, slots
    resources: tuple[tuple[str, str], ...]
    pe: str


def parse_reservations(output: bytes) -> list[AdvanceReservation]:
    reservations = []
    for element in documents.parse(output, "qrstat").iterfind("ar_summary"):
        number = str(whole_number(text(element, "id"), "a reservation's id"))
        start, end = epoch_s(text(element, "start_time")), epoch_s(text(element, "end_time"))
        if start is None or end is None:
            raise GridnapError(f"advance reservation {number} has no readable start or end")
        granted = tuple(
            (*split_instance(part.get("queue_instance", "")), whole_number(part.get("slots", ""), "reserved slots"))
            for part in element.iter("granted_slots")
        )
        resources = tuple((part.get("name", ""), part.get("type", "")) for part in element.iter("resource"))
        pe = text(element, "granted_parallel_environment/parallel_environment")
        reservations.append(AdvanceReservation(number, start, end, granted, resources, pe))
    return reservations
