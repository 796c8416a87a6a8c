"""/metrics, for Prometheus. The names and labels are public: docs/metrics.md lists them."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import flask
from flask.blueprints import BlueprintSetupState
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from controller import __version__
from controller.allocator import appearance, draws
from controller.cycle import ClusterRun
from controller.daemon.row_log import DELAY_BOUNDS_S, Counts
from controller.daemon.runtime import Daemon
from controller.daemon.visibility import Viewer
from controller.errors import GridnapError
from controller.model.history import JOULES_PER_KWH
from controller.model.privacy import Private
from controller.tariffs.loading import load_rates
from controller.tariffs.rates import per_kwh_at
from controller.webstatus import access, query
from controller.webstatus.cached import Cached
from controller.webstatus.looking import of_all_nodes

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"  # every Prometheus reads this one
FRESH_S = 0.5
PATIENCE_S = 2.0  # for each of three parts, within Prometheus's timeout of 10 s
OLDEST_S = 150.0
# All that is told of a cluster whose nodes the engine hides
_WITHOUT_NODES = ("gridnap_cluster_info", "gridnap_engine_", "gridnap_paused", "gridnap_jobs_waiting")
CONDITIONS = ("up", "asleep", "held", "degraded", "down", "unknown")

# Name, the field of a cluster's summary, help
_CLUSTER_GAUGES = (
    ("power_watts", "watts", "What the nodes draw, measured or estimated."),
    ("power_measured_watts", "measured_watts", "The part of the draw that meters have read."),
    ("power_always_on_watts", "always_on_watts", "What the nodes would draw if none ever slept."),
    ("jobs_waiting", "waiting_jobs", "Jobs with a task that has not started."),
    ("jobs_waiting_for_boots", "jobs_waiting_for_boots", "Jobs that wait for a node to wake."),
    ("longest_boot_wait_seconds", "longest_wait_for_boots_s", "The longest present wait for a node to wake."),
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

Document = dict[str, Any]
Series = tuple[Sequence[str], float | None]  # the values of the labels, and the figure if there is one

blueprint = flask.Blueprint("metrics", __name__)


class _Sources(NamedTuple):
    """Each is made in a thread of its own, so a hung cycle or a hung tariff file costs only its own series."""

    summary: Cached[list[Metric]]
    rates: Cached[list[Metric]]
    nodes: Cached[list[Metric]]


class _Scrape(Collector):
    def __init__(self, daemon: Daemon, sources: _Sources, viewer: Viewer, *, with_nodes: bool) -> None:
        self._daemon, self._sources, self._with_nodes = daemon, sources, with_nodes
        self._hidden = viewer.hiding(Private.NODES)

    def collect(self) -> Iterator[Metric]:
        yield from map(self._shown_part, self._everything()) if self._hidden else self._everything()
        withheld = (([own.name], own.name in self._hidden) for own in self._daemon.settings.clusters)
        yield _family("series_withheld", "1 while this scraper may not see the nodes.", ["cluster"], withheld)

    def _shown_part(self, family: Metric) -> Metric:
        if family.name.startswith(_WITHOUT_NODES):
            return family
        part = copy.copy(family)  # other scrapes share it
        part.samples = [
            own for own in family.samples if own.labels.get("cluster") not in self._hidden and "limit" not in own.labels
        ]
        return part

    def _everything(self) -> Iterator[Metric]:
        yield from _recent(self._sources.rates)
        if self._daemon.is_healthy:  # or else old figures would pass for new
            yield from _recent(self._sources.summary)
            yield from _recent(self._sources.nodes) if self._with_nodes else ()
        yield from _daemon_metrics(self._daemon)
        yield from _tally_metrics(self._daemon.tally.by_cluster())


@blueprint.record
def _attach(setup: BlueprintSetupState) -> None:
    daemon = setup.app.extensions["gridnap"].daemon

    def cached(describe: Callable[[Daemon], Iterator[Metric]]) -> Cached[list[Metric]]:
        return Cached(lambda: list(describe(daemon)), fresh_s=FRESH_S, usable_s=FRESH_S, patience_s=PATIENCE_S)

    setup.app.extensions["metrics"] = daemon, _Sources(*map(cached, (_summary_metrics, _rate_metrics, _node_metrics)))


@blueprint.get("/metrics")
def scrape() -> flask.Response:
    query.allow_only("nodes")
    with_nodes = query.choice("nodes", ("0", "1", "false", "true")) in ("1", "true")
    registry = CollectorRegistry()
    daemon, sources = flask.current_app.extensions["metrics"]
    registry.register(_Scrape(daemon, sources, access.viewer(daemon), with_nodes=with_nodes))
    return flask.Response(generate_latest(registry), content_type=CONTENT_TYPE)


def _recent(source: Cached[list[Metric]]) -> list[Metric]:
    try:
        metrics, age_s = source.with_age_s()
    except GridnapError:
        return []
    return metrics if age_s <= OLDEST_S else []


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


def _daemon_metrics(daemon: Daemon) -> Iterator[Metric]:
    yield _single("build_info", "Always 1; the label is gridnap's version.", 1, version=__version__)
    yield _single("cycle_age_seconds", "The time since the last cycle that ran to its end.", daemon.cycle_age_s)
    yield _single("stopped", "1 if the cycles have stalled or the journal fails.", bool(daemon.why_stopped()))
    yield _single("dry_run", "1 in a dry run, which switches nothing.", daemon.settings.dry_run)
    yield _single("simulated", "1 if the cluster is simulated, as in the demo.", daemon.simulated)


def _tally_metrics(tally: dict[str, Counts]) -> Iterator[Metric]:
    for name, action, text in _EVENT_COUNTERS:
        series = (([cluster], counts.events[action]) for cluster, counts in tally.items())
        yield _family(name, text, ["cluster"], series, CounterMetricFamily)
    delays = HistogramMetricFamily("gridnap_boot_delay_seconds", "Each job's wait for boots.", labels=["cluster"])
    for cluster, counts in tally.items():
        buckets = zip(map(floatToGoString, DELAY_BOUNDS_S), itertools.accumulate(counts.jobs_by_delay), strict=True)
        delays.add_metric([cluster], list(buckets), counts.delay_s)
    yield delays


def _summary_metrics(daemon: Daemon) -> Iterator[Metric]:
    summary, conditions = daemon.summary(), Counter(of_all_nodes(daemon, _conditions))
    clusters = {own["name"]: own for own in summary["clusters"]}
    yield _single("warnings", "How many warnings `gridnap status` shows.", len(summary["warnings"]))
    yield from _cluster_metrics(clusters, conditions)
    yield from _energy_metrics(clusters)
    yield from _limit_metrics(summary["limits"])


def _conditions(run: ClusterRun, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    cluster, is_blind = run.cluster.name, bool(run.cluster.engine_error)
    for node in map(run.cluster.nodes.__getitem__, names):
        yield cluster, appearance.condition_of(node, appearance.state_of(node, is_blind=is_blind), is_blind=is_blind)


def _cluster_metrics(clusters: dict[str, Document], conditions: Counter[tuple[str, str]]) -> Iterator[Metric]:
    def split(name: str, text: str, label: str, parts: Callable[[Document], dict[str, Any]]) -> Metric:
        series = (([key, str(part)], figure) for key, own in clusters.items() for part, figure in parts(own).items())
        return _family(name, text, ["cluster", label], series)

    def slots(own: Document) -> dict[str, int]:
        return {use: own[f"slots_{use}"] for use in ("used", "wasted", "asleep")}

    def by_condition(own: Document) -> dict[str, int]:
        return {condition: conditions[own["name"], condition] for condition in CONDITIONS}

    def pauses(own: Document) -> dict[str, bool]:
        return {"sleeps": bool(own["pause"]), "wakes": own["pause"] == "all"}

    infos = (([name, own["engine"], own["policy"]], 1) for name, own in clusters.items())
    yield _family("cluster_info", "Always 1; the labels are settings.", ["cluster", "engine", "policy"], infos)
    yield split("nodes", "Nodes by state.", "state", lambda own: own["states"])
    yield split("nodes_by_condition", "Nodes by health.", "condition", by_condition)
    yield split("slots", "Slots that are used, free on a node that is on, or asleep.", "state", slots)
    yield split("paused", "1 while an admin has paused these.", "scope", pauses)
    blind = (([name], bool(own["blindness"])) for name, own in clusters.items())
    yield _family("engine_blind", "1 while there is no fresh reading of the engine.", ["cluster"], blind)
    for name, key, text in _CLUSTER_GAUGES:
        yield _family(name, text, ["cluster"], (([cluster], own[key]) for cluster, own in clusters.items()))


def _energy_metrics(clusters: dict[str, Document]) -> Iterator[Metric]:
    def joules(*keys: str) -> Iterator[Series]:
        return (([name], sum(own[key] for key in keys) * JOULES_PER_KWH) for name, own in clusters.items())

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


def _rate_metrics(daemon: Daemon) -> Iterator[Metric]:
    rates, now_s = load_rates(daemon.settings.energy), daemon.epoch_s
    per_kwh = (per_kwh_at(rate, now_s) for rate in (rates.price, rates.carbon))
    price, grams = (None if figure is None else figure / JOULES_PER_KWH for figure in per_kwh)
    yield _single("price_per_joule", "The present price of electricity.", price, currency=rates.currency)
    yield _single("co2_grams_per_joule", "The present carbon intensity of electricity.", grams)


def _node_metrics(daemon: Daemon) -> Iterator[Metric]:
    labels, nodes = ["cluster", "group", "node"], of_all_nodes(daemon, _states_and_watts)
    states = (([*values, state], 1) for values, state, _ in nodes)
    yield _family("node_state", "Always 1; the label is the node's present state.", [*labels, "state"], states)
    watts = ((values, watts) for values, _, watts in nodes)
    yield _family("node_power_watts", "What a node draws, measured or estimated.", labels, watts)


def _states_and_watts(run: ClusterRun, names: Sequence[str]) -> Iterator[tuple[list[str], str, float | None]]:
    cluster, is_blind = run.cluster, bool(run.cluster.engine_error)
    for node in map(cluster.nodes.__getitem__, names):
        state = appearance.state_of(node, is_blind=is_blind)
        draw = draws.draw_of(node, state, cluster.now)
        yield [cluster.name, node.group.label, node.name], state.value, draw.watts if draw.source else None
