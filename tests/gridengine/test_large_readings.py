"""What keeps a reading of a large Slurm or OAR cheap. The times themselves are in benchmarks/scale.py."""

import json
import random
import tracemalloc

import pytest

from controller.gridengine.oar.output import parse_jobs
from controller.gridengine.registry import open_engine
from controller.settings.schema import ClusterSettings
from tests.gridengine.large_oar import LargeOar2, LargeOar3
from tests.gridengine.large_slurm import LargeSlurm
from tests.support import FIXTURES

ENGINES = {LargeSlurm: "slurm", LargeOar2: "oar", LargeOar3: "oar"}


def adapter_for(engine):
    nodes = {"names": engine.names, "sleep": "command", "wake": "command"}
    nodes["commands"] = {"sleep": ["true"], "wake": ["true"]}
    adapter = open_engine(ClusterSettings.model_validate({"engine": ENGINES[type(engine)], "nodes": nodes}), None)
    adapter._commands.run, adapter._commands.shell = engine.run, engine.shell
    return adapter


@pytest.mark.parametrize("made_up", ENGINES)
def test_a_reading_takes_as_many_commands_for_a_large_cluster_as_for_a_small_one(made_up):
    def commands(node_count):
        engine = made_up(node_count, 10 * node_count, busy_share=0.5)
        adapter = adapter_for(engine)
        adapter.read()
        engine.move_on(random.Random(0), share=0.2)
        engine.calls.clear()
        snapshot = adapter.read()
        assert (len(snapshot.nodes), len(snapshot.jobs), snapshot.warnings) == (node_count, 10.5 * node_count, ())
        return engine.calls

    assert commands(4) == commands(40)


@pytest.mark.parametrize("made_up", [LargeOar2, LargeOar3])
def test_a_reading_of_oar_shares_what_is_as_before_and_shows_every_change(made_up):
    engine = made_up(4, 20, busy_share=0.5)
    adapter = adapter_for(engine)
    before = adapter.read().detail
    engine.busy_count += 1  # a node has woken
    engine.print()
    after, fresh = adapter.read().detail, adapter_for(engine).read().detail
    assert (after.resources, after.jobs, after.gantt) == (fresh.resources, fresh.jobs, fresh.gantt)
    assert [new.host for old, new in zip(before.resources, after.resources, strict=True) if new is not old] == [
        "node00002"
    ] * 16
    assert all(new is old for old, new in zip(before.jobs, after.jobs, strict=True))


def listing_with(command):
    job = json.loads((FIXTURES / "oar/running-waiting/oarstat-full.json").read_text())["21"]
    return (
        json.dumps({number: job | {"command": "COMMAND"} for number in range(50)}).encode().replace(b"COMMAND", command)
    )


def test_the_commands_of_oar_jobs_are_not_decoded():
    def peak_bytes(listing):
        tracemalloc.start()
        try:
            parse_jobs(listing)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short, long = listing_with(b"true"), listing_with(b"NAME=value " * 2000)
    assert peak_bytes(long) - peak_bytes(short) < (len(long) - len(short)) / 10


@pytest.mark.parametrize("text", [b"caf\xe9", b"a\tb\x01", rb"\ud800"])
def test_a_users_text_that_is_no_sound_json_costs_no_job(text):
    listing = listing_with(text).replace(b'"name": null', b'"name": "' + text + b'"')
    assert [(job.user, bool(job.name)) for job in parse_jobs(listing)] == [("alice", True)] * 50


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity"])
def test_a_number_that_json_does_not_have_costs_no_job(number):
    listing = listing_with(b"true").replace(b'"true"', number, 1)
    assert [job.user for job in parse_jobs(listing)] == ["alice"] * 50
