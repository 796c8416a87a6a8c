"""One daemon for each node. A daemon names itself in the engine, where any other can see it.

On its own host, /proc tells whether a claim's holder lives. From elsewhere the claim is taken away, and a live holder
puts it back. So nothing expires, no clocks are compared, and a daemon at rest writes nothing.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from typing import cast

from controller import names
from controller.daemon.holders import Holder, this_process
from controller.daemon.loop import Daemon
from controller.errors import GridnapError
from controller.gridengine.protocol import Footprint, RealEngine
from controller.gridengine.registry import open_engine
from controller.settings.schema import ClusterSettings, Settings

# Two hosts must agree on these, so they are no settings.
LOOK_EVERY_S = 15.0
ANSWER_WITHIN_S = 45.0
CHALLENGE_POLL_S = 3.0
MASTER_PATIENCE_S = 10.0

log = logging.getLogger(__name__)


class ClaimedError(GridnapError):
    pass


class ClusterClaim(threading.Thread):
    def __init__(self, cluster: ClusterSettings, footprint: Footprint) -> None:
        super().__init__(name=f"claim-{cluster.name}", daemon=True)
        self._cluster, self._footprint = cluster, footprint
        self._index, self._me = names.HostIndex(cluster.groups), this_process()
        self._guarded: Future[Daemon | None] = Future()
        self._ended = threading.Event()
        self._is_staked = self._has_warned = False
        self.has_asked = threading.Event()  # the engine has answered or failed
        self.has_verdict = threading.Event()
        self.refusal: ClaimedError | None = None

    def guard(self, daemon: Daemon) -> None:
        self._guarded.set_result(daemon)

    def end(self) -> None:
        self._ended.set()
        if not self._guarded.done():
            self._guarded.set_result(None)

    def run(self) -> None:
        try:
            with contextlib.suppress(_EngineTroubleError), _engine_trouble():
                claims = self._footprint.claims()
                self.has_asked.set()
                self._outlast(self._rivals(claims))
            self._conclude()
            while (daemon := self._guarded.result()) and not self._ended.is_set():
                self._look_despite_trouble(daemon)
                self._ended.wait(LOOK_EVERY_S)
        except ClaimedError as refusal:
            self.refusal = refusal
            self._conclude()
            if daemon := self._guarded.result():
                daemon.stop()
        finally:
            self._conclude()

    def _conclude(self) -> None:
        self.has_asked.set()
        self.has_verdict.set()

    def _look_despite_trouble(self, daemon: Daemon) -> None:
        try:
            with _engine_trouble():
                self._look(daemon)
        except _EngineTroubleError as error:
            if not self._has_warned:
                log.warning("%s: cannot claim its nodes, so a second daemon could start: %s", self._cluster.name, error)
            self._has_warned = True

    def _look(self, daemon: Daemon) -> None:
        claims = self._footprint.claims()
        rivals, is_there = self._rivals(claims), self._me.word in claims
        if self._is_staked:
            # A rival has come since we staked. Where an engine shows both claims, one of the two must give way.
            for rival, nodes in rivals.items():
                if rival.is_alive() is not False and (not is_there or rival.word < self._me.word):
                    raise self._refusal(rival, nodes)
        else:
            self._outlast(rivals)
        # A released daemon puts nothing to sleep, and must not undo a purge.
        if (rivals or not (is_there and self._is_staked)) and not self._is_released(daemon):
            for rival in rivals if self._is_staked else (rival for rival in rivals if rival.is_alive() is False):
                self._footprint.withdraw(rival.word)
            self._footprint.stake(self._me.word, self._cluster.groups)
            self._is_staked, self._has_warned = True, False

    def _is_released(self, daemon: Daemon) -> bool:
        with daemon.state() as state:
            return state[self._cluster.name].cluster.record.is_released

    def _rivals(self, claims: Mapping[str, Collection[str]]) -> dict[Holder, list[str]]:
        shared = {Holder.parse(word): list(filter(None, map(self._index.find, own))) for word, own in claims.items()}
        return {holder: nodes for holder, nodes in shared.items() if holder and holder != self._me and nodes}

    def _outlast(self, rivals: Mapping[Holder, list[str]]) -> None:
        """Returns once each of them is known to have gone."""
        self._refuse_the_living(rivals, is_proven=False)
        unknown = [rival for rival in rivals if rival.is_alive() is None]
        for rival in unknown:
            log.warning("%s has claimed %s; waiting %g s for a sign of its life", rival, *self._terms(rivals[rival]))
            self._footprint.withdraw(rival.word)
        deadline_s, is_over = time.monotonic() + ANSWER_WITHIN_S, not unknown
        while not (is_over or self._ended.wait(CHALLENGE_POLL_S)):
            is_over = time.monotonic() > deadline_s
            self._refuse_the_living(self._rivals(self._footprint.claims()), is_proven=True)
        for rival in unknown:
            log.warning("%s gave no sign of life; its claim is removed", rival)

    @staticmethod
    def _terms(nodes: Collection[str]) -> tuple[str, float]:
        return names.fold(nodes), ANSWER_WITHIN_S

    def _refuse_the_living(self, rivals: Mapping[Holder, list[str]], *, is_proven: bool) -> None:
        for rival, nodes in rivals.items():
            if (is_alive := rival.is_alive()) or (is_alive is None and is_proven):
                raise self._refusal(rival, nodes)

    def _refusal(self, rival: Holder, nodes: Collection[str]) -> ClaimedError:
        return ClaimedError(
            f"{rival} is running, and controls {names.fold(nodes)} of cluster {self._cluster.name}; "
            "stop it first, or take those nodes out of its settings"
        )


class _EngineTroubleError(Exception):
    pass


@contextlib.contextmanager
def _engine_trouble() -> Iterator[None]:
    try:
        yield
    except ClaimedError:
        raise
    except GridnapError as error:
        raise _EngineTroubleError(error) from None


class Claim:
    def __init__(self, clusters: Collection[ClusterClaim]) -> None:
        self._clusters = clusters

    def guard(self, daemon: Daemon) -> None:
        """Stakes the claim, keeps it up, and stops the daemon if another turns out to hold its nodes."""
        for cluster in self._clusters:
            cluster.guard(daemon)


@contextlib.contextmanager
def claiming_clusters(settings: Settings) -> Iterator[Claim]:
    """Raises ClaimedError, a GridnapError, if another daemon controls any of our nodes. In `run_daemon`:

        with own_state_dir(settings.state_dir), claiming_clusters(settings) as claim:
            daemon = Daemon(...)
            claim.guard(daemon)

    Entering takes one reading of each engine, and gives a silent master MASTER_PATIENCE_S. A claim from another host
    adds up to ANSWER_WITHIN_S. A rival that shows only later stops the daemon, and the error is raised on leaving.
    A dry run claims nothing. The claim names the process, so it outlasts an exec and needs no cleaning up.
    """
    clusters = [
        ClusterClaim(cluster, cast(RealEngine, open_engine(cluster, settings.ssh_of(cluster))).footprint)
        for cluster in (() if settings.dry_run else settings.clusters)
    ]
    try:
        deadline_s = time.monotonic() + MASTER_PATIENCE_S
        for cluster in clusters:
            cluster.start()
        for cluster in clusters:
            if cluster.has_asked.wait(max(deadline_s - time.monotonic(), 0)):
                cluster.has_verdict.wait()
        _raise_refusal(clusters)
        yield Claim(clusters)
        _raise_refusal(clusters)
    finally:
        for cluster in clusters:
            cluster.end()


def _raise_refusal(clusters: Collection[ClusterClaim]) -> None:
    for cluster in clusters:
        if cluster.refusal:
            raise cluster.refusal
