"""A task's GPUs, account and resources as options of sbatch, and the nodes that offer them. No I/O."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from controller.errors import GridnapError
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.submitter import ANY_NUMBER, gpus_in_words
from controller.model.launching import Shape

# The resources that are options of their own, with the form of each. Any other is a generic resource.
_OPTIONS = {
    "constraint": (r"[\w.-]+((&[\w.-]+)*|(\|[\w.-]+)*)", "a feature, or several joined either by & or by |"),
    "licenses": (r"[\w.@-]+(:\d+)?", "NAME or NAME:COUNT"),
    "qos": (r"[\w.-]+", "the name of a QOS"),
}
_GRES = re.compile(r"(\w[\w.-]*)(?::(?!\d+[kmgt]?$)(\w[\w.+-]*))?(?::(\d{1,18})([kmgt]?))?", re.IGNORECASE)


class _Gres(NamedTuple):
    name: str
    model: str
    amount: int


def _parse_gres(text: str) -> _Gres | None:
    if not (found := _GRES.fullmatch(text)):
        return None
    return _Gres(found[1], found[2] or "", int(found[3] or 1) * 1024 ** " kmgt".index((found[4] or " ").lower()))


def _asked_gres(shape: Shape) -> dict[str, _Gres]:
    """By each request in words."""
    asked = {gpus_in_words(shape): _Gres("gpu", "", shape.gpus)} if shape.gpus else {}
    for name, value in (own for own in shape.resources if own[0] not in _OPTIONS):
        text = value if name == "gres" else f"{name}:{value}"
        if not (gres := _parse_gres(text)) or not gres.amount:
            choices = f"a generic resource such as gres=gpu:a100:2, or one of {', '.join(_OPTIONS)}"
            raise GridnapError(f"Slurm has no resource {name}={value}; write {choices}")
        if any(own.name == gres.name and "" in (own.model, gres.model) for own in asked.values()):
            raise GridnapError(f"it asks for {gres.name} twice; leave one request out")
        asked[f"the generic resource {text}"] = gres
    return asked


def options(shape: Shape) -> Iterator[str]:
    if shape.project:
        yield f"--account={shape.project}"
    if asked := _asked_gres(shape).values():
        yield "--gres=" + ",".join(":".join(str(part) for part in own if part) for own in asked)
    for name, value in (own for own in shape.resources if own[0] in _OPTIONS):
        if not re.fullmatch(_OPTIONS[name][0], value):
            raise GridnapError(f"the resource {name} should be {_OPTIONS[name][1]}, not {value}")
        yield f"--{name}={value}"


def tests(shape: Shape) -> dict[str, Callable[[ListedNode], int]]:
    """For each request in words: how many such jobs a node holds."""
    found = {said: _holding(gres) for said, gres in _asked_gres(shape).items()}
    if constraint := dict(shape.resources).get("constraint"):
        features, are_met = re.split("[&|]", constraint), any if "|" in constraint else all
        found[f"the feature {constraint}"] = lambda node: ANY_NUMBER * are_met(own in node.features for own in features)
    return found


def _holding(asked: _Gres) -> Callable[[ListedNode], int]:
    def jobs_held(node: ListedNode) -> int:
        offers = (own for own in _offered(node.gres) if own.name == asked.name and asked.model in ("", own.model))
        return sum(own.amount for own in offers) // asked.amount

    return jobs_held


@lru_cache(maxsize=1024)
def _offered(listed: str) -> list[_Gres]:
    """Of a text such as gpu:a100:2(S:0,1),scratch:no_consume:4G."""
    return list(filter(None, map(_parse_gres, re.sub(r"\([^)]*\)|:no_consume", "", listed).split(","))))
