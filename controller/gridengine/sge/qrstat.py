"""Parses `qrstat -xml`: advance reservations. It only looks like XML: no value is escaped, and one tag has spaces."""

import re
import time
from dataclasses import dataclass

from controller.errors import GridnapError
from controller.gridengine.parsing import LAST_EPOCH_S, epoch_s, whole_number
from controller.gridengine.sge.qstat import split_instance
from controller.gridengine.unreadable import NO_ID, STRICT, Skipped

_HEAD = re.compile(rb"\s*(<\?xml[^>]*>\s*)?<qrstat\b[^>]*>")
_NAMES = re.compile(r"<(name|owner|group|account|message)>.*?</\1>")  # these can have no slash and no line break
_MAIL = re.compile(r'<mail\s+user=".*?"/>', re.DOTALL)
_RESOURCE = re.compile(r'<resource name="([^"]*)" type="(.*?)"/>', re.DOTALL)
_GRANTS = (
    re.compile(r'<granted_slots\s+queue_instance="([^"]*)"\s+slots="([^"]*)"'),
    re.compile(r"<exec_queue>.*?<queue_instance>(.*?)</queue_instance>.*?<slots>(.*?)</slots>", re.DOTALL),  # version 9
)


@dataclass(frozen=True, slots=True)
class AdvanceReservation:
    id: str
    start_epoch_s: float
    end_epoch_s: float
    # Only `qrstat -ar ID` gives these.
    granted: tuple[tuple[str, str, int], ...]  # queue, host, slots
    resources: tuple[tuple[str, str], ...]
    pe: str


def split_records(output: bytes) -> list[tuple[str, str]]:
    """The id and the text of each. A mail address can hold anything, even what looks like a further record."""
    head = _HEAD.match(output)
    if not head or not output.rstrip().endswith(b"/>" if head[0].endswith(b"/>") else b"</qrstat>"):
        raise GridnapError("the output of qrstat is cut short, or is not its XML")
    text = _MAIL.sub("", _NAMES.sub("", output.decode(errors="replace")))
    text = _RESOURCE.sub(lambda found: "<" + found[0][1:].replace("<", "%lt;"), text)
    records = (record.partition("<mail_list>")[0] for record in text.split("<ar_summary>")[1:])
    return [(_field(record, "id"), record) for record in records]


def parse_reservations(output: bytes, skipped: Skipped = STRICT) -> list[AdvanceReservation]:
    found = (parse_record(record, skipped) for _, record in split_records(output))
    return [reservation for reservation in found if reservation]


def parse_record(record: str, skipped: Skipped) -> AdvanceReservation | None:
    number = _field(record, "id")
    what = f"reservation {number if number.isdecimal() else NO_ID}"
    try:
        number = str(whole_number(number, "its id"))
        granted = tuple(
            (*split_instance(instance), whole_number(slots, "its slot count"))
            for grant in _GRANTS
            for instance, slots in grant.findall(record)
        )
        if len(granted) != len(re.findall(r"<granted_slots\b|<exec_queue>", record)):
            raise GridnapError("its list of queues is garbled")
    except GridnapError as error:
        skipped.anywhere(what, error)
        return None
    start, end = epoch_s(_field(record, "start_time")), epoch_s(_field(record, "end_time"))
    if start is None or end is None:
        skipped.record(what, "its start or end is no time", "its nodes are kept awake for it")
    resources = tuple((name, value.replace("%lt;", "<")) for name, value in _RESOURCE.findall(record))
    pe = _field(record, "parallel_environment")
    return AdvanceReservation(number, start or time.time(), end or LAST_EPOCH_S, granted, resources, pe)


def _field(record: str, tag: str) -> str:
    found = re.search(f"<{tag}>(.*?)</{tag}>", record)
    return found[1].strip() if found else ""
