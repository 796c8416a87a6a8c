"""Turns wake-on-LAN on in a node's card, which many drivers turn off at every boot."""

import re
from collections.abc import Sequence

from controller.power.node_program import ask
from controller.runner.remote import Shell


def unarmed_cards(shell: Shell, cards: Sequence[str]) -> dict[str, str]:
    """Those that support the magic packet and have it off, each with what else it wakes on."""
    said = ask(shell, "cards", *cards).text if cards else ""
    supported = dict(re.findall(r"^(\S+)\s+Supports Wake-on: (\w+)", said, re.MULTILINE))
    present = re.findall(r"^(\S+)\s+Wake-on: (\w+)", said, re.MULTILINE)
    return {card: now.replace("d", "") for card, now in present if "g" in supported.get(card, "") and "g" not in now}


def arm(shell: Shell, cards: Sequence[str]) -> str:
    """Why a card stays off; empty if none is known to."""
    unarmed = unarmed_cards(shell, cards)
    results = {card: ask(shell, "arm", card, f"{now}g") for card, now in unarmed.items()}
    for card in unarmed_cards(shell, list(unarmed)):
        complaint = f" ({results[card].complaint})" if results[card].status else ""
        return f"{card} supports wake-on-LAN, but has it off even after `ethtool -s {card} wol g`{complaint}"
    return ""
