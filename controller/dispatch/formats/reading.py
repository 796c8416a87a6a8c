"""From the bytes that a user submits to a validated graph. Every fault is a UsageError that names its place."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.formats import limits
from controller.dispatch.formats.documents import read_document
from controller.dispatch.formats.puli import PuliReader
from controller.dispatch.formats.short_form import ShortFormReader
from controller.dispatch.formats.submission import Submission
from controller.dispatch.formats.sweeps import sweep_from
from controller.errors import UsageError
from controller.garbage import uncollected
from controller.settings.schema import Settings


def read_graph(content: bytes, settings: Settings, options: Mapping[str, Any], now_epoch_s: float) -> GraphSpec:
    """An option that is None or empty is absent; False is a choice, and wins over the file."""
    with _reading():
        document, is_json = read_document(content)
        return (PuliReader if is_json else ShortFormReader)(document, Submission(settings, options, now_epoch_s)).read()


def read_sweep(content: bytes, settings: Settings, options: Mapping[str, Any], now_epoch_s: float) -> GraphSpec:
    with _reading():
        return sweep_from(read_document(content)[0], Submission(settings, options, now_epoch_s))


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        with uncollected:
            yield
    except RecursionError:
        raise UsageError(f"its lists and tables are nested too deeply; the limit is {limits.DEPTH} levels") from None
