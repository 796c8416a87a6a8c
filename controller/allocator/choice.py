"""Which sleepers give the wanted slots for the fewest watts."""

from collections.abc import Iterable
from typing import NamedTuple


class Offer(NamedTuple):
    node: str
    watts: float
    slots: int


def cheapest_first(offers: Iterable[Offer], wanted_slots: int) -> list[str]:
    """Every offer's node, beginning with a cheap set that covers the want. Equal offers keep their order."""
    by_value = sorted(offers, key=lambda offer: (offer.watts / offer.slots, -offer.slots))
    last_of_kind = {(offer.watts, offer.slots): index for index, offer in enumerate(by_value)}
    # The best value is right until the last node, where a smaller or a larger one may finish for less.
    best: tuple[float, int, float, int] | None = None
    watts, missing = 0.0, wanted_slots
    for count, offer in enumerate(by_value):
        finishers = [kind for kind, last in last_of_kind.items() if last >= count and kind[1] >= missing]
        for finisher_watts, finisher_slots in finishers:
            candidate = (watts + finisher_watts, count, finisher_watts, finisher_slots)
            best = min(best or candidate, candidate)
        watts, missing = watts + offer.watts, missing - offer.slots
        if missing <= 0:
            break
    if best:
        _, count, *kind = best
        index = next(i for i in range(count, len(by_value)) if [by_value[i].watts, by_value[i].slots] == kind)
        by_value.insert(count, by_value.pop(index))
    return [offer.node for offer in by_value]
