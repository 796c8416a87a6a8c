"""Carries actions out in bounded pools."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from controller.clock import Clock
from controller.gridengine.protocol import Engine
from controller.model.actions import (
    MAX_SWITCH_OFFS_AT_ONCE,
    Action,
    CutOutlets,
    Hook,
    Outcome,
    Probe,
    RestartDaemon,
    SwitchOff,
    SwitchOn,
    leads_to_sleep,
)
from controller.perform import perform, refused
from controller.power.protocol import Hardware

# Separate pools, so that silent nodes and slow halts never keep a wake waiting.
_WORKERS = {"probe": 64, "routine": 16, "on": 32, "off": MAX_SWITCH_OFFS_AT_ONCE, "gates": 8, "drain": 8, "care": 16}

log = logging.getLogger(__name__)


class Outside(NamedTuple):
    """One cluster's engine and hardware, real or simulated."""

    engine: Engine
    hardware: Hardware


class Executor:
    def __init__(self, outside: Mapping[str, Outside], clock: Clock, on_outcome: Callable[[Outcome], None]) -> None:
        self._outside = outside
        self._clock = clock
        self._on_outcome = on_outcome
        self._pools = {
            (cluster, kind): ThreadPoolExecutor(workers, f"{kind} {cluster}")
            for cluster in outside
            for kind, workers in _WORKERS.items()
        }
        self._probes: dict[tuple[str, str], Future[None]] = {}

    def submit(self, action: Action) -> None:
        if abandoned := self._probes.pop((action.cluster, action.node), None):
            abandoned.cancel()  # so the queues never hold more than one action for each node
        future = self._pools[action.cluster, _kind(action)].submit(self._perform, action)
        if isinstance(action, Probe):
            self._probes[action.cluster, action.node] = future

    def refuse(self, action: Action, reason: str) -> None:
        self._on_outcome(refused(action, reason, self._clock.now()))

    def _perform(self, action: Action) -> None:
        try:
            outcome = perform(action, *self._outside[action.cluster], self._clock.now)
        except Exception as error:
            place = {"cluster": action.cluster, "node": action.node}
            log.exception("%s: a bug stopped %s", action.node, type(action).__name__, extra=place)
            outcome = Outcome(action, self._clock.now(), repr(error))
        self._on_outcome(outcome)

    def stop(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)


def _kind(action: Action) -> str:
    if isinstance(action, Probe):
        return "routine" if action.is_routine else "care" if action.ask_login else "probe"
    if isinstance(action, Hook | RestartDaemon | CutOutlets):
        return "care"
    if isinstance(action, SwitchOn | SwitchOff):
        return "off" if leads_to_sleep(action) else "on"
    return "drain" if leads_to_sleep(action) else "gates"
