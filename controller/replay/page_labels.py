"""Finds each point of a plot a place for its label, clear of the points, the lines and the other labels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Spot = tuple[float, float]

# The page cannot measure its text, so these allow for a wide font at 13 px.
_CHARACTER_PX = 7.6
_LINE_PX = 16.0
_MARKER_PX = 7.0
_NEAR_PX = 10.0
_DIRECTIONS = ((1, -1), (1, 0), (-1, 1), (-1, 0), (0, -1), (0, 1), (1, 1), (-1, -1))  # a curve falls to the right


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "Box") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )

    def holds(self, other: "Box") -> bool:
        return all(self.nearest(corner) == corner for corner in ((other.left, other.top), (other.right, other.bottom)))

    def nearest(self, spot: Spot) -> Spot:
        return min(max(spot[0], self.left), self.right), min(max(spot[1], self.top), self.bottom)

    def is_crossed(self, start: Spot, end: Spot) -> bool:
        (x0, y0), (x1, y1) = start, end
        if not self.overlaps(Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))):
            return False
        corners = ((x, y) for x in (self.left, self.right) for y in (self.top, self.bottom))
        sides = [(x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in corners]
        return min(sides) < 0 < max(sides)


class Label(NamedTuple):
    text: str
    box: Box
    leader_end: Spot | None  # where a line from the point meets it, if it is not plain whose it is


def text_width_px(text: str) -> float:
    return len(text) * _CHARACTER_PX


def place_labels(
    texts: Sequence[str], spots: Sequence[Spot], lines: Sequence[tuple[Spot, Spot]], taken: Sequence[Box], area: Box
) -> list[Label]:
    markers = [Box(x - _MARKER_PX, y - _MARKER_PX, x + _MARKER_PX, y + _MARKER_PX) for x, y in spots]
    boxes, lines, labels = list(taken), list(lines), {}

    def cost(box: Box, own: Spot) -> float:
        end = box.nearest(own)
        distance_px = math.dist(own, end)
        return (
            distance_px
            + 10_000 * (not area.holds(box))
            + 1000 * sum(map(box.overlaps, (*boxes, *markers)))
            + 60 * sum(box.is_crossed(*line) for line in lines)
            + 60 * sum(other.is_crossed(own, end) for other in boxes)
            + 12 * _rivals(box, own, spots)
        )

    # The most crowded choose first.
    for index in sorted(range(len(spots)), key=lambda at: -sum(math.dist(spots[at], spot) < 40 for spot in spots)):
        own = spots[index]
        box = min((cost(box, own), rank, box) for rank, box in enumerate(_candidates(own, texts[index])))[2]
        end = box.nearest(own)
        needs_leader = math.dist(own, end) > 2 * _NEAR_PX or _rivals(box, own, spots)
        labels[index] = Label(texts[index], box, end if needs_leader else None)
        boxes.append(box)
        lines += [(own, end)] if needs_leader else []
    return [labels[index] for index in range(len(spots))]


def _rivals(box: Box, own: Spot, spots: Sequence[Spot]) -> int:
    """Other points that a reader could take the label for."""
    reach_px = math.dist(own, box.nearest(own)) + _MARKER_PX
    return sum(math.dist(spot, box.nearest(spot)) < reach_px for spot in spots) - 1


def _candidates(spot: Spot, text: str) -> Iterator[Box]:
    width_px = text_width_px(text)
    for ring in range(18):
        for across, down in _DIRECTIONS:
            # Far labels stack up in a column, which keeps their leaders apart.
            reach_px = _NEAR_PX + ring * _LINE_PX / 2 * (1 + ring // 9)
            aside_px = min(reach_px, 40) if down else reach_px
            shrink = 0.8 if across and down else 1
            left = spot[0] + across * aside_px * shrink + (across - 1) * width_px / 2
            top = spot[1] + down * reach_px * shrink + (down - 1) * _LINE_PX / 2
            yield Box(left, top, left + width_px, top + _LINE_PX)
