"""Submitted work over HTTP, with users' own tokens."""

import pytest

from tests.support import FIXTURES, wait_for
from tests.webstatus.site import POOL, USERS, ServedSite
from tests.webstatus.test_api import checked


@pytest.fixture
def site(tmp_path):
    with ServedSite(tmp_path, POOL).running() as running:
        owner, other = (running.client(running.token(user, "user", user=user)) for user in USERS)
        with owner as running.owner, other as running.other:
            yield running


def test_pulis_client_gets_pulis_reply_and_the_work_is_the_tokens_makers(site):
    content = (FIXTURES / "graphs/frames_then_encode.json").read_bytes()
    assert [client.post("graphs/", content=content).status_code for client in (site.http, site.admin)] == [401, 403]
    for path, first in ("graphs/", 1), ("graphs", 5):
        reply = site.owner.post(path, content=content)
        created = ",".join(map(str, range(first, first + 4)))
        assert (reply.status_code, reply.text) == (201, f"Graph created.\nCreated nodes: {created}")
        assert reply.headers["Location"] == f"{site.url}nodes/{first}"
    assert site.http.get(reply.headers["Location"]).json()["graph"]["user"] == USERS[0]
    refusal = site.owner.post("graphs/", content=content.replace(b'"default"', b'"defualt"'))
    assert (refusal.status_code, "defualt" in refusal.json()["error"], site.get("graphs")["total"]) == (400, True, 2)


def test_gpus_a_project_and_resources_come_in_the_body(site):
    body = {"run": "x {n}", "parameters": {"n": [1]}, "gpus": 2, "project": "physics", "resources": {"arch": "lx*"}}
    assert site.owner.post("api/v1/sweeps", json=body | {"project": "-V"}).status_code == 400
    site.owner.post("api/v1/sweeps", json=body).raise_for_status()
    [launch] = wait_for(lambda: list(site.worlds["main"].launches.values()))
    assert (launch.shape.gpus, launch.shape.project, launch.shape.resources) == (2, "physics", (("arch", "lx*"),))


def test_each_answer_is_as_described_and_each_user_has_only_their_own(site):
    def call(client, method, path, subject="1", **options):
        return checked(client.request(method, "api/v1" + path.replace("{id}", subject), **options), path)

    text = "[a]\nrun = 'takes=9999 s3cret'\nframes = '1-2'\n[b]\nrun = 'x'\nafter = 'a'"
    assert call(site.owner, "POST", "/graphs", content=text).json()["nodes"] == 3
    sweep = call(site.other, "POST", "/sweeps", json={"run": "x {n}", "parameters": {"n": "1..3"}}).json()["id"]
    wait_for(
        lambda: (
            site.get("graphs/1")["graph"]["counts"]["running"] == 2 and site.get(f"graphs/{sweep}")["graph"]["outcome"]
        )
    )
    shown = [call(site.http, "GET", "/graphs/{id}", subject) for subject in ("1", "2", "1.3", str(sweep), "99", "x")]
    assert [answer.status_code for answer in shown] == [200, 200, 200, 200, 404, 400]
    assert not any("s3cret" in answer.text for answer in (*shown, call(site.http, "GET", "/graphs")))
    page = site.http.get(f"api/v1/graphs/{sweep}?limit=2")
    assert [own["name"] for own in site.admin.get(page.url.join(page.json()["next"])).json()["commands"]] == ["n=3"]

    with site.client(site.token("wall", "viewer", user=USERS[0])) as viewer:
        readers = site.http, viewer, site.other, site.owner
        assert [call(own, "GET", "/graphs/{id}/log", "1.1").status_code for own in readers] == [401, 403, 403, 200]
        assert [call(own, "POST", "/graphs/{id}/pause").status_code for own in readers] == [401, 403, 403, 200]
    priority = {"subject": "1", "lasts_s": 60}
    assert [call(own, "POST", "/priority", json=priority).status_code for own in (site.owner, site.admin)] == [403, 200]
    assert site.owner.post("api/v1/pause").status_code == 403
    assert call(site.http, "GET", "/graphs").json()["priorities"][0]["subject"] == "graph 1"
    assert call(site.admin, "POST", "/graphs/{id}/cancel").json()["commands"] == 3
    wait_for(lambda: site.get("graphs/1")["graph"]["outcome"] == "canceled")
    wait_for(
        lambda: any("(token boss): 1 of" in event["reason"] for event in site.get("events", kind="order")["items"])
    )


def test_without_a_pool_nothing_can_be_submitted(tmp_path):
    with ServedSite(tmp_path, "dispatch.min_uid = 1").running() as site:
        headers = {"Authorization": f"Bearer {site.token('t', 'user', user=USERS[0])}"}
        refusal = site.http.post("graphs/", content="run = 'x'", headers=headers)
        assert (refusal.status_code, "no [[pool]]" in refusal.json()["error"]) == (400, True)
