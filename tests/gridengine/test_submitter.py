"""The words for submitted work. tests/lab/test_submitting.py says them to the real engines."""

import random
import subprocess

import pytest

from controller.errors import GridnapError
from controller.gridengine.registry import open_submitter
from controller.gridengine.sge import values
from controller.gridengine.sge.reader import Reader
from controller.gridengine.sge.submitter import SgeSubmitter
from controller.gridengine.slurm import state as slurm_state
from controller.gridengine.slurm.config import Configuration
from controller.gridengine.slurm.output import parse_nodes
from controller.gridengine.submitter import PriorityChange
from controller.model.launching import Shape
from controller.runner.local import Result
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings
from tests.gridengine.large_sge import LargeCluster
from tests.gridengine.test_oar_reading import state_of, to_snapshot


def submitter(engine, **environment):
    return open_submitter(ClusterSettings.model_construct(engine=engine, environment=environment, nodes=()), None)


def line(engine, snapshot, pool=None, **shape):
    """The words, or else the refusal."""
    asked = snapshot, PoolSettings(**pool or {}), Shape(**shape)
    return submitter(engine).refusal(*asked) or " ".join(submitter(engine).submit_words(*asked, "tag"))


def sge(node_count=30):
    cluster = LargeCluster(node_count, 0, 0)
    return Reader(cluster, cluster.names).read()


def slurm(*nodes):
    shown = "\n".join(f"NodeName=n{n} CPUAlloc=0 CPUTot=4 {rest}" for n, rest in enumerate(nodes, start=1))
    config = Configuration(partitions={"main": {"Default": "YES"}, "spare": {}})
    return slurm_state.to_snapshot(slurm_state.ClusterState(parse_nodes(shown), (), config=config))


def test_a_user_gets_the_engines_variables_and_no_secret(monkeypatch):
    for name in ("SLURM_CONF", "SLURM_JWT", "SBATCH_PARTITION", "HOME"):
        monkeypatch.setenv(name, "inherited")
    variables = submitter("slurm", PATH="/opt/slurm", SITE="a", API_TOKEN="b").variables
    assert variables == {"PATH": "/opt/slurm", "SITE": "a", "SLURM_CONF": "inherited"}


def test_the_folder_of_the_submit_program_is_all_that_passes_from_the_daemons_path(monkeypatch, tmp_path):
    (tmp_path / "oarsub").touch(0o755)
    monkeypatch.setenv("PATH", f"/private:{tmp_path}")
    folders = submitter("oar").variables["PATH"].split(":")
    assert (folders[0], "/private" in folders, "/bin" in folders) == (str(tmp_path), False, True)


@pytest.mark.parametrize(
    ("engine", "output", "job"),
    [
        ("sge", "Your quota is 40\n12\r\nthanks\n", "12"),
        ("sge", "Unable to run job: 3 errors", ""),
        ("oar", "[ADMISSION RULE] Set walltime to 7200\nOAR_JOB_ID=31\n", "31"),
        ("oar", "OAR_JOB_ID=-5\n", ""),
        ("oar", "OAR_JOB_ID=0\n", ""),
        ("slurm", "sbatch: 4 hours left\n77;lab\n", "77"),
        ("slurm", "", ""),
    ],
)
def test_the_id_is_found_among_chatter(engine, output, job):
    assert submitter(engine).job_id(output) == job


def test_a_failed_cancel_is_told_from_a_job_that_had_gone():
    gone = 'denied: job "4" does not exist'
    assert submitter("sge").cancel_error(1, gone) == ""
    assert submitter("sge").cancel_error(1, f"{gone}\ncommlib error") == "exit 1: commlib error"
    assert submitter("oar").cancel_error(2, "") == "exit 2"


def test_a_shell_finds_a_script_of_any_name(tmp_path):
    script = tmp_path / 'it\'s "$a" `b`; c!d'
    script.write_text("echo found")
    assert subprocess.check_output(["sh", "-c", submitter("oar").script_word(str(script))]) == b"found\n"


def test_grid_engine_takes_a_parallel_environment_only_for_several_cores():
    snapshot = sge()
    assert "-pe" not in line("sge", snapshot)
    assert "-pe smp 4-8 -l h_vmem=513M" in line("sge", snapshot, cores=4, most_cores=8, memory_mb=2049)
    assert "set the pool's multi_node_environment" in line("sge", snapshot, nodes=2, cores=3)
    assert "-pe fill 6" in line("sge", snapshot, {"multi_node_environment": "fill"}, nodes=2, cores=3)
    assert "allocation_rule of smp is" in line("sge", snapshot, {"multi_node_environment": "smp"}, nodes=2)
    assert "mpi9, is not in the pe_list" in line("sge", snapshot, {"parallel_environment": "mpi9"}, cores=2)
    snapshot.detail.config.pes = {}
    assert "set the pool's parallel_environment" in line("sge", snapshot, cores=2)
    assert line("sge", snapshot, most_cores=4) == line("sge", snapshot)


