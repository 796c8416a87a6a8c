"""The page in Chromium, for visitors from whom the engine hides things."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.webstatus.hiding import hide
from tests.webstatus.site import POOL, USERS, ServedSite

OWNER, OTHER = USERS
SWEEP = {"name": "merger", "run": "x {dose}", "parameters": {"dose": ["fatal"]}, "paused": True}


@pytest.fixture
def site(tmp_path):
    with ServedSite(tmp_path, POOL).running() as running:
        running.owners_token = running.token("own", "user", user=OWNER)
        with running.client(running.owners_token) as owner:
            owner.post("api/v1/sweeps", json=SWEEP).raise_for_status()
        running.submit(771, OWNER, slots=99)
        running.submit(880, OTHER, slots=99)
        yield running


def test_a_visitor_sees_their_own_jobs_only_while_signed_in(site, visit, monkeypatch):
    hide(site, "main", "jobs", monkeypatch)
    with visit(site, "jobs") as visitor:
        expect(visitor.notices).to_contain_text("PrivateData=jobs, and gridnap hides the same from you. Sign in")
        expect(visitor.main).to_contain_text("No job that you may see is waiting.")
        visitor.sign_in(site.owners_token)
        expect(visitor.row("771", OWNER)).to_be_visible()
        expect(visitor.main).not_to_contain_text("880")
        visitor.button("Sign out").click()
        expect(visitor.main).not_to_contain_text("771")
        visitor.open("")
        expect(visitor.card("Latest events")).to_contain_text("There is no event that you may see.")
        visitor.open("nodes")
        expect(visitor.cell("node1")).to_be_visible()


def test_hidden_nodes_appear_once_an_admin_signs_in(site, visit, monkeypatch):
    hide(site, "main", "jobs,nodes", monkeypatch)
    with visit(site, "nodes") as visitor:
        expect(visitor.main).to_contain_text("The nodes' states are hidden from you.")
        visitor.sign_in(site.admin_token)
        expect(visitor.cell("node1")).to_be_visible()
        expect(visitor.notices).not_to_contain_text("PrivateData")
        visitor.button("Sign out").click()
        expect(visitor.main).to_contain_text("The nodes' states are hidden from you.")


def test_a_sweeps_parameters_appear_once_its_owner_signs_in(site, visit):
    with visit(site, "graphs/1") as visitor:
        expect(visitor.row("combination 1")).to_be_visible()
        assert "fatal" not in visitor.page.content()
        visitor.sign_in(site.owners_token)
        expect(visitor.row("dose=fatal")).to_be_visible()


def test_a_foreign_name_that_leads_here_is_told_what_to_write(site, browser):
    """Chromium takes every name under .localhost for loopback, and asks no name server."""
    with browser.new_context() as context:
        answer = context.new_page().goto(f"http://elsewhere.localhost:{httpx.URL(site.url).port}/")
        assert (answer.status, "allowed_hosts = ['elsewhere.localhost']" in answer.text()) == (403, True)
