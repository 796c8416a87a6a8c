"""The words for submitted work, said to each real engine."""

import itertools
import re
import shlex

import pytest

from controller.gridengine.registry import open_engine, open_submitter
from controller.model.jobs import JobState
from controller.model.launching import Shape
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings
from tests.lab.bmc import write_script
from tests.support import wait_for

_PROGRAMS = ("qstat", "qhost", "qconf", "qrstat", "qalter", "oarstat", "oarnodes", "squeue", "scontrol")
# Any of these would hold the job, if it were read.
_DIRECTIVES = "#$ -h\n#OAR --hold\n#SBATCH --hold\n#PBS -h"


class Desk:
    """Submits as alice, with nothing but the submitter's variables. Each job runs until it is told to end."""

    def __init__(self, lab):
        self.lab, self._numbers = lab, itertools.count(1)
        inside = lab.folder / "inside"
        inside.mkdir()
        enter = shlex.join([*lab.master.enter(), "env", f"PATH={lab.environment['PATH']}"])
        for program in _PROGRAMS:
            write_script(inside / program, f'exec {enter} {program} "$@"')

        def cluster(**changes):
            environment = {name: value for name, value in lab.environment.items() if name != "HOME"} | changes
            return ClusterSettings.model_construct(engine=lab.engine, environment=environment, nodes=())

        self.variables = open_submitter(cluster(), None).variables
        from_outside = cluster(PATH=f"{inside}:{lab.environment['PATH']}")
        self.engine, self.submitter = open_engine(from_outside, None), open_submitter(from_outside, None)
        self.spool = lab.folder / "home/it's a $spool, too!"
        self.spool.mkdir()
        self.spool.chmod(0o777)
        self.snapshot = self.engine.read()

    def as_alice(self, words):
        """The exit status, and all that was said."""
        clean = ["env", "-i", *(f"{name}={value}" for name, value in self.variables.items()), *words]
        *said, status = self.lab.run(["sh", "-c", '"$@" 2>&1; echo $?', "sh", *clean], "alice").splitlines()
        return int(status), "\n".join(said)

    def submit(self, pool=None, **shape):
        tag = f"gn-0a1b2c-123456-p12345678-{next(self._numbers)}"
        script = self.spool / tag
        write_script(script, f'{_DIRECTIVES}\nhostname -s >"$0.ran"\nuntil [ -e "$0.end" ]; do sleep 0.3; done')
        words = self.submitter.submit_words(self.snapshot, PoolSettings(**pool or {}), Shape(**shape), tag)
        status, said = self.as_alice([*words, self.submitter.script_word(str(script))])
        assert status == 0, said
        job = self.job(tag)
        assert (job.id, job.user) == (self.submitter.job_id(said), "alice")
        return job

    def job(self, tag):
        self.snapshot = self.engine.read()
        return next((job for job in self.snapshot.jobs if job.name == tag), None)

    def running(self, job):
        """Its nodes and slots. No reading may lack it on the way."""

        def has_started():
            now = self.job(job.name)
            assert now.user == "alice"
            return now.count(JobState.RUNNING) and (self.spool / f"{job.name}.ran").exists() and now

        now = wait_for(has_started, what=self.lab.unfinished)
        return [node.partition(".")[0] for node in now.tasks[0].nodes], now.slots

    def finish(self, *jobs):
        for job in jobs:
            (self.spool / f"{job.name}.end").touch()
        self.wait_until_gone(*jobs)

    def cancel(self, *jobs):
        assert self.submitter.cancel_error(*self.as_alice(self.submitter.cancel_words([job.id for job in jobs]))) == ""
        self.wait_until_gone(*jobs)

    def wait_until_gone(self, *jobs):
        wait_for(lambda: not any(self.job(job.name) for job in jobs), what=self.lab.unfinished)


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


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
def test_work_that_asks_for_memory_wakes_a_cluster_in_which_every_node_sleeps(lab, daemon):
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=daemon.nodes)
    desk = Desk(lab)
    assert desk.submitter.queue_nodes(desk.snapshot, PoolSettings()) == dict.fromkeys(lab.nodes, 2)
    job = desk.submit(memory_mb=2048, only_on=("node2", "node3"))
    assert desk.running(job)[0] in (["node2"], ["node3"])
    desk.finish(job)
