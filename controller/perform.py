"""Carries one action out, on a real or a simulated cluster."""

from collections.abc import Callable

from controller.errors import GridnapError, NotYetError
from controller.gridengine.protocol import Engine
from controller.model.actions import (
    Action,
    CutOutlets,
    Drain,
    EnterStandby,
    ExcludeFromScheduling,
    Hook,
    KeepDisable,
    Lend,
    Login,
    Outcome,
    Power,
    Probe,
    ProbeResult,
    RequestPowerUp,
    RestartDaemon,
    Restore,
    RestoreSwitch,
    RetryReservations,
    SwitchOff,
    SwitchOn,
    UndoOldDisables,
    Undrain,
)
from controller.power.protocol import Hardware


def perform(action: Action, engine: Engine, hardware: Hardware, now: Callable[[], float]) -> Outcome:
    node = action.node
    try:
        match action:
            case Probe():
                probe_result = _look(action, engine, hardware)
                return Outcome(action, now(), probe_result=probe_result)
            case Drain():
                not_ours = (engine.drain_beside_admins if action.beside_admins else engine.drain)(node, action.queues)
                return Outcome(action, now(), not_ours=not_ours)
            case Undrain():
                engine.undrain(node, action.queues, keep_mark=action.keep_mark, job_waits=action.job_waits)
            case EnterStandby():
                engine.enter_standby(node, beside_admins=action.beside_admins)
            case RequestPowerUp():
                engine.request_power_up(node)
            case KeepDisable():
                engine.keep_disable(node)
            case ExcludeFromScheduling():
                if not engine.exclude_from_scheduling(node, is_final=action.is_final):
                    return Outcome(action, now(), not_ours=action.queues)
            case RestoreSwitch():
                is_restored = engine.restore_switch()
                return Outcome(action, now(), is_put_off=not is_restored)
            case UndoOldDisables():
                engine.undo_old_disables(node, action.queues)
            case SwitchOff():
                if action.asks_vetoes and (veto := _objection(hardware.veto, node)):
                    return Outcome(action, now(), veto, is_put_off=True)
                hardware.switch_off(node, action.method)
            case SwitchOn():
                hardware.switch_on(node, action.method)
            case CutOutlets():
                is_cut = hardware.cut_outlets(node, action.silent_s)
                return Outcome(action, now(), is_put_off=not is_cut)
            case Hook():
                hardware.run_hook(node, is_before_sleep=action.is_before_sleep)
            case RestartDaemon():
                hardware.restart_daemon(node)
            case Restore():
                engine.restore(node, action.queues)
            case RetryReservations():
                engine.retry_reservations()
            case Lend(is_recall=True):
                engine.recall(node, action.group)
            case Lend():
                is_lent = engine.lend(node, action.group)
                return Outcome(action, now(), is_put_off=not is_lent)
    except GridnapError as error:
        return Outcome(action, now(), str(error), is_put_off=isinstance(error, NotYetError))
    return Outcome(action, now())


def refused(action: Action, reason: str, now: float) -> Outcome:
    """Of an action that was not even tried."""
    not_ours = action.queues if isinstance(action, Drain) else frozenset()
    return Outcome(action, now, reason, not_ours, is_put_off=isinstance(action, SwitchOff))


def _look(probe: Probe, engine: Engine, hardware: Hardware) -> ProbeResult:
    try:
        answers, is_starting = engine.answers(probe.node), False
    except NotYetError:
        answers = is_starting = True
    power, power_error = Power.UNKNOWN, ""
    if probe.ask_power and (probe.ask_vetoes or not answers):
        try:
            power = hardware.power(probe.node)
        except GridnapError as error:
            power_error = str(error)
    veto = _objection(hardware.veto, probe.node) if answers and probe.ask_vetoes else ""
    unhealthy = _objection(hardware.health, probe.node) if answers and probe.ask_health else ""
    asks_login = probe.ask_login and not answers and power is not Power.OFF
    login, login_error = hardware.try_login(probe.node) if asks_login else (Login.UNTRIED, "")
    return ProbeResult(answers, power, power_error, veto, unhealthy, login, login_error, is_starting)


def _objection(ask: Callable[[str], str], node: str) -> str:
    """A question that could not be put is an objection too."""
    try:
        return ask(node)
    except GridnapError as error:
        return str(error)
