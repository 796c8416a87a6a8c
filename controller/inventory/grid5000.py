"""Nodes of the Grid'5000 reference API: one, a list, or a page of items."""

import json
import re
import reprlib
from typing import Any

from controller.errors import UsageError
from controller.inventory.records import Inventory, UnknownFormatError
from controller.names import short

Adapter = dict[str, Any]


def is_json(text: str) -> bool:
    return bool(re.match(r'\s*(\{|\[\s*[{\["\]])', text) or re.search(r'"network_adapters"\s*:', text))


def read(file: str, text: str, inventory: Inventory) -> None:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{file}, line {error.lineno}: not valid JSON: {error.msg}; mend it there, or fetch it again"
        ) from None
    except (ValueError, RecursionError):
        raise UnknownFormatError("its JSON is too deep, or has too long a number") from None
    page = document if isinstance(document, dict) and "items" in document else {}
    listed = page.get("items", document)
    nodes = listed if isinstance(listed, list) else [listed]
    if not any(map(_is_node, nodes)):
        raise UnknownFormatError('it is JSON, but has no Grid\'5000 node, with "uid" and "network_adapters"')
    if isinstance(page.get("total"), int) and page["total"] > len(nodes):
        inventory.note(f"{file}: it has only {len(nodes)} of {page['total']} items", "name the other pages too")
    lines = _lines_of_uids(text)
    for number, node in enumerate(nodes, start=1):
        if _is_node(node):
            place = f"line {lines[node['uid']].pop(0)}" if lines.get(node["uid"]) else f"item {number}"
            _read_node(f"{file}, {place}", _text(node, "uid"), node["network_adapters"], inventory)
        else:
            inventory.note(f'{file}, item {number}: skipped, since it lacks "uid" or "network_adapters"')


def _is_node(item: Any) -> bool:
    return (
        isinstance(item, dict) and isinstance(item.get("uid"), str) and isinstance(item.get("network_adapters"), list)
    )


def _lines_of_uids(text: str) -> dict[str, list[int]]:
    lines: dict[str, list[int]] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        for uid in re.findall(r'"uid"\s*:\s*"([^"]*)"', line):
            lines.setdefault(uid, []).append(number)
    return lines


def _read_node(place: str, uid: str, listed: list[Any], inventory: Inventory) -> None:
    adapters = [adapter for adapter in listed if isinstance(adapter, dict)]
    flags = [(key, adapter.get(key)) for adapter in adapters for key in ("management", "mounted", "enabled")]
    if odd := [f'"{key}" is {reprlib.repr(value)}' for key, value in flags if value not in (True, False, None)]:
        inventory.refuse(place, uid, f"{odd[0]}; write true or false, without quotes")
        return
    usable = [adapter for adapter in adapters if adapter.get("enabled", True) in (True, None)]
    bmcs = [adapter for adapter in usable if adapter.get("management")]
    cards = _main_cards(uid, [adapter for adapter in usable if not adapter.get("management")])
    if len(cards) > 1:
        choices = " and ".join(f"{_text(card, 'device')} ({_text(card, 'mac')})" for card in cards)
        mend = f'give the one that the engine uses the "network_address" {uid}'
        inventory.refuse(place, uid, f"{choices} could each be the card that wakes it; {mend}")
    else:
        addresses = tuple(_text(bmc, key) for bmc in bmcs for key in ("network_address", "ip"))
        inventory.add(place, uid, _text(cards[0], "mac") if cards else "", addresses)


def _main_cards(uid: str, adapters: list[Adapter]) -> list[Adapter]:
    cards = [one for one in adapters if _text(one, "mac") and _text(one, "interface").lower() in ("ethernet", "")]
    named = [card for card in cards if short(_text(card, "network_address")) == short(uid)]
    return named or [card for card in cards if card.get("mounted")] or cards


def _text(table: dict[str, Any], key: str) -> str:
    value = table.get(key) or ""
    return value.strip() if isinstance(value, str) else reprlib.repr(value)
