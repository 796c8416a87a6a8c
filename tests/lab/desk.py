"""Submits work to a real engine, with the submitter's own words."""

import itertools
import shlex

from controller.gridengine.registry import open_engine, open_submitter
from controller.model.jobs import JobState
from controller.model.launching import Shape
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings
from tests.lab.bmc import write_script
from tests.support import wait_for

_PROGRAMS = ("qstat", "qhost", "qconf", "qrstat", "qalter", "oarstat", "oarnodes", "psql", "squeue", "scontrol")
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
        from_outside = cluster(PATH=f"{inside}:{lab.environment['PATH']}", OARCONFFILE=f"{lab.folder}/oar/oar.conf")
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

    def ran_on(self, job):
        """As the job itself wrote it down, which costs no reading."""
        note = self.spool / f"{job.name}.ran"
        return note.read_text().split() if note.exists() else []

    def running(self, job):
        """Its nodes and slots. No reading may lack it on the way."""

        def has_started():
            now = self.job(job.name)
            assert now.user == "alice"
            return now.count(JobState.RUNNING) and self.ran_on(job) and now

        now = wait_for(has_started, what=self.lab.unfinished)
        return [node.partition(".")[0] for node in now.tasks[0].nodes], now.slots

    def let_end(self, *jobs):
        for job in jobs:
            (self.spool / f"{job.name}.end").touch()

    def finish(self, *jobs):
        self.let_end(*jobs)
        self.wait_until_gone(*jobs)

    def cancel(self, *jobs):
        assert self.submitter.cancel_error(*self.as_alice(self.submitter.cancel_words([job.id for job in jobs]))) == ""
        self.wait_until_gone(*jobs)

    def wait_until_gone(self, *jobs):
        wait_for(lambda: not any(self.job(job.name) for job in jobs), what=self.lab.unfinished)
