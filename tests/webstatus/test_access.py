"""Tokens, what they allow, and the page behind a real nginx."""

import grp
import json
import os
import pwd
import re
import socket
import ssl
import subprocess
import tomllib

import httpx
import pytest

from controller.daemon import client, control
from controller.daemon.api import DaemonApi
from controller.errors import ForbiddenError, GridnapError
from controller.model.api import UnauthorizedError
from controller.model.callers import Caller, identify
from controller.model.orders import Verb
from controller.settings.schema import WebSettings
from controller.webstatus import access
from controller.webstatus.openapi import describe_api
from tests.support import FIXTURES, free_port, gridnap, require_programs, wait_for
from tests.webstatus.site import ServedSite

PROXIED = 'web.allowed_hosts = ["hpc.example.org"]'
PATHS = describe_api()["paths"]
CHANGES = [f"api/v1{path}".replace("{id}", "1") for path, methods in PATHS.items() if "post" in methods]
READS = [
    f"api/v1{path}".replace("{name}", "node1")
    for path, methods in PATHS.items()
    if "get" in methods and "{id}" not in path
]


@pytest.fixture
def site(request, tmp_path):
    with ServedSite(tmp_path, getattr(request, "param", "")).running() as running:
        yield running


def bearing(token, **more):
    return {"Authorization": f"Bearer {token}", **{name.replace("_", "-"): value for name, value in more.items()}}


def is_paused(site):
    return bool(site.daemon.summary()["clusters"][0]["pause"])


def test_only_an_admins_token_changes_anything(site):
    former_admin = site.daemon.tokens.create(Caller("nobody", 65534, is_admin=True), "left", "admin", None)[0]
    refusals = [
        ({}, 401),
        (bearing("gridnap_guess"), 401),
        (bearing(site.token("old", lasts_s=-1)), 401),
        ({"Cookie": f"token={site.admin_token}"}, 401),
        (bearing(site.token("wall", "viewer")), 403),
        (bearing(former_admin), 403),
        (bearing(site.admin_token, Origin="http://elsewhere.example"), 403),
        (bearing(site.admin_token, Origin="null"), 403),
        (bearing(site.admin_token, Sec_Fetch_Site="same-site"), 403),
    ]
    for path in (*CHANGES, "graphs/", "no/such/route"):
        is_anyones = "graphs" in path or "sweeps" in path or "priority" in path  # no pool makes those a 400 or a 404
        for headers, status in (own for own in refusals if not (is_anyones and own[0] == bearing(former_admin))):
            answer = site.http.post(path, headers=headers, content=b'{"nodes": "node1"}')
            assert (answer.status_code, list(answer.json())) == (status, ["error"]), (path, headers)
    assert (
        "Access-Control-Allow-Origin" not in site.http.options("api/v1/pause", headers={"Origin": "http://a"}).headers
    )
    assert (is_paused(site), set(site.states().values())) == (False, {"idle"})
    assert site.admin.post("api/v1/pause", headers={"Origin": site.url.rstrip("/")}).status_code == 200
    assert is_paused(site)


def test_admin_group_makes_admins_of_its_members_until_they_leave_it(tmp_path, monkeypatch):
    member, other = pwd.getpwnam("bin"), pwd.getpwnam("daemon")  # every system has these accounts
    group = grp.getgrgid(member.pw_gid)

    def call(account, command, **words):
        monkeypatch.setattr(control, "peer_ids", lambda _: (account.pw_uid, account.pw_gid))
        return client.call(tmp_path, command, **words)

    with ServedSite(tmp_path, f'admin_group = "{group.gr_name}"').running() as site:
        with pytest.raises(GridnapError, match=f"daemon may only look.*members of {group.gr_name}"):
            call(other, "pause")
        assert not is_paused(site)
        call(member, "pause")
        assert site.daemon.summary()["clusters"][0]["paused_by"] == "bin"
        made = call(member, "token", action="create")
        assert made["role"] == "admin"
        assert site.http.post("api/v1/resume", headers=bearing(made["token"])).status_code == 200
        assert not is_paused(site)

        monkeypatch.setattr(os, "getgrouplist", lambda name, gid: [member.pw_gid] if name == "daemon" else [])
        assert identify(group.gr_name, other.pw_uid, other.pw_gid).is_admin  # by a supplementary group
        assert site.http.post("api/v1/pause", headers=bearing(made["token"])).status_code == 403


