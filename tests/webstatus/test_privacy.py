"""Nobody sees more than the engine shows them: by every route and verb, with one private cluster and one open."""

import dataclasses
import json
import pwd
import re

import pytest

from controller import status
from controller.cli import nagios
from controller.cli.status import status_lines
from controller.daemon import client, control
from controller.daemon.api import DaemonApi
from controller.daemon.public_text import WITHHELD, public_text
from controller.daemon.visibility import Viewer
from controller.errors import GridnapError
from controller.gridengine.slurm.config import Configuration, privacy_of
from controller.ledger.database import Ledger
from controller.model.callers import NOBODY, identify
from controller.model.launching import Trace
from controller.model.privacy import Privacy, Private
from controller.webstatus.app import create_app
from tests.support import wait_for
from tests.webstatus.hiding import hide
from tests.webstatus.site import POOL, ServedSite

OWNER, OTHER, SLURM_USER = "games", "bin", "sys"  # every system has these accounts
GROUPS = {"main": {"small": "node[1-3]"}, "open": {"big": "big[1-2]"}}
SWEEP = {"name": "merger", "run": "takes=9999 {dose}", "parameters": {"dose": ["fatal"]}}
SECRETS = re.compile(rf"{OWNER}|merger|fatal|dose|job 77\d|\"77\d\"")
EVERYTHING = ",".join(Private)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Graph 1 and the jobs 771 (running) and 772 are the owner's; 880 is the other's; 990 waits in the open cluster."""
    with ServedSite(tmp_path_factory.mktemp("site"), POOL, groups=GROUPS).running() as running:
        running.tokens = {
            user: running.token(f"t{n}", "user", user=user) for n, user in enumerate([OWNER, OTHER, "sys"])
        }
        running.tokens |= {"admin": running.admin_token, "wall": running.token("wall", "viewer"), "anyone": None}
        running.tokens["owner's wall"] = running.token("own-wall", "viewer", user=OWNER)
        with running.client(running.tokens[OWNER]) as owner:
            owner.post("api/v1/sweeps", json=SWEEP).raise_for_status()
        running.admin.post("api/v1/priority", json={"subject": OWNER, "lasts_s": 9999}).raise_for_status()
        running.admin.post("api/v1/hold", json={"nodes": "node3", "reason": f"{OWNER} broke it"}).raise_for_status()
        running.admin.post("api/v1/hold", json={"nodes": "big2", "reason": "new disk"}).raise_for_status()
        running.daemon.more_warnings.append(lambda: [f"main: job 772 of {OWNER} is odd", f"{OWNER}: odd", "open: odd"])
        for job, user, slots in (771, OWNER, 1), (772, OWNER, 99), (880, OTHER, 99):
            running.submit(job, user, slots)
        running.submit(990, "carol", 99, cluster="open")
        wait_for(lambda: running.get("jobs")["total"] == 3 and running.get("events", search="broke")["items"])
        wait_for(lambda: OWNER in str(running.get("report")["users"]))
        yield running


def fetch(site, who, path):
    with site.client(site.tokens[who]) as http:
        return wait_for(lambda: (answer := http.get(path)).status_code != 503 and answer)


@pytest.fixture
def call(site, monkeypatch):
    def calling(user, command, **words):
        monkeypatch.setattr(control, "identify", lambda *_: identify(None, pwd.getpwnam(user).pw_uid))
        try:
            return client.call(site.settings.state_dir, command, **words)
        except GridnapError as error:
            return str(error)

    return calling


def every_page(site, who):
    """By the app's own list, so that a new route is tried too."""
    rules = (rule for rule in create_app(DaemonApi(site.daemon)).url_map.iter_rules() if "GET" in rule.methods)
    paths = [rule.rule[1:].replace("<name>", "node3") for rule in rules if rule.endpoint != "static"]
    paths = [path.replace("<id>", id_) for path in paths for id_ in ("1", "1.1")]
    paths += [f"api/v1/report?by=node&format={form}" for form in ("text", "csv", "html")]
    paths += ["metrics?nodes=1", "api/v1/graphs?archived=true"]
    return {path: fetch(site, who, path).text for path in dict.fromkeys(paths)}


