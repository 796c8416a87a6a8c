"""What the made-up clusters of benchmarks/scale.py take for granted about the output of Slurm and OAR."""

import json
import re

import pytest

from tests.gridengine.large_oar import LargeOar2, LargeOar3
from tests.gridengine.large_slurm import LargeSlurm
from tests.lab.desk import Desk
from tests.support import IS_THOROUGH, wait_for

pytestmark = pytest.mark.skipif(not IS_THOROUGH, reason="it starts two more labs; GRIDNAP_THOROUGH runs it")
SUBMIT = {"slurm": "sbatch --export=ALL -o /dev/null -t 10 --wrap", "oar": "oarsub -O /dev/null -E /dev/null"}


@pytest.fixture(params=SUBMIT)
def engine(request):
    return request.param


def outputs_of_a_reading(adapter):
    runner, outputs = adapter._commands._runner, []
    run = runner.run
    runner.run = lambda *arguments: outputs.append(result := run(*arguments)) or result
    adapter.read()
    runner.run = run
    return [result.stdout for result in outputs]


def keys_in(*outputs):
    """Of the first resource, the first job in the plan, and the first in the listing."""
    gantt, listing = (json.loads(part) for output in outputs for part in output.split(b"\0"))
    return set(gantt["resources"][0]), *(set(next(iter(jobs.values()))) for jobs in (gantt["jobs"], listing))


def test_a_reading_has_no_jobs_environment_and_no_field_that_the_made_up_cluster_lacks(lab):
    adapter = Desk(lab).engine
    lab.run(f"env LARGE={'y' * 50_000} {SUBMIT[lab.engine]} 'sleep 600'", "alice")
    wait_for(lambda: any(job.started_epoch_s for job in adapter.read().jobs), what="the job's start")
    outputs = outputs_of_a_reading(adapter)
    assert not any(b"LARGE" in output or b"yyyy" in output for output in outputs)
    if lab.engine == "slurm":
        nodes, made_up = next(own for own in outputs if own.startswith(b"NodeName=")), LargeSlurm(2, 0, 1.0).nodes
        assert len(made_up) / 2 > 0.8 * len(nodes) / 3  # releases differ in a few fields
        assert set(re.findall(rb"\n {3}(\w+)=", made_up)) <= set(re.findall(rb"\n {3}(\w+)=", nodes))
    else:
        real = [own for own in outputs if own.startswith(b"{")]
        oar_2, oar_3 = LargeOar2(1, 0, 1.0), LargeOar3(1, 0, 1.0)
        made_up = keys_in(oar_3.answer) if len(real) == 1 else keys_in(oar_2.gantt, oar_2.listing)
        assert [keys - own for keys, own in zip(keys_in(*real), made_up, strict=True)] == [set()] * 3
