"""One pass over the submitted work. Like `cycle.step` it does no I/O: its errands' outcomes are given back to it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from controller.dispatch.core import data_sets, expecting, following, forgetting, lifecycle, releasing
from controller.dispatch.core.board import Board
from controller.dispatch.core.errands import (
    AskPriorities,
    Cancel,
    CountLicences,
    Errand,
    Look,
    SetPriorities,
    Stage,
    Submit,
    Unstage,
)
from controller.dispatch.core.favouring import Favouring, favoured
from controller.model.expectation import Expectation
from controller.model.launching import Submitted
from controller.tariffs.rates import Rates


class Advice(NamedTuple):
    """For the allocator."""

    expected: Mapping[str, Sequence[Expectation]] = {}
    favoured: frozenset[tuple[str, str]] = frozenset()


class Decider:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._follower, self._favouring = following.Follower(board), Favouring(board)
        self._counted_at: dict[str, float] = {}

    def decide(self, rates: Rates | None) -> Advice:
        """The rates are needed only while a graph with a deadline has not begun."""
        board = self._board
        self._follower.take_readings()
        self._follower.conclude()
        for graph in list(board.active):
            lifecycle.end_if_over(board, graph)
        oldest_s = board.epoch_s - board.settings.dispatch.archive_after_s
        for graph in [graph for graph in board.graphs.values() if (graph.record.over_epoch_s or math.inf) < oldest_s]:
            lifecycle.archive(board, graph)
        forgetting.forget_oldest(board)
        for pool in board.pools.values():
            if view := board.views.get(pool.cluster.name):
                pool.see(view)
        for graph in board.active:
            board.admit_retries(graph)
            if not graph.record.has_begun:
                lifecycle.begin_if_due(board, graph, rates)
        return Advice(expecting.expectations(board, releasing.release(board)), favoured(board))

    def errands(self) -> Iterator[Errand]:
        """Only once all that has changed is stored."""
        for source in (
            self._follower.errands(),
            data_sets.errands(self._board),
            self._favouring.errands(),
            self._counts(),
        ):
            for errand in source:
                self._board.lanes.add(errand.lane)
                yield errand

    def _counts(self) -> Iterator[Errand]:
        board = self._board
        for name, own in board.licences.items():
            is_due = board.now - self._counted_at.get(name, -math.inf) >= own.every_s
            if not board.active and is_due:  # nobody needs the count, and an old one must not pass for new
                board.licences_elsewhere.pop(name, None)
            elif own.used_elsewhere_command and is_due and (CountLicences, name) not in board.lanes:
                self._counted_at[name] = board.now
                yield CountLicences("", "", name, own.used_elsewhere_command)

    def absorb(self, errand: Errand, result: Any, error: str) -> None:
        board = self._board
        board.lanes.discard(errand.lane)
        match errand:
            case Submit():
                answers = [Submitted(error=error)] * len(errand.starts) if error else result
                following.take_submissions(board, errand, answers)
            case Look():
                following.take_traces(board, errand, result or {}, error)
            case Cancel():
                board.wants_reading.add(errand.cluster)  # a job that is still there is canceled again
            case CountLicences():
                board.licences_elsewhere[errand.name] = error or result
            case Stage() | Unstage() if error:
                board.set_back(("stage", errand.key, errand.cluster), error)
            case Stage() | Unstage():
                data_sets.take_staging(board, errand, result or "")
            case _ if error:
                board.set_back(("priority", errand.cluster), error)
            case AskPriorities():
                self._favouring.take_formers(errand, result)
            case SetPriorities():
                board.setbacks.pop(("priority", errand.cluster), None)
                self._favouring.take_change(errand)
