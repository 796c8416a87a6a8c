"""A task's requirements against the characteristics that the settings give a node, by Puli's rules."""

import json
import re
from collections.abc import Mapping, Sequence

from controller.dispatch.core.spec import Requirement
from controller.errors import GridnapError


def first_unmet(asked: Mapping[str, Requirement], offered: Mapping[str, object]) -> str:
    unmet = (key for key, wanted in asked.items() if not _meets(offered.get(key), wanted))
    return next((f"{key} = {json.dumps(asked[key])} among its characteristics" for key in unmet), "")


def _meets(offered: object, wanted: Requirement) -> bool:
    if isinstance(wanted, bool | str):
        return type(offered) is type(wanted) and offered == wanted
    if isinstance(wanted, tuple) and all(isinstance(item, str) for item in wanted):
        return set(wanted) <= set(offered if isinstance(offered, tuple) else [offered])
    if isinstance(offered, bool) or not isinstance(offered, int | float):
        return False
    return float(wanted[0]) < offered < float(wanted[1]) if isinstance(wanted, tuple) else offered >= wanted


def request_words(asked: Mapping[str, Requirement], requests: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """For the requirements that the pool leaves to its engine."""
    words: list[str] = []
    for key in sorted(asked.keys() & requests.keys()):
        value = str(asked[key]).lower() if isinstance(asked[key], bool) else str(asked[key])
        if not re.fullmatch(r"\w[\w.+-]{0,99}", value, re.ASCII):
            raise GridnapError(f"the requirement {key} goes to the engine, so it must be one plain word or number")
        words += (word.replace("{value}", value) for word in requests[key])
    return tuple(words)
