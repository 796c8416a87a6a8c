"""Loads the settings, and words what is wrong with them: file, key and a likely mend."""

import difflib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from controller.errors import UsageError
from controller.settings.file import key_at, locate, read_toml
from controller.settings.schema import Settings
from controller.settings.values import Table

MAX_SHOWN_FAULTS = 100
_EXAMPLES = {
    "cluster": 'a [[cluster]] table with engine = "sge"',
    "engine": 'engine = "sge"',
    "nodes": "a [[cluster.nodes]] table",
    "names": 'names = "node[01-40]"',
    "sleep": 'sleep = ["ssh"]',
    "wake": 'wake = ["wol"]',
    "address": 'address = "host"',
    "oid": 'oid = "1.3.6.1...", from the MIB of the device',
    "model": 'model = "apc-rpdu2", or another of docs/hardware.md',
}


def load_settings(given: Path | None) -> Settings:
    path = locate(given)
    try:
        return Settings.model_validate(read_toml(path), context={"path": path})
    except ValidationError as error:
        faults = error.errors()
    with_bad_items = {fault["loc"][:length] for fault in faults for length in range(len(fault["loc"]))}
    causes = [fault for fault in faults if not _follows_from_another(fault, with_bad_items)]
    lines = []
    for fault in causes[:MAX_SHOWN_FAULTS]:
        key = key_at(fault["loc"])
        for line in explain(fault).splitlines()[:MAX_SHOWN_FAULTS]:
            lines.append(f"{path}: {key + ': ' if key else ''}{line if len(line) < 1000 else line[:1000] + '...'}")
    if len(causes) > MAX_SHOWN_FAULTS:
        lines.append(f"{path}: and {len(causes) - MAX_SHOWN_FAULTS:,} more faults")
    raise UsageError("\n".join(lines))


def _follows_from_another(fault: ErrorDetails, with_bad_items: set[tuple[int | str, ...]]) -> bool:
    has_bad_item = fault["loc"] in with_bad_items
    return fault["type"] == "default_factory_not_called" or (fault["type"] == "too_short" and has_bad_item)


def explain(fault: ErrorDetails) -> str:
    name = str(fault["loc"][-1]) if fault["loc"] else ""
    match fault["type"]:
        case "extra_forbidden":
            return _explain_unknown(name, ".".join(part for part in fault["loc"][:-1] if isinstance(part, str)))
        case "missing":
            if fault["loc"][-2:] == ("bmc", "address"):
                return 'missing; add address = "{name}-bmc"'
            return f"missing; add {_EXAMPLES.get(name, name + ' = ...')}"
        case "too_short":
            return "empty; give at least one"
        case "value_error":
            return str(fault["ctx"]["error"])
        case "literal_error":
            return f"{fault['input']!r} is not known to this version; write {fault['ctx']['expected']}"
        case "model_type":
            return f"should be a table, written [{key_at(fault['loc'])}] or {{ key = value }}"
        case "string_pattern_mismatch":
            if fault["ctx"]["pattern"].startswith("^/"):
                return "write an absolute path"
            return "use up to 64 letters, digits, dots and dashes, and no spaces"
    # The value stays out of the message: it may be a secret in the wrong place.
    return fault["msg"].replace("Input should", "should")


def _explain_unknown(name: str, table: str) -> str:
    keys = keys_by_table()
    if table.endswith("snmp") and name in ("password", "community", "auth_password", "privacy_password"):
        return "secrets do not belong in this file; use community_file, auth_password_file or privacy_password_file"
    if name == "password":
        return "passwords do not belong in this file; use password_file or database_password_file"
    if f"{name}_file" in keys.get(table, []):
        return f"secrets do not belong in this file; use {name}_file"
    homes = [other for other, known in keys.items() if name in known]
    if homes:
        home = f"the table {homes[0]}" if homes[0] else "the top of the file, above the first table"
        return f"not a setting here; move it to {home}"
    close = difflib.get_close_matches(name[:100].lower(), keys.get(table, []), n=1)
    if close:
        return f"unknown setting; did you mean {close[0]}?"
    return f"unknown to this version; the settings here are {', '.join(keys.get(table, []))}"


def keys_by_table(model: type[Table] = Settings, path: str = "") -> dict[str, list[str]]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    keys = {path: list(fields)}
    for key, field in fields.items():
        for inner in tables_in(field.annotation):
            keys |= keys_by_table(inner, f"{path}.{key}".lstrip("."))
    return keys


def tables_in(annotation: Any) -> Iterator[type[Table]]:
    if isinstance(annotation, type) and issubclass(annotation, Table):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from tables_in(argument)
