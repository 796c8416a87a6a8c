"""Waits for the daemon to carry an order out."""

import time
from pathlib import Path
from typing import Any

from controller.daemon import client

POLL_S = 0.3


def await_orders(
    state_dir: Path, reply: dict[str, Any], timeout_s: float, *, wants_asleep: bool, ends_loans: bool = False
) -> dict[str, Any]:
    """Returns the reply, with the nodes that did not get there moved to `refused`."""
    deadline_s, ordered = time.monotonic() + timeout_s, set(reply["accepted"])
    while True:
        nodes = [node for node in client.call(state_dir, "status")["nodes"] if node["name"] in ordered]
        if (
            not any(node["order"] or (ends_loans and node["lent_to"]) for node in nodes)
            or time.monotonic() > deadline_s
        ):
            break
        time.sleep(POLL_S)
    failed = {
        node["name"]: f"{node['state']}: {node['reason']}"
        for node in nodes
        if (
            node["state"] != "asleep"
            if wants_asleep
            else node["ours"] and node["maintenance"] not in ("ready", "draining")
        )
        or (ends_loans and node["lent_to"])
    }
    return {
        "accepted": [name for name in reply["accepted"] if name not in failed],
        "refused": reply["refused"] | failed,
    }
