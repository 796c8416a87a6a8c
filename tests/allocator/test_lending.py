"""Which nodes are lent to a starved queue. The loan itself is in tests/lab/test_machine_room.py."""

import dataclasses
import re
import time

from controller import cycle
from controller.gridengine.sge.matching import SgeLoans, SgeMatcher
from controller.gridengine.sge.reader import Reader
from controller.model.actions import Lend
from controller.model.snapshot import Reading
from controller.settings.schema import Settings
from tests.gridengine.large_sge import LargeCluster


def test_every_node_is_lent_for_jobs_that_need_more_slots_than_its_own_queues_have():
    asks = '<hard_req_queue>wide.q</hard_req_queue><requested_pe name="smp">{}</requested_pe>'
    engine = LargeCluster(12, 24, busy_share=0, requests=[(slots, asks.format(slots)) for slots in (40, 24)])
    engine.listing = engine.listing.replace(b"<state>u</state>", b"")
    wide = engine.objects["-sq"].replace("all.q", "wide.q").replace("slots 16", "slots 32")
    engine.objects["-sq"] += re.sub(r"(?m)^hostlist .*", "hostlist @wide", wide)
    engine.objects["-shgrp"] += "group_name @wide\nhostlist NONE\n"
    nodes = {"names": engine.names, "sleep": "command", "wake": "command"}
    nodes["commands"] = {"sleep": ["true"], "wake": ["true"]}
    rule = {"nodes": engine.names, "queue": "wide.q", "host_group": "@wide", "after": "1s"}
    settings = Settings.model_validate({"cluster": {"engine": "sge", "nodes": nodes, "lending": [rule]}})
    reader, now = Reader(engine, engine.names), time.time()
    matchers = {"main": lambda snapshot, loads: SgeMatcher(snapshot.detail, loads)}
    state, actions = cycle.start(settings, {}, matchers, "master", now), []
    for at in (now + 1, now + 3):
        snapshot = reader.read()
        reading = Reading(at, at, dataclasses.replace(snapshot, loans=SgeLoans(snapshot)))
        actions += cycle.step(state, cycle.Inputs({"main": reading}), at).actions
    assert sorted(action.node for action in actions if isinstance(action, Lend)) == engine.names
