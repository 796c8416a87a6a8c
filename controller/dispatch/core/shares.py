"""Divides a pool among graphs."""

from collections.abc import Mapping
from typing import NamedTuple


class Claimant(NamedTuple):
    key: int
    wants: int  # slots, within its own cap
    has_priority: bool = False


def divide(slots: int, claimants: Mapping[int, Claimant]) -> dict[int, int]:
    """By id. The shares sum to the pool, or to all that is wanted if that is less."""
    first = _by_keys(slots, {id_: own for id_, own in claimants.items() if own.has_priority})
    return first | _by_keys(slots - sum(first.values()), {i: own for i, own in claimants.items() if i not in first})


def _by_keys(slots: int, claimants: Mapping[int, Claimant]) -> dict[int, int]:
    lowest = min((own.key for own in claimants.values()), default=0)
    weights = {id_: own.key - lowest + 1 for id_, own in claimants.items()}
    shares, total = {}, sum(weights.values())
    # Whoever wants less than their part leaves the rest to the others.
    for id_ in sorted(weights, key=lambda id_: claimants[id_].wants / weights[id_]):
        if claimants[id_].wants * total <= slots * weights[id_]:
            shares[id_] = claimants[id_].wants
            slots, total = slots - shares[id_], total - weights.pop(id_)
    parts = {id_: divmod(slots * weight, total) for id_, weight in weights.items()}
    spare = slots - sum(whole for whole, _ in parts.values())
    by_remainder = sorted(parts, key=lambda id_: (-parts[id_][1], -weights[id_], id_))
    return shares | {id_: parts[id_][0] + (place < spare) for place, id_ in enumerate(by_remainder)}