def every_answer(call, user):
    answers = [call(user, verb) for verb in ("status", "report", "graphs")]
    answers += [call(user, "why", subject="node[1-3]"), call(user, "graph", subject="1")]
    answers += [call(user, "steer", verb="resume", subject="1"), call(user, "log", subject="1.1", back=0, at=0)]
    answers += [call(user, "data", action="list"), call(user, "token", action="list"), call(user, "nudge", nodes="")]
    return json.dumps(answers)


@pytest.mark.parametrize("words", ["jobs", EVERYTHING])
def test_no_route_and_no_verb_names_another_users_work(site, call, monkeypatch, words):
    assert len({path for path, text in every_page(site, "admin").items() if SECRETS.search(text)}) > 12
    hide(site, "main", words, monkeypatch)
    for who in "anyone", OTHER:
        assert {path: found for path, text in every_page(site, who).items() if (found := SECRETS.findall(text))} == {}
    assert SECRETS.findall(every_answer(call, OTHER)) == []
    assert call(OTHER, "why", subject="771").replace("771", "555") == call(OTHER, "why", subject="555")
    assert call(OTHER, "graph", subject="1").replace("1", "5") == call(OTHER, "graph", subject="5")


def test_a_search_finds_nothing_that_is_not_shown(site, monkeypatch):
    def found(who):
        asked = f"jobs?search={OWNER}", f"jobs?user={OWNER}", "nodes?search=broke", "events?search=broke"
        return [len(fetch(site, who, f"api/v1/{path}").json()["items"]) for path in (*asked, f"graphs?user={OWNER}")]

    hide(site, "main", "jobs", monkeypatch)
    assert (found("admin"), found(OTHER)) == ([1] * 5, [0] * 5)
    assert len(fetch(site, OTHER, "api/v1/events?search=new disk").json()["items"]) == 1


def test_each_sees_their_own_jobs_and_the_open_cluster_and_admins_see_all(site, call, monkeypatch):
    hide(site, "main", "jobs", monkeypatch)
    monkeypatch.setattr(status, "MAX_LISTED_JOBS", 1)
    every = ["772", "880", "990"]
    expected = {"anyone": ["990"], OTHER: ["880", "990"], OWNER: ["772", "990"], "owner's wall": ["772", "990"]}
    for who, jobs in (expected | dict.fromkeys(["admin", "wall", SLURM_USER], every)).items():
        assert [job["id"] for job in fetch(site, who, "api/v1/jobs").json()["items"]] == jobs, who
    shown = call(OTHER, "status")
    assert [job["id"] for job in shown["jobs"]] == ["880", "990"]
    assert shown["warnings"] == [f"main: {WITHHELD}", "there is a warning that only admins may read", "open: odd"]
    reasons = {node["name"]: node["reason"] for node in shown["nodes"]}
    assert (reasons["node3"], "new disk" in reasons["big2"]) == ("held by an admin", True)
    lines = list(status_lines(shown))
    assert "note: main: Slurm has PrivateData=jobs, and gridnap hides the same from you" in lines
    assert not lines[-1].startswith("and ")
    assert call(OWNER, "why", subject="771")["jobs"][0]["reason"] == "it runs on node1"
    assert [own["user"] for own in call(OWNER, "report")["users"]] == [OWNER]
    assert call(OWNER, "graphs")["total"] == len(call(OWNER, "graphs")["priorities"]) == 1


@pytest.mark.parametrize(
    ("words", "hidden"),
    [
        ("jobs", {"jobs", "users", "partitions"}),
        ("usage", {"users"}),
        ("users", {"users"}),
        ("reservations", set()),
        ("partitions", {"partitions", "pools"}),
        ("events", {"events", "history"}),
        ("nodes", {"nodes", "events", "history", "users", "partitions", "pools", "metrics", "series"}),
    ],
)
def test_each_word_hides_its_own_part(site, monkeypatch, words, hidden):
    signs = {
        "jobs": ("api/v1/jobs", '"772"'),
        "users": ("api/v1/report", OWNER),
        "partitions": ("api/v1/overview", '"tasks"'),
        "pools": ("api/v1/graphs", "slots_given"),
        "events": ("api/v1/events", "node3"),
        "history": ("api/v1/nodes/node3/history", "timeline"),
        "nodes": ("api/v1/map", "node3"),
        "metrics": ("metrics", 'gridnap_nodes{cluster="main"'),
        "series": ("api/v1/series", "watts"),
    }
    hide(site, "main", words, monkeypatch)
    texts = {part: fetch(site, OTHER, path).text for part, (path, _) in signs.items()}
    main = [own for own in json.loads(texts["partitions"])["clusters"] if own["name"] == "main"]
    texts["partitions"] = json.dumps(main)
    assert {part for part, (_, sign) in signs.items() if sign not in texts[part]} == hidden


