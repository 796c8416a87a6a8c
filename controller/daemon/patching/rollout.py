"""Chooses whose turn it is, closes those nodes, and gives back the ones that the patch has not touched."""

import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from controller import names
from controller.clock import format_duration
from controller.daemon import client
from controller.daemon.patching.progress import UNDER_WAY, Patch
from controller.daemon.patching.shared import GONE, Shared, is_closed_for
from controller.daemon.patching.turn import Turn
from controller.errors import GridnapError, UsageError
from controller.model.api import Document
from controller.settings.schema import Settings

POLL_S = 0.5
DAEMON_PATIENCE_S = 600.0
_TURN_ORDER = "idle", "asleep", "busy"  # idle ones before they fall asleep


def why_skipped(patch: Patch, node: Document) -> str:
    """Of a node whose turn has not come."""
    if is_closed_for(patch, node) and not node["taken_out"]:
        return ""
    if node["taken_out"] and (node["state"] == "busy" or is_closed_for(patch, node)):
        return "an admin has disabled it"
    is_held = node["state"] == "held" and not node["ours"]  # else it is on its way out of a maintenance
    is_out = node["maintenance"] or node["taken_out"] or is_held or node["state"] == "quarantined"
    return str(node["reason"] or node["state"]) if is_out else ""


def seems_down(node: Document) -> bool:
    return not node["maintenance"] and (node["state"] in ("unknown", "held") or node["condition"] == "down")


def choose_turns(waiting: Iterable[Document], at_once: int, *, moving: int, held_up: int) -> list[Document]:
    """Beside the `at_once` nodes that are being patched, as many may be closed while their jobs end."""
    able = (node for node in waiting if node["state"] in _TURN_ORDER)
    ranked = sorted(able, key=lambda node: (_TURN_ORDER.index(node["state"]), node["slots_used"]))
    free = [node for node in ranked if node["state"] != "busy"][: max(at_once - moving, 0)]
    busy = [node for node in ranked if node["state"] == "busy"][: max(at_once - held_up, 0)]
    return (free + busy)[: max(2 * at_once - moving - held_up, 0)]


