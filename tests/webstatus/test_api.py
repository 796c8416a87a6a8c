"""The API against its OpenAPI description, on a real daemon and server."""

import copy
import gc
import json
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import pytest
from openapi_spec_validator import validate

from controller.daemon import api, client, ledger_queries, ledger_upkeep, runtime
from controller.errors import GridnapError
from controller.reports.builder import build_report
from controller.webstatus.app import create_app
from controller.webstatus.openapi import describe_api
from tests.support import wait_for
from tests.webstatus.site import GROUPS, ServedSite

DESCRIPTION = describe_api()
OPERATIONS = [(method, path) for path, methods in DESCRIPTION["paths"].items() for method in methods]
READS = [path for method, path in OPERATIONS if method == "get" and "{id}" not in path]  # test_work_api.py has those


def closed(schema):
    """The description leaves room for later fields; today's answers must have none that it does not name."""
    if isinstance(schema, dict):
        return {key: closed(value) for key, value in schema.items()} | (
            {"additionalProperties": False} if "properties" in schema else {}
        )
    return [closed(item) for item in schema] if isinstance(schema, list) else schema


def checked(response, path):
    answers = DESCRIPTION["paths"][path][response.request.method.lower()]["responses"]
    media_type = response.headers["Content-Type"].partition(";")[0]
    schema = copy.deepcopy(answers[str(response.status_code)]["content"][media_type]["schema"])
    if media_type == "application/json":
        jsonschema.validate(response.json(), closed(schema | {"components": DESCRIPTION["components"]}))
    return response


@pytest.fixture(scope="module")
def busy_site(tmp_path_factory):
    groups = GROUPS | {"other": {"far": "far[1-2]"}}
    top = "energy = { price = 0.25, carbon = 200, pue = 1.5 }"
    with ServedSite(tmp_path_factory.mktemp("site"), top, groups=groups).running() as site:
        site.admin.post("api/v1/sleep", json={"nodes": "node[3-4]"})
        site.submit(1)
        for number in range(2, 9):
            site.submit(number, user="bob" if number % 2 else "alice", slots=1000)
        wait_for(lambda: site.get("report")["saved_kwh"] > 0 and site.get("jobs")["total"] == 7)
        wait_for(lambda: site.get("nodes", state="asleep")["total"] == 2)
        wait_for(lambda: len(site.get("events", search="asleep")["items"]) == 2)
        yield site


@pytest.fixture
def site(tmp_path):
    with ServedSite(tmp_path).running() as running:
        yield running


def test_the_description_is_valid_and_has_just_the_routes_that_exist(busy_site):
    validate(busy_site.get("openapi.json"))
    routes = set()
    for rule in create_app(api.DaemonApi(busy_site.daemon)).url_map.iter_rules():
        if (path := rule.rule.removeprefix("/api/v1")) not in (rule.rule, "/"):
            methods = rule.methods - {"HEAD", "OPTIONS"}
            routes |= {(method.lower(), re.sub(r"<(\w+)>", r"{\1}", path)) for method in methods}
    assert routes == set(OPERATIONS)


@pytest.mark.parametrize("path", READS)
def test_each_answer_and_each_refusal_is_as_described(busy_site, path):
    def ask(place="node3", **parameters):
        return checked(busy_site.http.get("api/v1" + path.replace("{name}", place), params=parameters), path)

    wait_for(lambda: ask().status_code == 200)
    for parameter in DESCRIPTION["paths"][path]["get"].get("parameters", ()):
        name, schema = parameter["name"], parameter["schema"]
        if parameter["in"] == "path":
            assert (ask("nowhere").status_code, ask("NODE3.example.org").status_code) == (404, 200)
            continue
        assert ask(misspelled="1").status_code == 400
        assert {ask(**{name: value}).status_code for value in schema.get("enum", [""])} == {200}
        for bad in ("\0", "x" * 300, *(["-1", "1e3", "٣", "9" * 30] if schema["type"] == "integer" else [])):
            refusal = ask(**{name: bad})
            assert (refusal.status_code, refusal.json()["error"].startswith(name)) == (400, True)
        assert ask(**{name: "'%_\\💤<b>"}).status_code in (200, 400)


@pytest.mark.parametrize("path", ["nodes", "jobs", "events"])
def test_pages_add_up_to_the_whole(busy_site, path):
    def keys(page):
        return [item.get("id") or item["name"] for item in page["items"]]

    whole, found, url = keys(busy_site.get(path)), [], httpx.URL(f"{busy_site.url}api/v1/{path}?limit=3")
    while url:
        page = busy_site.http.get(url).json()
        found, url = found + keys(page), page["next"] and url.join(page["next"])
    assert found == whole
    assert len(whole) > 6