def test_grid_engine_refuses_what_no_node_could_run():
    snapshot = sge()
    assert "no queue long.q; it has all.q" in line("sge", snapshot, {"queue": "long.q"})
    assert line("sge", snapshot, cores=17) == "it needs 1 node of 17 cores, and the cluster has 0"
    assert "has 0 among" in line("sge", snapshot, only_on=())
    assert "ram, is not among" in line("sge", snapshot, {"memory_resource": "ram"}, memory_mb=1)


def test_a_host_expression_names_exactly_the_allowed_hosts():
    snapshot, chance = sge(120), random.Random(1)
    every = sorted(snapshot.nodes)
    assert "hostname" not in line("sge", snapshot, only_on=tuple(every))
    for count in (1, 2, 30, 60, 100, 119):
        allowed = sorted(chance.sample(every, count))
        expression = line("sge", snapshot, only_on=tuple(allowed)).partition("hostname=")[2].split()[0]
        assert [host for host in every if values.matches_host(expression, host)] == allowed
    large = sge(1500)
    assert "the limit is 2000" in line("sge", large, only_on=tuple(sorted(large.nodes)[::2]))


def test_oar_joins_all_conditions_and_guesses_no_unit_of_memory():
    def with_memory(size):
        return to_snapshot(state_of("idle", lambda resource: resource.update(mem=size)))

    assert "-p" not in line("oar", with_memory(64), memory_mb=2048).split()
    assert "largest mem of any node is 8192" in line("oar", with_memory(8192), memory_mb=9000)
    pool = {"options": ["--property=gpu='YES' OR fast=1"], "walltime": "90m"}
    said = line("oar", with_memory(8192), pool, memory_mb=2048, only_on=("n1", "n2"), words=("-p", "os='linux'"))
    assert "walltime=1:30:00" in said
    assert (
        "-p (gpu='YES' OR fast=1) AND (os='linux') AND (mem >= 2048) AND (network_address NOT IN ('n3')) --name" in said
    )


def test_slurm_counts_sleepers_and_our_drains_but_not_an_admins():
    snapshot = slurm(
        "State=IDLE+POWERED_DOWN Partitions=main RealMemory=4000",
        "State=IDLE+DRAIN Partitions=main Reason=gridnap: closed to jobs; see gridnap why",
        "State=IDLE+DRAIN Partitions=main Reason=new disk",
        "State=IDLE Partitions=spare RealMemory=1",
    )
    assert submitter("slurm").queue_nodes(snapshot, PoolSettings()) == {"n1": 4, "n2": 4}
    assert "--exclude=n3 " in line("slurm", snapshot, only_on=("n1", "n2"))
    assert "largest RealMemory in main is 4000" in line("slurm", snapshot, memory_mb=4001)
    assert "--mem-per-cpu=34M" in line("slurm", snapshot, {"memory_resource": "mem-per-cpu"}, cores=3, memory_mb=100)
    meek = line("slurm", snapshot, {"best_effort_queue": "spare"}, best_effort=True, memory_mb=2048)
    assert "--partition=spare" in meek
    assert "--mem" not in meek
    with pytest.raises(GridnapError, match="no queue gpu; it has main, spare"):
        submitter("slurm").queue_nodes(snapshot, PoolSettings(queue="gpu"))


class Priorities(SgeSubmitter):
    def __init__(self, values, may_change=True):
        self.values, self.may_change, self.calls = values, may_change, 0

    def _current_priorities(self, field):
        return self.values

    def _set_priority(self, field, job_ids, value):
        self.calls += 1
        self.values |= dict.fromkeys(job_ids if self.may_change else (), value)
        return Result(int(not self.may_change), b"", b"must be operator")


def test_priorities_change_in_batches_and_a_refusal_is_told():
    formers = dict.fromkeys(map(str, range(1, 1201)), str(PriorityChange("JB_priority", 0, 1024)))
    assert formers["1"] == "JB_priority 0 1024"  # as it is stored
    engine = Priorities(dict.fromkeys(formers, 0))
    engine.raise_priority(formers)
    assert (set(engine.values.values()), engine.calls) == ({1024}, 3)
    with pytest.raises(GridnapError, match="job 1: exit 1: must be operator"):
        Priorities({"1": 0}, may_change=False).raise_priority(formers)
