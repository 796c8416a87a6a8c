"""A report as text, CSV, JSON and HTML, and the command that gives it."""

import csv
import dataclasses
import io
import json

import lxml.html
import pytest

from controller.errors import UsageError
from controller.model.history import BootDelay
from controller.reports import dry_run
from controller.reports.formats import MEDIA_TYPES, render
from controller.reports.request import GROUPINGS
from tests.reports.test_reports import START_S, Account, site, stay
from tests.support import gridnap

HOSTILE = [
    "=1+1",
    "+1",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    "  =1",
    "a;=1",
    "\uff1d1",
    '"><script>alert(1)</script>',
    "\x1b[2J",
]
REPLAY = {
    **{"jobs": 3, "saved_kwh": 777.0, "used_kwh": 1.0, "always_on_kwh": 778.0, "mean_boot_delay_s": 2.0, "sleeps": 1},
    **{"watched_s": 60.0, "saved_money": 4.0, "saved_co2_kg": None, "method": ["By a replay."]},
}


@pytest.fixture
def account(tmp_path):
    account = Account(site(tmp_path, price=0.25, carbon=200))
    guessed = dataclasses.replace(stay(1, "n1", 0, 30), unconfirmed=True, default_watts=True)
    boot = stay(2, HOSTILE[0], 0, 10, "waking", 150, -50)
    account.write(guessed, boot, *(BootDelay(START_S, "main", "1", user, 12) for user in HOSTILE))
    return account


def lines_of(report):
    return list(csv.DictReader(io.StringIO(render(report, "csv"))))


def test_csv_has_no_formula_and_keeps_negative_numbers(account):
    report = account.report(by="node")
    boot, node, total, *rest = lines_of(report)
    assert (boot["label"], boot["saved_kwh"], boot["saved_money"]) == ("'=1+1", "-0.5", "-0.125")
    assert (node["section"], total["section"], float(total["saved_kwh"])) == ("node", "total", 2.2)
    users = [line["label"] for line in rest if line["section"] == "user"]
    assert len(users) == len(HOSTILE)
    assert not [user for user in users for cell in user.split(";") if cell.strip()[0] in "=+-@\uff1d\x1b"]


def test_html_stands_alone_and_names_stay_text(account):
    report = account.report(by="node")
    page = lxml.html.fromstring(render(report, "html"))
    assert not page.xpath("//script | //link | //*[@src or @href]")
    assert HOSTILE[-2] in page.xpath("//th/text()")
    assert len(page.xpath("//svg/g")) == len(report["trend"]) > 1
    assert "\x1b" not in render(report, "text")


@pytest.mark.parametrize("form", MEDIA_TYPES)
def test_every_format_has_the_caveats_and_keeps_a_dry_run_apart(account, form, monkeypatch):
    real = account.report()
    monkeypatch.setattr(dry_run, "would_have_saved", lambda *_: REPLAY)
    both = account.report()
    assert both == real | {"dry_run": REPLAY}
    shown = render(both, form)
    assert all(words in shown for words in ("mere defaults", "is unconfirmed", "not watched", "777", "By a replay."))
    assert form == "json" or "None of it happened" in shown
    failed = dict.fromkeys(REPLAY) | {"method": ["It could not be replayed."]}
    assert "could not be replayed" in render(real | {"dry_run": failed}, form)


@pytest.mark.parametrize("by", [None, *GROUPINGS])
def test_an_empty_ledger_gives_a_report_that_says_so(tmp_path, by):
    account = Account(site(tmp_path))
    account.ledger.migrate()
    assert account.keep_sums() == []
    for since_s in (None, START_S):
        assert all("no record" in render(account.report(since_s, by=by), form) for form in MEDIA_TYPES)


def test_days_have_a_limit(account):
    with pytest.raises(UsageError, match="at most 3,700 days"):
        account.report(0, by="day")


def test_the_command_works_without_a_daemon(account, tmp_path):
    (tmp_path / "gridnap.toml").write_text(
        'state_dir = "."\n[ssh]\n[energy]\ntimezone = "Europe/Berlin"\nprice = 0.5\n'
        '[[cluster]]\nengine = "sge"\nnodes = { names = "n1", sleep = "ssh", wake = "wol" }\n'
    )

    def report(*words):
        return gridnap("report", "--config", "gridnap.toml", *words, cwd=tmp_path)

    (day,) = json.loads(report("--since", "2025-03-29", "--until", "2025-03-30", "--by", "day", "--json").stdout)[
        "rows"
    ]
    assert (day["label"], day["saved_money"]) == ("2025-03-29", pytest.approx(0.27))
    assert report("--output", "all.HTML").stdout == ""
    assert "<svg" in (tmp_path / "all.HTML").read_text()
    for words, status, message in (
        (["--output", "missing/all.csv"], 1, "cannot write missing/all.csv"),
        (["--json", "--format", "csv"], 2, "disagree"),
        (["--mail", "--by", "day"], 2, "no other option"),
        (["--mail"], 2, "add a [mail] table"),
    ):
        result = report(*words)
        assert (result.returncode, message in result.stderr) == (status, True), result.stderr
