"""Energy figures as text, each with where it comes from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from controller.model.provenance import baselines, provenance

Document = dict[str, Any]


def of_cluster(cluster: Document) -> Iterator[str]:
    watts, used_kwh = cluster["watts"], cluster["used_kwh"]
    now, so_far = provenance(cluster["measured_watts"], watts), provenance(cluster["measured_kwh"], used_kwh)
    against = baselines(cluster["saved_kwh_by_baseline"])
    yield f"  {watts:.0f} W ({now}) against {cluster['always_on_watts']:.0f} W always-on (estimated)"
    yield f"  in this run: {used_kwh:.3f} kWh used ({so_far}), {cluster['saved_kwh']:z.3f} kWh saved ({against})"


def by_state_and_reason(nodes: Iterable[Document]) -> dict[tuple[str, str], str]:
    """What the nodes of each row of `status` draw together."""
    alike = defaultdict(list)
    for node in nodes:
        alike[node["state"], node["reason"]].append(node)
    return {key: _together(listed) for key, listed in alike.items()}


def _together(nodes: list[Document]) -> str:
    watts = sum(node["watts"] for node in nodes)
    measured = [node["watts"] for node in nodes if node["watts_source"] == "measured"]
    if len(measured) == len(nodes):
        return f"{watts:.0f} measured"
    return f"{watts:.0f} {provenance(sum(measured), watts)}" if watts else ""
