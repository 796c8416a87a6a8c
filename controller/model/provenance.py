"""The words for where an energy figure comes from, which the terminal and the page share."""

from collections.abc import Mapping


def provenance(measured: float, total: float) -> str:
    if measured <= 0:
        return "estimated"
    if measured >= total * (1 - 1e-9):
        return "measured"
    return f"{min(max(measured / total, 0.01), 0.99):.0%} measured"  # a part never rounds to none or all


def baselines(saved_kwh_by_baseline: Mapping[str, float]) -> str:
    bases = " and ".join(basis for basis, kwh in saved_kwh_by_baseline.items() if kwh)
    return f"against {bases} idle watts" if bases else "estimated"
