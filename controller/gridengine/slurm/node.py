"""What a node's states and reason mean.

The reason alone tells who closed it. Slurm loses a sleeper's reason, so the comment has a copy.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from controller.model.snapshot import Standby

MARK = "gridnap"  # a sleeper's comment
SLEEP_REASON = f"{MARK}: closed to jobs; see gridnap why"
EXCLUDED_REASON = f"{MARK}: not to be woken; see gridnap why"
OUR_REASONS = (SLEEP_REASON, EXCLUDED_REASON)  # matched whole, since an admin's may begin as they do
WOKEN_REASON = f"woken by {MARK}"
RETIRED_REASON = "retired while off"  # the admin's own from then on
WITH_REASON = frozenset({"DRAIN", "DOWN"})

_TIMED_OUT = "ResumeTimeout reached"
_OVERWRITING_REASONS = (_TIMED_OUT, "Node unexpectedly rebooted")  # Slurm writes these over an admin's
_OWN_REASONS_OF_SLURM = (*_OVERWRITING_REASONS, "Not responding")
_JOINED_BY = " : "
_PUT_BACK = f"; put back by {MARK}"
_OFF = frozenset({"POWERING_DOWN", "POWERED_DOWN", "POWERING_UP"})
_COPY = f"{MARK} keeps the reason: "  # in place of our comment, or after an admin's

_POWER_FLAGS = {"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN", "POWER_UP", "POWERING_UP"}
BUSY_STATES = {"ALLOCATED", "MIXED", "COMPLETING"}
_DISABLING_FLAGS = {
    "EXTERNAL": "it is an external node, with no slurmd",
    "FAIL": "an admin has set it to fail",
    "FUTURE": "it is not in service yet",
    "MAINTENANCE": "it is reserved for maintenance",
    "REBOOT_REQUESTED": "an admin has asked for its reboot",
    "REBOOT_ISSUED": "an admin has asked for its reboot",
    "INVALID_REG": "Slurm has refused its registration",
}
KNOWN_STATES = {*_POWER_FLAGS, *BUSY_STATES, *_DISABLING_FLAGS, "IDLE", "DOWN", "UNKNOWN", "DRAIN", "NOT_RESPONDING"}
KNOWN_STATES |= {"RESERVED", "PLANNED", "BLOCKED", "CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}
SLOW_READING_S = 30.0


@dataclass(frozen=True, slots=True)
class ListedNode:
    name: str
    states: frozenset[str]  # the base state and its flags
    cpus: int
    cpus_used: int
    reason: str = ""
    comment: str = ""
    address: str = ""
    host_name: str = ""
    port: int | None = None
    load: float | None = None
    partitions: tuple[str, ...] = ()
    memory_mb: int = 0
    memory_used_mb: int = 0
    features: tuple[str, ...] = ()
    gres: str = ""
    suspend_time: str = ""  # shown from 26.05
    boot_epoch_s: float | None = dataclasses.field(default=None, compare=False)
    is_in_doubt: bool = False  # Slurm's own reason may have replaced an admin's

    def with_one_reason(self) -> Self:
        """Newer releases add their reason to a node's old one. This gives the one that older releases would show."""
        parts = self.reason.split(_JOINED_BY)
        added = list(itertools.takewhile(_OWN_REASONS_OF_SLURM.__contains__, reversed(parts[1:])))
        first = _JOINED_BY.join(parts[: len(parts) - len(added)])
        has_lost_its_drain = _TIMED_OUT in added and self.comment.endswith(_COPY + first)
        if not (added and (_is_machine_made(first) or has_lost_its_drain)):
            return self
        if "DOWN" not in self.states or ("DRAIN" in self.states and first in OUR_REASONS):
            return dataclasses.replace(self, reason=first)
        return dataclasses.replace(self, reason=next(own for own in _OWN_REASONS_OF_SLURM if own in (first, *added)))

    def standby(self) -> Standby:
        states = self.states
        # A job is given its nodes before they are set powering up. A boot in between is "unexpected", and kills it.
        if states & {"POWERING_DOWN", "POWERED_DOWN"}:
            return Standby.PARKED
        if "POWERING_UP" in states:
            return Standby.CALLED
        return Standby.PENDING if "POWER_DOWN" in states else Standby.NO

    def is_our_drain(self) -> bool:
        """An admin who drains the node after us replaces our reason."""
        return "DRAIN" in self.states and self.reason in OUR_REASONS

    def is_only_drained(self) -> bool:
        """By an admin, whose reason lets us put the drain back when Slurm clears it."""
        is_admins = "DRAIN" in self.states and bool(self.reason) and not _is_machine_made(self.reason)
        return is_admins and self.states <= KNOWN_STATES - {"DOWN", *_DISABLING_FLAGS}

    def is_dropped(self) -> bool:
        """Slurm may keep a reason that the node had already."""
        is_down = "DOWN" in self.states and self.states <= KNOWN_STATES and not self.is_in_doubt
        return is_down and _is_machine_made(self.reason) and ("DRAIN" not in self.states or self.is_our_drain())

    def has_missed_its_boot(self) -> bool:
        return "DOWN" in self.states and self.reason.rpartition(_JOINED_BY)[2] == _TIMED_OUT

    def has_lost_a_drain(self) -> bool:
        """As it begins our power-down, Slurm clears any drain, but not its reason."""
        is_going_off = self.standby() is Standby.PARKED and not self.states & {"DRAIN", "DOWN"}
        return is_going_off and bool(self.reason) and not _is_machine_made(self.reason)

    def why_disabled(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        if "DRAIN" in self.states and not self.is_our_drain():
            if not self.reason or _is_machine_made(self.reason):
                lost = f"it is drained, and Slurm has lost the reason, which told by whom{reason}"
                return f"{lost}; State=RESUME opens it"
            return f"someone else has drained it{reason}"
        if self.is_in_doubt:
            return (
                f"it is down{reason}, and gridnap did not see whether an admin had closed it before Slurm wrote that "
                f"reason; if nobody had, run `scontrol update NodeName={self.name} State=RESUME`"
            )
        if "DOWN" in self.states and not self.is_dropped():
            return f"someone else has set it down{reason}"
        return next((said for flag, said in _DISABLING_FLAGS.items() if flag in self.states), "")

    def has_our_text(self) -> bool:
        return self.comment == MARK or _COPY in self.comment or self.reason in OUR_REASONS

    def as_meant(self) -> Self:
        """Without the copy, and with what Slurm has lost."""
        comment, has_copy, copy = self.comment.partition(_COPY)
        if not has_copy:
            return self
        node = dataclasses.replace(self, comment=comment.removesuffix(" ") or MARK)
        # A boot by hand replaces the reason, and ResumeTimeout clears a drain too.
        # A RESUME just before would look the same, so the reason says what we did.
        if "DOWN" in node.states and node.reason in _OWN_REASONS_OF_SLURM and not _is_machine_made(copy):
            states = node.states | {"DRAIN"} if node.reason == _TIMED_OUT else node.states
            return dataclasses.replace(node, states=states, reason=copy.removesuffix(_PUT_BACK) + _PUT_BACK)
        # Slurm neither drains a node nor sets it down without a reason, so one that has none has lost it.
        return dataclasses.replace(node, reason=copy) if node.states & WITH_REASON and not node.reason else node

    def comment_with_copy(self) -> str:
        return ("" if self.comment in ("", MARK) else f"{self.comment} ") + _COPY + self.reason

    def corrections(self) -> list[str]:
        """For `scontrol update`: they put back what is lost, and keep the copy for just as long as it is needed."""
        node, settings = self.as_meant(), []
        if node.states != self.states:
            settings.append("State=DRAIN")
        if node.reason != self.reason:
            settings.append(f"Reason={node.reason}")
        is_at_risk = "POWER_UP" in node.states or (node.states & _OFF and not _is_machine_made(node.reason))
        comment = node.comment_with_copy() if is_at_risk and node.reason and node.states & WITH_REASON else node.comment
        return settings if comment == self.comment else [*settings, f"Comment={comment}"]


def _is_machine_made(reason: str) -> bool:
    return reason in (*_OWN_REASONS_OF_SLURM, *OUR_REASONS, WOKEN_REASON)


class Doubts:
    """Tells a node that Slurm alone has set down from one whose admin's reason it may have overwritten.

    Kept only in memory: whatever an earlier daemon saw, an admin may have closed the node since.
    """

    def __init__(self, poll_s: float) -> None:
        self._longest_gap_s = 2 * poll_s + SLOW_READING_S
        self._unclosed: dict[str, tuple[float, str]] = {}  # by no admin when last listed: that time, and the reason

    def judge(self, shown: ListedNode, now_s: float) -> ListedNode:
        if "DOWN" not in shown.states or shown.as_meant().reason not in _OVERWRITING_REASONS:
            return shown
        seen = self._unclosed.get(shown.name)
        is_watched = seen and (now_s - seen[0] <= self._longest_gap_s or seen[1] == shown.reason)
        return shown if is_watched else dataclasses.replace(shown, is_in_doubt=True)

    def follow(self, listing: Iterable[ListedNode], now_s: float) -> list[ListedNode]:
        """Judges a whole reading, and remembers it."""
        nodes = [self.judge(shown, now_s) for shown in listing]
        for node in nodes:
            if node.states & WITH_REASON and node.as_meant().why_disabled():
                self._unclosed.pop(node.name, None)
            else:
                self._unclosed[node.name] = now_s, node.reason if "DOWN" in node.states else ""
        return nodes
