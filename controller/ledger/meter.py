"""Turns what each node draws into spans of time and energy. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from controller.model.history import Draw, Span


@dataclass(slots=True)
class _OpenSpan:
    number: int
    draw: Draw
    start_s: float


class Meter:
    """One cluster's account for one run of the daemon."""

    def __init__(self, cluster: str, longest_gap_s: float) -> None:
        self._cluster = cluster
        self._longest_gap_s = longest_gap_s
        self._open: dict[str, _OpenSpan] = {}
        self._spans_begun = 0
        self._last_s: float | None = None
        self.watts = self.saved_watts = 0.0
        self.used_joules = self.saved_joules = 0.0

    def record(self, epoch_s: float, draws: Iterable[tuple[str, Draw]]) -> list[Span]:
        """Nodes that `draws` leaves out go on as they were. Returns the spans that have ended."""
        ended = []
        elapsed_s = 0.0 if self._last_s is None else epoch_s - self._last_s
        if 0 <= elapsed_s <= self._longest_gap_s:
            self.used_joules += self.watts * elapsed_s
            self.saved_joules += self.saved_watts * elapsed_s
        else:  # the daemon was stopped, or the clock was set: we were not watching
            draws = ({node: span.draw for node, span in self._open.items()} | dict(draws)).items()
            ended, self._open = self.open_spans(), {}
        self._last_s, begun_before = epoch_s, self._spans_begun
        for node, draw in draws:
            span = self._open.get(node)
            if span is None or span.draw != draw:
                if span:
                    ended.append(self._row(node, span))
                self._spans_begun += 1
                self._open[node] = _OpenSpan(self._spans_begun, draw, epoch_s)
        if self._spans_begun != begun_before:
            self.watts = sum(span.draw.watts for span in self._open.values())
            self.saved_watts = sum(span.draw.saved_watts for span in self._open.values())
        return ended

    def open_spans(self) -> list[Span]:
        return [self._row(node, span) for node, span in self._open.items()]

    def _row(self, node: str, span: _OpenSpan) -> Span:
        draw = span.draw
        return Span(
            number=span.number,
            cluster=self._cluster,
            node=node,
            state=draw.state,
            start_s=span.start_s,
            end_s=self._last_s or span.start_s,
            watts=draw.watts,
            saved_watts=draw.saved_watts,
            unconfirmed=draw.unconfirmed,
            default_watts=draw.default_watts,
        )
