"""What the adapters of planning engines share: their one gate, JSON, and the reasons that they give for jobs."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from controller.errors import GridnapError
from controller.model.demand import Demand

WHOLE_NODE = frozenset({"node"})
NO_GATES = frozenset[str]()


def is_json(content: bytes) -> bool:
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*(\[|\{\s*["}])', content))


def load_json(content: bytes) -> Any:
    """Users' commands and job names come through as they are, in any encoding."""
    try:
        return json.loads(content.decode("utf-8-sig", errors="replace"), strict=False)
    except (ValueError, RecursionError) as error:
        raise GridnapError(f"the JSON is cut or ill-formed: {error}") from None


@contextlib.contextmanager
def understanding(what: str) -> Iterator[None]:
    """Output of another shape fails the whole reading; a guess could make a busy node look idle."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise GridnapError(f"cannot understand {what}: {problem}") from None


@functools.lru_cache(maxsize=4096)
def left_to_engine(reason: str) -> Demand:
    """For a job that wakes only what is booked for it."""
    return Demand((), lambda: reason)
