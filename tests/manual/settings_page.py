"""docs/settings.md, from the string below each key in controller/settings/.

A string that ends in "Default: ..." words a default that is not a plain value.
"""

import ast
import functools
import inspect
import itertools
import json
import textwrap
import typing
from pathlib import Path

from controller.clock import format_duration
from controller.settings.loading import tables_in
from controller.settings.schema import Settings
from controller.settings.values import Address
from tests.manual.pages import DOCS, table, with_generated

PATH = DOCS / "settings.md"


def render() -> str:
    return with_generated(PATH, ["## Top of the file", *_blocks(Settings, "", {})])


def _blocks(model, path, seen):
    """Its own keys, then the tables within it. `seen` has the title under which each kind of table was shown."""
    fields = sorted(model.model_fields.items(), key=lambda item: not item[1].is_required())
    inner = {name: kind for name, field in fields for kind in tables_in(field.annotation)}
    rows, sections = [], []
    for name, field in fields:
        key, words = field.alias or name, description(model, name)
        if name not in inner:
            meaning, _, worded = words.partition(" Default: ")
            rows.append((f"`{key}`", worded.removesuffix(".") or _default(name, field), meaning))
            continue
        title = f"`[[{path}{key}]]`" if typing.get_origin(field.annotation) is tuple else f"`[{path}{key}]`"
        if inner[name] in seen:
            anchor = seen[inner[name]].strip("`[]").replace(".", "")
            rows.append((f"`{key}`", f"as [{seen[inner[name]]}](#{anchor})", words))
        else:
            seen[inner[name]] = title
            sections.append((title, inner[name], f"{path}{key}.", "Required. " * field.is_required() + words))
    yield table(("key", "default", "meaning"), rows)
    for title, kind, inner_path, words in sections:
        yield f"## {title}"
        yield textwrap.fill(words, 120, break_long_words=False, break_on_hyphens=False)
        yield from _blocks(kind, inner_path, seen)


def description(model, name):
    for ancestor in model.__mro__:
        if name in vars(ancestor).get("__annotations__", {}):
            if words := _strings_below_keys(ancestor).get(name) or model.model_fields[name].description:
                return words
            break
    raise ValueError(f"{model.__name__}.{name} has no description; put a string on the line below it")


@functools.cache
def _strings_below_keys(model):
    return {
        key.target.id: " ".join(below.value.value.split())
        for key, below in itertools.pairwise(ast.parse(textwrap.dedent(inspect.getsource(model))).body[0].body)
        if isinstance(key, ast.AnnAssign) and isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
    }


def _default(name, field):
    value = field.default
    if field.is_required():
        return "required"
    if field.default_factory is dict or value in (None, (), ""):
        return ""
    if field.default_factory:
        raise ValueError(f'{name} has a computed default; end its description with "Default: ..."')
    if value == frozenset(range(7)):
        return "all"
    if name.endswith("_s"):
        value = f"{value * 1000:g}ms" if value % 1 else format_duration(value)
    elif name.endswith("_minute") and field.alias:
        value = f"{value // 60:02}:{value % 60:02}"
    elif isinstance(value, Address):
        value = f"{value.host}:{value.port}"
    elif isinstance(value, Path):
        value = str(value)
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"
