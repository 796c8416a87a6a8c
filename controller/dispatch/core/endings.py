"""What the start and the end of a run mean for its command."""

from controller.clock import format_duration
from controller.dispatch.core.board import Board, Run
from controller.dispatch.core.graph import FAILED_STATES, PENDING, RUNNING, note_seconds
from controller.dispatch.core.pools import want_of
from controller.dispatch.core.records import CommandState
from controller.model.launching import SKIP_STATUS

MOST_BEST_EFFORT_KILLS, MOST_LOST_PILOTS = 100, 5  # then each counts as a failure
MOST_LOGS = 20
_KILLED, _TERMINATED = 128 + 9, 128 + 15


def note_start(board: Board, run: Run) -> None:
    record = run.record
    if record.stage != "running":
        record.stage, record.started_epoch_s = "running", board.epoch_s
        run.changed_at = board.active[run.graph].moved_at = board.now
        board.save_run(run)
        if record.command:
            command = run.graph.commands[record.command]
            if (record.number, record.cluster) not in command.logs:
                command.logs = (*command.logs, (record.number, record.cluster))[-MOST_LOGS:]
            board.set_state(run.graph, record.command, RUNNING)


def conclude(board: Board, run: Run) -> None:
    board.active[run.graph].moved_at = board.now
    board.drop_run(run)
    if (number := run.record.command) is None:
        _conclude_pilot(board, run)
        return
    command, trace = run.graph.commands[number], run.trace
    if trace.has_started:
        command.host, command.exit_status, command.seconds = trace.host, trace.exit_status, trace.seconds
    else:
        command.logs = tuple(log for log in command.logs if log[0] != run.record.number)
    state, note = _verdict(run)
    after_s = 0.0
    if state is CommandState.DONE:
        note_seconds(run.task, trace.seconds)
    elif state is PENDING and note:
        command.kills += 1
        most = MOST_BEST_EFFORT_KILLS if run.task.spec.best_effort else MOST_LOST_PILOTS
        state, note = (state, note) if command.kills <= most else (CommandState.ERROR, f"{note} {command.kills} times")
    if state in FAILED_STATES:
        command.failures += 1
        if command.failures < run.task.spec.max_attempts:
            state, after_s = PENDING, board.settings.dispatch.retry_after_s
            note = f"attempt {command.failures} of {run.task.spec.max_attempts} failed: {note}"
    board.set_state(run.graph, number, state, note, after_s)


def _verdict(run: Run) -> tuple[CommandState, str]:
    """Pending with a note is a kill that uses up no attempt."""
    record, trace, task = run.record, run.trace, run.task.spec
    if trace.ending == "exit" and trace.exit_status == 0:
        return CommandState.DONE, ""
    if record.doom == "skip" or (trace.exit_status == SKIP_STATUS and run.graph.spec.kind == "sweep"):
        return CommandState.SKIPPED, "" if record.doom else f"it exited with {SKIP_STATUS}"
    if record.doom == "cancel":
        return CommandState.CANCELED, ""
    if record.doom == "redo":
        return PENDING, ""
    if run.look_error and not trace.ending:
        return CommandState.ERROR, f"its job has gone, and the spool cannot be read: {run.look_error}"
    if not trace.has_started:
        return _unstarted_verdict(run)
    if trace.ending == "timeout" and record.command:
        return (
            CommandState.TIMEOUT,
            f"it outlasted its timeout of {format_duration(run.graph.command(record.command).timeout_s)}",
        )
    # An engine may signal the command before the script round it, which then sees only an exit.
    signalled = (_KILLED, _TERMINATED) if task.best_effort else (_TERMINATED,) if record.in_pilot else ()
    if trace.ending == "exit" and trace.exit_status not in signalled:
        return CommandState.ERROR, f"it exited with {trace.exit_status}"
    if task.best_effort or record.in_pilot:
        return PENDING, "the engine has killed it" if task.best_effort else "its pilot was lost"
    return CommandState.ERROR, "its job was ended from outside: by a person, its walltime, or the loss of its node"


def _unstarted_verdict(run: Run) -> tuple[CommandState, str]:
    record = run.record
    if record.doom == "fail":
        return CommandState.ERROR, f"the engine could not start job {record.job_id}, and left it in an error state"
    if record.doom or record.in_pilot or not record.job_id:
        return PENDING, ""
    if record.stage == "running":
        unseen = f"job {record.job_id} started and left no trace; does its node share the spool?"
        return (PENDING, "the engine has killed it") if run.task.spec.best_effort else (CommandState.ERROR, unseen)
    gone = f"job {record.job_id} has gone without a trace: someone deleted it, or its node does not share the spool"
    return CommandState.CANCELED, gone


def _conclude_pilot(board: Board, pilot: Run) -> None:
    trace, record = pilot.trace, pilot.record
    if orphan := pilot.working_on:
        orphan.missed = pilot.missed or (board.now, board.now)
    if (
        record.doom in ("", "fail")
        and record.job_id
        and (trace.ending == "fenced" or (trace.ending == "exit" and trace.exit_status))
    ):
        how = f"exited with {trace.exit_status}" if trace.has_started else "never started"
        hint = "its node needs python3, the spool, and a way to dispatch.pilot_listen"
        board.set_back((pilot.graph, record.pool, want_of(pilot.task.spec)), f"a pilot {how}; {hint}")
