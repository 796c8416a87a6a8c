"""The words for submitted work, said to each real engine."""

import re

import pytest

from controller.settings.pools import PoolSettings
from tests.lab.desk import Desk
from tests.support import wait_for


def tell_the_common_story(desk):
    """Returns with every slot free."""
    wide = desk.submit(cores=2, nodes=2, walltime_s=3660)
    taken, slots = desk.running(wide)
    assert (len(taken), slots, desk.job(wide.name).limit_s) == (2, 4, 3660)
    [free] = set(desk.lab.nodes) - set(taken)
    both = desk.submit(cores=2, memory_mb=2048)
    assert desk.running(both) == ([free], 2)
    waiting = desk.submit()
    assert waiting.waiting_tasks == 1
    desk.finish(both)
    assert desk.running(waiting) == ([free], 1)
    desk.cancel(both, wide, waiting)  # the first has gone already

    first, second, third = sorted(desk.snapshot.nodes)
    pair = desk.submit(nodes=2, cores=2, only_on=(second, third))
    assert desk.running(pair) == (["node2", "node3"], 4)
    one, either = desk.submit(only_on=(third,)), desk.submit(only_on=(second, third))
    last = desk.submit(only_on=(first,))
    assert desk.running(last) == (["node1"], 1)
    assert [desk.job(job.name).waiting_tasks for job in (one, either)] == [1, 1]
    desk.finish(pair)
    assert desk.running(one) == (["node3"], 1)
    desk.cancel(one, either, last)

    desk.lab.disable("node2")
    assert desk.submitter.queue_nodes(desk.engine.read(), PoolSettings()) == {first: 2, third: 2}
    desk.lab.enable("node2")


def tell_the_story_of_priority(desk, order, value_of, set_value):
    blocker = desk.submit(nodes=3, cores=2)
    desk.running(blocker)
    early, late, meddled, gone = (desk.submit() for _ in range(4))
    set_value(gone.id, 9)
    before = value_of(late.id)
    formers = desk.submitter.priorities([desk.job(blocker.name), late, meddled, gone])
    assert formers.keys() == {late.id, meddled.id, gone.id}
    for _ in range(2):
        desk.submitter.raise_priority(formers)
    wait_for(lambda: order()[-1] == early.id, what=order)
    set_value(meddled.id, 5)
    theirs = value_of(meddled.id)
    desk.submitter.restore_priority({gone.id: formers[gone.id]})
    assert value_of(gone.id).lstrip("-") == "9"
    desk.cancel(gone)
    desk.submitter.restore_priority(formers)
    assert (value_of(late.id), value_of(meddled.id)) == (before, theirs)
    wait_for(lambda: [job for job in order() if job != meddled.id] == [early.id, late.id], what=order)
    desk.cancel(early, late, meddled, blocker)


@pytest.mark.parametrize("lab", [{"domain": ".lab.example"}], indirect=True)
def test_grid_engine(lab):
    lab.add_pe("smp", "$pe_slots")
    lab.add_pe("whole", 2)
    lab.run("qconf -mattr queue shell /bin/false all.q")
    defaults = lab.folder / "root/default/common/sge_request"
    defaults.write_text("-w e -now y -cwd -S /bin/false -o /nowhere/out -N other -soft\n")
    desk = Desk(lab)
    tell_the_common_story(desk)
    for weight, flag, field in ((0, "-ot ", "JB_override_tickets"), (1, "-p -", "JB_priority")):
        lab.set_scheduler(weight_priority=weight)
        tell_the_story_of_priority(
            desk,
            lambda: [job.id for job in desk.engine.read().jobs if job.waiting_tasks],
            lambda job, field=field: re.search(
                rf"number>{job}<.*?<{field}>(.*?)<", lab.run("qstat -xml -pri -ext -u alice"), re.DOTALL
            )[1],
            lambda job, value, flag=flag: lab.run(f"qalter {flag}{value} {job}"),
        )
    ranged = desk.submit(most_cores=8)
    assert desk.running(ranged)[1] == 2
    desk.finish(ranged)

    lab.add_complexes("mem_free mf MEMORY <= YES YES 0 0")
    lab.run(f"qconf -mattr exechost complex_values mem_free=100M {lab.nodes['node2'].full_name}")
    lab.add_queue("other.q", hostlist=lab.nodes["node2"].full_name, pe_list="smp")
    defaults.write_text("-q all.q\n")
    desk.snapshot = desk.engine.read()
    counted = desk.submit({"queue": "other.q"}, cores=2, memory_mb=100)
    assert desk.running(counted) == (["node2"], 2)
    assert "mem_free=0.000" in lab.run("qhost -F mem_free")
    elsewhere = desk.submit({"queue": "other.q"})
    desk.running(probe := desk.submit())
    assert desk.job(elsewhere.name).waiting_tasks == 1
    desk.cancel(counted, elsewhere, probe)


@pytest.mark.parametrize("engine", ["oar"])
def test_oar(lab):
    desk = Desk(lab)
    tell_the_common_story(desk)
    pool = {"memory_resource": "mem", "options": ["-p", "core > 0"]}
    meek = desk.submit(pool, cores=2, memory_mb=32, best_effort=True, words=("-p", "mem < 48"))
    assert desk.running(meek) == (["node2"], 2)
    ordinary = desk.submit(only_on=("node2",))
    assert desk.running(ordinary) == (["node2"], 1)
    desk.wait_until_gone(meek)
    desk.finish(ordinary)


@pytest.mark.parametrize("engine", ["slurm"])
def test_slurm(lab):
    desk = Desk(lab)
    tell_the_common_story(desk)
    for kind in ("basic", "multifactor"):
        lab.configure(PriorityType=f"priority/{kind}", NodeName="node[1-3] CPUs=2 RealMemory=4096", JobRequeue=0)
        tell_the_story_of_priority(
            desk,
            lambda: lab.run("squeue -h -t PD -S -p,i -o %i").split(),
            lambda job: lab.run(f"squeue -h -j {job} -o %y").strip(),
            lambda job, value: lab.run(f"scontrol update JobId={job} Nice={value}"),
        )
    sized = desk.submit(memory_mb=2048)
    desk.running(sized)
    assert "MinMemoryNode=2G" in lab.run(f"scontrol show job {sized.id}")
    assert "Requeue=1" in lab.run(f"scontrol show job {sized.id}")
