"""Where the status page listens, and who may read it."""

import re
from typing import Annotated

from pydantic import PlainValidator

from controller.settings import values
from controller.settings.table import Table

DEFAULT_PORT = 8740


def _prefix(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w./~-]*", value.strip(), re.A):
        raise ValueError(f'{value!r} is not a path; write one such as "/gridnap"')
    return f"/{value.strip().strip('/')}".rstrip("/")


def _host_names(value: object) -> tuple[str, ...]:
    listed = values.as_list(value)
    for name in listed if isinstance(listed, list) else [listed]:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*(:\d+)?", name.strip(), re.A):
            raise ValueError(f'{name!r} is not the name of a host; write one such as "hpc.example.org"')
    return tuple(name.strip().lower().partition(":")[0].removesuffix(".") for name in listed)


class WebSettings(Table):
    listen: Annotated[values.Address, PlainValidator(lambda value: values.parse_address(value, DEFAULT_PORT))] = (
        values.Address("127.0.0.1", DEFAULT_PORT)
    )
    """The address and the port."""
    prefix: Annotated[str, PlainValidator(_prefix)] = ""
    """Such as `"/gridnap"`, for a proxy that passes its prefix on. One that strips it needs nothing."""
    allowed_hosts: Annotated[tuple[str, ...], PlainValidator(_host_names)] = ()
    """Further names under which it answers, such as a proxy's. Addresses, `localhost` and this host's own names need no
    entry."""
    read_needs_token: bool = False
    """Otherwise whoever reaches the port sees what the engine shows to every user."""
