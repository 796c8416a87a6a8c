"""/metrics and the files in config/, against promtool and a real Prometheus that scrapes a real daemon."""

import contextlib
import json
import math
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from controller.daemon import api, runtime
from controller.daemon.row_log import RowLog
from controller.model.callers import NOBODY
from controller.model.history import BootDelay, Event
from controller.model.measurement import Source, Telemetry
from controller.webstatus import metrics
from tests.simulation import COMMANDS, Simulation
from tests.support import free_port, require_programs, wait_for
from tests.webstatus.hiding import hide
from tests.webstatus.site import GROUPS, ServedSite

PROMETHEUS, PROMTOOL = "/usr/bin/prometheus", "/usr/bin/promtool"
ROOT = Path(__file__).parents[2]
RULES, SCRAPE, DASHBOARD = (
    ROOT / "config" / name for name in ("prometheus-rules.yml", "prometheus-scrape.yml", "grafana-dashboard.json")
)
MANUAL = ROOT / "docs" / "metrics.md"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
TOP = """
web.read_needs_token = true
energy = { price = 0.36, carbon = 180 }
circuit = [{ name = "rack1", watts = 5000, nodes = "node[1-4]" }]
ups = [{ name = "big", address = "127.0.0.1", every = "1s", shed_after = "1h", nodes = "far1" }]
"""
CLUSTER = 'delay_budget = "20s"\nhours = [{ idle = "1h" }]'  # adaptive, but no node sleeps unless told to


class Ups:
    def __init__(self):
        self.sources, self.on_battery = {Source("ups", "big"): "ups"}, False

    def read(self, source):
        return Telemetry(on_battery=self.on_battery)


