"""A reader that spares qmaster sees each change at its next reading, as one that knows nothing does."""

from unittest import mock

import pytest

from controller.gridengine.sge import listing_reader, qstat, reader, spool
from controller.gridengine.sge.commands import Commands
from controller.runner.local import LocalRunner
from controller.settings.schema import ClusterSettings
from tests.lab.sge import SgeLab
from tests.lab.sge_berkeley import BerkeleyLab
from tests.lab.test_admins_orders import THOROUGH
from tests.support import IS_THOROUGH, wait_for

SECRET = "a secret\n</JB_env_list>\n"
SUBMIT = "qsub -b y -o /dev/null -j y"
JOB_CHANGES = [  # of the jobs that `start` submits
    "qalter -a 203101010000 2",
    "qalter -l arch=other 2",
    f"{SUBMIT} -l arch=none true",
    "qrls 3",
    "qhold 3",
    "qalter -R y 2",
    "qalter -q all.q@node1 2",
    "qalter -tc 3 4",
    "qhold 1.4",
    "qrls 1.4",
    "qdel 2",
    "qdel 1.1",
]
CONFIG_CHANGES = [
    "qmod -d all.q@node1",
    "qmod -e all.q@node1",
    "qconf -mattr queue h_rt 999999 all.q",
    "qconf -aattr hostgroup hostlist master @spare",
    "qconf -mattr resource_quota limit slots=98 most/1",
    "qconf -au bob some",
    "qconf -mattr exechost complex_values slots=50 node1",
]


class OnMaster(Commands):
    def __init__(self, lab):
        super().__init__(ClusterSettings.model_construct(environment=lab.environment, nodes=()), None)
        self.calls, runner = [], LocalRunner(self.variables)
        self._runner = mock.Mock(run=lambda words, timeout_s: runner.run([*lab.master.enter(), *words], timeout_s))

    def run(self, program, *arguments, timeout_s=None):
        self.calls.append((program, *arguments))
        return super().run(program, *arguments)


def start(lab):
    lab.add_host_group("@spare", "node1")
    lab.load("-Arqs", "{\nname most\nenabled TRUE\nlimit users * to slots=99\n}")
    lab.qsub("-t 1-5", "sleep 9999")
    lab.qsub(f"-l arch=none -v 'WORD={SECRET}' -ac 'word={SECRET}'", f"echo '{SECRET}'")
    lab.qsub("-l arch=none -h")
    lab.qsub("-l arch=none -t 1-9 -tc 2")
    lab.qsub("-l arch=none -hold_jid 2")


def seen(snapshot):
    config = snapshot.detail.config
    offered = {host: table["complex_values"] for host, table in config.hosts.items()}
    settings = config.queues, config.host_groups, config.quota_sets, config.complexes, config.user_sets, offered
    return {job.id: job for job in snapshot.jobs}, {n.name: n.open_queues for n in snapshot.nodes.values()}, settings


@pytest.mark.parametrize("kind", [SgeLab, pytest.param(BerkeleyLab, marks=THOROUGH)])
def test_each_change_shows_in_the_next_reading(kind, monkeypatch):
    monkeypatch.setattr(listing_reader, "MANY_WAITING_JOBS", 1)
    monkeypatch.setattr(listing_reader, "SCHEDULER_RUN_S", 0)
    monkeypatch.setattr(listing_reader, "WAITING_MAX_AGE_S", 9999)
    monkeypatch.setattr(spool, "SLOW_LOOK_S", 9999)
    monkeypatch.setattr(reader, "DETAILS_MAX_AGE_S", -1)
    with kind.started(node_count=1) as lab:
        start(lab)
        wait_for(lambda: lab.run("qstat -u alice -s r").count(" r ") == 2)
        own = reader.Reader(commands := OnMaster(lab), ())

        def read():
            own.forget_config()
            commands.calls.clear()
            return seen(own.read())

        def is_sparing():
            read()
            listings = [call[-1] for call in commands.calls if call[0] == "qstat"]
            return listings == ["rs"] and sum(call[0] == "qconf" for call in commands.calls) == 2

        def check(change):
            wait_for(is_sparing, what=lambda: commands.calls)
            before = read()
            change()
            # Its effects may go on, and version 9 shows them a moment late.
            wait_for(lambda: seen(reader.Reader(commands, ()).read()) != before)
            assert read() != before
            wait_for(lambda: read() == seen(reader.Reader(commands, ()).read()))

        assert b"secret" in lab.run("qstat -xml -j 2").encode()
        assert b"secret" not in commands.output("qstat", "-xml", "-j", "2")
        for line in JOB_CHANGES if IS_THOROUGH else JOB_CHANGES[:1]:
            check(lambda line=line: lab.run(line, "alice"))
        for line in CONFIG_CHANGES if IS_THOROUGH else ():
            check(lambda line=line: lab.run(line))
        check(lambda: lab.add_complexes("licence licence INT <= YES YES 0 0"))
        with mock.patch.object(qstat, "_job_or_stub", side_effect=AssertionError("this job is not read by pattern")):
            reader.Reader(commands, ()).read()
