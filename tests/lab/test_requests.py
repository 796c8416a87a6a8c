"""Researchers ask each real engine for GPUs, a project and a resource, with their environment and a sample sheet.

node2 has one GPU and a fast disk, and node3 has two GPUs.
"""

import re
import signal

import pytest

from tests.lab.bmc import write_script
from tests.lab.desk import Desk
from tests.lab.oar import OAR_3_PREFIX
from tests.lab.slurm import needs_current_release
from tests.support import IS_THOROUGH, wait_for

SLURM = {
    "settings": {
        "GresTypes": "gpu",
        "NodeName": "node1 CPUs=2\nNodeName=node2 CPUs=2 Gres=gpu:small:1 Features=ssd\n"
        "NodeName=node3 CPUs=2 Gres=gpu:large:2",
        "PartitionName": "main Nodes=ALL Default=YES MaxTime=600 State=UP",
    },
    "files": {
        "slurm/gres.conf": "NodeName=node2 Name=gpu Type=small File=/dev/null\n"
        "NodeName=node3 Name=gpu Type=large File=/dev/zero,/dev/full\n"
    },
}
LABS = [("sge", {}), ("oar", {}), ("slurm", SLURM)]
FAST_DISK = {"sge": "dsk=ssd", "oar": "disk=ssd", "slurm": "constraint=ssd"}
OAR_RULE = 'foreach my $own (@{$ref_resource_list}) { die("walltime too long\\\\n") if $own->[1] > 36000; }'
SECRET = "it's a $ecret 4711"
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it")

PIPELINE = """
    name = "2nd try: é"
    gpus = 2
    project = "physics"
    [align]
    rows = "samples.csv"
    run = 'until [ -e may-end ]; do sleep 0.3; done; own-tool {sample} {reads} "$TOKEN" $PULI_USER JOB_ID'
    [call]
    rows = "samples.csv"
    after = "align"
    run = "no-such-tool {sample}"
"""

STAGES = """
    [prepare]
    run = "until [ -e prepared ]; do sleep 0.3; done"
    estimate = "5s"
    resources = {{ {} = "{}" }}
    [train]
    run = "hostname -s"
    gpus = 2
    after = "prepare"
"""


def equip(lab):
    if lab.engine == "sge":
        lab.add_pe("smp", "$pe_slots")
        lab.add_complexes("gpu gpu INT <= YES YES 0 0", "disk dsk STRING == YES NO NONE 0")
        lab.run("qconf -mattr exechost complex_values gpu=1,disk=ssd node2")
        lab.run("qconf -mattr exechost complex_values gpu=2 node3")
        lab.run("qconf -mattr queue h_rt 10:00:00 all.q")
        lab.load("-Aprj", "name physics\noticket 0\nfshare 0\nacl NONE\nxacl NONE")
        lab.load("-Aprj", "name closed\noticket 0\nfshare 0\nacl deadlineusers\nxacl NONE")
    elif lab.engine == "oar":
        lab.run("oarproperty -a gpu")
        lab.run("oarproperty -c -a disk")
        lab.sql("UPDATE resources SET gpu = 100, disk = 'ssd' WHERE network_address = 'node2'")
        lab.sql("UPDATE resources SET gpu = resource_id WHERE network_address = 'node3'")
        lab.sql(f"INSERT INTO admission_rules (priority, enabled, rule) VALUES (99, 'YES', '{OAR_RULE}')")


def start(lab, daemon, more_settings=""):
    equip(lab)
    daemon.configure().add_settings('[dispatch]\npilot_listen = "0.0.0.0"\npilot_idle = "2s"\n[[pool]]')
    daemon.add_settings(more_settings)
    users = daemon.users("alice", "bob")
    daemon.skip_proofs().start()
    return users


def once_all_rest(lab, daemon):
    daemon.wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    return len(lab.room.log)


def refusal(user, *flags):
    return user.cli("sweep", "--run", "true {n}", "-p", "n=1", *flags, status=2)


def project_of(lab, job):
    line = {"sge": "qstat -j {}", "oar": "oarstat -f -j {}", "slurm": "scontrol show job {}"}[lab.engine]
    return re.search(r"(?:project|Account) ?[:=] *(\w+)", lab.run(line.format(job.id)))[1]


