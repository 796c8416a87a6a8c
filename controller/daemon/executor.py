"""Carries actions out in bounded pools."""

import logging
from collections.abc import Callable, Mapping
from concurrent import futures
from typing import NamedTuple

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
from controller.runner.threads import OnDemandPool

# Separate pools, so that silent nodes and slow halts never keep a wake waiting.
_WORKERS = {"probe": 64, "routine": 16, "on": 32, "off": MAX_SWITCH_OFFS_AT_ONCE, "engine": 8, "drain": 8, "care": 16}

MakePool = Callable[[int, str], futures.Executor]  # of so many workers, with this name

log = logging.getLogger(__name__)


class ClusterDrivers(NamedTuple):
    """One cluster's engine and hardware, real or simulated."""

    engine: Engine
    hardware: Hardware


class Executor:
    def __init__(
        self,
        drivers: Mapping[str, ClusterDrivers],
        now: Callable[[], float],
        on_outcome: Callable[[Outcome], None],
        make_pool: MakePool = OnDemandPool,
    ) -> None:
        self._drivers, self._now, self._on_outcome = drivers, now, on_outcome
        self._pools = {
            (cluster, kind): make_pool(workers, f"{kind} {cluster}")
            for cluster in drivers
            for kind, workers in _WORKERS.items()
        }
        self._probes: dict[tuple[str, str], futures.Future[None]] = {}

    def submit(self, action: Action) -> None:
        if abandoned := self._probes.pop((action.cluster, action.node), None):
            abandoned.cancel()  # so the queues never hold more than one action for each node
        try:
            future = self._pools[action.cluster, _kind(action)].submit(self._perform, action)
        except RuntimeError as error:
            self.refuse(action, f"the daemon is short of threads: {error}")
            return
        if isinstance(action, Probe):
            self._probes[action.cluster, action.node] = future

    def refuse(self, action: Action, reason: str) -> None:
        self._on_outcome(refused(action, reason, self._now()))

    def _perform(self, action: Action) -> None:
        try:
            outcome = perform(action, *self._drivers[action.cluster], self._now)
        except Exception as error:
            place = {"cluster": action.cluster, "node": action.node}
            log.exception("%s: a bug stopped %s", action.node, type(action).__name__, extra=place)
            outcome = Outcome(action, self._now(), repr(error))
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
    return "drain" if leads_to_sleep(action) else "engine"
