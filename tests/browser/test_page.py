"""The page in Chromium, on the real daemon."""

import dataclasses
import json
import re
import threading
import time

import pytest
from playwright.sync_api import expect

from controller.daemon.api import DaemonApi
from controller.errors import GridnapError
from controller.ledger import outbox
from controller.model.history import BootDelay, Sample, Session, Span
from controller.model.measurement import Source, Telemetry
from tests.support import wait_for
from tests.webstatus.site import ServedSite

HOSTILE = '<img src=x onerror="document.title=1"></td><script>alert(1)</script>' + "W" * 60
ENERGY = '[energy]\nprice = 0.25\ncarbon = 300\ntimezone = "UTC"'
PHONE = {"width": 360, "height": 740}
DAY_S = 86400


class HostileGauges:
    def __init__(self):
        self.sources = {Source("node", "node1", "main"): "node1"}

    def read(self, source):
        return Telemetry(watts=120.0, watts_from="ipmi", celsius={HOSTILE: 41.0}, rpm={"Fan 1": 3000})


def write_past(site):
    """node1 slept for 100 hours and saved 90 kWh, and long before that 45 kWh."""
    now_s = time.time()
    slept_s, long_ago_s = now_s - 6 * DAY_S, now_s - 60 * DAY_S
    woken_s = slept_s + 100 * 3600
    rows = [
        Session(long_ago_s, woken_s + 150, "0", "head", 1, 6, dry_run=False, simulated=False),
        Span(1, "main", "node1", "asleep", long_ago_s, long_ago_s + 50 * 3600, 10, 900, False, False),
        Span(2, "main", "node1", "asleep", slept_s, woken_s, 10, 900, False, False),
        Span(3, "main", "node1", "waking", woken_s, woken_s + 140, 0, 0, False, False),
        Span(4, "main", "node1", "busy", woken_s + 140, woken_s + 150, 200, 0, False, False),
        Sample(slept_s, "main", 5, 1, 0, 20, 4, 123.0, 0, 0, saved_watts=900),
        BootDelay(woken_s, "main", "7", HOSTILE, 140, "requeued"),
    ]
    site.daemon.ledger.migrate()
    site.daemon.ledger.write([(number, outbox.encode("past", row)[1]) for number, row in enumerate(rows, 1)])


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    """With a past, under a prefix, and with hostile text wherever a user or a device chooses the words."""
    top = f'{ENERGY}\n[web]\nprefix = "/power/nap"\n[meters]\nevery = "5s"'
    site = ServedSite(tmp_path_factory.mktemp("site"), top, gauges=HostileGauges())
    world = site.worlds["main"]
    listed = world._listed
    world._listed = lambda job: dataclasses.replace(listed(job), name=f"job {HOSTILE}")
    write_past(site)
    with site.running():
        site.submit(41, user=f"user {HOSTILE}", slots=999)
        site.admin.post("api/v1/hold", json={"nodes": "node1", "reason": HOSTILE}).raise_for_status()
        yield site


@pytest.fixture
def site(tmp_path):
    with ServedSite(tmp_path).running() as running:
        yield running


def test_every_view_shows_hostile_names_as_text_and_is_legible_on_a_phone(lived_in, visit):
    marks = {
        "": "135.0 kWh",
        "nodes": "6 of 6 nodes shown",
        "nodes/node1": f"{HOSTILE}41 °C",
        "jobs": f"job {HOSTILE}user {HOSTILE}",
        "events": HOSTILE,
        "charts": "1.02 kW",
        "reports": HOSTILE,
    }
    with visit(lived_in, token=lived_in.admin_token, viewport=PHONE) as visitor:
        assert lived_in.url.endswith("/power/nap/")
        for view, mark in marks.items():
            visitor.open(view)
            expect(visitor.main).to_contain_text(mark)
            expect(visitor.main.locator("img, script")).to_have_count(0)
            assert visitor.overflow_px() == 0, view
            for scheme in ("light", "dark"):
                visitor.page.emulate_media(color_scheme=scheme)
                assert visitor.faint_texts() == [], (view, scheme)

        visitor.open("nodes/node1")
        expect(visitor.card("State")).to_contain_text(HOSTILE)
        visitor.button("Week").click()
        expect(visitor.card("Boots")).to_contain_text("140 s")
        expect(visitor.card("Timeline")).to_contain_text("asleep 4.2 days")
        expect(visitor.card("Fans")).to_contain_text("3,000 rpm")
        visitor.expects_failed_requests = True
        visitor.open("nodes/%3Cb%3Enone")
        expect(visitor.main).to_contain_text("<b>none: not among the nodes")


