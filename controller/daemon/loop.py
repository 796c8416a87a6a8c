"""The one loop: step, journal, act, publish. It has no threads, so the fault campaign runs it as the daemon does."""

import dataclasses
import logging
import queue
from collections.abc import Callable, Iterable, Mapping, Sequence

from controller import cycle
from controller.daemon.executor import ClusterDrivers, Executor, MakePool
from controller.daemon.journal import Journal
from controller.errors import GridnapError
from controller.garbage import uncollected
from controller.model.actions import Action, Outcome, Probe, needs_journal
from controller.model.history import Row
from controller.runner.threads import OnDemandPool

log = logging.getLogger(__name__)


class StepError(GridnapError):
    """A bug, which has cost one cycle. What that step had decided is carried out by the next."""


class Loop:
    def __init__(
        self,
        state: cycle.State,
        journal: Journal,
        drivers: Mapping[str, ClusterDrivers],
        now: Callable[[], float],
        publish: Callable[[cycle.Inputs, cycle.Decisions], None],
        *,
        is_dry_run: bool,
        on_outcome: Callable[[], None] = lambda: None,
        after_journal: Callable[[], None] = lambda: None,
        make_pool: MakePool = OnDemandPool,
    ) -> None:
        self.state = state
        self.journal_error = ""
        self.executor = Executor(drivers, now, self._take_outcome, make_pool)
        self._journal, self._now, self._publish = journal, now, publish
        self._is_dry_run, self._on_outcome, self._after_journal = is_dry_run, on_outcome, after_journal
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def run_cycle(
        self, inputs: cycle.Inputs, more_rows: Callable[[cycle.Decisions], Iterable[Row]] = lambda _: ()
    ) -> cycle.Decisions:
        """It adds the outcomes of earlier actions to the inputs."""
        outcomes = [self._outcomes.get() for _ in range(self._outcomes.qsize())]
        inputs = dataclasses.replace(inputs, outcomes=outcomes, sleep_brake=inputs.sleep_brake or self.journal_error)
        decisions = self._step(inputs)
        decisions.rows += more_rows(decisions)
        self.write(decisions.rows)
        self._after_journal()
        self._act(decisions.actions)
        self._publish(inputs, decisions)
        return decisions

    def _step(self, inputs: cycle.Inputs) -> cycle.Decisions:
        try:
            with uncollected:
                return cycle.step(self.state, inputs, self._now())
        except Exception as error:
            raise StepError(f"a bug stops the cycles; the log has its traceback: {error!r}") from error

    def write(self, rows: Sequence[Row]) -> None:
        try:
            self._journal.write(self.state, rows)
        except GridnapError as error:
            if not self.journal_error:
                log.error("nothing sleeps while the journal cannot be written: %s", error)
            self.journal_error = f"the journal cannot be written: {error}"
        else:
            self.journal_error = ""

    def _act(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if self._is_dry_run and not isinstance(action, Probe):
                log.error("%s: a bug asked for %s in a dry run; it is refused", action.node, type(action).__name__)
                self.executor.refuse(action, "this is a dry run")
            elif self.journal_error and needs_journal(action):
                self.executor.refuse(action, self.journal_error)
            else:
                self.executor.submit(action)

    def _take_outcome(self, outcome: Outcome) -> None:
        self._outcomes.put(outcome)
        self._on_outcome()
