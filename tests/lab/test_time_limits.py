"""A command whose timeout is all that its queue allows still runs."""

import os

import pytest

from tests.lab.desk import Desk
from tests.support import wait_for

OAR_RULE = 'foreach my $own (@{$ref_resource_list}) { die("walltime too long\\\\n") if $own->[1] > 3600; }'
OAR_3_RULE = '\nif int(resource_request[0][1]) > 3600: raise Exception("walltime too long")'


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
def test_a_timeout_of_an_hour_in_a_queue_of_an_hour(lab, daemon):
    if lab.engine == "sge":
        lab.run("qconf -mattr queue h_rt 1:00:00 all.q")
    elif lab.engine == "oar" and os.environ.get("GRIDNAP_OAR_PREFIX"):
        lab.run(["sh", "-c", f"echo '{OAR_3_RULE}' >/etc/oar/admission_rules.d/99_time.py"])
    elif lab.engine == "oar":
        lab.sql(f"INSERT INTO admission_rules (priority, enabled, rule) VALUES (99, 'YES', '{OAR_RULE}')")
    else:
        lab.run("scontrol update PartitionName=main MaxTime=60")
    [alice] = daemon.configure(idle='"1h"').add_settings("[[pool]]").users("alice")
    daemon.skip_proofs().start()
    typed = alice.submit("[exact]\nrun = 'until [ -e may-end ]; do sleep 0.3; done'\ntimeout = '1h'")
    wait_for(lambda: daemon.commands(typed.graph)["exact"]["state"] == "running", what=lambda: daemon.cli("jobs"))
    assert [job.limit_s for job in Desk(lab).engine.read().jobs] == [3600]
    (lab.folder / "home/may-end").touch()
    typed.end()