class Rollout:
    def __init__(self, settings: Settings, shared: Shared) -> None:
        self._settings, self._shared, self._patch = settings, shared, shared.patch
        self._turns: dict[str, tuple[Turn, Future[None]]] = {}
        self._unknown_since_s: dict[str, float] = {}
        self._notices: dict[str, set[str]] = {}
        self._answer_times_s = deque([0.0], maxlen=5)

    def run(self) -> None:
        """Until every node has had its turn, or too many have failed."""
        shared, patch = self._shared, self._patch
        shared.folder.save(patch)
        try:
            for name in patch.at(*UNDER_WAY):
                shared.say(f"{name}: {patch.nodes[name].step}")
                self._begin(name, is_busy=False)
            while self._turns or (patch.at("waiting") and not shared.has_failed):
                self._round()
        finally:
            with shared.lock:
                shared.is_interrupted = True
                shared.lock.notify_all()
            with contextlib.suppress(GridnapError):  # the summary names what is still closed
                give_back(shared)

    def _round(self) -> None:
        shared = self._shared
        status, asked_at_s = self._await_status()
        self._answer_times_s.append(time.monotonic() - asked_at_s)
        blind = {own["name"] for own in status["clusters"] if own["blindness"]}
        paused = {own["name"]: f"paused by {own['paused_by']}" for own in status["clusters"] if own["pause"]}
        self._notice("blind", (f"{name}: waiting until its engine can be read" for name in blind))
        listed = {node["name"]: node for node in status["nodes"] if node["name"] in self._patch.nodes}
        gone = self._patch.nodes.keys() - listed.keys() if status["nodes"] else set()
        self._skip(dict.fromkeys(gone.intersection(self._patch.at("waiting")), GONE))
        nodes = {name: node for name, node in listed.items() if node["cluster"] not in blind}
        if status["dry_run"]:
            raise GridnapError("the daemon is in a dry run, so it closes no node")
        # The next round repeats it. A UsageError names a node that a reload has just taken away.
        with contextlib.suppress(client.NoDaemonError, client.CutOffError, client.BusyError, UsageError):
            ended = ["failed", "skipped"] + ["waiting"] * shared.has_failed
            _reopen_untouched(shared, nodes, self._patch.at(*ended))
            if not shared.has_failed:
                self._give_turns(nodes, paused)
        shared.publish(nodes, gone, asked_at_s)
        # A large cluster's status costs the daemon time. One slow answer, as during a reload, says nothing of that.
        time.sleep(max(POLL_S, 5 * min(self._answer_times_s)))
        for name in [name for name, (_, ending) in self._turns.items() if ending.done()]:
            self._turns.pop(name)[1].result()

    def _await_status(self) -> tuple[Document, float]:
        """Meanwhile no step begins."""
        began_s = time.monotonic()
        while True:
            try:
                asked_at_s = time.monotonic()
                status = client.call(self._shared.state_dir, "status")
            except GridnapError as error:
                if time.monotonic() > began_s + DAEMON_PATIENCE_S:
                    raise
                self._notice("away", [f"waiting up to {format_duration(DAEMON_PATIENCE_S)} for the daemon: {error}"])
                time.sleep(POLL_S)
            else:
                self._notice("away", [])
                self._shared.blind_s += asked_at_s - began_s
                return status, asked_at_s

    def _notice(self, kind: str, notices: Iterable[str]) -> None:
        """Each is told once for as long as it holds."""
        told, self._notices[kind] = self._notices.get(kind, set()), set(notices)
        for notice in sorted(self._notices[kind] - told):
            self._shared.say(notice)

    def _give_turns(self, nodes: Mapping[str, Document], paused: Mapping[str, str]) -> None:
        patch, shared = self._patch, self._shared
        waiting = [nodes[name] for name in patch.at("waiting") if name in nodes and name not in self._turns]
        skipped = {node["name"]: why for node in waiting if (why := why_skipped(patch, node) or self._why_lost(node))}
        self._skip(skipped)
        waiting = [node for node in waiting if node["name"] not in skipped]
        chosen = [node for node in waiting if node["maintenance"]]  # by an earlier run
        pauses = {paused[node["cluster"]] for node in waiting if node["cluster"] in paused}
        self._notice("pause", (f"no turn begins while gridnap is {why}; `gridnap resume` ends that" for why in pauses))
        if not chosen:
            held_up = sum(turn.is_held_up and patch.nodes[n].step == "closing" for n, (turn, _) in self._turns.items())
            able = (node for node in waiting if node["cluster"] not in paused and not seems_down(node))
            chosen = choose_turns(able, patch.at_once, moving=len(self._turns) - held_up, held_up=held_up)
        stalled = [] if chosen or pauses or self._turns else [node["name"] for node in waiting]
        self._notice("stall", [f"{names.fold(stalled)}: waiting until idle, busy or asleep"] if stalled else [])
        if not chosen:
            return
        reply = shared.order("maintenance", [node["name"] for node in chosen])
        self._skip(reply["refused"])
        for name in reply["accepted"]:
            shared.store(name, step="closing", note="")
            self._begin(name, is_busy=bool(nodes[name]["slots_used"]))

    def _why_lost(self, node: Document) -> str:
        """One that has just been reopened seems down for a poll or two."""
        if not seems_down(node):
            self._unknown_since_s.pop(node["name"], None)
            return ""
        poll_s = next(own.poll_s for own in self._settings.clusters if node["name"] in own.groups)
        since_s = self._unknown_since_s.setdefault(node["name"], time.monotonic())
        return str(node["reason"] or "its state is unknown") if time.monotonic() > since_s + 30 + 3 * poll_s else ""

    def _skip(self, reasons: Mapping[str, str]) -> None:
        by_reason = defaultdict(list)
        with self._shared.lock:
            for name, reason in reasons.items():
                self._patch.nodes[name].step, self._patch.nodes[name].note = "skipped", reason
                by_reason[reason].append(name)
            if reasons:
                self._shared.folder.save(self._patch)
        for reason, alike in by_reason.items():
            self._shared.say(f"{names.fold(alike)}: skipped: {reason}")

    def _begin(self, name: str, *, is_busy: bool) -> None:
        turn, ending = Turn(self._shared, self._settings, name, is_busy=is_busy), Future[None]()

        def take() -> None:
            try:
                turn.take()
                ending.set_result(None)
            except Exception as error:
                ending.set_exception(error)

        self._turns[name] = turn, ending
        threading.Thread(target=take, name=name, daemon=True).start()


def give_back(shared: Shared) -> None:
    """Reopens the nodes on which the line has never begun, once no turn can begin it."""
    patch = shared.patch
    nodes = {node["name"]: node for node in client.call(shared.state_dir, "status")["nodes"]}
    _reopen_untouched(shared, nodes, patch.nodes)
    for name in patch.at("closing"):
        patch.nodes[name].step, patch.nodes[name].note = "waiting", ""
    shared.folder.save(patch)


def _reopen_untouched(shared: Shared, nodes: Mapping[str, Document], among: Iterable[str]) -> None:
    patch = shared.patch
    untouched = (name for name in among if name in nodes and not patch.nodes[name].boot)
    if closed := [name for name in untouched if is_closed_for(patch, nodes[name])]:
        shared.order("end-maintenance", closed)
        shared.say(f"{names.fold(closed)}: given back unpatched")