def test_filters(busy_site):
    def listed(path, key, **filters):
        return [item[key] for item in busy_site.get(path, **filters)["items"]]

    assert listed("nodes", "name", group="big") == ["big1", "big2"]
    assert listed("nodes", "name", cluster="other") == ["far1", "far2"]
    assert listed("nodes", "name", search="NODE[2-3]", state="asleep") == ["node3"]
    assert listed("nodes", "name", search="slots in use") == ["node1"]
    assert listed("jobs", "id", user="bob") == listed("jobs", "id", search="BOB") == ["3", "5", "7"]
    assert listed("jobs", "id", cluster="other") == listed("events", "id", search="%") == []
    assert listed("events", "action", node="NODE3", kind="power") == ["asleep", "halt"]
    assert (
        listed("events", "reason", kind="order")
        == [f"by {busy_site.get('session')['token']['owner']} (token boss)"] * 2
    )
    assert [group["name"] for group in busy_site.get("map")["clusters"][0]["groups"]] == ["small", "big"]


def test_each_order_has_its_effect_and_is_logged_with_who_gave_it(site):
    def order(verb, **body):
        return checked(site.admin.post(f"api/v1/{verb}", json=body), f"/{verb}").json()

    assert order("hold", nodes=["node1", "BIG[1-2]"], reason="new\ndisk")["accepted"] == ["big1", "big2", "node1"]
    assert "(token boss) (new disk)" in site.get("nodes/node1")["reason"]  # at once, with no old answer between
    reply = order("sleep", nodes="node[1-2]")
    assert (reply["accepted"], list(reply["refused"])) == (["node2"], ["node1"])
    wait_for(lambda: site.states()["node2"] == "asleep")
    order("pause", all=True)
    site.submit(1, slots=16)
    wait_for(lambda: site.get("jobs")["total"] or site.worlds["main"].running)
    assert site.get("overview")["clusters"][0]["pause"] == "all"
    order("wake", nodes="node2")
    order("unhold", nodes="node1")
    assert checked(site.admin.post("api/v1/resume"), "/resume").status_code == 200
    wanted = {"order-hold", "order-sleep", "pause-all", "order-wake", "order-unhold", "resume"}
    wait_for(lambda: {event["action"] for event in site.get("events", kind="order")["items"]} == wanted)
    assert all("(token boss)" in event["reason"] for event in site.get("events", kind="order")["items"])


def test_the_overview_tells_of_a_job_that_waits_for_a_boot(site):
    site.worlds["main"].ignores = {("node1", "on")}
    site.admin.post("api/v1/sleep", json={"nodes": "node1"})
    wait_for(lambda: site.states()["node1"] == "asleep")
    site.submit(1, slots=24)
    wait_for(lambda: site.get("overview")["clusters"][0]["longest_wait_for_boots_s"] > 0)
    assert site.get("overview")["totals"]["jobs_waiting_for_boots"] == 1
    assert site.get("jobs")["items"][0]["reason"] == "it waits for node1 to wake"


@pytest.mark.parametrize(
    ("verb", "body", "status", "named"),
    [
        ("wake", b"", 400, "nodes"),
        ("wake", b"nodes=node1", 400, "JSON"),
        ("wake", b'{"nodes": "node[1-9]"}', 400, "node[5-9]: not among"),
        ("wake", b'{"nodes": 5}', 400, "nodes"),
        ("hold", b'{"nodes": "node1", "why": "x"}', 400, "why"),
        ("pause", b'{"all": "no"}', 400, "all"),
        ("pause", b'{"cluster": "mian"}', 400, "no cluster mian"),
        pytest.param("pause", b"[" * 100_000, 400, "JSON", id="deep"),
        pytest.param("pause", b" " * (3 << 20), 413, "", id="large"),
    ],
)
def test_a_bad_order_is_named_and_changes_nothing(busy_site, verb, body, status, named):
    answer = checked(busy_site.admin.post(f"api/v1/{verb}", content=body), f"/{verb}")
    assert (answer.status_code, named in answer.json()["error"]) == (status, True)
    assert not any(cluster["pause"] or cluster["states"]["held"] for cluster in busy_site.daemon.summary()["clusters"])


def test_other_errors_are_json_too(busy_site):
    answers = [busy_site.admin.get("api/v1/nothing"), busy_site.admin.delete("api/v1/status")]
    assert [(answer.status_code, list(answer.json())) for answer in answers] == [(404, ["error"]), (405, ["error"])]


