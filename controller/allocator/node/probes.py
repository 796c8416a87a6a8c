"""What our own probes of a node have found since it entered its state."""

from dataclasses import dataclass

from controller.model.actions import Outcome, Power, Probe, ProbeResult

LONGEST_START_S = 120.0  # of a node's daemon, from its first answer
USUAL_START_S = 5.0
SHORTEST_BOOT_S = 10.0


@dataclass(slots=True)
class Probes:
    sent_at: float | None = None
    # Of the last probe
    result: ProbeResult | None = None
    error: str = ""
    finished_at: float = 0.0
    answers: bool = False
    power: Power = Power.UNKNOWN
    asked_vetoes: bool = False
    asked_health: bool = False
    # Of them all
    silent_in_a_row: int = 0
    missed_in_a_row: int = 0  # silent, or failed
    was_silent: bool = False
    was_down: bool = False  # which a few lost probes do not show
    silent_since: float = 0.0
    has_answered: bool = False
    answering_since: float | None = None
    starting_since: float | None = None

    def note(self, probe: Probe, outcome: Outcome, *, is_booting: bool) -> None:
        result, at = outcome.probe_result, outcome.finished_at
        self.result, self.finished_at, self.error = result, at, outcome.error
        self.answers, self.power = (result.answers, result.power) if result else (False, Power.UNKNOWN)
        self.asked_vetoes, self.asked_health = probe.ask_vetoes, probe.ask_health
        self.silent_in_a_row = self.silent_in_a_row + 1 if result and not self.answers else 0
        self.missed_in_a_row = 0 if self.answers else self.missed_in_a_row + 1
        self.was_silent |= self.silent_in_a_row > 0
        self.silent_since = self.silent_since if self.silent_in_a_row > 1 else at
        self.was_down |= self.silent_in_a_row > 0 and (
            self.power is Power.OFF or at >= self.silent_since + SHORTEST_BOOT_S
        )
        self.has_answered |= self.answers
        if self.answers:
            self.answering_since = self.answering_since or at
        elif self.missed_in_a_row > 1 or not is_booting:  # a wake asks again at once, so no boot hides behind one miss
            self.answering_since = None
        if result and result.is_starting:
            self.starting_since = self.starting_since or at
        elif self.answers or self.silent_in_a_row > 1:  # one lost probe does not make the next answer a new start
            self.starting_since = None

    def forget_last(self) -> None:
        self.result, self.sent_at, self.answers, self.power = None, None, False, Power.UNKNOWN

    @property
    def is_starting(self) -> bool:
        """Its daemon answers, but a job sent to it now would stall. One that says so for too long is not believed."""
        return self.answers and self.starting_since is not None and self._starting_s <= LONGEST_START_S

    @property
    def start_interval_s(self) -> float:
        return 0.25 if self._starting_s < USUAL_START_S else 3.0

    @property
    def _starting_s(self) -> float:
        return self.finished_at - (self.starting_since or self.finished_at)

    @property
    def unhealthy(self) -> str:
        return self.result.unhealthy if self.result else ""

    @property
    def is_healthy(self) -> bool:
        return self.asked_health and self.answers and not self.unhealthy

    @property
    def why_unready(self) -> str:
        """Why it is not fit for jobs, though it answers."""
        return "its engine daemon is still starting" if self.is_starting else self.unhealthy

    @property
    def veto(self) -> str:
        """What the last probe has against a sleep."""
        if self.result is None:
            return f"it cannot be probed: {self.error}"
        if not self.answers:
            return "its engine daemon does not answer our probe, so we could not tell when it is back"
        if self.power is Power.OFF:
            return "its power reading says off while it runs, so that reading is another machine's"
        return self.result.veto or (self.result.power_error and f"its power cannot be read: {self.result.power_error}")
