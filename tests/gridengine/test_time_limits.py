"""The walltime that a job asks for, in a queue that has a limit."""

import pytest

from controller.gridengine.slurm.config import Configuration
from tests.gridengine.test_submitter import line, sge, slurm

HOUR = {"walltime_s": 3720, "least_walltime_s": 3600}  # as a timeout of an hour comes
THREE_HOURS = {"walltime_s": 10920, "least_walltime_s": 10800}
SLURMDBD = {"AccountingStorageType": "accounting_storage/slurmdbd"}


@pytest.mark.parametrize(
    ("max_time", "values", "pool", "shape", "expected"),
    [
        ("UNLIMITED", {}, {}, HOUR, "--time=62 "),
        ("1-00:00:00", {}, {}, HOUR, "--time=62 "),
        ("01:01:00", {}, {}, HOUR, "--time=61 "),
        ("01:00:00", {}, {}, HOUR, "--time=60 "),
        ("01:00:00", {}, {}, THREE_HOURS, "it needs a walltime of 3h, and the queue allows 1h"),
        ("01:00:00", {}, {"walltime": "2h"}, {}, "--time=60 "),
        ("01:00:00", {}, {}, {"walltime_s": 3600}, "--time=60 "),
        ("01:00:00", {}, {}, {"walltime_s": 7200}, "its walltime is 2h, and the queue allows 1h"),
        ("01:00:00", {}, {"options": ["--partition=spare"]}, THREE_HOURS, "--time=182 "),
        # A QOS may lift the limit, so only Slurm's own word refuses a command.
        ("01:00:00", SLURMDBD, {}, HOUR, "--time=60 "),
        ("01:00:00", SLURMDBD, {}, THREE_HOURS, "--time=182 "),
        ("01:00:00", SLURMDBD, {}, {"walltime_s": 7200}, "--time=120 "),
    ],
)
def test_slurm(max_time, values, pool, shape, expected):
    snapshot = slurm("State=IDLE Partitions=main")
    snapshot.detail.config = Configuration(values, {"main": {"Default": "YES", "MaxTime": max_time}})
    assert expected in line("slurm", snapshot, pool, **shape)


@pytest.mark.parametrize(
    ("h_rt", "shape", "expected"),
    [
        ("INFINITY", HOUR, "h_rt=3720 "),
        ("1:00:00", HOUR, "h_rt=3600 "),
        ("3600", THREE_HOURS, "it needs a walltime of 3h, and the queue allows 1h"),
        ("1:00:00", {"walltime_s": 7200}, "its walltime is 2h, and the queue allows 1h"),
        ("9:00:00,[{first}=1:00:00]", {"walltime_s": 7200, "gpus": 1}, "with 1 GPU and an h_rt that allows 2h, and"),
        ("1:00:00,[{first}=INFINITY]", HOUR, "h_rt=3600 "),
        ("1:00:00,[{first}=INFINITY]", THREE_HOURS, "h_rt=10920 "),
        ("1:00:00,[{first}=2:00:00]", THREE_HOURS, "it needs a walltime of 3h, and the queue allows 2h"),
    ],
)
def test_grid_engine(h_rt, shape, expected):
    snapshot = sge(3)
    config = snapshot.detail.config
    queues = {name: {**own, "h_rt": h_rt.format(first=min(snapshot.nodes))} for name, own in config.queues.items()}
    config.queues, config._instances, config._resolved, config._overridden_keys = queues, {}, {}, {}
    assert expected in line("sge", snapshot, **shape)
