"""Mails each week's or month's report once, across restarts and while the mail server is away."""

import contextlib
import datetime
import email.policy
import email.utils
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from email.message import EmailMessage
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from controller.daemon.ledger_queries import report_in_turn
from controller.daemon.notify.mail_server import deliver
from controller.errors import GridnapError, UsageError
from controller.ledger.database import Ledger
from controller.ledger.sums import survey
from controller.reports.formats import render
from controller.reports.request import Request
from controller.settings.notifications import MailSettings
from controller.settings.schema import Settings
from controller.state.store import Key, StateStore

KEY = Key("mail", "", "")
LOOK_EVERY_S = 60.0  # and before the first look, so that rows which waited out a restart reach the ledger
RETRY_S = 900.0
MOST_MISSED = 12
LAST_WORDS_S = 10.0  # at a stop, for a mail that is under way
FURTHEST_AHEAD = datetime.timedelta(days=92)  # a record of a later report was made under a wrong clock

log = logging.getLogger(__name__)


@dataclass
class MailRecord:
    """A stored format. Days and not instants, so that a new time zone repeats no report."""

    owed_from: dict[str, datetime.date] = field(default_factory=dict)  # by recipient


_FORMAT = TypeAdapter(MailRecord)


class Period(NamedTuple):
    first_day: datetime.date
    end_day: datetime.date  # the day after its last

    def __str__(self) -> str:
        return f"{self.first_day} to {self.end_day - datetime.timedelta(days=1)}"


def _last_whole_period(every: str, today: datetime.date) -> Period:
    if every == "week":
        monday = today - datetime.timedelta(days=today.weekday())
        return Period(monday - datetime.timedelta(days=7), monday)
    first = today.replace(day=1)
    return Period((first - datetime.timedelta(days=1)).replace(day=1), first)


def send_report(settings: Settings, ledger: Ledger, now_s: float) -> str:
    """Mails the last whole period at once, whatever the daemon has sent. Returns what it did, in words."""
    if not (mail := settings.mail):
        raise UsageError("there is nowhere to mail the report; add a [mail] table with recipients and sender")
    period = _last_whole_period(mail.every, datetime.datetime.fromtimestamp(now_s, settings.energy.timezone).date())
    message = _message(settings, mail, ledger, period, now_s)
    if refused := deliver(mail, message, mail.recipients):
        others = "; the others have the report" if refused.keys() < set(mail.recipients) else ""
        raise GridnapError("; ".join(refused.values()) + others)
    return f"Mailed the report for {period} to {', '.join(mail.recipients)}."


@contextlib.contextmanager
def mailing_reports(settings: Settings, ledger: Ledger, now: Callable[[], float]) -> Iterator[Callable[[], list[str]]]:
    """Yields a function that gives the present warnings. `now` gives the calendar's time."""
    if not settings.mail:
        yield list
        return
    mailer = ReportMailer(settings, settings.mail, ledger)

    def keep_looking() -> None:
        """A look at what is owed, rather than a calendar's trigger, also covers downtime and a clock that is set."""
        while not mailer.stopping.wait(LOOK_EVERY_S):
            mailer.look(now())

    thread = threading.Thread(target=keep_looking, name="report mail", daemon=True)
    thread.start()
    try:
        yield lambda: list(mailer.warnings)
    finally:
        mailer.stopping.set()
        thread.join(LAST_WORDS_S)


