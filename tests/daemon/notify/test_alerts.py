"""Alerts, against a real mail server and a webhook on loopback."""

import contextlib
import http.server
import json
import os
import subprocess
import threading
from email import message_from_bytes, policy
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from controller.daemon import incidents
from controller.daemon.incidents import Incident
from controller.daemon.notify import alerts
from controller.daemon.notify.alerts import Alerts
from controller.daemon.notify.destinations import Destination, destinations_of
from controller.settings.notifications import AlertSettings
from controller.state.store import StateStore
from tests.allocator.failing import Site
from tests.allocator.test_limits import SENSOR, heat
from tests.replay.sites import write_settings
from tests.support import GRIDNAP, free_port, gridnap, require_programs, wait_for

HOT = {"hot": Incident("heat at sensor a", "35 °C")}


class Webhook(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Hook)
        self.posts, self.status, self.may_answer = [], 200, threading.Event()
        self.may_answer.set()
        self.url = f"json://127.0.0.1:{self.server_port}/secret-path?rto=1"

    def titles(self):
        return [post["title"].partition("] ")[2] for _, post in self.posts]


class Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server, post = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not server.may_answer.is_set():
            server.may_answer.wait()
            return
        server.posts += [(self.path, post)] if server.status == 200 else []
        self.send_response(server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()


@pytest.fixture
def webhook():
    with serving_webhook() as server:
        yield server


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    for name in ("LOOK_EVERY_S", "GATHER_S", "FIRST_RETRY_S"):
        monkeypatch.setattr(alerts, name, 0.02)


def watching(folder, urls, found):
    own = Alerts([Destination(url, number) for number, url in enumerate(urls, 1)], StateStore(folder))
    own.watch(lambda _: dict(found))
    return own


def test_an_incident_is_told_once_and_so_is_its_end_across_a_restart(tmp_path, webhook):
    found = dict(HOT)
    first = watching(tmp_path, [webhook.url], found)
    wait_for(webhook.titles)
    assert first.tell_of_stop("it was stopped") == []
    second = watching(tmp_path, [webhook.url], found)
    wait_for(lambda: len(webhook.posts) == 3)
    found.clear()
    wait_for(lambda: len(webhook.posts) == 4)
    second.tell_of_stop("it was stopped")
    assert webhook.titles()[:4] == [
        "heat at sensor a",
        "the daemon is not running",
        "Recovered: the daemon is not running",
        "Recovered: heat at sensor a",
    ]


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_a_destination_that_fails_gets_its_alert_later_and_holds_up_no_other(tmp_path, webhook, fault):
    with serving_webhook() as bad:
        bad.may_answer.clear() if fault == "hangs" else setattr(bad, "status", 401)
        own = watching(tmp_path, [bad.url, webhook.url], HOT)
        (error,) = wait_for(own.errors)
        assert (wait_for(webhook.titles), "alert URL 1 (json)" in error, "secret" in error) == (
            ["heat at sensor a"],
            True,
            False,
        )
        bad.status = 200
        bad.may_answer.set()
        wait_for(lambda: bad.posts and not own.errors())
        own.tell_of_stop("it was stopped")
        assert bad.titles() == webhook.titles() == ["heat at sensor a", "the daemon is not running"]


@pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS", "ignore:Session.login_data")
def test_mail_goes_out_and_a_wrong_password_or_a_silent_server_is_named(tmp_path):
    class Box(list):
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            self.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    def check_login(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right-word", handled=False)

    def test_alert(password):
        url = f"mailto://127.0.0.1:{port}?user=me&pass={password}&from=a@example.org&to=b@example.org&mode=insecure"
        (tmp_path / "urls").write_bytes(f"\ufeff# to the admin\r\n{url} \r\n\r\n".encode())
        result = gridnap("alert", "--test", "--config", write_settings(tmp_path, more='[alerts]\nurls_file = "urls"'))
        assert password not in result.stdout + result.stderr
        return result.returncode, "alert URL 1 (mailto)" in result.stdout + result.stderr

    async def refuse_one(server, session, envelope, address, options):
        envelope.rcpt_tos += [] if address.startswith("gone") else [address]
        return "550 no such user" if address.startswith("gone") else "250 OK"

    Box.handle_RCPT = staticmethod(refuse_one)
    box, port = Box(), free_port()
    assert test_alert("right-word") == (1, True)
    server = Controller(box, "127.0.0.1", port, authenticator=check_login, auth_required=True, auth_require_tls=False)
    server.start()
    try:
        assert (test_alert("wrong-word"), box) == ((1, True), [])
        assert (test_alert("right-word"), [mail["Subject"].endswith("] a test") for mail in box]) == ((0, True), [True])
        url = f"mailto://127.0.0.1:{port}?user=me&pass=right-word&from=a@x.org&to=gone@x.org,b@x.org&mode=insecure"
        destinations, problems = destinations_of(AlertSettings(urls=["b@x.org", url]))
        errors = Alerts(destinations, StateStore(tmp_path)).tell_of_stop("it was stopped")
        assert (len(problems), len(box), ["recipient 1" in error for error in errors]) == (1, 2, [True])
    finally:
        server.stop()


def test_a_real_daemon_tells_of_a_blind_reader_and_its_death_is_told_for_it(tmp_path, webhook):
    more = f'[alerts]\nurls = "{webhook.url}"\nblind_after = "0s"\n[web]\nlisten = "127.0.0.1:0"'
    settings = write_settings(tmp_path, f'environment = {{ PATH = "{tmp_path}", SGE_ROOT = "{tmp_path}" }}', more=more)
    with subprocess.Popen([*GRIDNAP, "run", "--config", settings], stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_for(lambda: webhook.titles() == ["main cannot be read"], what=webhook.titles)
            wait_for(
                lambda: (
                    '"waiting":{' in (told := StateStore(tmp_path / "state").records("alerts")[alerts.KEY])
                    and "[]}" in told
                )
            )
            assert "The daemon runs" in gridnap("alert", "--config", settings).stdout
            assert gridnap("nagios", "n1", "--config", settings).returncode == 3
        finally:
            daemon.kill()
    assert [gridnap("alert", "--config", settings).returncode for _ in range(2)] == [0, 0]
    assert webhook.titles() == ["main cannot be read", "the daemon is not running"]
    assert gridnap("nagios", "--config", settings).returncode == 2


def titles(site, known=None):
    found = incidents.find(site.state, known or {}, blind_after_s=300)
    return incidents.in_words(list(found.values()), is_over=False)[0]


def test_the_incidents_are_found_and_like_ones_are_told_together():
    site = Site("n[1-4]", top=f"{SENSOR}\n[ssh]", repair='{ restart_command = "x", attempts = 1 }').all_asleep()
    site.world.ignores |= {("n1", "on"), ("n2", "on")}
    site.order("wake", "n[1-2]")
    assert titles(heat(site, 20, 200)) == "n[1-2]: quarantined"
    site.order("unhold", "n[1-2]"), site.order("hold", "n[1-2]"), site.order("wake", "n3")
    heat(site, 20, 130).world.dead_daemons.add("n3"), site.world.hopeless.add("n3")
    assert titles(heat(site, 20, 500)) == "n3: not repaired"
    site.order("hold", "n3")
    assert titles(heat(site, 40).run(200)) == "heat at sensor aisle; sensor aisle is silent"


def test_only_a_node_that_works_has_recovered():
    site = Site("n1").all_asleep()
    site.world.ignores.add(("n1", "on"))
    site.order("wake", "n1")
    known = incidents.find(site.run(100).state, {}, blind_after_s=300)
    for verb in ("hold", "unhold", "wake"):
        site.order(verb, "n1")
        assert titles(site.run(5), known) == "n1: quarantined"
    site.world.ignores.clear()
    site.until(lambda: not titles(site, known))
    assert site.states() == {"n1": "idle"}


def test_what_cannot_be_seen_is_not_taken_for_recovered():
    site = Site(top=SENSOR)
    site.world.is_away = True
    assert titles(heat(site, 20, 200)) == ""
    known = incidents.find(site.run(200).state, {}, blind_after_s=300)
    site.restart()
    assert titles(site.run(5), known) == "sensor aisle is silent; main cannot be read"


@pytest.mark.parametrize(("status", "exits"), [(200, [0, 0]), (404, [1, 0]), (401, [1, 1])])
def test_the_example_hook_sets_and_ends_a_downtime(tmp_path, webhook, status, exits):
    require_programs("/usr/bin/curl")
    (tmp_path / "curl").write_text('user = "a:b"\nnoproxy = "*"\n')
    place = {"ICINGA_API": f"http://127.0.0.1:{webhook.server_port}", "ICINGA_CURL_CONFIG": str(tmp_path / "curl")}
    script, webhook.status = Path(__file__).parents[3] / "config/icinga-downtime", status
    runs = [subprocess.run([script, verb, "n1"], env=os.environ | place, check=False) for verb in ("begin", "end")]
    posted = [(path.rpartition("/")[2], post["filter_vars"]["node"]) for path, post in webhook.posts]
    assert [run.returncode for run in runs] == exits
    assert posted == ([("schedule-downtime", "n1"), ("remove-downtime", "n1")] if status == 200 else [])
