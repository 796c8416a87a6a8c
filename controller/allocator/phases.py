"""The one table of a node's phases and the moves between them."""

from enum import StrEnum


class Phase(StrEnum):
    UP = "up"  # not ours: it works, idles, or is someone else's business
    VETTING = "vetting"  # asking whether anything on it objects to a sleep
    CLOSING = "closing"
    CHECKING = "checking"  # the second look, after the gates closed
    PARKING = "parking"  # going into the engine's standby, where it has one
    HALTING = "halting"
    ASLEEP = "asleep"
    GUARDING = "guarding"  # making sure of our close, or announcing the boot to the engine
    WAKING = "waking"
    OPENING = "opening"  # at once, or with the other nodes of its job
    LOST = "lost"  # its wake failed
    REPAIRING = "repairing"  # open, but failing: being examined, or given a remedy
    CORDONED = "cordoned"  # closed by us while it runs


class Move(StrEnum):
    VET = "vet"
    KEEP = "keep"
    CLOSE = "close"
    CHECK = "check"
    ROLL_BACK = "roll-back"
    PARK = "park"
    PARK_AGAIN = "still-on"
    HALT = "halt"
    FALL_ASLEEP = "asleep"
    FAIL_TO_HALT = "halt-failed"
    CALL_OFF_HALT = "veto"
    ADOPT = "adopt"
    WAKE = "wake"
    CANCEL_WAKE = "wake-cancelled"
    SIGNAL = "signal"
    COME_BACK = "came-back"
    OPEN = "open"
    FAIL_TO_WAKE = "wake-failed"
    FINISH = "opened"
    REPAIR = "examine"
    END_REPAIR = "examined"
    CORDON = "cordon"
    KEEP_FOR_JOB = "keep-for-job"


MOVES: dict[tuple[Phase, Move], Phase] = {
    (Phase.UP, Move.VET): Phase.VETTING,
    (Phase.UP, Move.ADOPT): Phase.ASLEEP,
    (Phase.UP, Move.WAKE): Phase.GUARDING,
    (Phase.UP, Move.OPEN): Phase.OPENING,
    (Phase.UP, Move.KEEP_FOR_JOB): Phase.OPENING,
    (Phase.VETTING, Move.KEEP): Phase.UP,
    (Phase.VETTING, Move.CLOSE): Phase.CLOSING,
    (Phase.CLOSING, Move.CHECK): Phase.CHECKING,
    (Phase.CLOSING, Move.ROLL_BACK): Phase.OPENING,
    (Phase.CHECKING, Move.HALT): Phase.HALTING,
    (Phase.CHECKING, Move.ROLL_BACK): Phase.OPENING,
    (Phase.CHECKING, Move.PARK): Phase.PARKING,
    (Phase.PARKING, Move.HALT): Phase.HALTING,
    (Phase.PARKING, Move.FALL_ASLEEP): Phase.ASLEEP,
    (Phase.PARKING, Move.ROLL_BACK): Phase.WAKING,
    (Phase.HALTING, Move.FALL_ASLEEP): Phase.ASLEEP,
    (Phase.HALTING, Move.FAIL_TO_HALT): Phase.WAKING,
    (Phase.HALTING, Move.CALL_OFF_HALT): Phase.WAKING,
    (Phase.HALTING, Move.PARK_AGAIN): Phase.PARKING,
    (Phase.ASLEEP, Move.WAKE): Phase.GUARDING,
    (Phase.ASLEEP, Move.COME_BACK): Phase.WAKING,
    (Phase.ASLEEP, Move.OPEN): Phase.OPENING,
    (Phase.ASLEEP, Move.PARK_AGAIN): Phase.PARKING,
    (Phase.GUARDING, Move.SIGNAL): Phase.WAKING,
    (Phase.GUARDING, Move.CANCEL_WAKE): Phase.ASLEEP,
    (Phase.WAKING, Move.CANCEL_WAKE): Phase.ASLEEP,
    (Phase.WAKING, Move.OPEN): Phase.OPENING,
    (Phase.WAKING, Move.FAIL_TO_WAKE): Phase.LOST,
    (Phase.WAKING, Move.PARK_AGAIN): Phase.PARKING,
    (Phase.OPENING, Move.FINISH): Phase.UP,
    (Phase.LOST, Move.WAKE): Phase.GUARDING,
    (Phase.LOST, Move.COME_BACK): Phase.WAKING,
    (Phase.LOST, Move.OPEN): Phase.OPENING,
    (Phase.UP, Move.REPAIR): Phase.REPAIRING,
    (Phase.REPAIRING, Move.END_REPAIR): Phase.UP,
    (Phase.UP, Move.CORDON): Phase.CORDONED,
    (Phase.CHECKING, Move.CORDON): Phase.CORDONED,
    (Phase.WAKING, Move.CORDON): Phase.CORDONED,
    (Phase.CORDONED, Move.CHECK): Phase.CHECKING,
    (Phase.CORDONED, Move.WAKE): Phase.GUARDING,
    (Phase.CORDONED, Move.OPEN): Phase.OPENING,
}

OPEN_PHASES = frozenset({Phase.UP, Phase.VETTING, Phase.REPAIRING})
DRAINING_PHASES = frozenset({Phase.CLOSING, Phase.CHECKING, Phase.PARKING})
SLEEPING_PHASES = frozenset({Phase.HALTING, Phase.ASLEEP})
WAKING_PHASES = frozenset({Phase.GUARDING, Phase.WAKING})
COMING_PHASES = WAKING_PHASES | {Phase.OPENING}
