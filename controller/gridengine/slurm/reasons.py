"""A node's reason alone tells who closed it. Slurm loses a sleeper's reason, so the comment has a copy."""

import dataclasses

from controller.gridengine.slurm.records import ListedNode

MARK = "gridnap"  # a sleeper's comment
SLEEP_REASON = f"{MARK}: closed to jobs; see gridnap why"
SHELVED_REASON = f"{MARK}: not to be woken; see gridnap why"
OUR_REASONS = (SLEEP_REASON, SHELVED_REASON)  # matched whole, since an admin's may begin as they do
WOKEN_REASON = f"woken by {MARK}"
WITH_REASON = frozenset({"DRAIN", "DOWN"})

_TIMED_OUT = "ResumeTimeout reached"
OVERWRITING_REASONS = (_TIMED_OUT, "Node unexpectedly rebooted")  # Slurm writes these over an admin's
_OWN_REASONS_OF_SLURM = (*OVERWRITING_REASONS, "Not responding")
_PUT_BACK = f"; put back by {MARK}"
_OFF = frozenset({"POWERING_DOWN", "POWERED_DOWN", "POWERING_UP"})
_COPY = f"{MARK} keeps the reason: "  # in place of our comment, or after an admin's


def is_machine_made(reason: str) -> bool:
    return reason in (*_OWN_REASONS_OF_SLURM, *OUR_REASONS, WOKEN_REASON)


def bears_our_words(shown: ListedNode) -> bool:
    return shown.comment == MARK or _COPY in shown.comment or shown.reason in OUR_REASONS


def as_meant(shown: ListedNode) -> ListedNode:
    """Without the copy, and with what Slurm has lost."""
    comment, has_copy, copy = shown.comment.partition(_COPY)
    if not has_copy:
        return shown
    node = dataclasses.replace(shown, comment=comment.removesuffix(" ") or MARK)
    # A boot by hand replaces the reason, and ResumeTimeout clears a drain too.
    # A RESUME just before would look the same, so the reason says what we did.
    if "DOWN" in node.states and node.reason in _OWN_REASONS_OF_SLURM and not is_machine_made(copy):
        states = node.states | {"DRAIN"} if node.reason == _TIMED_OUT else node.states
        return dataclasses.replace(node, states=states, reason=copy.removesuffix(_PUT_BACK) + _PUT_BACK)
    # Slurm neither drains a node nor sets it down without a reason, so one that has none has lost it.
    return dataclasses.replace(node, reason=copy) if node.states & WITH_REASON and not node.reason else node


def comment_with_copy(node: ListedNode) -> str:
    return ("" if node.comment in ("", MARK) else f"{node.comment} ") + _COPY + node.reason


def corrections(shown: ListedNode) -> list[str]:
    """For `scontrol update`: they put back what is lost, and keep the copy for just as long as it is needed."""
    node, settings = as_meant(shown), []
    if node.states != shown.states:
        settings.append("State=DRAIN")
    if node.reason != shown.reason:
        settings.append(f"Reason={node.reason}")
    is_at_risk = "POWER_UP" in node.states or (node.states & _OFF and not is_machine_made(node.reason))
    comment = comment_with_copy(node) if is_at_risk and node.reason and node.states & WITH_REASON else node.comment
    return settings if comment == shown.comment else [*settings, f"Comment={comment}"]