def promtool(*arguments, text=None):
    require_programs(PROMTOOL)
    done = subprocess.run([PROMTOOL, *map(str, arguments)], input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def scraped(site, **parameters):
    return site.admin.get("metrics", params=parameters).raise_for_status().text


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def figure(site, name, **labels):
    found = [s.value for s in samples(scraped(site)) if s.name == name and labels.items() <= s.labels.items()]
    return sum(found) if found else None


def whole_scrape(site):
    """On a loaded machine, a part may miss the first one."""
    parts = "gridnap_warnings", "gridnap_price_per_joule", "gridnap_node_state"
    return wait_for(lambda: (text := scraped(site, nodes=1)) and all(part in text for part in parts) and text)


def order(site, verb, **body):
    assert not site.admin.post(f"api/v1/{verb}", json=body).raise_for_status().json()["refused"]


def running_site(folder):
    ups = Ups()
    site = ServedSite(folder, TOP, CLUSTER, GROUPS | {"other": {"far": "far1"}}, gauges=ups)
    site.ups = ups
    return site.running()


def put_to_work(site):
    """In `main`, two nodes go to sleep, and one of them is woken for the last of five jobs."""

    def count(state):
        return list(site.states().values()).count(state)

    for job in range(4):
        site.submit(job, slots=4)
    wait_for(lambda: count("busy") == 4)
    order(site, "sleep", nodes=[name for name in site.worlds["main"].nodes if site.states()[name] == "idle"])
    wait_for(lambda: count("asleep") == 2)
    site.submit(4, slots=4)
    wait_for(lambda: count("busy") == 5, what=site.states)


class Prometheus:
    def __init__(self, http):
        self.http = http

    def get(self, path, **parameters):
        answer = self.http.get(path, params=parameters)
        assert answer.status_code == 200, answer.text
        return answer.json()["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def firing(self):
        return {own["labels"]["alertname"]: own for own in self.get("alerts")["alerts"] if own["state"] == "firing"}


@contextlib.contextmanager
def prometheus_for(site, folder):
    """With the files that we ship, but quicker, and with the token's lines uncommented."""
    require_programs(PROMETHEUS)
    (folder / "token").write_text(site.token("prometheus", "viewer") + "\n")
    config = re.sub(r"# (authorization:|  credentials_file:)", r"\1", SCRAPE.read_text())
    config = config.replace("/etc/prometheus/gridnap-token", str(folder / "token"))
    config = config.replace("127.0.0.1:8740", httpx.URL(site.url).netloc.decode()).replace("15s", "1s")
    (folder / "prometheus.yml").write_text(f"global: {{evaluation_interval: 1s}}\n{config}")
    (folder / RULES.name).write_text(re.sub(r"for: \w+", "for: 0s", RULES.read_text()))
    address = f"127.0.0.1:{free_port()}"
    command = [
        PROMETHEUS,
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address={address}",
    ]
    with (
        (folder / "prometheus.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as process,
        httpx.Client(base_url=f"http://{address}/api/v1/", trust_env=False, timeout=60) as http,
    ):

        def is_ready():
            assert process.poll() is None, (folder / "prometheus.log").read_text()
            with contextlib.suppress(httpx.TransportError):
                return http.get(f"http://{address}/-/ready").is_success

        try:
            wait_for(is_ready)
            yield Prometheus(http)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    with running_site(folder) as site, prometheus_for(site, folder) as prometheus:
        wait_for(lambda: prometheus.values("gridnap_wakes_total") == [0, 0])
        put_to_work(site)
        yield site, prometheus


@pytest.fixture
def site(watched):
    return watched[0]


@pytest.fixture
def prometheus(watched):
    return watched[1]


def test_promtool_accepts_the_metrics_and_the_files(site):
    promtool("check", "metrics", text=whole_scrape(site))
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("check", "config", SCRAPE)


def test_the_manual_lists_every_metric_and_alert_and_nothing_names_another(site):
    text = whole_scrape(site)
    served = {
        re.sub("_(bucket|sum|count)$", "", sample.name): sorted(sample.labels.keys() - {"le"})
        for sample in samples(text)
    }
    rows = re.findall(r"^\| `(gridnap_\w+)` \|(.*?)\|", MANUAL.read_text(), re.M)
    assert {name: sorted(re.findall(r"\w+", labels)) for name, labels in rows} == served
    for path in (RULES, DASHBOARD, MANUAL):
        assert set(re.findall(r"gridnap_\w+", path.read_text())) <= {*served, *(s.name for s in samples(text))}
    listed = re.findall(r"^\| `(Gridnap\w+)` \| (\w+)", MANUAL.read_text(), re.M)
    assert dict(listed) == {name: rule["labels"]["severity"] for name, rule in ALERTS.items()}
    assert "alice" not in text


def test_a_scrape_needs_the_token_and_lists_nodes_only_when_asked(site):
    assert site.http.get("metrics").status_code == 401
    assert "node=" not in scraped(site)
    for parameters in ({"nodes": "all"}, {"node": "1"}):
        refused = site.admin.get("metrics", params=parameters)
        assert refused.status_code == 400
        assert refused.json()["error"].startswith(f"{next(iter(parameters))}: ")

    def differences():
        every, nodes = samples(whole_scrape(site)), site.get("status")["nodes"]
        states = {s.labels["node"]: s.labels["state"] for s in every if s.name == "gridnap_node_state"}
        watts = {s.labels["node"]: s.value for s in every if s.name == "gridnap_node_power_watts"}
        scraped_nodes = {(name, states.get(name), watts.get(name)) for name in states.keys() | watts.keys()}
        return scraped_nodes ^ {(node["name"], node["state"], node["watts"]) for node in nodes}

    wait_for(lambda: not differences(), what=differences)  # a job may start between the two answers


def test_figures_in_prometheus_agree_with_the_api(site, prometheus):
    def differences():
        main = site.get("overview")["clusters"][0]
        expected = {
            **{f'nodes{{state="{state}"}}': count for state, count in main["states"].items()},
            **{f'slots{{state="{use}"}}': main[f"slots_{use}"] for use in ("used", "wasted", "asleep")},
            "power_watts{}": main["watts"],
            "power_always_on_watts{}": main["always_on_watts"],
            "mean_boot_delay_seconds{}": main["mean_boot_delay_s"],
            "boot_delay_budget_seconds{}": 20,
            "jobs_waiting{}": 0,
            'nodes_by_condition{condition="up"}': 5,
            'nodes_by_condition{condition="asleep"}': 1,
            "sleeps_total{}": 2,
            "wakes_total{}": 1,
            "wake_failures_total{}": 0,
            "boot_delay_seconds_count{}": 5,
            'boot_delay_seconds_bucket{le="0.0"}': 4,
        }
        found = {key: prometheus.values("gridnap_" + key.replace("{", '{cluster="main",')) for key in expected}
        return {key: (found[key], value) for key, value in expected.items() if found[key] != [pytest.approx(value)]}

    wait_for(lambda: not differences(), what=differences)
    assert wait_for(lambda: prometheus.values("gridnap_price_per_joule * 3.6e6")) == [pytest.approx(0.36)]
    assert wait_for(lambda: prometheus.values("gridnap_co2_grams_per_joule * 3.6e6")) == [pytest.approx(180)]
    # The counters began at 0, so the first wake is seen.
    assert prometheus.values('increase(gridnap_wakes_total{cluster="main"}[1h])')[0] >= 1


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("gridnap_energy_used_joules_total", "used_kwh"),
        ("gridnap_energy_saved_joules", "saved_kwh"),
        ("gridnap_energy_always_on_joules_total - gridnap_energy_used_joules_total", "saved_kwh"),
    ],
)
def test_energy_lies_between_two_answers_of_the_api(site, prometheus, query, field):
    def by_api_kwh():
        return sum(cluster[field] for cluster in site.daemon.summary()["clusters"])

    before_kwh = by_api_kwh()
    kwh = wait_for(lambda: prometheus.values(f"sum({query}) / 3.6e6 > {before_kwh!r}"))[0]
    assert before_kwh < kwh <= by_api_kwh() * (1 + 1e-9)


@pytest.mark.parametrize("cluster", [".*", "main"])
def test_every_query_of_the_dashboard_and_the_manual_gives_data(prometheus, cluster):
    dashboard = json.loads(DASHBOARD.read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(r"```promql\n(.*?)```", MANUAL.read_text(), re.S)

    def filled(query):
        return query.replace("$instance", ".*").replace("$cluster", cluster).replace("$__range", "1h")

    def without_data():
        found = {query: prometheus.values(filled(query)) for query in queries}
        return [query for query, values in found.items() if not (values and all(map(math.isfinite, values)))]

    wait_for(lambda: not without_data(), what=without_data)
    choices = {}
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = prometheus.get(f"label/{label}/values", **{"match[]": filled(selector)})
    assert (len(choices["instance"]), choices["cluster"]) == (1, ["main", "other"])


def test_the_rules_are_healthy_and_quiet_on_a_healthy_site(prometheus):
    def health():
        return {rule["name"]: rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]}

    wait_for(lambda: health() == dict.fromkeys(ALERTS, "ok"), what=health)
    wait_for(lambda: not prometheus.firing(), what=prometheus.firing)


@contextlib.contextmanager
def unreadable_engine(site):
    site.worlds["other"].is_away = True
    yield {"cluster": "other"}
    site.worlds["other"].is_away = False


@contextlib.contextmanager
def pause(site):
    order(site, "pause", cluster="other")
    yield {"cluster": "other"}
    order(site, "resume")


@contextlib.contextmanager
def battery(site):
    site.ups.on_battery = True
    yield {"limit": "UPS big"}
    site.ups.on_battery = False


@contextlib.contextmanager
def hidden_nodes(site):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site.daemon.tokens, "reader", lambda secret: NOBODY)
        hide(site, "other", "nodes", patch)
        yield {"cluster": "other"}


