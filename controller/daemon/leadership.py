"""One daemon for each node. A daemon names itself in the engine, where any other can see it.

On its own host, /proc tells whether a claim's holder lives. From elsewhere the claim is marked as doubted, and a live
holder renews it. So nothing expires, no clocks are compared, and a daemon at rest writes nothing.
"""

import contextlib
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from controller import names
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError
from controller.gridengine.protocol import EngineLease
from controller.gridengine.registry import open_engine
from controller.settings.schema import ClusterSettings, Settings

DOUBTED = ".doubted"  # ends the word of a claim whose holder has been asked for a sign of life
_STATE_FIELD, _START_FIELD = 0, 19  # of /proc/PID/stat, after the program's name

# Two hosts must agree on these, so they are no settings.
LOOK_EVERY_S = 15.0
ANSWER_WITHIN_S = 45.0
CHALLENGE_POLL_S = 3.0
MASTER_PATIENCE_S = 10.0

log = logging.getLogger(__name__)


class DaemonId(NamedTuple):
    host: str
    pid: int
    birth: int  # in clock ticks since the boot; tells it from a later process with its number

    def __str__(self) -> str:
        return f"gridnap on {self.host} (process {self.pid})"

    @property
    def word(self) -> str:
        """A stored format."""
        return f"{self.host}.{self.pid}.{self.birth}"

    @staticmethod
    def parse(word: str) -> "DaemonId | None":
        found = re.fullmatch(r"([A-Za-z0-9.-]+)\.([1-9][0-9]{0,7})\.(0|[1-9][0-9]{0,17})", word.removesuffix(DOUBTED))
        return DaemonId(found[1], int(found[2]), int(found[3])) if found else None

    def is_alive(self) -> bool | None:
        """None if this host cannot tell."""
        if self.host != _own_host():
            return None
        try:
            return _birth(self.pid) == self.birth
        except OSError:
            return None if _exists(self.pid) else False  # /proc may hide other users' processes


def this_process() -> DaemonId:
    return DaemonId(_own_host(), os.getpid(), _birth(os.getpid()) or 0)


def _own_host() -> str:
    return re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())


def _birth(pid: int) -> int | None:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None if fields[_STATE_FIELD] in (b"Z", b"X") else int(fields[_START_FIELD])


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


class ClaimedError(GridnapError):
    def __init__(self, holder: DaemonId, cluster: str, nodes: Collection[str]) -> None:
        self.fact = f"{holder} is running, and controls {names.fold(nodes)} of cluster {cluster}"
        super().__init__(f"{self.fact}; stop it first, or take those nodes out of its settings")


def open_lease(settings: Settings, cluster: ClusterSettings) -> EngineLease:
    return open_engine(cluster, settings.ssh_of(cluster)).lease


class ClusterClaim:
    """One daemon's claim on the nodes of one cluster. Its calls raise ClaimedError, or the engine's error."""

    def __init__(self, cluster: ClusterSettings, lease: EngineLease, me: DaemonId) -> None:
        self.name = cluster.name
        self._nodes, self._index = cluster.groups, names.HostIndex(cluster.groups)
        self._lease, self._me = lease, me
        self._is_acquired = False

    def rivals(self) -> dict[DaemonId, list[str]]:
        return self._rivals(self._lease.claims())

    def _rivals(self, claims: Mapping[str, Collection[str]]) -> dict[DaemonId, list[str]]:
        shared = {DaemonId.parse(word): list(filter(None, map(self._index.find, own))) for word, own in claims.items()}
        return {holder: nodes for holder, nodes in shared.items() if holder and holder != self._me and nodes}

    def wait_until_gone(self, rivals: Mapping[DaemonId, list[str]]) -> None:
        for rival, nodes in rivals.items():
            if rival.is_alive():
                raise ClaimedError(rival, self.name, nodes)
        unknown = [rival for rival in rivals if rival.is_alive() is None]
        for rival in unknown:
            folded = names.fold(rivals[rival])
            log.warning("%s has claimed %s; waiting %g s for a sign of its life", rival, folded, ANSWER_WITHIN_S)
            self._lease.acquire(rival.word + DOUBTED, rivals[rival])  # which stays if this wait is cut short
            self._lease.withdraw(rival.word)
        deadline_s, is_over = time.monotonic() + ANSWER_WITHIN_S, not unknown
        while not is_over:
            time.sleep(CHALLENGE_POLL_S)
            is_over = time.monotonic() > deadline_s
            renewed = {word: own for word, own in self._lease.claims().items() if not word.endswith(DOUBTED)}
            for rival, nodes in self._rivals(renewed).items():
                if rival.is_alive() is not False:
                    raise ClaimedError(rival, self.name, nodes)
        for rival in unknown:
            self._lease.withdraw(rival.word + DOUBTED)
            log.warning("%s gave no sign of life, so its claim has ended", rival)

    def renew(self, is_released: Callable[[], bool]) -> None:
        claims = self._lease.claims()
        rivals, is_there = self._rivals(claims), self._me.word in claims
        if not self._is_acquired:
            self.wait_until_gone(rivals)
        elif is_there and not rivals:
            return
        for rival, nodes in rivals.items() if self._is_acquired else ():
            # It has come since we acquired ours. Where the engine shows both claims, just one of us must give way.
            if rival.is_alive() is not False and (not is_there or rival < self._me):
                raise ClaimedError(rival, self.name, nodes)
        if is_released():  # then it puts nothing to sleep, and must not undo a purge
            return
        # Our own too, if it is from before an exec, when the settings may have named other nodes.
        for word in claims:
            if DaemonId.parse(word) in rivals or (word == self._me.word and not self._is_acquired):
                self._lease.withdraw(word)
        self._lease.acquire(self._me.word, self._nodes)
        if self._me.word + DOUBTED in claims:
            self._lease.withdraw(self._me.word + DOUBTED)
        self._is_acquired = True


