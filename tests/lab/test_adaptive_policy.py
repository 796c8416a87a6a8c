"""The adaptive policy on Grid Engine, OAR and Slurm."""

import json

import pytest

from tests.replay.sites import bursts, write_swf
from tests.support import wait_for


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_it_is_primed_keeps_what_it_learned_and_holds_spares_as_its_budget_asks(lab, daemon):
    daemon.configure(idle=None, delay_budget='"1h"').skip_proofs(boot_s=2.0).start().wait_for_readings(1)
    slots = wait_for(lambda: daemon.nodes()["node1"]["slots"], what=daemon.nodes)
    log = write_swf(lab.folder / "jobs.swf", [job._replace(slots=slots, run_s=5) for job in bursts(1, 200)])
    said = daemon.cli("replay", str(log), "--prime", "--json")
    assert (json.loads(said[: said.rindex("}") + 1])["cores_per_node"], "is primed" in said) == (slots, True)
    daemon.wait_until_asleep()

    # With no waiting allowed, a job calls for more nodes than its own, and they stay up after it.
    daemon.stop()
    daemon.configure(idle=None, delay_budget='"0s"').start()
    job = lab.submit()
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    wait_for(lambda: "wake: as a spare" in daemon.log.read_text(), what=daemon.nodes)
    wait_for(lambda: "spare" in (why := daemon.cli("why", "node[1-2]")) and "budget" in why, what=daemon.nodes)

    daemon.cli("release")
    wait_for(lambda: not lab.traces() and not lab.unfinished(), what=lab.traces)
    assert not lab.failures()
