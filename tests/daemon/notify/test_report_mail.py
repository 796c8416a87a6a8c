"""The report by mail, against a real SMTP server on loopback and a real ledger."""

import contextlib
import datetime
import ssl
import subprocess
from email import message_from_bytes, policy
from zoneinfo import ZoneInfo

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from controller.daemon.checks.site import check_mail
from controller.daemon.notify import report_mail
from controller.daemon.notify.report_mail import RETRY_S, ReportMailer, mailing_reports, send_report
from controller.errors import GridnapError, UsageError
from controller.ledger import outbox
from controller.ledger.database import Ledger
from controller.model.history import Session, Span
from controller.settings.loading import load_settings
from tests.replay.sites import write_settings
from tests.support import free_port, require_programs, wait_for

ZONE = "Europe/Brussels"
OPENSSL = "/usr/bin/openssl"


def at(text):
    return datetime.datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)).timestamp()


class Box:
    def __init__(self):
        self.port, self.mails, self.unknown = free_port(), [], set()

    async def handle_RCPT(self, _server, _session, envelope, address, _options):  # noqa: N802
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    def periods(self, recipient="a@x.org"):
        return [mail["Subject"].rpartition(", ")[2] for recipients, mail in self.mails if recipient in recipients]

    @contextlib.contextmanager
    def serving(self, **options):
        server = Controller(self, "127.0.0.1", self.port, server_hostname="mail", ready_timeout=60, **options)
        server.start()
        try:
            yield self
        finally:
            server.stop()


@pytest.fixture
def box():
    with Box().serving() as own:
        yield own


def site(folder, box, more='every = "week"'):
    """n1 has drawn 1 kW from 18 March 2024 to 10 April, across a clock change."""
    mail = f'recipients = "a@x.org, b@x.org"\nsender = "nap@x.org"\nhost = "127.0.0.1"\nport = {box.port}\n{more}'
    settings = load_settings(write_settings(folder, more=f'[energy]\ntimezone = "{ZONE}"\nprice = 2\n[mail]\n{mail}'))
    settings.state_dir.mkdir(exist_ok=True)
    ledger, start_s, end_s = Ledger(settings), at("2024-03-18"), at("2024-04-10")
    hours_s = enumerate(range(int(start_s), int(end_s), 3600))
    rows = [Span(n, "main", "n1", "idle", hour_s, hour_s + 3600, 1000, 0, False, False) for n, hour_s in hours_s]
    rows.append(Session(start_s, end_s, "0.1.0", "head", 42, 1, False, False))
    ledger.write([(number, outbox.encode("run", row)[1]) for number, row in enumerate(rows, start=1)])
    return settings, ledger


def started(settings, ledger, *times):
    mailer = ReportMailer(settings, settings.mail, ledger)
    for time in times:
        mailer.look(at(time))
    return mailer


@pytest.mark.parametrize(
    ("every", "period", "kwh"), [("week", "2024-03-25 to 2024-03-31", 167), ("month", "2024-03-01 to 2024-03-31", 335)]
)
def test_the_mail_has_the_last_whole_period_in_three_forms(tmp_path, box, every, period, kwh):
    send_report(*site(tmp_path, box, f'every = "{every}"\nby = "node"'), at("2024-04-01 00:30"))
    ((recipients, mail),) = box.mails
    assert (recipients, box.periods()) == (["a@x.org", "b@x.org"], [period])
    attached = {part.get_content_type(): part.get_content() for part in mail.iter_attachments()}
    assert list(attached) == ["text/html", "text/csv"]
    for text in mail.get_body(["plain"]).get_content(), *attached.values():
        assert str(kwh) in text and str(2 * kwh) in text and "n1" in text


def test_each_period_is_sent_once_at_its_time_and_missed_ones_later(tmp_path, box):
    own = site(tmp_path, box)
    assert not started(*own, "2024-03-18 09:00", "2024-03-25 06:59").warnings
    assert box.mails == []  # the week before the first start
    started(*own, "2024-03-25 07:00", "2024-03-25 07:01")
    started(*own, "2024-03-26 07:00", "2024-03-19 07:00")  # a restart, and a clock that is set back
    assert box.periods() == ["2024-03-18 to 2024-03-24"]
    started(*own, "2024-04-09 07:00")
    assert box.periods()[1:] == ["2024-03-25 to 2024-03-31", "2024-04-01 to 2024-04-07"]


