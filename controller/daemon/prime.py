"""Hands what a replay has learned to a running daemon, or else to its journal."""

import contextlib
import dataclasses
from pathlib import Path

from controller.allocator.records import PolicyRecord
from controller.daemon import client
from controller.daemon.journal import Journal
from controller.state.lock import own_state_dir
from controller.state.store import StateStore


def prime(state_dir: Path, cluster: str, record: PolicyRecord) -> None:
    try:
        client.call(state_dir, "prime", cluster=cluster, record=dataclasses.asdict(record))
    except client.NoDaemonError:
        with own_state_dir(state_dir), contextlib.closing(StateStore(state_dir)) as store:
            Journal(store, run_key="").replace_policy(cluster, record)