def test_while_a_cycle_hangs_health_fails_and_only_the_overview_gives_old_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "USABLE_S", 1.0)
    monkeypatch.setattr(api, "PATIENCE_S", 0.2)
    paths = "status", "nodes", "nodes/node1", "map", "jobs"
    with ServedSite(tmp_path).running() as site:
        for path in ("overview", *paths):
            site.get(path)
        with site.daemon.state(), monkeypatch.context() as patch:
            patch.setattr(runtime, "STALLED_AFTER_S", 1.0)
            wait_for(lambda: site.http.get("healthz").status_code == 503)
            overview = site.get("overview")
            assert (overview["stopped"], overview["age_s"] > 0) == ("its cycles have stalled", True)
            wait_for(lambda: {site.http.get(f"api/v1/{path}").status_code for path in paths} == {503})
            checked(site.http.get("api/v1/status"), "/status")
        assert site.http.get("healthz").status_code == 200
        assert all(map(site.get, paths))


def test_while_a_bug_stops_the_cycles_the_status_tells_of_it(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("controller.cycle.step", lambda *_: 1 / 0)
        patch.setattr(runtime, "STALLED_AFTER_S", 1.0)
        wait_for(lambda: site.http.get("healthz").status_code == 503)
        wait_for(lambda: "ZeroDivisionError" in "".join(site.get("status")["warnings"]))


def test_a_bad_or_outdated_series_is_a_warning_until_it_is_mended(tmp_path, monkeypatch):
    def warned():
        return " ".join(site.get("overview")["warnings"])

    monkeypatch.setattr(ledger_upkeep, "RATES_INTERVAL_S", 0.2)
    (tmp_path / "carbon.csv").write_text("time,g/kWh\n2020-01-01,100\n2020-01-02,100\n")
    top = 'energy = { price = { file = "price.csv" }, carbon = { file = "carbon.csv" } }'
    with ServedSite(tmp_path, top).running() as site:
        wait_for(lambda: "price.csv: cannot be read" in warned() and "carbon is unknown" in warned())
        (tmp_path / "price.csv").write_text("time,EUR/kWh\n2020-01-01,0.2\n2020-03-17,0.3\n")
        wait_for(lambda: "price" not in warned().replace(str(tmp_path), ""))


def test_slow_reports_go_two_at_a_time_hold_up_nothing_else_and_are_not_kept(site, monkeypatch):
    begun, released = [], threading.Event()

    class Report(dict):
        pass

    def build(*asked, **options):
        if options:  # for the savings
            return build_report(*asked, **options)
        begun.append(weakref.ref(report := Report(rows=[])))
        released.wait()
        return report

    monkeypatch.setattr(ledger_queries, "build_report", build)
    with ThreadPoolExecutor(4) as pool:
        try:
            asked = [pool.submit(site.get, "report", by=by) for by in ("day", "month", "node", "group")]
            wait_for(lambda: len(begun) == 2)
            assert all(site.get(path) for path in ("events", "series", "savings"))
            monkeypatch.setattr(ledger_queries, "REPORT_PATIENCE_S", 0.01)
            with pytest.raises(GridnapError, match="2 other reports"):
                client.call(site.settings.state_dir, "report", 60)
            assert len(begun) == 2
        finally:
            released.set()
        assert [answer.result() for answer in asked] == [{"rows": []}] * 4
    wait_for(lambda: gc.collect() >= 0 and not any(report() for report in begun))


def test_a_dead_database_costs_only_the_past_and_its_password_is_never_served(tmp_path, monkeypatch):
    (tmp_path / "db").write_text("hunter2")
    top = 'database = "mysql://gridnap:hunter3@127.0.0.1:1/gridnap?password=hunter4"\ndatabase_password_file = "db"'
    unstarted = ServedSite(tmp_path, top, cluster='environment = { SITE_KEY_NAME = "hunter5" }')
    with monkeypatch.context() as patch:
        patch.setattr(unstarted.daemon.ledger, "migrate", patch.undo)
        with unstarted.running() as site:
            wait_for(lambda: "ledger rows wait" in json.dumps(site.get("overview")))
            answers = {path: checked(site.http.get("api/v1" + path.replace("{name}", "node1")), path) for path in READS}
            texts = [site.http.get(path).text for path in ("", "metrics")] + [own.text for own in answers.values()]
    failed = {path for path, answer in answers.items() if answer.status_code == 503}
    assert failed == {"/savings", "/nodes/{name}/history", "/events", "/series", "/report"}
    assert not any("hunter" in text for text in texts)