def test_a_server_that_is_away_is_a_warning_and_gets_the_mail_later(tmp_path):
    box = Box()
    own = site(tmp_path, box)
    mailer = started(*own, "2024-03-25 07:00")
    assert "Connection refused" in mailer.warnings[0]
    assert "Connection refused" in next(check_mail(own[0])).problem
    with box.serving():
        mailer.look(at("2024-03-25 07:00") + RETRY_S - 1)
        assert box.mails == []
        mailer.look(at("2024-04-01 07:00"))
    assert (box.periods(), mailer.warnings) == (["2024-03-18 to 2024-03-24", "2024-03-25 to 2024-03-31"], [])


def test_a_refused_recipient_neither_holds_up_nor_repeats_the_mail_of_another(tmp_path, box):
    own, box.unknown = site(tmp_path, box), {"b@x.org"}
    (warning,) = started(*own, "2024-03-25 07:00", "2024-04-01 07:00").warnings
    assert "b@x.org: 550 no such user" in warning and "b@x.org: 550" in next(check_mail(own[0])).problem
    assert (len(box.periods()), box.periods("b@x.org")) == (2, [])
    box.unknown = set()
    started(*own, "2024-04-02 07:00")
    assert box.periods() == box.periods("b@x.org") == ["2024-03-18 to 2024-03-24", "2024-03-25 to 2024-03-31"]


@pytest.mark.parametrize("tls", ["starttls", "tls"])
@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_tls_is_verified_and_the_password_is_never_shown(tmp_path, tls, caplog):
    require_programs(OPENSSL)
    make = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=m -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([OPENSSL, *make.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    options = {"tls_context": context} if tls == "starttls" else {"ssl_context": context, "auth_require_tls": False}

    def check_login(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=login.password == b"right-word", handled=False, message=None)

    with Box().serving(authenticator=check_login, auth_required=True, **options) as box:
        login = f'tls = "{tls}"\nuser = "me"\npassword_file = "secret"\n'
        (tmp_path / "secret").write_text("wrong-word\n")
        with pytest.raises(GridnapError, match="not trusted"):
            send_report(*site(tmp_path, box, login), at("2024-04-02"))
        own = site(tmp_path, box, login + 'ca_file = "cert"')
        (warning,) = started(*own, "2024-04-02").warnings
        assert "refuses the login" in warning and warning in caplog.text and "wrong-word" not in caplog.text
        (tmp_path / "secret").write_text("right-word\n")
        assert (list(check_mail(own[0])), box.mails) == ([], [])
        started(*own, "2024-04-02")
    assert box.periods() == ["2024-03-01 to 2024-03-31"]


def test_the_scheduler_sends_and_shows_warnings(tmp_path, box, monkeypatch):
    monkeypatch.setattr(report_mail, "LOOK_EVERY_S", 0.05)
    box.unknown = {"b@x.org"}
    with mailing_reports(*site(tmp_path, box), lambda: at("2024-03-25 07:00")) as warnings:
        assert "b@x.org" in wait_for(warnings)[0]
    assert box.periods() == ["2024-03-18 to 2024-03-24"]


def test_without_the_table_nothing_is_mailed(tmp_path):
    settings = load_settings(write_settings(tmp_path))
    with mailing_reports(settings, Ledger(settings), lambda: 0.0) as warnings:
        assert warnings() == []
    with pytest.raises(UsageError, match=r"add a \[mail\] table"):
        send_report(settings, Ledger(settings), 0.0)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('recipients = "boss"', "not a mail address"),
        ("recipients = []", "at least one"),
        ('password = "hush"', "use password_file"),
        ('host = "smtp://me:hush@x.invalid"', "only a host"),
        ('user = "me"', "both user and password_file"),
        ('host = "x.invalid"\ntls = "none"\nuser = "me"\npassword_file = "p"', "in the clear"),
    ],
)
def test_bad_settings_are_named(tmp_path, lines, words):
    recipients = "" if "recipients" in lines else 'recipients = "a@x.org"'
    with pytest.raises(UsageError, match=words) as refusal:
        load_settings(write_settings(tmp_path, more=f'[mail]\nsender = "n@x.org"\n{recipients}\n{lines}'))
    assert "hush" not in str(refusal.value)