class ReportMailer:
    def __init__(self, settings: Settings, mail: MailSettings, ledger: Ledger) -> None:
        self._settings, self._mail, self._ledger = settings, mail, ledger
        self._owed_from: dict[str, datetime.date] | None = None
        self._settled: Period | None = None
        self._failed_s: float | None = None
        self.warnings: Sequence[str] = ()
        self.stopping = threading.Event()

    def look(self, now_s: float) -> None:
        wall = datetime.datetime.fromtimestamp(now_s, self._settings.energy.timezone)
        latest = _last_whole_period(self._mail.every, (wall - datetime.timedelta(minutes=self._mail.at_minute)).date())
        if latest == self._settled or (self._failed_s is not None and 0 <= now_s - self._failed_s < RETRY_S):
            return
        try:
            with contextlib.closing(StateStore(self._settings.state_dir)) as store:
                problems = self._send_owed(store, latest, now_s)
        except GridnapError as error:
            problems = [str(error)]
        except Exception as error:  # a bug must show, and must not cost the reports that follow
            log.exception("the report could not be made")
            problems = [f"an unexpected {type(error).__name__}, which the log has"]
        warnings = [f"the {self._mail.every}ly report is not mailed yet: {problem}" for problem in problems]
        for warning in warnings:
            if warning not in self.warnings:
                log.warning("%s", warning)
        self.warnings = warnings
        self._settled, self._failed_s = (None, now_s) if problems else (latest, None)

    def _send_owed(self, store: StateStore, latest: Period, now_s: float) -> list[str]:
        if self._owed_from is None:
            known = _stored(store).owed_from
            self._owed_from = {name: known.get(name, latest.first_day) for name in self._mail.recipients}
        owed_from, refused = self._owed_from, dict[str, str]()
        ahead = [name for name, day in owed_from.items() if day - latest.end_day > FURTHEST_AHEAD]
        if ahead and _has_records_before(self._ledger, now_s):  # or else it is the present clock that is wrong
            owed_from.update(dict.fromkeys(ahead, latest.first_day))
        _save(store, owed_from)  # first, so that nothing is sent which could not be recorded
        periods = [latest]
        while len(periods) < MOST_MISSED:
            periods.append(_last_whole_period(self._mail.every, periods[-1].first_day))
        for period in reversed(periods):
            recipients = [name for name, day in owed_from.items() if day < period.end_day and name not in refused]
            if not recipients or self.stopping.is_set():
                continue
            if _has_records_before(self._ledger, _bounds_s(self._settings, period)[1]):
                message = _message(self._settings, self._mail, self._ledger, period, now_s)
                refused |= deliver(self._mail, message, recipients)
                if taken := [name for name in recipients if name not in refused]:
                    log.info("mailed the report for %s to %s", period, ", ".join(taken))
            owed_from.update({name: period.end_day for name in recipients if name not in refused})
            _save(store, owed_from)
        return list(refused.values())


def _stored(store: StateStore) -> MailRecord:
    try:
        return _FORMAT.validate_json(store.record(KEY) or "{}")
    except ValidationError:
        return MailRecord()


def _save(store: StateStore, owed_from: dict[str, datetime.date]) -> None:
    store.write({KEY: _FORMAT.dump_json(MailRecord(owed_from)).decode()}, ())


def _has_records_before(ledger: Ledger, end_s: float) -> bool:
    """A later period with no records is still mailed: that the daemon was down is news."""
    with ledger.reading() as connection:
        extent = survey(connection).extent
    return extent is not None and extent.start_s < end_s


def _bounds_s(settings: Settings, period: Period) -> list[float]:
    return [datetime.datetime.combine(day, datetime.time(), settings.energy.timezone).timestamp() for day in period]


def _message(settings: Settings, mail: MailSettings, ledger: Ledger, period: Period, now_s: float) -> EmailMessage:
    since_s, until_s = _bounds_s(settings, period)
    document = report_in_turn(ledger, settings, Request(since_s, until_s, by=mail.by), now_s)
    message = EmailMessage(email.policy.SMTP.clone(cte_type="7bit"))  # any server takes that
    message["Subject"] = f"[gridnap on {socket.gethostname()}] Energy report, {period}"
    message["From"], message["To"] = mail.sender, ", ".join(mail.recipients)
    message["Date"] = email.utils.formatdate(localtime=True)
    message["Message-ID"] = email.utils.make_msgid(domain=mail.sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(render(document, "text"))
    name = f"gridnap-{mail.every}-{period.first_day}"
    message.add_attachment(render(document, "html"), subtype="html", filename=f"{name}.html")
    message.add_attachment(render(document, "csv"), subtype="csv", filename=f"{name}.csv")
    return message
