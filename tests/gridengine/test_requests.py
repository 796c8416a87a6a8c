"""GPUs, projects and resources in each engine's words. tests/lab/test_requests.py says them to the real ones."""

import pytest

from controller.gridengine.oar.config import Configuration
from controller.model.launching import Shape
from controller.settings.pools import PoolSettings
from tests.gridengine.test_oar_reading import state_of, to_snapshot
from tests.gridengine.test_submitter import line, sge, slurm, submitter


def held(engine, snapshot, **shape):
    return submitter(engine).jobs_per_node(snapshot, PoolSettings(), Shape(**shape))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({"gpus": 2, "project": "physics"}, "-P physics -l gpu=2 "),
        ({"gpus": 1, "cores": 3, "most_cores": 8}, "-pe smp 3 -l gpu=0.333333 "),
        ({"resources": (("a", "lx*"), ("rack", "r1|r2"))}, "-l arch=lx* -l rack=r1|r2 "),
        ({"resources": (("h", "node00001"),), "only_on": ("node00001",)}, "hostname=(node00001)&(node00001) "),
        ({"gpus": 5}, "it needs 1 node with 5 GPUs, and the cluster has none"),
        ({"gpus": 5, "cores": 8}, "1 node with 5 GPUs"),
        ({"gpus": 1, "resources": (("rack", "r1"),)}, "1 node with 1 GPU and rack=r1"),
        ({"memory_mb": 65537}, "1 node with 65537 MB of h_vmem"),
        ({"resources": (("rak", "r1"),)}, "no resource rak; did you mean rack?"),
        ({"resources": (("gpu", "many"),)}, "'many' is not a number"),
        ({"resources": (("rack", "r1 h_rt"),)}, "would split it"),
        ({"resources": (("h_rt", "60"),)}, "give the task a walltime"),
        ({"gpus": 1, "resources": (("gpu", "2"),)}, "gpu twice"),
    ],
)
def test_grid_engine(shape, expected):
    assert expected in line("sge", sge(11), **shape)


def test_grid_engine_counts_what_its_sleepers_offer():
    snapshot = sge(11)
    assert held("sge", snapshot, gpus=2, cores=4) == {"node00000": 2, "node00010": 2}
    assert len(held("sge", snapshot, cores=4)) == 11
    # A sleeper's load says nothing of what it will be: it neither refuses the job nor is woken ahead for it.
    assert set(held("sge", snapshot, resources=(("load_avg", "0.1"),)).values()) == {0}


GRES = slurm(
    "State=IDLE+POWERED_DOWN Partitions=main Gres=gpu:a100:2(S:0,1),gpu:t4:1,scratch:no_consume:2G",
    "State=DOWN+DRAIN Partitions=main AvailableFeatures=ssd,ib Gres=gpu:4 Reason=new disk",
    "State=IDLE Partitions=main Gres=(null)",
)


@pytest.mark.parametrize(
    ("shape", "expected", "nodes"),
    [
        ({"gpus": 2, "project": "physics"}, "--account=physics --gres=gpu:2 ", {"n1": 1, "n2": 2}),
        ({"gpus": 4}, "--gres=gpu:4 ", {"n2": 1}),
        ({"resources": (("gres", "gpu:a100"), ("scratch", "1K"))}, "--gres=gpu:a100:1,scratch:1024 ", {"n1": 2}),
        ({"gpus": 1, "resources": (("constraint", "ssd&ib"),)}, "--constraint=ssd&ib ", {"n2": 4}),
        ({"resources": (("licenses", "matlab:2"), ("qos", "long"))}, "--licenses=matlab:2 --qos=long ", None),
        ({"gpus": 5}, "it needs 1 node with 5 GPUs, and queue main has none", None),
        ({"gpus": 4, "nodes": 2}, "it needs 2 nodes with 4 GPUs, and queue main has 1", None),
        ({"resources": (("wrap", "id"),)}, "1 node with the generic resource wrap:id", None),
        ({"resources": (("uid", "0"),)}, "Slurm has no resource uid=0", None),
        ({"resources": (("constraint", "a&b|c"),)}, "either by & or by |", None),
        ({"gpus": 1, "resources": (("gpu", "t4:1"),)}, "gpu twice", None),
    ],
)
def test_slurm(shape, expected, nodes):
    assert expected in line("slurm", GRES, **shape)
    assert nodes is None or held("slurm", GRES, **shape) == nodes


def with_gpus(resource):
    """n2 has one for both its cores. n3 has one for each, and is Dead."""
    node = resource["network_address"]
    resource.update(gpu={"n2": 100, "n3": resource["resource_id"]}.get(node), model="Tesla T4" * (node == "n2"))
    resource.update(state="Dead" if node == "n3" else resource["state"])


@pytest.mark.parametrize(
    ("shape", "expected", "nodes"),
    [
        ({"gpus": 1, "project": "physics"}, "/gpu=1 -p (gpu <> '0') --project=physics ", {"n2": 1, "n3": 2}),
        ({"gpus": 2}, "/network_address=1/gpu=2 ", {"n3": 1}),
        ({"gpus": 1, "cores": 2}, "/gpu=1 -p (gpu <> '0') AND (network_address NOT IN ('n3')) ", {"n2": 1}),
        ({"resources": (("model", "Tesla T4"),)}, "/resource_id=1 -p (model = 'Tesla T4') ", None),
        ({"nodes": 3}, "/network_address=3/", None),
        ({"gpus": 3}, "it needs 1 node with 3 GPUs, and the cluster has none", None),
        ({"resources": (("model", "x OR 1"),)}, "1 node with model=x OR 1", None),
        ({"resources": (("modle", "x"),)}, "no property modle that a job can ask for; did you mean model?", None),
        ({"resources": (("state", "Alive"),)}, "no property state", None),
    ],
)
def test_oar(shape, expected, nodes):
    snapshot = to_snapshot(state_of("idle", with_gpus))
    assert expected in line("oar", snapshot, **shape)
    assert nodes is None or held("oar", snapshot, **shape) == nodes


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ("resource_id,network_address,gpu", "-l /network_address=1/gpu=2 -p (gpu <> '0') --name"),
        ("resource_id,network_address", "-l /network_address=1 -p (gpu <> '0') AND (network_address NOT IN ('n2')) "),
    ],
)
def test_oar_3_counts_gpus_only_where_they_are_a_level(levels, expected):
    state = state_of("idle", with_gpus)
    state.config = Configuration(3, values={"HIERARCHY_LABELS": levels})
    assert expected in line("oar", to_snapshot(state), gpus=2)
