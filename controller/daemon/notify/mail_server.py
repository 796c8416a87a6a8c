"""Hands mail to an SMTP server."""

import contextlib
import smtplib
import socket
import ssl
from collections.abc import Iterator, Sequence
from email.message import EmailMessage

from controller.errors import GridnapError
from controller.settings.file import read_secret
from controller.settings.notifications import MailSettings

TIMEOUT_S = 30.0


def check_server(settings: MailSettings) -> None:
    """Logs in and has the addresses accepted, but sends nothing."""
    with _session(settings) as server:
        code, words = server.mail(settings.sender)
        if code != 250:
            raise smtplib.SMTPSenderRefused(code, words, settings.sender)
        replies = {recipient: server.rcpt(recipient) for recipient in settings.recipients}
    if refusals := _refusals({recipient: reply for recipient, reply in replies.items() if reply[0] >= 300}):
        raise GridnapError("; ".join(refusals.values()))


def deliver(settings: MailSettings, message: EmailMessage, recipients: Sequence[str]) -> dict[str, str]:
    """Returns the recipients that were refused, each with why."""
    with _session(settings) as server:
        try:
            return _refusals(server.send_message(message, settings.sender, recipients))
        except smtplib.SMTPRecipientsRefused as error:
            # A server that hangs up midway names only some, and has sent to none.
            return _refusals(dict.fromkeys(recipients, (421, b"it hung up")) | error.recipients)


def _refusals(replies: dict[str, tuple[int, bytes]]) -> dict[str, str]:
    return {name: f"the mail server refuses {name}: {_in_words(*reply)}" for name, reply in replies.items()}


def _in_words(code: int, words: bytes | str) -> str:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    return f"{code} {' '.join(text.split())[:200]}"


@contextlib.contextmanager
def _session(settings: MailSettings) -> Iterator[smtplib.SMTP]:
    password = read_secret(settings.password_file) if settings.password_file else ""
    if not f"{settings.user}{password}".isascii():
        raise GridnapError("the mail login has characters outside ASCII, which cannot be sent; choose another")
    name = f"the mail server {settings.host}:{settings.port}"
    try:
        with contextlib.closing(_connect(settings)) as server:
            if settings.tls == "starttls":
                server.starttls(context=_trust(settings))
            server.ehlo_or_helo_if_needed()
            if settings.user:
                server.login(settings.user, password)
            yield server
            with contextlib.suppress(OSError):  # the mail is taken, and must not be sent again for a bad farewell
                server.quit()
    except smtplib.SMTPAuthenticationError as error:  # its words may repeat what we sent
        raise GridnapError(f"{name} refuses the login ({error.smtp_code}); check user and password_file") from None
    except smtplib.SMTPResponseException as error:
        raise GridnapError(f"{name} answers {_in_words(error.smtp_code, error.smtp_error)}") from None
    except ssl.SSLCertVerificationError as error:
        raise GridnapError(f"{name} is not trusted: {error.verify_message}; check host, or set ca_file") from None
    except (OSError, UnicodeError) as error:
        why = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise GridnapError(f"{name} cannot be used: {why}; check host, port and tls") from None


def _connect(settings: MailSettings) -> smtplib.SMTP:
    own_name = socket.gethostname()  # smtplib would wait for DNS
    if settings.tls == "tls":
        return smtplib.SMTP_SSL(settings.host, settings.port, own_name, timeout=TIMEOUT_S, context=_trust(settings))
    return smtplib.SMTP(settings.host, settings.port, own_name, timeout=TIMEOUT_S)


def _trust(settings: MailSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise GridnapError(f"cannot use the ca_file {settings.ca_file}: {error.strerror}") from None
