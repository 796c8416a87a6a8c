"""From the ledger's sums to the figures that a report and each of its rows give."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from controller.ledger.sums import FIGURES, Floats, Interval, NodeKey, Sums
from controller.model.api import Document
from controller.model.history import BASES, NodeState
from controller.reports.wording import GAPS
from controller.settings.schema import Settings
from controller.tariffs.rates import Rates

FIRST_RUN_S = 60.0
AT_THE_FACILITY = ("used_kwh", "saved_kwh", "used_money", "saved_money", "used_co2_kg", "saved_co2_kg")
_DELAYS = ("jobs", "delayed_jobs", "mean_boot_delay_s", "p95_boot_delay_s", "longest_boot_delay_s")
_SECONDS, _USED, _SAVED = range(3)


class Coverage:
    """When each node belonged to the site, and so should have been watched.

    A node joins with its first record, and leaves with its last if the settings no longer name it.
    The nodes of the first run count as always there, so that the time before gridnap shows as not covered.
    """

    def __init__(self, seen: Mapping[NodeKey, Interval], settings: Settings, cluster: str | None, now_s: float) -> None:
        named = {own.name: own.groups for own in settings.clusters}
        began_s = min((life.start_s for life in seen.values()), default=0.0) + FIRST_RUN_S
        self.keys = [key for key in seen if cluster in (None, key[0])]
        self._joined_s = np.array(
            [seen[key].start_s if seen[key].start_s > began_s else -math.inf for key in self.keys]
        )
        self._left_s = np.array([now_s if key[1] in named.get(key[0], ()) else seen[key].end_s for key in self.keys])
        self._name_numbers = np.unique([node for _, node in self.keys], return_inverse=True)[1]

    def seconds(self, interval: Interval) -> Floats:
        """For each of `keys`."""
        seconds: Floats = np.minimum(self._left_s, interval.end_s) - np.maximum(self._joined_s, interval.start_s)
        return seconds.clip(min=0.0)

    def of_all(self, interval: Interval) -> tuple[int, float]:
        return self.of_some(self.seconds(interval), slice(None))

    def of_some(self, seconds: Floats, places: Sequence[int] | slice) -> tuple[int, float]:
        """How many nodes, and their time. A node that has moved to another cluster counts once."""
        own = seconds[places]
        return len(set(self._name_numbers[places][own > 0].tolist())), float(own.sum())


def energy(figures: Floats, nodes: int, node_s: float, rates: Rates, pue: float | None) -> Document:
    own: Document = dict(zip(FIGURES, figures.tolist(), strict=True))
    if rates.price is None:
        own |= dict.fromkeys(["used_money", "saved_money", "unpriced_used_kwh", "unpriced_saved_kwh"])
    if rates.carbon is None:
        own |= dict.fromkeys(["used_co2_kg", "saved_co2_kg", "no_carbon_used_kwh", "no_carbon_saved_kwh"])
    for unit, gap in GAPS.items():
        if own[f"used_{unit}"] is not None and _is_all_unrated(own, gap):
            own |= dict.fromkeys([f"used_{unit}", f"saved_{unit}"])
    uncovered_s = node_s - own["watched_node_s"]
    return {
        "nodes": nodes,
        **own,
        "always_on_kwh": own["used_kwh"] + own["saved_kwh"],
        "recovered_share": _ratio(own["saved_kwh"], own["idle_kwh"] + own["saved_kwh"]),
        "measured_share": _ratio(own["measured_kwh"], own["used_kwh"]),
        "uncovered_node_s": uncovered_s if uncovered_s > 1e-3 else 0.0,  # less is the sums' own rounding
        "sleeps": round(own["sleeps"]),
        "cycles_per_node_day": _ratio(own["sleeps"] * 86400, own["watched_node_s"]),
        **{f"facility_{key}": None if pue is None or own[key] is None else own[key] * pue for key in AT_THE_FACILITY},
    }


def _is_all_unrated(own: Document, gap: str) -> bool:
    pairs = [(own[f"{gap}_{side}_kwh"], own[f"{side}_kwh"]) for side in ("used", "saved")]
    return any(whole for _, whole in pairs) and all(math.isclose(*pair, rel_tol=1e-7) for pair in pairs)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def delays(sums: Sums | None) -> Document:
    """A job belongs to no one node or group, so those have None."""
    if sums is None:
        return dict.fromkeys(_DELAYS)
    jobs = round(sum(counts[0] for counts in sums.users.values()))
    waits_s = np.sort(np.concatenate([[], *sums.delays_s]))
    rank = math.ceil(jobs * 95 / 100) - (jobs - len(waits_s))  # among the jobs that waited
    p95_s = float(waits_s[rank - 1]) if rank > 0 else 0.0
    mean_s, longest_s = float(waits_s.sum()) / max(jobs, 1), float(waits_s.max(initial=0))
    return dict(zip(_DELAYS, (jobs, len(waits_s), mean_s, p95_s, longest_s), strict=True))


def users(sums: Sums) -> list[Document]:
    """The worst served first."""
    return [
        {"user": user, "jobs": jobs, "delayed_jobs": delayed_jobs, "longest_boot_delay_s": longest_s}
        for user, (jobs, delayed_jobs, longest_s) in sorted(sums.users.items(), key=lambda u: (-u[1][2], u[0]))
    ]


def origins(sums: Sums) -> Document:
    """The energy by state, and by where its figure comes from."""

    def total(column: int, **traits: object) -> float:
        return math.fsum(
            amounts[column] for kind, amounts in sums.kinds.items() if traits.items() <= kind._asdict().items()
        )

    return {
        "measured_saved_kwh": total(_SAVED, source="measured"),
        "used_kwh_by_source": {source: total(_USED, source=source) for source in ("measured", *BASES)},
        "saved_kwh_by_baseline": {basis: total(_SAVED, baseline=basis) for basis in BASES},
        "unconfirmed_saved_kwh": total(_SAVED, unconfirmed=True),
        "uses_default_watts": any(kind.default_watts for kind in sums.kinds),
        "states": [
            {
                "state": state.value,
                "node_s": total(_SECONDS, state=state),
                "used_kwh": total(_USED, state=state),
                "saved_kwh": total(_SAVED, state=state),
                "measured_kwh": total(_USED, state=state, source="measured"),
            }
            for state in NodeState
            if any(kind.state == state for kind in sums.kinds)
        ],
    }