@pytest.mark.parametrize(
    "framing", ["Content-Length: 99999999999", "Transfer-Encoding: chunked\r\nExpect: 100-continue"]
)
def test_a_stranger_is_refused_before_the_body_is_sent(site, framing):
    with socket.create_connection(("127.0.0.1", httpx.URL(site.url).port), timeout=60) as connection:
        connection.sendall(f"POST /api/v1/pause HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n".encode())
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 401")


def test_a_strangers_body_is_not_taken_for_the_next_request(site):
    inner = f"POST /api/v1/pause HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {site.admin_token}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(site.url).port), timeout=60) as connection:
        connection.sendall(
            f"GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(inner)}\r\n\r\n{inner}".encode()
        )
        assert connection.makefile("rb").read().count(b"HTTP/1.1 ") == 1
    assert not is_paused(site)


@pytest.mark.parametrize("site", ["web.read_needs_token = true"], indirect=True)
def test_reading_can_need_a_token(site):
    viewer = bearing(site.token("wall", "viewer"))
    is_open = {
        path
        for path in (*READS, "api/v1/graphs/1", "nodes/1", "metrics", "healthz", "")
        if site.http.get(path).status_code != 401
    }
    assert is_open == {"api/v1/openapi.json", "api/v1/session", "healthz", ""}
    assert "node1" not in site.http.get("").text
    assert site.http.get("api/v1/session").json() == {
        "token": None,
        "may_read": False,
        "may_control": False,
        "takes_work": False,
    }
    for path in (*READS, "metrics"):
        wait_for(lambda path=path: site.http.get(path, headers=viewer).status_code == 200)


def test_the_daemon_checks_tokens_even_if_the_web_side_does_not(tmp_path):
    site = ServedSite(tmp_path, "web.read_needs_token = true")
    api = DaemonApi(site.daemon)
    for ask in api.overview, api.metrics, lambda who: api.work(who, acts=False), lambda who: api.order(who, Verb.PAUSE):
        with pytest.raises(UnauthorizedError):
            ask("gridnap_guess")
    for role in "viewer", "user":
        with pytest.raises(ForbiddenError):
            api.order(site.token(role, role), Verb.PAUSE)