@contextlib.contextmanager
def hung_cycles(site):
    with pytest.MonkeyPatch.context() as patch, site.daemon.state():
        patch.setattr(runtime, "STALLED_AFTER_S", 1.0)
        yield {}


@pytest.mark.parametrize(
    ("alert", "trouble"),
    [
        ("GridnapEngineUnreadable", unreadable_engine),
        ("GridnapLeftPaused", pause),
        ("GridnapLimitTripped", battery),
        ("GridnapSeriesWithheld", hidden_nodes),
        ("GridnapStopped", hung_cycles),
    ],
)
def test_a_real_trouble_fires_its_alert_until_it_is_over(site, prometheus, alert, trouble):
    wait_for(lambda: alert not in prometheus.firing())
    with trouble(site) as labels:
        wait_for(lambda: (own := prometheus.firing().get(alert)) and labels.items() <= own["labels"].items())
    wait_for(lambda: alert not in prometheus.firing())


def test_while_cycles_hang_a_scrape_has_their_age_and_no_old_figures(site):
    with hung_cycles(site):
        wait_for(lambda: figure(site, "gridnap_cycle_age_seconds") > 1)
        assert figure(site, "gridnap_stopped") == 1
        assert figure(site, "gridnap_nodes") is None
        assert figure(site, "gridnap_sleeps_total") == 2
        promtool("check", "metrics", text=scraped(site, nodes=1))


def test_a_first_scrape_answers_though_the_cycle_hangs_and_asks_no_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "METRICS_PATIENCE_S", 0.2)
    with ServedSite(tmp_path).running() as site:
        monkeypatch.setattr(site.daemon.ledger, "reading", None)
        with site.daemon.state():
            assert figure(site, "gridnap_cycle_age_seconds") > 0
            assert figure(site, "gridnap_nodes") is None
        wait_for(lambda: figure(site, "gridnap_nodes") == 6)
        # It has no price, and its policy no budget: 0 would be a lie.
        assert not {"gridnap_price_per_joule", "gridnap_boot_delay_budget_seconds"} & {
            sample.name for sample in samples(scraped(site))
        }