def test_hidden_nodes_are_named_nowhere_and_the_open_cluster_is_still_shown(site, call, monkeypatch):
    monkeypatch.setattr(site.worlds["main"], "trace", lambda *_: Trace(True, "node2.example.org"))
    wait_for(lambda: site.get("graphs/1")["graph"]["reason"].endswith("on node2.example.org"))
    hide(site, "main", "nodes", monkeypatch)
    assert call(OWNER, "why", subject="771")["jobs"][0]["reason"] == "it runs on a node"
    named = {path for path, text in every_page(site, "anyone").items() if re.search(r"node\[?[1-3]", text)}
    assert named == set()
    assert "PrivateData=nodes" in call(OTHER, "why", subject="big1,node1")
    assert call(OTHER, "report").endswith("; name another cluster")
    assert call(OTHER, "report", cluster="open")["nodes"] == len(call(OTHER, "status")["nodes"]) == 2
    scraped = fetch(site, "anyone", "metrics").text
    for line in 'series_withheld{cluster="main"} 1', 'engine_blind{cluster="main"} 0', 'nodes{cluster="open"':
        assert f"gridnap_{line}" in scraped
    assert 'gridnap_nodes{cluster="main"' in fetch(site, "wall", "metrics").text
    hide(site, "open", "nodes", monkeypatch)
    level, said = nagios.judge(call(OTHER, "status"))
    assert (level.name, "PrivateData=nodes" in said) == ("UNKNOWN", True)


def test_without_private_data_all_is_shown_but_a_sweeps_parameters(site, call):
    wait_for(lambda: not site.daemon.viewer(NOBODY).private)
    shown = fetch(site, "anyone", "api/v1/status").json()
    assert (shown["withheld"], len(shown["jobs"]), f"{OWNER} broke it" in str(shown)) == ([], 3, True)
    assert call(OTHER, "graphs")["graphs"][0]["name"] == "merger"
    assert not re.search("fatal|dose", str(every_page(site, OTHER)) + every_answer(call, OTHER))
    names = {who: fetch(site, who, "api/v1/graphs/1.1").json()["commands"][0]["name"] for who in site.tokens}
    assert names == dict.fromkeys(site.tokens, "combination 1") | dict.fromkeys([OWNER, "admin"], "dose=fatal")
    assert call(OWNER, "graph", subject="1")["commands"][0]["name"] == "dose=fatal"


def test_only_slurm_is_taken_to_hide_everything_until_it_is_read(site):
    main, other = site.settings.clusters
    settings = site.settings.model_copy(update={"clusters": (main.model_copy(update={"engine": "slurm"}), other)})
    viewer = Viewer.of(settings, NOBODY, {"main": None, "open": None})
    assert [viewer.hiding(kind) for kind in Private] == [["main"]] * len(Private)
    assert not viewer.has_use_for_token
    with pytest.raises(GridnapError, match="main: Slurm has not been read"):
        viewer.require(None, Private.NODES)


def test_a_user_can_make_a_token_for_their_own_jobs_where_there_is_no_pool(tmp_path, monkeypatch):
    monkeypatch.setattr(control, "identify", lambda *_: identify(None, pwd.getpwnam(OTHER).pw_uid))
    with ServedSite(tmp_path, "dispatch.min_uid = 1").running() as site:
        with pytest.raises(GridnapError, match="may only look"):
            client.call(tmp_path, "token", action="create")
        hide(site, "main", "jobs", monkeypatch)
        with site.client(client.call(tmp_path, "token", action="create")["token"]) as own:
            assert own.post("api/v1/pause").status_code == 403


