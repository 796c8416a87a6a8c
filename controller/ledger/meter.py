"""Turns what each node draws into spans of time and energy. No I/O."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass

from controller.model.history import BASES, JOULES_PER_KWH, Checkpoint, Draw, NodeState, Span

# A span holds the mean of many readings, or of a changing load. It ends with the hour, so a report blurs no further.
MEAN_SPAN_S = 3600
# Steady spans are written again in turn: for those who query the table itself, and for a ledger that has lost them.
LEAST_REPEATS_A_CHECKPOINT = 6
MOST_CHECKPOINTS_TO_A_REPEAT = 60


@dataclass(slots=True)
class _OpenSpan:
    number: int
    draw: Draw
    start_s: float
    drawn_since_s: float
    # Up to `drawn_since_s`
    joules: float = 0.0
    saved_joules: float = 0.0
    written_in: int = 0  # which checkpoint

    @property
    def is_steady(self) -> bool:
        return self.drawn_since_s == self.start_s

    def takes(self, draw: Draw, epoch_s: float) -> bool:
        if draw.source != "measured":
            if draw == self.draw and self.is_steady:
                return True
            if draw.state is not NodeState.BUSY:
                return False
        return self.is_like(draw) and epoch_s // MEAN_SPAN_S == self.start_s // MEAN_SPAN_S

    def is_like(self, draw: Draw) -> bool:
        return (draw.state, draw.source, draw.baseline) == (self.draw.state, self.draw.source, self.draw.baseline)

    def change(self, draw: Draw, epoch_s: float) -> None:
        self.joules += self.draw.watts * (epoch_s - self.drawn_since_s)
        self.saved_joules += self.draw.saved_watts * (epoch_s - self.drawn_since_s)
        self.draw, self.drawn_since_s, self.written_in = draw, epoch_s, 0

    def mean_watts(self, end_s: float) -> tuple[float, float]:
        """Used and saved."""
        draw, last_s, whole_s = self.draw, end_s - self.drawn_since_s, end_s - self.start_s
        if self.is_steady:
            return draw.watts, draw.saved_watts
        return (self.joules + draw.watts * last_s) / whole_s, (self.saved_joules + draw.saved_watts * last_s) / whole_s


class Meter:
    """One cluster's account for one run of the daemon."""

    def __init__(self, cluster: str, longest_gap_s: float) -> None:
        self._cluster = cluster
        self._longest_gap_s = longest_gap_s
        self._open: dict[str, _OpenSpan] = {}
        self._spans_begun = self._checkpoints = 0
        self.last_news_s = -math.inf  # when a node last began a span that is unlike the one before
        self._last_s: float | None = None
        self.watts = self.saved_watts = self.measured_watts = 0.0
        self.used_joules = self.saved_joules = self.measured_joules = 0.0
        self._saved_watts_by_baseline: dict[str, float] = dict.fromkeys(BASES, 0.0)
        self._saved_joules_by_baseline: dict[str, float] = dict.fromkeys(BASES, 0.0)

    @property
    def saved_kwh_by_baseline(self) -> dict[str, float]:
        return {basis: joules / JOULES_PER_KWH for basis, joules in self._saved_joules_by_baseline.items()}

    def record(self, epoch_s: float, draws: Iterable[tuple[str, Draw]]) -> list[Span]:
        """Nodes that `draws` leaves out go on as they were. Returns the spans that have ended."""
        ended = []
        elapsed_s = 0.0 if self._last_s is None else epoch_s - self._last_s
        if 0 <= elapsed_s <= self._longest_gap_s:
            self._count(elapsed_s)
        else:  # the daemon was stopped, or the clock was set: we were not watching
            draws = ({node: span.draw for node, span in self._open.items()} | dict(draws)).items()
            ended, self._open = self.open_spans(), {}
        self._last_s, has_changed = epoch_s, False
        for node, draw in draws:
            span = self._open.get(node)
            if span is None or not span.takes(draw, epoch_s):
                if span:
                    ended.append(self._row(node, span))
                if not (span and span.is_like(draw)):
                    self.last_news_s = epoch_s
                self._spans_begun += 1
                self._open[node], has_changed = _OpenSpan(self._spans_begun, draw, epoch_s, epoch_s), True
            elif draw != span.draw:
                span.change(draw, epoch_s)
                has_changed = True
        if has_changed:
            self._add_up()
        return ended

    def _count(self, elapsed_s: float) -> None:
        self.used_joules += self.watts * elapsed_s
        self.saved_joules += self.saved_watts * elapsed_s
        self.measured_joules += self.measured_watts * elapsed_s
        for basis, watts in self._saved_watts_by_baseline.items():
            self._saved_joules_by_baseline[basis] += watts * elapsed_s

    def _add_up(self) -> None:
        watts = measured_watts = 0.0
        saved_watts: dict[str, float] = dict.fromkeys(BASES, 0.0)
        for span in self._open.values():
            draw = span.draw
            watts += draw.watts
            if draw.source == "measured":
                measured_watts += draw.watts
            if draw.baseline:
                saved_watts[draw.baseline] += draw.saved_watts
        self.watts, self.measured_watts, self.saved_watts = watts, measured_watts, sum(saved_watts.values())
        self._saved_watts_by_baseline = saved_watts

    def checkpoint(self) -> list[Span | Checkpoint]:
        """What the ledger lacks up to the last `record`. It knows that a steady span goes on."""
        self._checkpoints += 1
        known = {node: span.written_in for node, span in self._open.items() if span.written_in and span.is_steady}
        repeats = max(LEAST_REPEATS_A_CHECKPOINT, math.ceil(len(known) / MOST_CHECKPOINTS_TO_A_REPEAT))
        due = [*(node for node in self._open if node not in known), *heapq.nsmallest(repeats, known, known.__getitem__)]
        rows = []
        for node in due:
            span = self._open[node]
            span.written_in = self._checkpoints
            rows.append(self._row(node, span, is_steady=span.is_steady))
        return [*rows, Checkpoint(self._cluster, self._last_s or 0.0)]

    def open_spans(self) -> list[Span]:
        """As if they ended now."""
        return [self._row(node, span) for node, span in self._open.items()]

    def _row(self, node: str, span: _OpenSpan, *, is_steady: bool = False) -> Span:
        draw, end_s = span.draw, self._last_s or span.start_s
        watts, saved_watts = span.mean_watts(end_s)
        return Span(
            number=span.number,
            cluster=self._cluster,
            node=node,
            state=draw.state,
            start_s=span.start_s,
            end_s=end_s,
            watts=watts,
            saved_watts=saved_watts,
            unconfirmed=draw.unconfirmed,
            default_watts="default" in (draw.source, draw.baseline),
            source=draw.source,
            baseline=draw.baseline,
            is_steady=is_steady,
        )
