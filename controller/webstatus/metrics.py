"""/metrics, for Prometheus. The names and labels are public: docs/metrics.md lists them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import flask
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from controller import __version__
from controller.model.api import Document
from controller.model.history import JOULES_PER_KWH
from controller.webstatus.routing import api, one_of, route, secret

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"  # every Prometheus reads this one
CONDITIONS = ("up", "asleep", "held", "degraded", "down", "unknown")
SLOT_STATES = ("used", "wasted", "asleep", "other")

# Name, the field of a cluster's summary, help
_CLUSTER_GAUGES = (
    ("engine_blind", "is_blind", "1 while there is no fresh reading of the engine."),
    ("power_watts", "watts", "What the nodes draw, measured or estimated."),
    ("power_measured_watts", "measured_watts", "The part of the draw that meters have read."),
    ("power_always_on_watts", "always_on_watts", "What the nodes would draw if none ever slept."),
    ("jobs_waiting", "waiting_jobs", "Jobs with a task that has not started."),
    ("jobs_waiting_for_boots", "jobs_waiting_for_boots", "Jobs that wait for a sleeping or closed node."),
    ("longest_boot_wait_seconds", "longest_wait_for_boots_s", "The longest of those waits."),
    ("mean_boot_delay_seconds", "mean_boot_delay_s", "The adaptive policy's mean boot delay of the last weeks."),
    ("boot_delay_budget_seconds", "delay_budget_s", "The mean boot delay that the adaptive policy may cause."),
    ("engine_reading_age_seconds", "reading_age_s", "The age of the last good reading of the engine."),
)
# Name, the event's action, help
_EVENT_COUNTERS = (
    ("sleeps", "asleep", "Times that a node was put to sleep."),
    ("sleep_failures", "halt-failed", "Times that a node did not go to sleep."),
    ("wakes", "wake", "Wakes begun."),
    ("wake_failures", "wake-failed", "Wakes that failed."),
    ("repairs", "repair", "Repairs attempted."),
)

Series = tuple[Sequence[str], float | None]  # the values of the labels, and the figure if there is one


@route("GET /metrics")
def scrape(*, nodes: Annotated[bool, one_of(["0", "1", "false", "true"])] = False) -> flask.Response:
    return flask.Response(generate_latest(_Scrape(api().metrics(secret()), nodes)), content_type=CONTENT_TYPE)


@dataclass
class _Scrape(Collector):
    figures: Document
    with_nodes: bool

    def collect(self) -> Iterator[Metric]:
        figures = self.figures
        if "currency" in figures:
            yield from _rate_metrics(figures)
        if "clusters" in figures:
            yield _single("warnings", "How many warnings `gridnap status` shows.", figures["warnings"])
            yield from _cluster_metrics(figures["clusters"])
            yield from _capacity_metrics([own for own in figures["clusters"] if "states" in own], figures["nodes"])
            yield from _limit_metrics(figures["limits"])
            yield from _node_metrics(figures["nodes"]) if self.with_nodes else ()
        yield from _daemon_metrics(figures)
        yield from _tally_metrics(figures["counts"])


def _family(
    name: str,
    text: str,
    labels: Sequence[str],
    series: Iterable[Series],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(f"gridnap_{name}", text, labels=labels)
    for values, figure in series:
        if figure is not None:
            family.add_metric(values, figure)
    return family


def _single(name: str, text: str, figure: float | None, **labels: str) -> Metric:
    return _family(name, text, list(labels), [(list(labels.values()), figure)])


def _daemon_metrics(figures: Document) -> Iterator[Metric]:
    yield _single("build_info", "Always 1; the label is gridnap's version.", 1, version=__version__)
    yield _single("cycle_age_seconds", "The time since the last cycle that ran to its end.", figures["cycle_age_s"])
    yield _single("stopped", "1 if the cycles have stalled or the journal fails.", figures["stopped"])
    yield _single("dry_run", "1 in a dry run, which switches nothing.", figures["dry_run"])
    yield _single("simulated", "1 if the cluster is simulated, as in the demo.", figures["simulated"])
    withheld = (([cluster], is_hidden) for cluster, is_hidden in figures["withheld"].items())
    yield _family("series_withheld", "1 while this scraper may not see the nodes.", ["cluster"], withheld)


def _tally_metrics(tally: dict[str, Document]) -> Iterator[Metric]:
    for name, action, text in _EVENT_COUNTERS:
        series = (([cluster], counts["events"].get(action, 0)) for cluster, counts in tally.items())
        yield _family(name, text, ["cluster"], series, CounterMetricFamily)
    delays = HistogramMetricFamily("gridnap_boot_delay_seconds", "Each job's wait for boots.", labels=["cluster"])
    for cluster, counts in tally.items():
        buckets = zip(map(floatToGoString, counts["jobs_within_s"]), counts["jobs_within_s"].values(), strict=True)
        delays.add_metric([cluster], list(buckets), counts["delay_s"])
    yield delays


def _cluster_metrics(clusters: list[Document]) -> Iterator[Metric]:
    """A cluster whose nodes are hidden has only some of the fields."""
    infos = (([own["name"], own["engine"], own["policy"]], 1) for own in clusters)
    yield _family("cluster_info", "Always 1; the labels are settings.", ["cluster", "engine", "policy"], infos)
    pauses = (
        ([own["name"], scope], is_paused)
        for own in clusters
        for scope, is_paused in (("sleeps", bool(own["pause"])), ("wakes", own["pause"] == "all"))
    )
    yield _family("paused", "1 while an admin has paused these.", ["cluster", "scope"], pauses)
    for name, key, text in _CLUSTER_GAUGES:
        yield _family(name, text, ["cluster"], (([own["name"]], own.get(key)) for own in clusters))


def _capacity_metrics(clusters: list[Document], nodes: list[Document]) -> Iterator[Metric]:
    states = (([own["name"], str(state)], count) for own in clusters for state, count in own["states"].items())
    yield _family("nodes", "Nodes by state.", ["cluster", "state"], states)
    counts = Counter((node["cluster"], node["condition"]) for node in nodes)
    conditions = (([own["name"], name], counts[own["name"], name]) for own in clusters for name in CONDITIONS)
    yield _family("nodes_by_condition", "Nodes by health.", ["cluster", "condition"], conditions)
    slots = (([own["name"], use], own[f"slots_{use}"]) for own in clusters for use in SLOT_STATES)
    yield _family("slots", "Slots: used, free on a node that is on, asleep, or other.", ["cluster", "state"], slots)

    def joules(*keys: str) -> Iterator[Series]:
        return (([own["name"]], sum(own[key] for key in keys) * JOULES_PER_KWH) for own in clusters)

    # A saving falls during a boot, which `increase` would take for a restart. So it is the gap between two counters.
    for name, keys, text in (
        ("used", ["used_kwh"], "Energy that the nodes have used."),
        ("measured", ["measured_kwh"], "The part of the energy used that meters have read."),
        ("always_on", ["used_kwh", "saved_kwh"], "Energy that the nodes would have used if none ever slept."),
    ):
        yield _family(f"energy_{name}_joules", text, ["cluster"], joules(*keys), CounterMetricFamily)
    text = "Energy saved since the daemon started. It falls during boots."
    yield _family("energy_saved_joules", text, ["cluster"], joules("saved_kwh"))


def _limit_metrics(limits: list[Document]) -> Iterator[Metric]:
    for name, key, text in (
        ("limit_allowed_watts", "allowed_watts", "What a circuit or a power cap allows now."),
        ("limit_drawn_watts", "watts", "What the nodes under a circuit or a power cap count for."),
    ):
        yield _family(name, text, ["limit"], (([limit["name"]], limit[key]) for limit in limits))
    trips = (([limit["name"]], bool(limit["tripped"])) for limit in limits if limit["watts"] is None)
    yield _family("limit_tripped", "1 while a sensor is too hot or a UPS is on battery.", ["limit"], trips)


def _rate_metrics(rates: Document) -> Iterator[Metric]:
    per_kwh = rates["price_per_kwh"], rates["co2_grams_per_kwh"]
    price, grams = (None if figure is None else figure / JOULES_PER_KWH for figure in per_kwh)
    yield _single("price_per_joule", "The present price of electricity.", price, currency=rates["currency"])
    yield _single("co2_grams_per_joule", "The present carbon intensity of electricity.", grams)


def _node_metrics(nodes: list[Document]) -> Iterator[Metric]:
    labels = ["cluster", "group", "node"]
    states = (([node[label] for label in (*labels, "state")], 1) for node in nodes)
    yield _family("node_state", "Always 1; the label is the node's present state.", [*labels, "state"], states)
    watts = (([node[label] for label in labels], node["watts"]) for node in nodes)
    yield _family("node_power_watts", "What a node draws, measured or estimated.", labels, watts)
