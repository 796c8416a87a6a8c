"""Orders that a client follows to their end: a release, and those given with `--wait`. Imports nothing heavy."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from controller.daemon import client
from controller.errors import GridnapError, UsageError

POLL_S = 0.3


def release_nodes(state_dir: Path, timeout_s: float, ranges: str | None = None) -> dict[str, Any]:
    """Each cluster as soon as its engine has been asked: only that tells of marks, and of an admin's disables."""
    deadline_s = time.monotonic() + timeout_s
    if ranges is None:
        client.call(state_dir, "pause")
        errors, named = list(_end_priorities(state_dir)), []
    else:
        errors, named = [], client.call(state_dir, "why", subject=ranges)["nodes"]
        if not named:
            raise UsageError(f"{ranges}: not among the nodes in the settings")
    verb, concerned = "release-nodes" if named else "release", {node["cluster"] for node in named}
    reply: dict[str, Any] = {"accepted": [], "refused": {}}
    released: set[str] = set()
    while True:
        listed = client.call(state_dir, "status")["clusters"]
        clusters = {own["name"]: own for own in listed if own["name"] in concerned or not named}
        for name in clusters.keys() - released:
            if clusters[name]["reading_age_s"] is not None or clusters[name]["reading_error"]:
                released.add(name)
                own = client.call(state_dir, verb, cluster=name, nodes=ranges)
                reply = {"accepted": reply["accepted"] + own["accepted"], "refused": reply["refused"] | own["refused"]}
        if len(released) == len(clusters) or time.monotonic() > deadline_s:
            break
        time.sleep(POLL_S)
    reply = await_orders(state_dir, reply, deadline_s - time.monotonic(), wants_asleep=False, ends_loans=True)
    unread = [name for name, own in clusters.items() if own["reading_age_s"] is None or own["reading_error"]]
    if not named:
        errors += [warning for warning in client.call(state_dir, "status")["warnings"] if ": left down, " in warning]
    return reply | {"unread_clusters": unread, "errors": errors}


def _end_priorities(state_dir: Path) -> Iterator[str]:
    """The daemon then restores the jobs' priorities by itself. Yields each failure."""
    for given in client.call(state_dir, "graphs", limit=0)["priorities"]:
        try:
            client.call(state_dir, "priority", subject=given["subject"].partition(" ")[2], lasts_s=0)
        except GridnapError as error:
            yield f"the priority of {given['subject']} was not ended: {error}"


def _is_being_undone(node: dict[str, Any]) -> bool:
    """A loan, or packing's close of a running node."""
    return bool(node["lent_to"] or (node["ours"] and node["state"] in ("idle", "busy")))


def await_orders(
    state_dir: Path, reply: dict[str, Any], timeout_s: float, *, wants_asleep: bool, ends_loans: bool = False
) -> dict[str, Any]:
    """Returns the reply, with the nodes that did not get there moved to `refused`."""
    deadline_s, ordered = time.monotonic() + timeout_s, set(reply["accepted"])
    while True:
        nodes = [node for node in client.call(state_dir, "status")["nodes"] if node["name"] in ordered]
        is_pending = any(node["order"] or (ends_loans and _is_being_undone(node)) for node in nodes)
        is_pending |= not wants_asleep and any(node["maintenance"] == "waking" for node in nodes)
        if not is_pending or time.monotonic() > deadline_s:
            break
        time.sleep(POLL_S)
    failed = {}
    for node in nodes:
        is_awake = not node["ours"] or node["maintenance"] in ("ready", "draining")
        is_there = node["state"] == "asleep" if wants_asleep else is_awake
        if not is_there or (ends_loans and node["lent_to"]):
            failed[node["name"]] = f"{node['state']}: {node['reason']}"
    accepted = [name for name in reply["accepted"] if name not in failed]
    return {"accepted": accepted, "refused": reply["refused"] | failed}
