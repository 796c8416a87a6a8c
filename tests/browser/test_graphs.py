"""Submitted work on the page, in Chromium, on the real daemon."""

import json

import pytest
from playwright.sync_api import expect

from controller.model.launching import LogPart
from tests.browser.test_page import HOSTILE, PHONE
from tests.webstatus.site import POOL, USERS, ServedSite

OWNER, OTHER = USERS
GRAPH = f"""
name = {json.dumps(HOSTILE)}
tags = {{ {json.dumps(HOSTILE)} = {json.dumps(HOSTILE)} }}
[layers.beauty]
run = "takes=9999"
frames = "1-2"
licences = ["nuke"]
[layers.shadow]
run = "exits=1,0"
[encode]
run = "x"
after = "layers"
"""
SWEEP = {"name": "solvers", "run": "x {n}", "parameters": {"n": "1..150"}, "paused": True, "deadline": "8h"}


@pytest.fixture
def site(tmp_path):
    """Graph 1 has the commands 1.1 (encode), 1.2 and 1.3 (beauty) and 1.4 (shadow). The sweep is 6."""
    with ServedSite(tmp_path, f'{POOL}\nlicence.name = "nuke"\nlicence.count = 5').running() as running:
        running.tokens = {user: running.token(user, "user", user=user) for user in USERS}
        with running.client(running.tokens[OWNER]) as owner, running.client(running.tokens[OTHER]) as other:
            owner.post("api/v1/graphs", content=GRAPH).raise_for_status()
            other.post("api/v1/sweeps", json=SWEEP).raise_for_status()
        yield running


def confirm(visitor, label, answer):
    visitor.dialog.get_by_role("button", name=label, exact=True).press("Enter")
    expect(visitor.dialog.get_by_role("alert")).to_contain_text(answer)
    visitor.page.keyboard.press("Escape")
    expect(visitor.dialog).to_have_count(0)


def steer(visitor, verb, kind, answer):
    expect(visitor.button(verb)).to_be_enabled()
    visitor.button(verb).press("Enter")
    confirm(visitor, f"{verb} {kind}", answer)


def assert_readable(visitor):
    assert (visitor.overflow_px(), visitor.faint_texts(), visitor.main.locator("img, script, b").count()) == (0, [], 0)


def test_an_owner_follows_and_steers_a_graph_and_reads_its_logs(site, visit):
    with visit(site, "graphs", site.tokens[OWNER]) as visitor:
        expect(visitor.page.get_by_role("banner")).to_contain_text(f"{OWNER} · user")
        expect(visitor.row(HOSTILE, OWNER)).to_contain_text("2 running, 1 pending, 1 error")
        expect(visitor.card("Licences")).to_contain_text("2 of 5 held")
        expect(visitor.card("Pools")).to_contain_text("2 of 24 slots")
        expect(visitor.button("For a user")).to_have_count(0)
        visitor.main.get_by_role("link", name=HOSTILE).click()
        expect(visitor.row("shadow", "task at level 2")).to_contain_text("1 error")
        assert_readable(visitor)
        visitor.page.get_by_label("Show").select_option("error")
        visitor.main.get_by_role("link", name="1.4").click()
        output = visitor.page.get_by_role("group", name="Output")
        expect(output).to_contain_text(f"<b>the log</b> of {OWNER}'s try 1")
        steer(visitor, "Retry", "command", "1 command queued again")
        expect(output).to_contain_text("try 2")
        visitor.button("Earlier try").click()
        expect(output).to_contain_text("try 1")
        assert_readable(visitor)

        visitor.open("graphs/1.2")
        expect(visitor.card("Status")).to_contain_text("running")
        expect(output).to_contain_text("the log")
        long = "line\n" * 500 + "the newest"
        site.worlds["main"].read_log = lambda *_: LogPart(long, len(long), len(long), "/spool/log")
        expect(output).to_contain_text("the newest")
        assert output.evaluate("log => log.scrollTop") > 0
        steer(visitor, "Skip", "command", "1 command skipped")

        visitor.main.get_by_role("link", name=HOSTILE).click()
        expect(visitor.card("Status")).to_contain_text("50%")
        expect(visitor.button("Archive")).to_be_disabled()
        steer(visitor, "Pause", "graph", "1 command paused")
        expect(visitor.row("encode")).to_contain_text("paused")
        steer(visitor, "Resume", "graph", "1 command resumed")
        steer(visitor, "Cancel", "graph", "2 commands canceled")
        steer(visitor, "Archive", "graph", "4 commands archived")
        visitor.open("graphs")
        expect(visitor.main.get_by_role("heading", name="1 graph")).to_be_visible()
        visitor.page.get_by_label("Archived").select_option("Shown")
        expect(visitor.row(HOSTILE, "archived")).to_contain_text("canceled")


def test_a_missed_deadline_is_labelled(site, visit):
    with site.client(site.tokens[OWNER]) as owner:
        owner.post("api/v1/sweeps", json=SWEEP | {"name": "overdue", "deadline": "2s"}).raise_for_status()
    with visit(site, "graphs", site.tokens[OWNER], viewport=PHONE) as visitor:
        expect(visitor.row("overdue")).to_contain_text("missed its deadline")
        expect(visitor.row("solvers")).not_to_contain_text("missed")
        assert_readable(visitor)
        visitor.main.get_by_role("link", name="overdue").click()
        expect(visitor.card("Sweep 7")).to_contain_text(", missed")


def test_on_a_phone_another_user_only_looks_and_an_admin_gives_priority(site, visit):
    with visit(site, "graphs/1.2", site.tokens[OTHER], viewport=PHONE, color_scheme="dark") as visitor:
        expect(visitor.card("Log")).to_contain_text(f"Only {OWNER} may read it")
        expect(visitor.main.get_by_role("button")).to_have_count(0)
        assert_readable(visitor)
        visitor.button("Sign out").click()
        visitor.sign_in(site.admin_token)
        visitor.page.get_by_role("navigation").get_by_role("link", name="Graphs").click()
        visitor.button("For a user").click()
        visitor.dialog.get_by_label("User").fill(OWNER)
        confirm(visitor, "Set priority", f"user {OWNER} has priority until")
        expect(visitor.card("Priorities")).to_contain_text(f"user {OWNER}")
        assert_readable(visitor)
        visitor.page.get_by_label("List").select_option("By user")
        visitor.main.get_by_role("link", name=OTHER, exact=True).click()
        expect(visitor.main.get_by_role("heading", name="1 graph")).to_be_visible()
        visitor.main.get_by_role("link", name="solvers").click()
        expect(visitor.card("Sweep 6")).to_contain_text("Deadline")
        visitor.button("Next").click()
        expect(visitor.row("n=150")).to_contain_text("to do")
        expect(visitor.main).to_contain_text("101 to 150 of 150 combinations")
        visitor.button("Priority").click()
        confirm(visitor, "Set priority", "graph 6 has priority until")
        expect(visitor.card("Sweep 6")).to_contain_text("Priority until")
        assert_readable(visitor)
        visitor.expects_failed_requests = True
        visitor.open("graphs/99")
        expect(visitor.main).to_contain_text("there is no graph, task or command 99")
