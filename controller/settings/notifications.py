"""Where alerts go, and the report that is sent by mail."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from controller.settings import values
from controller.settings.values import AnyCase, OneOrMore, Table

_USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[\w.-]{1,253}", re.ASCII)


def _address(value: object) -> str:
    if not isinstance(value, str) or not _ADDRESS.fullmatch(value.strip()):
        raise ValueError(f'{value!r} is not a mail address; write one such as "admin@example.org", with no name')
    return value.strip()


def _listed(value: object) -> object:
    return [part for part in re.split(r"[,;]", value) if part.strip()] if isinstance(value, str) else value


def _server(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.-]*|[0-9a-fA-F]*(:[0-9a-fA-F.]*){2,}", value.strip()):
        # Not quoted: a URL may have a password in it.
        raise ValueError('write only a host, such as "smtp.example.org"; port and user are settings of their own')
    return value.strip()


MailAddress = Annotated[str, PlainValidator(_address)]


class AlertSettings(Table):
    urls: Annotated[tuple[str, ...], OneOrMore] = Field((), repr=False)
    """[Apprise](https://github.com/caronc/apprise) URLs: `mailto://`, `slack://`, `mmost://`, `json://` for a webhook,
    and others."""
    urls_file: values.FilePath | None = None
    """One URL on each line. Put those with a password or a token here."""
    blind_after_s: values.Seconds = Field(300.0, alias="blind_after")
    """How long an engine may be unreadable before that is told."""

    @model_validator(mode="after")
    def _has_somewhere_to_go(self) -> Self:
        if not (self.urls or self.urls_file):
            raise ValueError('add urls = ["mailto://..."], or a urls_file for those with a secret in them')
        return self


class MailSettings(Table):
    recipients: Annotated[tuple[MailAddress, ...], Field(min_length=1, max_length=100), BeforeValidator(_listed)]
    """Up to 100 plain addresses."""
    sender: MailAddress
    """A plain address."""
    host: Annotated[str, PlainValidator(_server)] = "localhost"
    """The SMTP server."""
    given_port: int | None = Field(None, ge=1, le=65535, alias="port")
    """The server's port. Default: 587, 465 or 25, for `"starttls"`, `"tls"` or `"none"`."""
    given_tls: Annotated[Literal["starttls", "tls", "none"], AnyCase] | None = Field(None, alias="tls")
    """How the connection is encrypted. Default: `"tls"` on port 465, `"none"` for localhost, else `"starttls"`."""
    ca_file: values.KeysFile | None = None
    """The authority that the certificate is verified against. Default: the system's."""
    user: str | None = None
    """The login, in ASCII. It needs TLS, except to localhost."""
    password_file: values.FilePath | None = None
    """Holds its password."""
    every: Annotated[Literal["week", "month"], AnyCase] = "month"
    """Or `"week"`."""
    at_minute: values.MinuteOfDay = Field(7 * 60, alias="at")
    """The time on the first day after the period."""
    by: Annotated[Literal["day", "month", "cluster", "group", "node"], AnyCase] | None = None
    """Rows by `"day"`, `"month"`, `"cluster"`, `"group"` or `"node"`."""

    @property
    def _is_local(self) -> bool:
        return self.host.lower() in ("localhost", "127.0.0.1", "::1")

    @property
    def tls(self) -> str:
        return self.given_tls or ("tls" if self.given_port == 465 else "none" if self._is_local else "starttls")

    @property
    def port(self) -> int:
        return self.given_port or _USUAL_PORTS[self.tls]

    @model_validator(mode="after")
    def _has_a_safe_login(self) -> Self:
        if bool(self.user) != bool(self.password_file):
            raise ValueError("a login needs both user and password_file")
        if self.user and self.tls == "none" and not self._is_local:
            raise ValueError('the password would cross the network in the clear; write tls = "starttls" or "tls"')
        return self
