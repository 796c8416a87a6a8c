"""/etc/ethers: a MAC and a host on each line."""

import re
from collections.abc import Iterator

from controller.inventory.records import Inventory

_ENTRY = re.compile(r"[0-9a-f]{1,4}([:.-][0-9a-f]{1,4}){2,5}\s+[\w.:-]+|[0-9a-f]{12}\s+[\w.:-]+", re.IGNORECASE)


def begins_with_entry(text: str) -> bool:
    return next((bool(_ENTRY.fullmatch(line)) for _, line in _lines(text)), False)


def has_entry(text: str) -> bool:
    return any(_ENTRY.fullmatch(line) for _, line in _lines(text))


def read(file: str, text: str, inventory: Inventory) -> None:
    for number, line in _lines(text):
        place = f"{file}, line {number}"
        match line.split():
            case [first] if first.startswith("+"):
                inventory.note(f"{place}: the NIS map is not read", "save `ypcat ethers` in a file, and name that too")
            case [mac, host]:
                inventory.add(place, host, mac)
            case words:
                name = words[1] if len(words) > 1 else ""
                inventory.refuse(place, name, f"write a MAC and one host name on the line that begins {words[0]!r}")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if entry := line.partition("#")[0].strip():
            yield number, entry
