"""The kinds of entry in the event log, by their `action`."""

TROUBLE_ENDINGS = ("-error", "-failed")
TROUBLES = ("quarantine", "common-fault", "limit-tripped")
SWITCHINGS = ("wake", "came-back", "opened", "pack", "wake-cancelled", "wake-failed", "halt", "asleep", "halt-failed")
REPAIRS = ("repair", "repaired", "repair-error", "repair-failed", "quarantine")
ORDER_BEGINNINGS = ("order-", "token-", "graph-", "pause", "resume", "release")


def is_trouble(action: str) -> bool:
    return action.endswith(TROUBLE_ENDINGS) or action in TROUBLES