def test_totals_and_reports_equal_those_of_the_api(lived_in, visit):
    with visit(lived_in) as visitor:
        savings, totals = lived_in.get("savings"), lived_in.get("overview")["totals"]
        for period, title, kwh in ("last_30_days", "Last 30 days", 90), ("all_time", "All time", 135):
            report, shown = savings[period], visitor.card("Saved").get_by_role("group", name=title)
            assert report["saved_kwh"] == pytest.approx(kwh)
            expect(shown).to_contain_text(
                f"{kwh:.1f} kWh{report['saved_money']:.2f} EUR · {report['saved_co2_kg']:.1f} kg"
            )
        expect(visitor.card("Nodes on")).to_contain_text(f"{totals['machines_on']} of 6")
        slots = [str(totals[f"slots_{kind}"]) for kind in ("used", "wasted", "asleep")]
        expect(visitor.card("Slots").get_by_role("definition")).to_have_text(slots)
        wait_for(
            lambda: f"{lived_in.get('overview')['totals']['watts']:.0f} W" in visitor.card("Power now").inner_text()
        )

        visitor.open("reports")
        expect(visitor.card("Energy saved")).to_contain_text("90.0 kWh")
        visitor.page.get_by_label("By", exact=True).select_option("node")
        expect(visitor.row("node1")).to_contain_text("22.50")
        visitor.page.get_by_label("Period").select_option("dates")
        day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 4 * DAY_S))
        visitor.page.get_by_label("First day").fill(day)
        visitor.page.get_by_label("Last day").fill(day)
        expect(visitor.card("Energy saved")).to_contain_text("21.6 kWh")
        assert json.loads(visitor.download("JSON"))["saved_kwh"] == pytest.approx(21.6)
        assert "node1" in visitor.download("CSV")


def test_a_broken_price_and_a_partial_carbon_figure_are_plain_to_see(tmp_path, visit):
    days = (time.strftime("%Y-%m-%d", time.gmtime(time.time() - ago * DAY_S)) for ago in (5, 4))
    (tmp_path / "carbon.csv").write_text("time,g/kWh\n" + "".join(f"{day},1000\n" for day in days))
    top = '[energy]\ntimezone = "UTC"\nprice = { file = "none.csv" }\ncarbon = { file = "carbon.csv" }'
    write_past(site := ServedSite(tmp_path, top))
    with site.running(), visit(site) as visitor:
        expect(visitor.card("Warnings")).to_contain_text("none.csv: cannot be read")
        expect(visitor.card("Cost now")).to_contain_text("The price file gives no figure")
        expect(visitor.card("Saved")).to_contain_text(re.compile(r"43.2 kg CO₂\*.*\* No carbon figure covers"))
        expect(visitor.main).not_to_contain_text(re.compile("under .energy|0 jobs waiting"))
        visitor.open("reports")
        expect(visitor.card("CO₂ saved")).to_contain_text("43.2 kg*")
        expect(visitor.card("Money saved")).to_contain_text("The price file gives no figure")
        expect(visitor.card("Jobs that failed for a sleeping node")).to_contain_text("it was requeued")


def test_nodes_that_packing_has_closed_are_counted_and_explained(tmp_path, visit):
    site = ServedSite(tmp_path, groups={"main": {"small": "node[1-3]"}})
    read = site.worlds["main"].read

    def read_as_spreading():
        snapshot = read()
        nodes = {n: dataclasses.replace(o, packing_room=o.slots - o.slots_used) for n, o in snapshot.nodes.items()}
        return dataclasses.replace(snapshot, nodes=nodes)

    site.worlds["main"].read = read_as_spreading
    with site.running(), visit(site) as visitor:
        site.submit(1)
        visitor.open("")
        expect(visitor.card("Nodes on")).to_contain_text("2 nodes closed to new jobs in order to sleep sooner")
        visitor.open("nodes/node2")
        expect(visitor.card("State")).to_contain_text("closed to new jobs so that it can sleep")
        visitor.open("events")
        expect(visitor.main).to_contain_text("new jobs fit on other nodes")


