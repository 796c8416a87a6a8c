"""Work that an engine has not been given yet."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Expectation(NamedTuple):
    by: str
    nodes: Collection[str]  # that could run it
    cores: int
    places: int  # with so many cores, each on one node
    due_in_s: float | None  # None: nodes that are awake stay so, and none is woken
    held_slots: Mapping[str, int]  # in use now, and free by then; expectations may share this, and each uses it up
    only_held: bool = False  # it has no claim on any other node
    most_per_node: Mapping[str, int] | None = None  # of its places, where GPUs or the like run out before the cores
