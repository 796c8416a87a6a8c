"""What a reading asks of qmaster, and what of the answers reaches the daemon."""

import os
import socket
import time
from unittest import mock

import pytest

from controller.errors import GridnapError
from controller.gridengine.sge import reader
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.job_details import parse_details
from controller.gridengine.sge.lease import SgeLease
from controller.gridengine.sge.spool import Spool
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings
from tests.gridengine.large_sge import LargeCluster
from tests.gridengine.test_sge_reading import SavedCommands
from tests.lab.bmc import write_script
from tests.support import FIXTURES

POLL_S = 10


@pytest.fixture
def shown(tmp_path):
    """Gives what the reader gets of a `qstat -j` that prints this, and ends so."""

    def run(content, ending="exit 0", path=os.environ["PATH"]):
        (tmp_path / "content").write_bytes(content)
        write_script(tmp_path / "qstat", f"/bin/cat {tmp_path}/content; {ending}")
        environment = {"PATH": f"{tmp_path}:{path}"}
        commands = Commands(ClusterSettings.model_construct(environment=environment, nodes=()), None)
        return commands.run("qstat", "-xml", "-j", "1")

    return run


def test_no_detail_is_lost_with_the_unread_fields(shown):
    folders = "ocs", "sge/array", "sge/advance-reservation", "sge/pe-pending", "sge/hold-deferred-eqw", "sge/idle"
    for path in (FIXTURES / folder / "qstat-j.xml" for folder in folders):
        assert parse_details(shown(path.read_bytes()).stdout) == parse_details(path.read_bytes()), path


def test_what_reaches_the_daemon_does_not_depend_on_a_jobs_environment_arguments_or_script(shown):
    plain = large = (FIXTURES / "sge/job-env-control/qstat-j.xml").read_bytes()
    for tag in (b"<VA_value>", b"<ST_name>", b"<JB_script_file>", b"<PN_path>"):
        assert tag in plain
        large = large.replace(tag, tag + b"secret\n%lt;/JB_env_list&gt;\n\xff" * 1000)
    assert shown(large) == shown(plain)
    assert len(shown(plain).stdout) < len(plain) / 4


def test_a_failure_of_qstat_shows_through_the_filter(shown):
    assert shown(b"", "echo refused >&2; exit 1") == Result(1, b"", b"refused\n")
    assert shown(b"", "kill -9 $$").status == 137


def test_a_host_without_awk_gets_the_whole_answer(shown):
    content = (FIXTURES / "sge/array/qstat-j.xml").read_bytes()
    assert shown(content, "exit 3", path="/nonexistent") == Result(3, content, b"")


def test_what_a_poll_runs_can_pass_a_login_shell_that_is_csh():
    """It would end the quotes at a line's end, and take `!` for its history."""
    commands = Commands(ClusterSettings.model_construct(environment={}, nodes=()), None)
    with mock.patch.object(commands, "_runner") as runner, mock.patch.object(commands, "locate", str):
        commands.run("qstat", "-xml", "-j", "1")
        Spool(commands).changed_jobs()
    assert [set("".join(call.args[0])) & set("!\n") for call in runner.run.call_args_list] == [set(), set()]


@pytest.mark.parametrize(
    ("is_master", "method", "changed"), [(True, "classic", {"10002"}), (False, "classic", None), (True, "other", None)]
)
def test_only_a_known_spool_on_this_host_tells_what_has_changed(tmp_path, is_master, method, changed):
    for folder in (common := tmp_path / "default/common", jobs := tmp_path / "jobs/00/0001"):
        folder.mkdir(parents=True)
    (common / "act_qmaster").write_text(f"{socket.gethostname() if is_master else 'elsewhere'}\n")
    (common / "bootstrap").write_text(f"spooling_method {method}\nspooling_params {common};{tmp_path}\n")
    (jobs / "0002").touch()
    environment = {"SGE_ROOT": str(tmp_path), "SGE_CELL": "default"}
    spool = Spool(Commands(ClusterSettings.model_construct(environment=environment, nodes=()), None))
    assert spool.changed_jobs() is None
    (jobs / "0002").rename(jobs / ".0002")
    assert spool.changed_jobs() == changed


class WatchedCluster(LargeCluster):
    """It has a spool, and a clock that each poll moves."""

    def __init__(self, job_count=500):
        super().__init__(4, job_count, busy_share=0.5)
        self.files = {f"00/0000/{number:04}": 0 for number in range(1, job_count + 3)}
        self.objects["-ssconf"] += "schedule_interval 0:0:15\n"
        self.now, self.reader = 1000.0, reader.Reader(self, self.names)
        self.full_listings, self.detailed = 0, []

    def shell(self, script, *arguments):
        if "find" not in script or self.files is None:
            return super().shell(script, *arguments)
        return Result(0, "".join(f"{name} {changed}\n" for name, changed in self.files.items()).encode(), b"")

    def run(self, program, *arguments, timeout_s=None):
        if arguments[-2:] == ("-s", "rs"):
            return Result(0, self.listing.partition(b"</queue_info>")[0] + b"</queue_info></job_info>", b"")
        self.full_listings += arguments[-2:] == ("-s", "a")
        self.detailed += [arguments[-1].split(",")] if "-j" in arguments else []
        return super().run(program, *arguments)

    def poll(self, count=1):
        self.full_listings, self.detailed = 0, []
        with mock.patch.object(time, "monotonic", lambda: self.now):
            for _ in range(count):
                self.now += POLL_S
                snapshot = self.reader.read()
        return snapshot

    def rename_job(self, number):
        self.listing = self.listing.replace(b">job%d<" % number, b">renamed<")