def test_a_ledger_that_was_moved_away_is_made_anew_for_its_owner_alone(tmp_path):
    ledger, path = Ledger(ServedSite(tmp_path).settings), tmp_path / "ledger.sqlite"
    ledger.migrate()
    path.unlink()
    with pytest.raises(GridnapError):
        ledger.roll_up(0, 1, 1)
    ledger.migrate()
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_engines_error_and_a_field_that_is_added_later_are_withheld(site, call, monkeypatch):
    hide(site, "main", "jobs", monkeypatch)
    viewer = site.daemon.viewer(NOBODY)
    assert viewer.nodes([{"name": "node1", "cluster": "main", "logins": [OWNER]}])[0]["logins"] == [WITHHELD]
    with site.client(site.tokens[OTHER]) as other:
        graph = other.post("api/v1/graphs", content='[wide]\nrun = "x"\ncores = 99').raise_for_status().json()["id"]

    def fail():
        raise GridnapError(f"cannot understand 772|{OWNER}|merger")

    monkeypatch.setattr(site.worlds["main"], "read", fail)
    wait_for(lambda: OWNER in call("root", "graph", subject=str(graph))["graph"]["reason"])
    seen = str([call(OTHER, "graph", subject=str(graph)), call(OTHER, "status"), call(OTHER, "why", subject="880")])
    seen += str(call(OTHER, "steer", verb="resume", subject=str(graph)))
    assert ("the engine cannot be read" in seen, SECRETS.findall(seen)) == (True, [])
    call(OTHER, "steer", verb="cancel", subject=str(graph))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("kept for job 12", "kept for a job"),
        ("for job 12_3+1", "for a job"),
        ("kept for reservation takeover", "kept for a reservation"),
        ("it waits for job 12, 13", "it waits for a job"),
        ("held by root: for alice; it is late", "held by an admin; it is late"),
        ("by root (token laptop): for alice", "by an admin"),
        ("someone else has drained it (alice; bob)", f"someone else has drained it; {WITHHELD}"),
        ("idle for 4m10s; alice is logged in; it is late", f"idle for 4m10s; {WITHHELD}"),
        ("processes of alice use 3 cores", WITHHELD),
        ("job 12 (merger) of alice holds back the wake of node1", WITHHELD),
        ("kept for job 12 of alice", WITHHELD),
        ("by alice", WITHHELD),
        ("it waits for node[1-2] to wake, but wakes are paused by root", None),
        ("it waits, as circuit a (3500 W) holds back the wake of node1", None),
        ("Slurm has planned no nodes for it: Resources; nodes are shed for sensor inlet (41 °C)", None),
        ("", ""),
    ],
)
def test_only_known_wording_is_shown(text, shown):
    assert public_text(text, shows_nodes=True) == (
        re.sub(r" \(.*?\)", "", text).replace("root", "an admin") if shown is None else shown
    )


def test_a_jobs_reason_tells_nothing_of_hidden_nodes():
    assert public_text("it waits for node1 to wake", shows_nodes=False) == "it waits for node1 to wake"
    assert public_text("the engine plans it on node1, but that is quarantined", shows_nodes=False) == WITHHELD


@pytest.mark.parametrize(
    ("words", "hidden"), [("none", []), ("cloud", []), ("accounts,cloud,jobs,usage", ["jobs", "usage"])]
)
def test_private_data_is_read(words, hidden):
    privacy = privacy_of(Configuration({"PrivateData": words, "SlurmUser": "slurm(64030)"}))
    assert dataclasses.astuple(privacy) == (frozenset(hidden), "slurm", False)


def test_a_report_names_only_the_callers_own_failed_jobs(site):
    failed = [{"id": "1", "user": OWNER}, {"id": "2", "user": OTHER}]
    whole = {"cluster": None, "users": [], "caveats": [], "failed_jobs": failed}
    private = (("main", Privacy(frozenset({Private.JOBS}))),)
    viewer = Viewer(site.daemon.settings, NOBODY._replace(name=OTHER), private)
    assert viewer.report(whole)["failed_jobs"] == failed[1:]