class Leadership:
    """Holds our claims, each cluster's in a thread of its own."""

    def __init__(self) -> None:
        self.daemon: Future[Daemon | None] = Future()  # None if there is to be none
        self.ended = threading.Event()
        self.refusals: dict[str, ClaimedError] = {}  # by cluster
        self._warned_of: set[str] = set()

    def guard(self, daemon: Daemon) -> None:
        """Acquires the claims, renews them, and stops the daemon if another turns out to hold its nodes."""
        self.daemon.set_result(daemon)

    def hold(self, claim: ClusterClaim, has_asked: threading.Event, has_verdict: threading.Event) -> None:
        """`has_asked` is set once the engine has answered or failed."""
        try:
            with self._noting_failure(claim):
                rivals = claim.rivals()
                has_asked.set()
                claim.wait_until_gone(rivals)
        finally:
            has_asked.set()
            has_verdict.set()
        if daemon := self.daemon.result():
            while not (claim.name in self.refusals or self.ended.is_set()):
                with self._noting_failure(claim):
                    claim.renew(lambda: self._is_released(daemon, claim.name))
                self.ended.wait(0 if claim.name in self.refusals else LOOK_EVERY_S)
            if claim.name in self.refusals:
                daemon.stop()

    def raise_refusal(self) -> None:
        for refusal in list(self.refusals.values()):
            raise refusal

    def _is_released(self, daemon: Daemon, cluster: str) -> bool:
        with daemon.state() as state:
            return self.ended.is_set() or state[cluster].cluster.record.is_released

    @contextlib.contextmanager
    def _noting_failure(self, claim: ClusterClaim) -> Iterator[None]:
        try:
            yield
        except ClaimedError as refusal:
            self.refusals[claim.name] = refusal
        except GridnapError as error:
            if claim.name not in self._warned_of:
                log.warning("%s: a second daemon on its nodes would go unnoticed: %s", claim.name, error)
            self._warned_of.add(claim.name)


@contextlib.contextmanager
def claiming_clusters(settings: Settings) -> Iterator[Leadership]:
    """Raises ClaimedError if another daemon controls any of our nodes. Nothing is claimed until `guard` is called.

    Entering takes one reading of each engine, and gives a silent master MASTER_PATIENCE_S. A claim from another host
    adds up to ANSWER_WITHIN_S. A rival that shows only later stops the daemon, and the error is raised on leaving.
    A dry run claims nothing. The claim names the process, so it outlasts an exec and needs no cleaning up.
    """
    clusters = () if settings.dry_run else settings.clusters
    claims = [ClusterClaim(cluster, open_lease(settings, cluster), this_process()) for cluster in clusters]
    leadership, checks = Leadership(), [(claim, threading.Event(), threading.Event()) for claim in claims]
    try:
        for check in checks:
            threading.Thread(target=leadership.hold, args=check, name=f"claim-{check[0].name}", daemon=True).start()
        deadline_s = time.monotonic() + MASTER_PATIENCE_S
        for _, has_asked, has_verdict in checks:
            if has_asked.wait(max(deadline_s - time.monotonic(), 0)):
                has_verdict.wait()
        leadership.raise_refusal()
        yield leadership
        leadership.raise_refusal()
    finally:
        leadership.ended.set()
        if not leadership.daemon.done():
            leadership.daemon.set_result(None)
