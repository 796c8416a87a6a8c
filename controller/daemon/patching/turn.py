"""One node's turn: wait until it is empty, run the line, reboot it, and see it reopened. Each step can be resumed."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from typing import Any

from controller.allocator.node.node import LONGEST_BOOT_S
from controller.allocator.node.sleep_protocols.standby import GRACE_AFTER_BOOT_S
from controller.clock import format_duration
from controller.daemon.patching.node_login import Look, NodeLogin, reboot_line
from controller.daemon.patching.progress import UNDER_WAY, NodeProgress
from controller.daemon.patching.shared import InterruptError, Shared, TakenError, is_closed_for
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.model.api import Document
from controller.power.node_program import RefusedError
from controller.settings.schema import Settings

LOGIN_PATIENCE_S = 60.0
LONGEST_CLOSE_S = 60.0  # after that, something other than our close keeps it from being ready
LONGEST_LOOK_GAP_S = 10.0
RETURN_RETRY_S = 20.0
BOOT_TIME_JITTER_S = 1.0  # the engine works it out anew from each report of the uptime


class FailedError(Exception):
    pass


class Turn:
    def __init__(self, shared: Shared, settings: Settings, name: str, *, is_busy: bool) -> None:
        self._shared, self._patch, self._settings, self._name = shared, shared.patch, settings, name
        self._login = login = NodeLogin(settings, name)
        self._work = ""  # someone's, at the last look
        self.is_held_up = is_busy  # by jobs or by someone's work, so that another node may go first
        self._boot_timeout_s = login.group.boot_timeout_s or LONGEST_BOOT_S
        self._reboot_timeout_s = login.group.halt_timeout_s + self._boot_timeout_s

    @property
    def _own(self) -> NodeProgress:
        return self._patch.nodes[self._name]

    def _store(self, **changes: Any) -> None:
        self._shared.store(self._name, **changes)

    def _now_s(self) -> float:
        return time.monotonic() - self._shared.blind_s

    def take(self) -> None:
        steps = {"closing": self._close, "running": self._run, "rebooting": self._reboot, "reopening": self._reopen}
        with contextlib.suppress(InterruptError):
            try:
                while step := steps.get(self._own.step):
                    step()
            except TakenError as taken:
                self._end_taken(str(taken))
            except (FailedError, RefusedError) as failure:
                self._end("failed", str(failure))

    def _rounds(self) -> Iterator[Document | None]:
        """The node's status, less often as a step drags on."""
        began_s = time.monotonic()
        while True:
            yield self._shared.next_status(self._name)
            time.sleep(min((time.monotonic() - began_s) / 30, LONGEST_LOOK_GAP_S))

    def _close(self) -> None:
        began_s = fit_at_s = self._now_s()
        is_checked = False
        for node in self._rounds():
            if self._shared.has_failed:
                self._end("waiting", "")
                return
            if node is None:
                fit_at_s = self._now_s()
                continue
            unready = self._why_unready(node)
            is_slow = node["maintenance"] == "draining" and self._now_s() > began_s + LONGEST_CLOSE_S
            try:
                if node["maintenance"] == "down":
                    raise GridnapError("its engine daemon does not answer")
                if not is_checked and node["maintenance"] in ("draining", "ready"):
                    self._login.check(self._patch)  # before its jobs are waited for
                    is_checked = True
                if unready or not self._has_room():
                    self.is_held_up = bool(node["slots_used"] or self._work) or is_slow
                    self._store(note=unready or self._work or "it is empty, and waits for another node to finish")
                elif self._begin(node):
                    return
                fit_at_s = self._now_s()
            except RefusedError:
                raise
            except GridnapError as error:
                self._bear(str(error), fit_at_s, min(LOGIN_PATIENCE_S, self._boot_timeout_s))

    def _why_unready(self, node: Document) -> str:
        """Empty once the daemon has seen it up, closed and without jobs."""
        if not node["maintenance"]:
            raise TakenError("an admin has ended its maintenance")
        if not is_closed_for(self._patch, node):
            # A hold hides whose maintenance it is.
            is_hidden = "in maintenance" not in node["reason"]
            raise TakenError(node["reason"] + "; its maintenance lasts until `gridnap maintenance --end`" * is_hidden)
        if node["taken_out"] or node["maintenance"] == "open":
            raise TakenError(f"an admin has {'disabled it' if node['taken_out'] else 'opened it to jobs'}")
        details = node["reason"].partition("--end`; ")[2]
        if node["maintenance"] == "failed":
            raise FailedError(details or "it never came up")
        return "" if node["maintenance"] == "ready" else details or "waiting until it is seen up, closed and empty"

    def _has_room(self) -> bool:
        return len(self._patch.at(*UNDER_WAY)) < self._patch.at_once

    def _is_clear(self) -> bool:
        """The node first: only a later status shows what an admin has done meanwhile."""
        work = self._work = self._login.someones_work()
        self.is_held_up = bool(work)
        node = self._shared.next_status(self._name)
        if obstacle := self._why_unready(node) or work if node else "":
            self._store(note=obstacle)
        return node is not None and not obstacle

    def _begin(self, node: Document) -> bool:
        own = self._own
        look = self._login.look(own.line_id)
        is_new = not own.has_run and look.state == "absent"
        if is_new and not self._is_clear():
            return False
        line_id = own.line_id or secrets.token_hex(16)
        with self._shared.lock:
            if self._shared.has_failed or not self._has_room():
                return False
            if is_new:
                boots = {"boot": look.boot, "engine_boot_epoch_s": node["engine_boot_epoch_s"]}
                self._store(step="running", note="", line_id=line_id, **boots)
            else:
                self._store(step="rebooting" if own.has_run else "running", note="")
        if is_new:
            self._start(line_id, self._patch.line)
        return True

    def _start(self, line_id: str, line: str) -> None:
        try:
            self._login.start(line_id, line, self._own.boot)
        except RefusedError:
            raise
        except GridnapError:
            pass  # the next look tells whether it began

    def _run(self) -> None:
        patch, own = self._patch, self._own
        began_s = alive_at_s = self._now_s()
        was_running = False
        for node in self._rounds():
            try:
                look = self._login.look(own.line_id)
            except GridnapError as error:  # the line may be restarting sshd, or the node
                _require_expected_back(node)
                self._bear(str(error), alive_at_s, self._reboot_timeout_s)
                continue
            has_booted = look.boot != own.boot
            if look.state == "running":
                alive_at_s, was_running = self._now_s(), True
                self._store(note="")
                if alive_at_s > began_s + patch.timeout_s:
                    self._shared.folder.keep_output(self._name, look.output)
                    raise FailedError(f"the line still runs after {format_duration(patch.timeout_s)} (--timeout)")
            elif look.state == "absent" and not (has_booted or was_running):
                self._store(step="closing", note="the line has not begun")
                return
            elif look.was_killed and patch.line_may_reboot and not has_booted:
                self._bear("the line was killed, and no reboot has followed", alive_at_s, self._reboot_timeout_s)
            else:
                # A node without a disk forgets the line's folder.
                is_cut_short = has_booted and (look.was_killed or (look.state == "absent" and was_running))
                self._end_line(look, is_success=look.state == "0" or (is_cut_short and patch.line_may_reboot))
                return

    def _end_line(self, look: Look, *, is_success: bool) -> None:
        own = self._own
        self._shared.folder.keep_output(self._name, look.output)
        if is_success:
            self._store(step="rebooting" if self._patch.reboots else "reopening", note="", has_run=True, line_id="")
        else:
            failure = f"the line exited with {look.state}" if look.state.isdecimal() else "the line was killed"
            if look.boot != own.boot and (look.was_killed or look.state == "absent"):
                failure = "it rebooted before the line was seen to end; if the line does that, add --line-reboots"
            self._store(step="failed", note=failure, line_id="")
            self._mark_failed()
        self._login.clean(own.line_id)

    def _reboot(self) -> None:
        self._store(reboot_id=self._own.reboot_id or secrets.token_hex(16))
        own, since_s = self._own, self._now_s()
        for node in self._rounds():
            try:
                look = self._login.look(own.reboot_id)
                if look.boot != own.boot or not self._patch.reboots:
                    break
                line = reboot_line(self._patch, look)
                if look.state == "absent":
                    if self._is_clear():
                        self._store(note="")
                        self._start(own.reboot_id, line)
                    since_s = self._now_s()
                # It may fail because the line's own reboot is under way.
                elif not (look.state in ("running", "0") or look.was_killed or look.is_going_down):
                    self._login.clean(own.reboot_id)
                    said = " ".join(look.output[-300:].decode(errors="replace").split())
                    raise FailedError(f"`{line}` exited with {look.state}" + (said and f": {said}"))
                problem = f"`{line}` has not rebooted it"
            except GridnapError as error:
                _require_expected_back(node)
                problem = f"it has not come back: {error}"
            if self._now_s() > since_s + self._reboot_timeout_s:
                raise FailedError(f"after {format_duration(self._reboot_timeout_s)}, {problem}")
        self._store(step="reopening", note="")
        self._login.clean(own.reboot_id)

    def _reopen(self) -> None:
        """The daemon checks its health, and takes back what the engine has made of the reboot."""
        self._end_maintenance()
        since_s = next_return_at_s = self._now_s()
        for node in self._rounds():
            if node is None:
                since_s = self._now_s()
            elif is_closed_for(self._patch, node):  # the daemon died before it had stored the order
                self._end_maintenance()
            elif node["taken_out"]:  # perhaps by the engine or the site's health check, for what the line has broken
                raise FailedError(f"it is patched, but out of service: {node['reason']}")
            elif node["maintenance"]:
                self._finish(f"it is not back in service: {node['reason']}")
                return
            elif node["state"] in ("idle", "busy", "halting", "asleep"):
                self._finish("")
                return
            elif self._now_s() > since_s + self._boot_timeout_s:
                with contextlib.suppress(GridnapError):  # or it would reopen unseen
                    self._shared.order("maintenance", [self._name])
                raise FailedError(f"it is not fit for jobs: {_after_maintenance(node) or node['reason']}")
            elif node["ours"]:
                self._store(note=_after_maintenance(node))
            elif node["condition"] in ("down", "degraded") and self._now_s() >= next_return_at_s:
                next_return_at_s = self._now_s() + RETURN_RETRY_S
                self._end_suspicion()

    def _end_suspicion(self) -> None:
        """OAR suspects a node that it finds silent. This one was so by our reboot, and has since been found healthy."""
        cluster = next(cluster for cluster in self._settings.clusters if self._name in cluster.groups)
        with contextlib.suppress(GridnapError):  # it is tried again until the step's deadline
            engine = open_engine(cluster, self._settings.ssh_of(cluster))
            if (seen := engine.read().nodes.get(self._name)) and seen.suspected:
                engine.restore(self._name, frozenset())

    def _end_maintenance(self) -> None:
        since_s = silent_at_s = self._now_s()
        for node in self._rounds():
            if node is None:
                since_s = silent_at_s = self._now_s()
                continue
            if not is_closed_for(self._patch, node):
                return
            try:
                look = self._login.look()
                if look.is_going_down and look.boot == self._own.boot:
                    raise GridnapError("it is about to shut down")
                if node["maintenance"] == "down":
                    raise GridnapError("its engine daemon does not answer")
                is_unseen = look.boot != self._own.boot and not self._has_engine_seen_boot(node)
                # In a container the boot time never changes.
                if not is_unseen or self._now_s() > silent_at_s + GRACE_AFTER_BOOT_S:
                    self._shared.order("end-maintenance", [self._name])
                    return
            except GridnapError as error:
                silent_at_s = self._now_s()
                self._bear(str(error), since_s, self._boot_timeout_s)

    def _has_engine_seen_boot(self, node: Document) -> bool:
        """slurmd answers before it has registered. Only then does Slurm show a lost GPU or a failed check."""
        before_s = self._own.engine_boot_epoch_s
        return before_s is None or (node["engine_boot_epoch_s"] or 0.0) > before_s + BOOT_TIME_JITTER_S

    def _bear(self, problem: str, since_s: float, patience_s: float) -> None:
        if self._now_s() > since_s + patience_s:
            raise FailedError(problem)
        self._store(note=problem)

    def _finish(self, note: str) -> None:
        self._store(**NodeProgress(step="done", note=note).model_dump())

    def _end_taken(self, cause: str) -> None:
        own = self._own
        if own.step == "running":
            cause += "; the line was not seen to end"
        elif own.has_run and own.step != "reopening":
            cause += "; the line has run, and no reboot was seen"
        self._end("failed" if own.step in UNDER_WAY else "skipped", cause)

    def _end(self, step: str, note: str) -> None:
        """A node on which the line has never begun is given back. Any other stays closed."""
        self._store(step=step, note=note, reboot_id="")
        if self._own.boot:
            self._mark_failed()

    def _mark_failed(self) -> None:
        with contextlib.suppress(GridnapError, TakenError):  # only the reason that `status` shows is lost
            node = self._shared.next_status(self._name)
            if self._own.step == "failed" and node and is_closed_for(self._patch, node):
                self._shared.order("maintenance", [self._name], " failed on it")


def _require_expected_back(node: Document | None) -> None:
    """A silent node is not waited for once an admin has had it switched off, or has forgotten it."""
    if node and (node["maintenance"] == "off" or (node["taken_out"] and not node["maintenance"])):
        raise TakenError(node["reason"])


def _after_maintenance(node: Document) -> str:
    return str(node["reason"]).rpartition("up and healthy; ")[2] if node["condition"] in ("down", "degraded") else ""