def test_the_counters_count_what_the_allocator_logs():
    simulation = Simulation("n[1-3]", f'{COMMANDS}\nboot_timeout = "150s"\nhalt_timeout = "100s"')
    simulation.world.ignores |= {("n1", "off"), ("n2", "on")}
    simulation.until(lambda: simulation.events("halt-failed") and len(simulation.events("asleep")) == 2)
    simulation.order("wake", "n2")
    simulation.until(lambda: simulation.events("wake-failed"))
    tally = RowLog(["main"])
    tally.add([*simulation.rows, Event(0, "", "", "wake", "of no cluster"), Event(0, "main", "n3", "repair", "")])
    tally.add(BootDelay(0, "main", "1", "alice", delay_s) for delay_s in (0, 10, 10.5, 7200))
    found = {
        (sample.name.removeprefix("gridnap_"), sample.labels.get("le")): sample.value
        for family in metrics._tally_metrics(tally.counts())
        for sample in family.samples
    }
    counted = [
        found[f"{name}_total", None] for name in ("sleeps", "sleep_failures", "wakes", "wake_failures", "repairs")
    ]
    assert counted == [2, 1, 1, 1, 1]
    buckets = [found["boot_delay_seconds_bucket", bound] for bound in ("0.0", "10.0", "30.0", "3600.0", "+Inf")]
    assert (buckets, found["boot_delay_seconds_sum", None]) == ([1, 2, 3, 3, 4], 7220.5)


HEALTHY = {
    'up{job="gridnap"}': 1,
    "gridnap_stopped": 0,
    "gridnap_warnings": 0,
    "gridnap_series_withheld": 0,
    "gridnap_engine_blind": 0,
    "gridnap_longest_boot_wait_seconds": 300,
    "gridnap_limit_tripped": 0,
    "gridnap_limit_drawn_watts": 3500,
    "gridnap_limit_allowed_watts": 3500,
    'gridnap_nodes{state="asleep"}': 30,
    'gridnap_nodes{state="quarantined"}': 0,
    'gridnap_nodes_by_condition{condition="asleep"}': 30,
    'gridnap_nodes_by_condition{condition="down"}': 0,
    "gridnap_wake_failures_total": 7,
    "gridnap_mean_boot_delay_seconds": 22,
    "gridnap_boot_delay_budget_seconds": 20,
    'gridnap_paused{scope="sleeps"}': 0,
}
# The series, its value in trouble, and the minutes until the alert
TROUBLES = {
    "GridnapDown": ('up{job="gridnap"}', 0, 3),
    "GridnapStopped": ("gridnap_stopped", 1, 2),
    "GridnapEngineUnreadable": ("gridnap_engine_blind", 1, 5),
    "GridnapJobsWaitForBoots": ("gridnap_longest_boot_wait_seconds", 1201, 2),
    "GridnapLimitTripped": ("gridnap_limit_tripped", 1, 1),
    "GridnapLimitExceeded": ("gridnap_limit_drawn_watts", 3501, 15),
    "GridnapNodesDown": ('gridnap_nodes_by_condition{condition="down"}', 1, 15),
    "GridnapNodesQuarantined": ('gridnap_nodes{state="quarantined"}', 1, 5),
    "GridnapWakesFail": ("gridnap_wake_failures_total", 10, 0),
    "GridnapDelayOverBudget": ("gridnap_mean_boot_delay_seconds", 31, 1440),
    "GridnapLeftPaused": ('gridnap_paused{scope="sleeps"}', 1, 1440),
    "GridnapSeriesWithheld": ("gridnap_series_withheld", 1, 15),
    "GridnapWarnings": ("gridnap_warnings", 1, 60),
}


def test_each_alert_fires_alone_on_its_trouble_and_no_sooner_than_it_should(tmp_path):
    def story(changes, *moments):
        """Each moment is a minute, and the alerts that fire then."""
        steady = {series: f"{value}x{moments[-1][0]}" for series, value in HEALTHY.items()}
        return {
            "interval": "1m",
            "input_series": [{"series": key, "values": values} for key, values in (steady | changes).items() if values],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": f"{minute}m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
                }
                for minute, *alerts in moments
            ],
        }

    assert TROUBLES.keys() == ALERTS.keys()
    stories = [
        story({series: f"{HEALTHY[series]}x9 {bad}x{minutes}"}, (9 + minutes,), (10 + minutes, alert))
        for alert, (series, bad, minutes) in TROUBLES.items()
    ]
    stories.append(story({}, (1500,)))
    stories.append(story({'up{job="gridnap"}': ""}, (5, "GridnapDown")))
    stories.append(story({"gridnap_wake_failures_total": "7x9 0x9 2x70"}, (15,), (25,), (80,)))  # a restart, then two
    tests = tmp_path / "tests.yml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": stories}))
    promtool("test", "rules", tests)
