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


class WebSettings(Table):
    listen: Annotated[values.Address, PlainValidator(lambda value: values.parse_address(value, DEFAULT_PORT))] = (
        values.Address("127.0.0.1", DEFAULT_PORT)
    )
    """The address and the port."""
    prefix: Annotated[str, PlainValidator(_prefix)] = ""
    """Such as `"/gridnap"`, for a proxy that passes its prefix on. One that strips it needs nothing."""
    read_needs_token: bool = False
    """Otherwise whoever reaches the port sees job and user names; so may a web site that is opened on this host."""
