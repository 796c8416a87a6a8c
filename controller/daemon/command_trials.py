"""Whether commands.wake works as the engine's user too. Only running it tells, so a real wake is repeated."""

import json
import logging
import threading
from collections.abc import Iterable

from controller.cycle import State
from controller.errors import GridnapError
from controller.gridengine.resume_program import ResumeProgram, resume_program_of
from controller.model.actions import Outcome, SwitchOn
from controller.runner.local import run_as_account
from controller.settings.groups import NodeGroup
from controller.state.store import Key, StateStore

log = logging.getLogger(__name__)


class CommandTrials:
    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._begun: set[Key] = set()  # in this run, less those that failed

    def verdict(self, program: ResumeProgram, group: NodeGroup) -> str | None:
        """Why the last trial failed; empty if it worked, and None if there has been none."""
        record = self._store.record(_key(program, group))
        return None if record is None else str(json.loads(record))

    def repeat_wakes(self, state: State, outcomes: Iterable[Outcome]) -> None:
        """In the background, for nodes that the daemon has just run the command for itself."""
        for outcome in outcomes:
            if isinstance(action := outcome.action, SwitchOn) and action.method == "command" and not outcome.error:
                cluster = state[action.cluster].cluster
                program, group = resume_program_of(cluster.snapshot), cluster.nodes[action.node].group
                if program and program.is_nudge and (key := _key(program, group)) not in self._begun:
                    self._begun.add(key)
                    arguments = key, program, group, action.node
                    threading.Thread(target=self._try, args=arguments, name="trial", daemon=True).start()

    def _try(self, key: Key, program: ResumeProgram, group: NodeGroup, node: str) -> None:
        words = [word.replace("{name}", node) for word in group.commands.wake or ()]
        try:
            result = run_as_account(program.user, words, program.environment, group.commands.timeout_s)
            failure = f"commands.wake gave {result.complaint}" if result.status else ""
        except GridnapError as error:
            failure = f"commands.wake: {error}"
        if failure:
            log.warning("%s's %s could not wake nodes as %s: %s", program.engine, program.title, program.user, failure)
            self._begun.discard(key)
        try:
            self._store.write({key: json.dumps(failure)}, ())
        except GridnapError:
            self._begun.discard(key)


def _key(program: ResumeProgram, group: NodeGroup) -> Key:
    return Key("command-trial", "", json.dumps([program.user, group.commands.wake]))