@pytest.fixture
def cluster():
    settled = WatchedCluster()
    settled.poll(3)
    return settled


def names_in(snapshot):
    return {job.name for job in snapshot.jobs}


def test_unchanged_waiting_jobs_are_listed_once_a_minute_and_their_details_never(cluster):
    jobs = cluster.poll(12).jobs
    assert (cluster.full_listings, cluster.detailed) == (2, [])
    assert cluster.poll().jobs == jobs
    assert (cluster.full_listings, len(jobs)) == (0, 502)


def test_a_changed_job_is_read_at_once_and_the_order_until_the_scheduler_has_run(cluster):
    cluster.rename_job(400)
    cluster.files["00/0000/0400"] = 1
    assert "renamed" in names_in(cluster.poll())
    assert cluster.detailed == [["400"]]
    cluster.poll(4)
    assert (cluster.full_listings, cluster.detailed) == (2, [])


def test_queues_and_started_jobs_are_read_at_every_poll(cluster):
    cluster.listing = cluster.listing.replace(b"<state>u</state>", b"<state>du</state>")
    assert cluster.poll().nodes["node00003"].disabled_queues == {"all.q"}
    assert cluster.full_listings == 0
    cluster.rename_job(1)
    assert "renamed" in names_in(cluster.poll())
    assert cluster.full_listings == 1


def test_without_the_spool_every_poll_lists_all_jobs_and_renews_details_in_turn(cluster):
    cluster.files = None
    cluster.poll(3)
    assert cluster.full_listings == 3
    assert [len(jobs) for jobs in cluster.detailed[:2]] == [reader.MAX_RENEWED_DETAILS] * 2
    assert len({job for jobs in cluster.detailed for job in jobs}) == 500


def test_a_change_that_names_no_job_may_be_of_any(cluster):
    cluster.files["log.0000000001"] = 1
    cluster.poll(6)
    assert (cluster.full_listings, sum(map(len, cluster.detailed))) == (3, 500)


def test_a_spool_that_has_missed_a_change_is_not_trusted_again(cluster):
    cluster.rename_job(400)
    assert any("renamed" in names_in(cluster.poll()) for _ in range(6))
    cluster.poll(5)
    assert cluster.full_listings == 5


def test_a_change_between_the_look_at_the_spool_and_the_listing_is_no_miss(cluster):
    cluster.rename_job(400)
    assert any("renamed" in names_in(cluster.poll()) for _ in range(6))
    cluster.files["00/0000/0400"] = 1
    cluster.poll(5)
    assert cluster.full_listings == 3


def test_a_slow_spool_delays_one_poll_and_is_then_left_alone_for_long(cluster):
    def slowly(script, *arguments, shell=cluster.shell):
        cluster.now += 30 * ("find" in script)
        return shell(script, *arguments)

    began = cluster.now
    with mock.patch.object(cluster, "shell", slowly):
        cluster.poll(10)
    assert (cluster.now - began, cluster.full_listings) == (10 * POLL_S + 30, 9)
    cluster.now += 3600
    cluster.poll(4)
    cluster.poll(2)
    assert cluster.full_listings == 0


def test_no_details_are_trusted_for_ever_but_a_changed_job_goes_first(cluster):
    cluster.now += reader.UNCHANGED_DETAILS_MAX_AGE_S
    cluster.files["00/0000/0490"] = 1
    cluster.poll(6)
    assert cluster.detailed[0][0] == "490"
    assert [len(jobs) for jobs in cluster.detailed] == [200, 200, 100]


def test_a_change_outlasts_a_failed_reading(cluster):
    cluster.rename_job(400)
    cluster.files["00/0000/0400"] = 1
    with mock.patch.object(cluster, "run", return_value=Result(1, b"", b"away")), pytest.raises(GridnapError):
        cluster.poll()
    assert "renamed" in names_in(cluster.poll())
    assert cluster.detailed == [["400"]]


def test_details_are_fetched_a_few_jobs_at_a_time():
    (new := WatchedCluster()).poll()
    assert [len(jobs) for jobs in new.detailed] == [200, 200, 102]


class JoinedAnswers(SavedCommands):
    """Like qconf, it answers each question of a call in turn."""

    def _qconf(self, flag):
        return {"-sul": "gridnap.a\n", "-su": "name gridnap.a\nentries node1\n"}.get(flag) or super()._qconf(flag)

    def run(self, program, *arguments, timeout_s=None):
        if program != "qconf":
            return super().run(program, *arguments)
        self.calls.append((program, *arguments))
        flags = dict.fromkeys(word for word in arguments if word.startswith("-"))
        return Result(0, b"".join(self.edit(flag, self._qconf(flag).encode()) for flag in flags), b"")


def test_an_unchanged_configuration_takes_two_calls_and_a_change_shows_at_once():
    own = reader.Reader(commands := JoinedAnswers("idle"), ())

    def read_again():
        own.forget_config()
        commands.calls.clear()
        return own.read().detail.config, sum(call[0] == "qconf" for call in commands.calls)

    first, (second, calls) = read_again()[0], read_again()
    assert (second.queues, second.complexes, calls) == (first.queues, first.complexes, 2)
    commands.edit = lambda flag, text: text.replace(b"node1 node2 node3", b"node1")
    assert read_again()[0].host_groups["@allhosts"]["hostlist"] == "node1"


def test_a_look_at_unchanged_claims_takes_one_call():
    lease = SgeLease(commands := JoinedAnswers("idle"), None)
    lease.claims()
    commands.calls.clear()
    assert (lease.claims(), len(commands.calls)) == ({"a": ["node1"]}, 1)
    commands.edit = lambda flag, text: text.replace(b"node1", b"node2")
    assert lease.claims() == {"a": ["node2"]}