def test_it_can_be_read_without_scripts(lived_in, visit):
    with visit(lived_in, java_script_enabled=False) as visitor:
        expect(visitor.main).to_contain_text("Nodes: 6 on, 0 asleep")
        expect(visitor.row("node1", "held")).to_contain_text(HOSTILE)


def test_the_map_follows_the_cluster_and_leaves_the_keyboard_alone(site, visit):
    with visit(site, "nodes") as visitor:
        page, search = visitor.page, visitor.page.get_by_label("Search")
        search.press_sequentially("node[2-3],big2")
        expect(page.locator("[data-node]")).to_have_text(["node2", "node3", "big2"])
        site.admin.post("api/v1/hold", json={"nodes": "node2"})
        expect(visitor.cell("node2")).to_have_accessible_name("node2: held")
        expect(search).to_be_focused()
        expect(search).to_have_value("node[2-3],big2")
        search.fill("")
        visitor.button("held 1").press("Enter")
        expect(visitor.main).to_contain_text("1 of 6 nodes shown")
        visitor.button("All 6").press("Enter")

        visitor.button("unknown 0").focus()
        steps = ("Tab", "node2"), ("ArrowDown", "big2"), ("Home", "node1"), ("End", "big2"), ("ArrowUp", "node2")
        for key, node in (*steps, ("ArrowRight", "node3")):
            page.keyboard.press(key)
            expect(visitor.cell(node)).to_be_focused()
        site.submit(1, slots=20)
        expect(visitor.cell("node3")).to_have_accessible_name("node3: busy")
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="API")).to_be_focused()
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        expect(visitor.card("Now")).to_contain_text("4 of 4")
        expect(page).to_have_title(re.compile("node3"))

        visitor.open("jobs")
        expect(visitor.main).to_contain_text("No job is waiting")
        site.submit(2, user="bob", slots=8)
        verdict = wait_for(lambda: site.get("jobs")["items"])[0]["reason"]
        expect(visitor.row("bob")).to_contain_text(verdict.replace("`", ""))
        visitor.row("bob").get_by_text("bob").select_text()
        site.submit(3, user="carol", slots=8)
        expect(visitor.row("carol")).to_be_visible()
        assert page.evaluate("String(getSelection())") == "bob"
        assert visitor.requests.count(site.url) == 1


def test_each_control_acts_and_is_logged_with_who_used_it(site, visit):
    with visit(site, "nodes/node1", site.admin_token) as visitor:
        assert visitor.order("Sleep", "node1") == "Accepted: node1"
        expect(visitor.card("State").locator(".state")).to_have_text("asleep")
        assert visitor.order("Wake", "node1") == "Accepted: node1"
        wait_for(lambda: site.states()["node1"] == "idle")

        visitor.open("nodes?search=node[2-4]")
        expect(visitor.main).to_contain_text("3 of 6 nodes shown")
        assert visitor.order("Hold", "node[2-4]", "new fans") == "Accepted: node[2-4]"
        assert [name for name, state in site.states().items() if state == "held"] == ["node2", "node3", "node4"]
        assert re.match(r"Refused\s+node\[2-4\]: .*held", visitor.order("Sleep", "node[2-4]"))
        assert re.match(r"Skipped\s+node\[2-4\]: .*held", visitor.order("Wake", "node[2-4]"))
        assert visitor.order("Unhold", "node[2-4]") == "Accepted: node[2-4]"
        assert "held" not in site.states().values()

        visitor.open("")
        expect(visitor.card("Cost now")).to_contain_text("under [energy]")
        for verb, pause in ("Pause", "sleeps"), ("Pause all", "all"), ("Resume", None):
            assert visitor.order(verb, "main").startswith("Accepted")
            assert site.daemon.summary()["clusters"][0]["pause"] == pause
            expect(visitor.card("Warnings")).to_have_count(1 if pause else 0)

        visitor.open("events")
        visitor.page.get_by_label("Kind").select_option("order")
        for action in ("order-sleep", "order-wake", "new fans", "order-unhold", "pause", "resume"):
            expect(visitor.row(action, "(token boss)")).to_be_visible()


