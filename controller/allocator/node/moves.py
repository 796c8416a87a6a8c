"""The one table of the moves between a node's states. Any other raises. docs/architecture.md draws it."""

from typing import NamedTuple

from controller.allocator.node.states import (
    Asleep,
    Booting,
    CheckingVetoes,
    Drained,
    Draining,
    Emptying,
    EnteringStandby,
    PowerCycling,
    PoweringOff,
    PreparingWake,
    Reopening,
    Repairing,
    State,
    Up,
    VerifyingEmpty,
    WakeFailed,
)


class Move(NamedTuple):
    when: str
    event: str = ""  # in the log, if it is worth an entry


MOVES: dict[type[State], dict[type[State], Move]] = {
    Up: {
        CheckingVetoes: Move("idle, or ordered off"),
        Emptying: Move("new jobs fit on other nodes", "pack"),
        Asleep: Move("our mark is on it", "adopt"),
        PreparingWake: Move("down, and wanted", "wake"),
        Reopening: Move("kept for a wide job, or a stale mark"),
        Repairing: Move("it fails"),
        Drained: Move("maintenance, or a limit", "cordon"),
    },
    Emptying: {
        CheckingVetoes: Move("idle, or ordered off"),
        Reopening: Move("its room is needed"),
        Asleep: Move("silent after a restart", "adopt"),
        Drained: Move("maintenance, or a limit", "cordon"),
    },
    CheckingVetoes: {
        Draining: Move("no veto", "close"),
        Up: Move("a veto, or a job"),
        Reopening: Move("the same, if it was emptying"),
    },
    Draining: {VerifyingEmpty: Move("closed"), Reopening: Move("the close failed", "roll-back")},
    VerifyingEmpty: {
        PoweringOff: Move("empty", "halt"),
        EnteringStandby: Move("empty (OAR, Slurm)"),
        Reopening: Move("needed after all", "roll-back"),
        Drained: Move("must stay on and closed", "cordon"),
    },
    EnteringStandby: {
        PoweringOff: Move("in standby, and empty", "halt"),
        Asleep: Move("off already", "asleep"),
        Booting: Move("needed after all", "roll-back"),
    },
    PoweringOff: {
        Asleep: Move("seen off", "asleep"),
        Booting: Move("still on", "halt-failed"),
        EnteringStandby: Move("a veto (Slurm)", "still-on"),
    },
    Asleep: {
        PreparingWake: Move("wanted", "wake"),
        Booting: Move("switched on by hand", "came-back"),
        Reopening: Move("switched on and opened by hand"),
        EnteringStandby: Move("never went off (Slurm)", "still-on"),
    },
    PreparingWake: {Booting: Move("guarded"), Asleep: Move("disabled, or paused", "wake-cancelled")},
    Booting: {
        Reopening: Move("answers, and healthy"),
        Drained: Move("up, but must stay closed", "cordon"),
        WakeFailed: Move("past its deadline", "wake-failed"),
        Asleep: Move("disabled", "wake-cancelled"),
        EnteringStandby: Move("never went off (Slurm)", "still-on"),
    },
    Reopening: {Up: Move("open", "opened")},
    WakeFailed: {
        PreparingWake: Move("tried again", "wake"),
        Booting: Move("came up late", "came-back"),
        Reopening: Move("switched on and opened by hand"),
    },
    Repairing: {Up: Move("examined"), Drained: Move("hung", "cordon")},
    Drained: {
        Reopening: Move("its cause is over"),
        VerifyingEmpty: Move("a limit wants it off"),
        PowerCycling: Move("hung, and empty"),
        PreparingWake: Move("off, and wanted", "wake"),
    },
    PowerCycling: {Drained: Move("seen off, or given up")},
}