@pytest.mark.parametrize(("engine", "lab"), LABS, indirect=["lab"], ids=[name for name, _ in LABS])
def test_a_pipeline_over_samples_wakes_only_the_node_with_its_gpus(lab, daemon):
    (alice, bob), home = start(lab, daemon), lab.folder / "home"
    (home / "tools").mkdir()
    write_script(home / "tools/own-tool", 'printf "%s|" "$@"')
    (home / "samples.csv").write_text("Sample;Reads\r\n007;a b$(id).fq\r\n")
    alice._words[-1:-1] = ["env", f"PATH={home}/tools:/usr/bin:/bin", f"TOKEN={SECRET}", f"{lab.job_id_variable}=999"]
    before = once_all_rest(lab, daemon)
    assert "it needs 1 node with 3 GPUs" in refusal(bob, "--gpus", 3)

    typed = alice.begin("submit", "-", "--wait", "-V", text=PIPELINE.replace("JOB_ID", f"${lab.job_id_variable}"))
    wait_for(lambda: daemon.commands(typed.graph)["align.007"]["state"] == "running", 150, lambda: daemon.cli("jobs"))
    [job] = Desk(lab).engine.read().jobs
    assert re.fullmatch(r"_?2nd_try_e\.align\.007\.gn-\w{6}-1-1-1", job.name)
    assert project_of(lab, job) == "physics"
    (home / "may-end").touch()
    typed.end(status=1)
    assert alice.log(daemon.commands(typed.graph)["align.007"]) == f"007|a b$(id).fq|{SECRET}|alice|{job.id}|"
    assert "the command no-such-tool was not found on node3" in alice.cli("jobs", typed.graph)
    assert set(lab.woken_since(before)) == {"node3"}
    search = ["sh", "-c", 'grep -rlsF "ecret 4711" "$@" || :', "sh", home, daemon.state_dir, daemon.log]
    assert (bool(lab.run(search, "alice")), lab.run(search, "bob")) == (True, "")
    assert "ecret" not in daemon.log.read_text() + alice.cli("jobs", typed.graph, "--json")
    assert not any(path.stat().st_mode & 0o077 for path in daemon.state_dir.glob("state.sqlite*"))


@thorough
@pytest.mark.parametrize(("engine", "lab"), LABS, indirect=["lab"], ids=[name for name, _ in LABS])
def test_refusals_pilots_and_wakes_ahead(lab, daemon):
    if lab.engine == "oar":  # the other story has OAR 3 without it
        lab.configure(HIERARCHY_LABELS="resource_id,network_address,host,cpu,core,gpu")
    (alice, _), home, fast_disk = start(lab, daemon), lab.folder / "home", FAST_DISK[lab.engine]
    before = once_all_rest(lab, daemon)
    assert "1 node of 3 cores" in refusal(alice, "--cores", 3)
    assert "colour" in refusal(alice, "--resource", "colour=7")
    assert "ssd" in refusal(alice, "--resource", fast_disk, "--gpus", 2)
    assert "unknown data set 'maps'" in refusal(alice, "--data", "maps")
    if lab.engine != "oar":
        assert "its walltime is 11h, and the queue allows 10h" in refusal(alice, "--walltime", "11h")
    elif not OAR_3_PREFIX:  # only a job meets an admission rule, and this one is in OAR 2's Perl
        typed = alice.submit('run = "true"\nframes = "1-20"\ntimeout = "11h"')
        typed.end(status=1)
        assert "timeout of 11h is more than the engine allows" in alice.cli("jobs", typed.graph)
    if lab.engine == "sge":
        assert "nowhere" in refusal(alice, "--project", "nowhere")
        assert "closed" in refusal(alice, "--project", "closed")
        assert "mem_total" in refusal(alice, "--memory", "900T")
    assert not lab.woken_since(before)

    flags = "--pilot", "--gpus", 1, "--cores", 2, "--resource", fast_disk, "--walltime", "5m", "--wait"
    typed = alice.begin("sweep", "--run", "no-such-{n} >/dev/null 2>&1", "-p", "n=1,2", *flags)
    typed.end(status=1)
    assert "no-such-2 was not found on node2; submit with -V" in alice.cli("jobs", typed.graph)
    assert set(lab.woken_since(before)) == {"node2"}

    before = once_all_rest(lab, daemon)
    typed = alice.submit(STAGES.format(*fast_disk.split("=")))
    wait_for(lambda: len(set(lab.woken_since(before))) > 1, 150, lambda: daemon.cli("jobs"))
    daemon.stop(signal.SIGKILL)
    daemon.start().wait_for_readings()
    (home / "prepared").touch()
    typed.end()
    assert alice.log(daemon.commands(typed.graph)["train"]) == "node3\n"
    assert set(lab.woken_since(before)) == {"node2", "node3"}

    lab.disable("node3")
    daemon.wait_for_readings()
    typed = alice.begin("sweep", "--run", "true {n}", "-p", "n=1", "--gpus", 2)
    typed.end()
    assert "does not have 1 suitable node in service" in alice.cli("jobs", typed.graph)


@thorough
@needs_current_release
@pytest.mark.parametrize(("engine", "lab"), [("slurm", SLURM | {"accounting": True})], indirect=["lab"])
def test_slurm_refuses_what_only_its_accounting_knows(lab, daemon):
    alice, _ = start(lab, daemon)
    lab.run("sacctmgr -i modify user alice set MaxWall=120")
    before = once_all_rest(lab, daemon)
    assert "Invalid account" in refusal(alice, "--account", "nowhere")
    assert "Invalid qos" in refusal(alice, "--resource", "qos=none")
    assert "Invalid license" in refusal(alice, "--resource", "licenses=matlab:2")
    assert "its walltime is 11h, and the queue allows 10h" in refusal(alice, "--walltime", "11h")
    typed = alice.submit('run = "true"\ntimeout = "3h"')  # only a job meets a MaxWall
    typed.end(status=1)
    assert "timeout of 3h is more than the engine allows" in alice.cli("jobs", typed.graph)
    assert not lab.woken_since(before)
    flags = "--account", "physics", "--resource", "gres=gpu:small:1", "--walltime", "2h", "--wait"
    alice.cli("sweep", "--run", "true {n}", "-p", "n=1", *flags)
    assert set(lab.woken_since(before)) == {"node2"}