def test_only_a_good_admin_token_gives_control(site, visit):
    with visit(site, "nodes/node1") as visitor:
        expect(visitor.card("State")).to_be_visible()
        expect(visitor.button("Hold")).to_have_count(0)
        visitor.sign_in("not-a-token")
        expect(visitor.dialog).to_contain_text("unknown, revoked or expired")
        visitor.sign_in(site.token("guest", "viewer"))
        expect(visitor.page.get_by_role("banner")).to_contain_text("may only look")
        expect(visitor.card("State")).to_be_visible()
        expect(visitor.button("Hold")).to_have_count(0)
        visitor.button("Sign out").click()

        visitor.sign_in(site.token("leaver"), remember=True)
        visitor.button("Hold").click()
        assert visitor.page.evaluate("[localStorage.length, sessionStorage.length]") == [1, 0]
        site.revoke("leaver")
        visitor.expects_failed_requests = True
        visitor.dialog.get_by_role("button", name="Hold").click()
        expect(visitor.dialog).to_contain_text("Refused")
        expect(visitor.notices).to_contain_text("You were signed out")
        assert visitor.page.evaluate("localStorage.length") == 0
        assert site.states()["node1"] == "idle"


def test_a_closed_site_shows_only_the_sign_in(tmp_path, visit):
    site = ServedSite(tmp_path, "dry_run = true\n[web]\nread_needs_token = true")
    with site.running(), visit(site, "nodes") as visitor:
        expect(visitor.page.get_by_label("Token")).to_be_focused()
        assert "node1" not in visitor.page.content()
        visitor.sign_in(site.token("guest", "viewer"))
        expect(visitor.cell("node1")).to_be_visible()
        visitor.page.reload()
        site.submit(1)
        wait_for(lambda: site.get("report")["dry_run"])
        visitor.notices.get_by_role("link", name="would have saved").click()
        expect(visitor.card("Would have saved")).to_contain_text("not a real saving")
        assert "<style" in visitor.download("HTML")

        visitor.expects_failed_requests = True
        site.revoke("guest")
        expect(visitor.page.get_by_label("Token")).to_be_visible()
        expect(visitor.page.get_by_role("region")).to_have_count(0)


def test_each_failure_is_plain_to_see_and_passes(site, visit, monkeypatch):
    def fail(*_arguments, **_options):
        raise GridnapError("the database is away")

    def mark_on(card):
        heading = visitor.card(card).get_by_role("heading").first
        return heading.evaluate("heading => getComputedStyle(heading, '::after').content").strip('"')

    with visit(site) as visitor:
        visitor.expects_failed_requests = True
        expect(visitor.card("Saved")).to_contain_text("All time")
        expect(visitor.card("Latest events")).to_contain_text(re.compile("Why|Nothing has happened"))
        assert mark_on("Power now") == "none"
        with monkeypatch.context() as patch:
            patch.setattr(site.daemon.ledger, "reading", fail)
            expect(visitor.card("Latest events")).to_contain_text("Old figures: the database is away")
            site.submit(1)
            expect(visitor.card("Nodes on")).to_contain_text("1 busy")

        site.worlds["main"].is_away = True
        expect(visitor.notices).to_contain_text("No fresh reading of main")
        expect(visitor.main).not_to_contain_text("Nothing needs you")
        expect(visitor.card("Warnings")).to_have_count(0)
        page = site.http.get("").text
        assert ("No fresh reading" in page, "Warning: main" in page) == (True, False)
        assert mark_on("Power now") == "uncertain"
        site.worlds["main"].is_away = False

        with monkeypatch.context() as patch:
            patch.setattr("controller.cycle.step", fail)
            expect(visitor.notices).to_contain_text("gridnap has stopped deciding")
            assert mark_on("Power now") == "old"

        visitor.page.context.set_offline(True)
        expect(visitor.notices).to_contain_text("gridnap does not answer")
        expect(visitor.page).to_have_title(re.compile("^Offline"))
        assert mark_on("Saved") == "old"
        visitor.page.context.set_offline(False)
        expect(visitor.notices).to_be_empty()

        thawed = threading.Event()
        monkeypatch.setattr(DaemonApi, "overview", lambda *_: fail(thawed.wait()))
        try:
            expect(visitor.notices).to_contain_text("no answer within 8 s")
        finally:
            thawed.set()