@pytest.mark.parametrize("site", ['web.allowed_hosts = "HPC.example.org:443"'], indirect=True)
def test_it_answers_under_its_own_names_and_addresses_and_no_others(site, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Head")
    monkeypatch.setattr(socket, "getfqdn", lambda: "head.cluster.example")
    monkeypatch.setattr(socket, "gethostbyname_ex", lambda name: (name, ["master.example"], []))
    access._own_names.cache_clear()
    own = (
        "localhost:9000",
        "192.0.2.7:8740",
        "[::1]:8740",
        "head",
        "HEAD.cluster.example.:80",
        "master",
        "hpc.example.org",
    )
    assert {site.http.get("metrics", headers={"Host": name}).status_code for name in own} == {200}
    for name in "elsewhere.example", "head.elsewhere.example", "127.0.0.1.elsewhere.example", "a@localhost", "[x]", ":":
        headers = bearing(site.admin_token, Host=name, X_Forwarded_Host="localhost")
        answers = [site.http.get(path, headers=headers) for path in (*READS, "", "metrics", "static/js/main.js")]
        answers.append(site.http.post("api/v1/pause", headers=headers))
        assert {(answer.status_code, *answer.json()) for answer in answers} == {(403, "error")}, name
    access._own_names.cache_clear()


def test_what_the_refusal_says_to_write_lets_that_name_in(site):
    said = site.http.get("", headers={"Host": "Portal.example.org:8443"}).json()["error"]
    line = re.search(r"write (.*) under \[web\]", said)[1]
    assert WebSettings.model_validate(tomllib.loads(line)).allowed_hosts == ("portal.example.org",)
    for mistake in "https://portal.example.org/", "*", 7:
        with pytest.raises(ValueError, match="is not the name of a host"):
            WebSettings.model_validate({"allowed_hosts": mistake})


def test_a_token_is_made_listed_and_revoked_with_or_without_the_daemon(tmp_path):
    site = ServedSite(tmp_path)

    def token(*words):
        return gridnap("token", *words, "--config", site.config)

    early = token().stdout.strip()
    with site.running():
        made = json.loads(token("grafana", "--read-only", "--expires", "90d", "--json").stdout)
        assert (made["role"], round(made["expires_epoch_s"] - made["created_epoch_s"])) == ("viewer", 90 * 86400)
        assert site.http.post("api/v1/pause", headers=bearing(early)).status_code == 200
        name = site.http.get("api/v1/session", headers=bearing(early)).json()["token"]["name"]
        assert re.findall(r"^[\w-]+", token("--list").stdout, re.MULTILINE) == sorted(["boss", "grafana", name])
        assert token("--revoke", name).returncode == 0
        assert site.http.post("api/v1/resume", headers=bearing(early)).status_code == 401
        mistakes = token("grafana"), token("a b"), token("--expires", "soon"), token("--revoke", name)
        assert [(own.returncode, own.stdout) for own in mistakes] == [(2, ""), (2, ""), (2, ""), (1, "")]
        wait_for(lambda: len(site.get("events", search="token-")["items"]) == 2)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    assert not any(secret.encode() in stored for secret in (early, made["token"], site.admin_token))


@pytest.mark.parametrize(
    ("site", "slash"), [(PROXIED, "/"), (f'{PROXIED}\nweb.prefix = "/gridnap/"', "")], indirect=["site"]
)
def test_the_manuals_nginx_serves_it_by_tls_under_a_prefix(site, slash, tmp_path):
    require_programs("/usr/sbin/nginx", "/usr/bin/openssl")
    port, key, certificate = free_port(), tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    making = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate, *subject]
    subprocess.run(making, check=True, capture_output=True)
    server = re.search(r"```nginx\n(.*?)```", (FIXTURES.parents[1] / "docs/api.md").read_text(), re.DOTALL)[1]
    server = server.replace("443", f"127.0.0.1:{port}").replace("/etc/ssl/gridnap", str(tmp_path))
    server = server.replace("8740/", f"{httpx.URL(site.url).port}{slash}")
    folders = "".join(f"{use}_temp_path {tmp_path};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    top = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
    (tmp_path / "nginx.conf").write_text(f"{top} http {{ access_log off; {folders} {server} }}")
    trust = ssl.create_default_context(cafile=certificate)
    with (
        subprocess.Popen(["/usr/sbin/nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx,
        httpx.Client(verify=trust, trust_env=False, follow_redirects=True, timeout=90) as browser,
    ):
        try:
            wait_for((tmp_path / "pid").exists)
            page = browser.get(f"https://127.0.0.1:{port}/gridnap")
            links = re.findall(r'(?:src|href)="((?!#|data:)[^"]+)"', page.text)
            assert (page.url.path, bool(links)) == ("/gridnap/", True)
            assert {browser.get(page.url.join(link)).status_code for link in links} == {200}
            nodes = browser.get(page.url.join("api/v1/nodes?limit=4"))
            assert len(browser.get(nodes.url.join(nodes.json()["next"])).json()["items"]) == 2
            assert browser.get(page.url, headers={"Host": "elsewhere.example"}).status_code == 403
            headers = bearing(site.admin_token, Host="hpc.example.org", Origin="https://hpc.example.org")
            assert browser.post(page.url.join("api/v1/pause"), headers=headers).status_code == 200
        finally:
            nginx.terminate()
