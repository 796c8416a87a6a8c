"""One record that cannot be read costs only itself, and never makes a node look empty."""

import json
import re
import time
from unittest import mock

import pytest

from controller.errors import GridnapError
from controller.gridengine.sge import qconf, reader
from controller.gridengine.sge.qrstat import parse_reservations
from controller.gridengine.slurm import output
from controller.model.jobs import JobState
from controller.runner.local import Result
from tests.gridengine.saved_output import inspected
from tests.gridengine.test_engine_input import outputs_of, plan, read
from tests.gridengine.test_sge_reading import SavedCommands
from tests.support import FIXTURES

BUSY, RESERVED, OAR = "sge/serial", "sge/advance-reservation", "oar/running-waiting"


def spoilt(cluster, name, pattern, replacement):
    """Read with the first match in one output replaced."""
    content, count = re.subn(pattern, replacement, outputs_of(cluster)[name], count=1, flags=re.DOTALL)
    assert count
    return read(cluster, lambda own, whole: content if own == name else whole)


def told(snapshot):
    return "\n".join(snapshot.warnings)


def busy(snapshot):
    return {name for name, node in snapshot.nodes.items() if node.has_jobs}


def ids(snapshot):
    return {job.id for job in snapshot.jobs}


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(rb"<slots>\d+", b"<slots>many"), (rb"<JB_name>", b"<JB_name>a&b<"), (rb"<state>r</state>", b"<a b>r</a b>")],
)
def test_an_unreadable_running_job_keeps_its_host_busy_and_its_slots_taken(pattern, replacement):
    whole, (snapshot, matcher) = read(BUSY)[0], spoilt(BUSY, "qstat", pattern, replacement)
    [job] = [job for job in snapshot.jobs if job.count(JobState.UNKNOWN)]
    [host] = job.tasks[0].nodes
    assert re.fullmatch(rf"cannot read job {job.id} \(.*\); {host} counts as busy", told(snapshot))
    assert (snapshot.nodes, ids(snapshot), snapshot.brake) == (whole.nodes, ids(whole), "")
    assert plan(snapshot, matcher) == plan(*read(BUSY))


@pytest.mark.parametrize("damage", [b"<JB_job_number>x", b"<JB_job_number>&"])
def test_an_unreadable_waiting_job_stops_no_other_wake_and_no_sleep(damage):
    cluster = "sge/resources-pending"
    snapshot, matcher = spoilt(cluster, "qstat", rb'(state="pending">\s*)<JB_job_number>', rb"\1" + damage)
    assert re.fullmatch(r"cannot read job \? \(.*\); it wakes nothing", told(snapshot))
    assert (len(ids(read(cluster)[0]) - ids(snapshot)), snapshot.brake) == (1, "")
    assert plan(snapshot, matcher)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("qstat", rb"(all.q@node1</name>.*?<slots_used>)\d+", rb"\1some"),
        ("qstat", rb"(all.q@node1</name>)", rb"\1<a b>"),
        ("qhost", rb"(<host name='node1'>)", rb"\1&"),
        ("-se", rb"(hostname node1\ncomplex_values )", rb"\1slots=many,"),
    ],
)
def test_an_unreadable_host_is_left_out_and_its_jobs_stay_listed(name, pattern, replacement):
    whole, (snapshot, matcher) = read(BUSY)[0], spoilt(BUSY, name, pattern, replacement)
    assert re.fullmatch(r"cannot read node node1 \(.*\); it is left alone.*", told(snapshot))
    assert snapshot.nodes == {name: node for name, node in whole.nodes.items() if name != "node1"}
    assert (snapshot.jobs, snapshot.brake) == (whole.jobs, "")
    assert "node1" not in plan(snapshot, matcher)


@pytest.mark.parametrize(
    ("cluster", "name", "pattern", "replacement", "record"),
    [
        (BUSY, "qstat", rb"<name>all.q@node1", b"<name>all.q", "queue instance all.q"),
        (BUSY, "qhost", rb"<host name='node1'>", b"<host name='no'de1'>", "a host in qhost"),
        (RESERVED, "qrstat", rb"<id>\d+", b"<id>x", "reservation ?"),
        (RESERVED, "qrstat-ar", rb"<id>\d+", b"<id>x", "reservation 1"),
        (RESERVED, "qrstat-ar", rb'queue_instance="[^"]*', b'queue_instance="', "reservation 1"),
        (RESERVED, "qrstat-ar", rb"queue_instance=", b"place=", "reservation 1"),
        (RESERVED, "qrstat-ar", rb"<granted_slots_list>.*?</granted_slots_list>", b"", "reservation 1"),
        ("slurm", "squeue", rb"\|n2\|", b"|n[1-99999999999]|", "job 3"),
        ("slurm", "reservations", rb"Nodes=\S+", b"Nodes=n[", "reservation course"),
        ("slurm", "reservations", rb"Flags=", b"Features=a Flags=MAINT Flags=", "reservation course"),
        (OAR, "gantt", rb'("resources" : \[.*?)"network_address"', rb'\1"place"', "resource 1"),
    ],
)
def test_nothing_sleeps_while_the_nodes_of_a_record_cannot_be_told(cluster, name, pattern, replacement, record):
    snapshot, matcher = spoilt(cluster, name, pattern, replacement)
    assert snapshot.brake == f"{record} may occupy any node, so nothing sleeps"
    assert f"cannot read {record} (" in told(snapshot)
    whole = read(cluster)[0]
    assert [(j.id, j.waiting_tasks, j.booking and j.booking.starts_epoch_s) for j in snapshot.jobs] == [
        (j.id, j.waiting_tasks, j.booking and j.booking.starts_epoch_s) for j in whole.jobs
    ]
    plan(snapshot, matcher)


@pytest.mark.parametrize(
    ("cluster", "name", "pattern"),
    [(RESERVED, "qrstat-ar", rb"(<start_time>)[^<]*"), ("slurm", "reservations", rb"(StartTime=)\d+")],
)
def test_a_reservation_with_no_readable_start_counts_as_begun(cluster, name, pattern):
    snapshot, whole = spoilt(cluster, name, pattern, rb"\1soon")[0], read(cluster)[0]
    assert snapshot.reservations[0].nodes == whole.reservations[0].nodes
    assert snapshot.reservations[0].start_epoch_s == pytest.approx(time.time(), abs=600)
    assert ("kept awake" in told(snapshot), snapshot.brake) == (True, "")


def test_a_cut_qrstat_fails_at_every_byte():
    whole = outputs_of(RESERVED)["qrstat-ar"].rstrip()
    for length in range(len(whole)):
        with pytest.raises(GridnapError):
            parse_reservations(whole[:length])


def test_the_reservations_of_open_cluster_scheduler_have_their_hosts():
    [found] = parse_reservations(
        b"<qrstat><ar_summary><id>7</id><name>a<b</name><start_time>2027-01-01T10:00:00.000000</start_time>"
        b"<end_time>2027-01-01T12:00:00.000000</end_time><exec_queue_list>\n"
        b"<exec_queue><queue_instance>all.q@n1</queue_instance><slots>2</slots></exec_queue></exec_queue_list>"
        b"<master hard queue_list>all.q</master hard queue_list></ar_summary></qrstat>"
    )
    assert (found.id, found.granted) == ("7", (("all.q", "n1", 2),))


class Failing(SavedCommands):
    def __init__(self, scenario, answer):
        super().__init__(scenario)
        self.answer = answer

    def run(self, program, *arguments, timeout_s=None):
        return self.answer(program, *arguments) or super().run(program, *arguments)


def test_a_reservation_that_ends_between_two_commands_is_gone_and_an_absent_qmaster_fails():
    def read_when_shown(*result):
        commands = Failing("advance-reservation", lambda *words: "-ar" in words and Result(*result))
        return reader.Reader(commands, ()).read()

    ended = read_when_shown(1, b"<qrstat><ar_unknown><id>1</id></ar_unknown></qrstat>", b"")
    assert (ended.reservations, ended.warnings, ended.brake) == ((), (), "")
    assert "reservation 1 may occupy" in read_when_shown(-11, b"", b"").brake
    with pytest.raises(GridnapError, match="commlib"):
        read_when_shown(1, b"", b"commlib error")


def test_a_qmaster_that_goes_away_within_the_configuration_fails_the_reading():
    asked = []

    def answer(*words):
        asked.extend(words)
        return "-se" in asked and Result(1, b"", b"commlib error")

    with pytest.raises(GridnapError, match="commlib"):
        reader.Reader(Failing("serial", answer), ()).read()


def test_unreadable_details_are_named_at_every_poll_and_fail_no_others_for_long():
    def answer(*words):
        return "-j" in words and "11" in words[-1].split(",") and Result(-11, b"", b"")

    commands = Failing("array", answer)
    own = reader.Reader(commands, ())
    first = own.read()
    assert own.read().warnings == first.warnings != ()
    with mock.patch.object(reader, "DETAILS_MAX_AGE_S", -1):
        commands.calls.clear()
        assert own.read().warnings == first.warnings
        assert sum("-j" in call for call in commands.calls) == 1
        commands.answer = lambda *_: None
        assert own.read().warnings == ()


@pytest.mark.parametrize(
    ("cluster", "name", "pattern", "replacement", "record"),
    [
        ("sge/resources-pending", "-sc", rb"\ncalendar .*?\n", b"\ncalendar c\n", "complex calendar"),
        ("sge/rqs", "-srqs", rb" to ", b" ", "quota set"),
    ],
)
def test_an_unreadable_setting_of_grid_engine_stops_no_wake(cluster, name, pattern, replacement, record):
    snapshot, matcher = spoilt(cluster, name, pattern, replacement)
    assert f"cannot read {record}" in told(snapshot)
    assert plan(snapshot, matcher) >= plan(*read(cluster))


def test_a_value_that_ends_in_a_backslash_does_not_swallow_the_next_object():
    tables = qconf.parse_tables("name a\nentries x,\\\n   y\\\nname b\nentries z\n", "name")
    assert {name: qconf.words(table["entries"]) for name, table in tables.items()} == {"a": ["x", "y\\"], "b": ["z"]}


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(rb"CPUAlloc=2", b"CPUAlloc=two"), (rb"State=ALLOCATED", b""), (rb"CPULoad", b"Gres=x State=IDLE CPULoad")],
)
def test_an_unreadable_slurm_node_is_left_out(pattern, replacement):
    whole, snapshot = read("slurm")[0], spoilt("slurm", "nodes", pattern, replacement)[0]
    assert snapshot.nodes == {name: node for name, node in whole.nodes.items() if name != "n1"}
    assert (told(snapshot).startswith("cannot read node n1 ("), snapshot.brake) == (True, "")


def test_a_slurm_job_with_no_number_keeps_its_node_busy():
    snapshot = spoilt("slurm", "squeue", rb"\n3\|", b"\nthree|")[0]
    assert [(job.id, job.tasks[0].nodes) for job in snapshot.jobs if job.name == "last"] == [("?", ("n2",))]
    assert ("job three" in told(snapshot), snapshot.brake) == (True, "")


def test_unreadable_exclusions_of_slurm_stop_sleeps_and_not_the_reading():
    assert "SuspendExcNodes" in spoilt("slurm", "config", rb"n\[8-9\]", b"n[8-")[0].brake


@pytest.mark.parametrize(
    ("rest", "reason", "comment"),
    [
        ("Reason=Not responding Comment=x [root@1] Comment=gridnap", "Not responding Comment=x", "gridnap"),
        ("Comment=it had Reason=gridnap: idle", "", "it had Reason=gridnap: idle"),
        ("Reason=fan [root@1]        see Bob Comment=gridnap Parameters=l3cache_as_socket", "fan see Bob", "gridnap"),
    ],
)
def test_a_reason_and_a_comment_are_not_taken_for_each_other(rest, reason, comment):
    [node] = output.parse_nodes(f"NodeName=n1 CPUAlloc=0 CPUTot=2 State=DOWN {rest}\n")
    assert (node.reason, node.comment) == (reason, comment)


def read_oar(**changes):
    """Each change alters the JSON of one output in place."""

    def edit(name, content):
        if name not in changes:
            return content
        changes[name](document := json.loads(content))
        return json.dumps(document).encode()

    return read(OAR, edit)[0]


def test_a_host_with_an_unreadable_oar_resource_is_left_out_whole():
    whole, snapshot = read(OAR)[0], read_oar(gantt=lambda gantt: gantt["resources"][0].update(available_upto=None))
    [lost] = whole.nodes.keys() - snapshot.nodes.keys()
    assert snapshot.nodes == {name: node for name, node in whole.nodes.items() if name != lost}
    assert (told(snapshot).startswith(f"cannot read node {lost} ("), snapshot.brake) == (True, "")


def test_the_nodes_of_unreadable_oar_jobs_are_asked_of_the_database():
    def spoil(jobs):
        for job in jobs.values():
            job.update(assigned_resources="some", resource_id="some")

    whole, snapshot = read(OAR)[0], read_oar(jobs=spoil, gantt=lambda gantt: spoil(gantt["jobs"]))
    assert busy(snapshot) == busy(whole) != set()
    assert ids(snapshot) == ids(whole)
    assert all(f"cannot read job {job} (" in told(snapshot) for job in ids(whole))
    assert snapshot.reservations


def test_the_other_oar_jobs_keep_their_plans():
    snapshot, whole = read_oar(jobs=lambda jobs: jobs[min(jobs)].pop("owner")), read(OAR)[0]
    assert [job.booking for job in snapshot.jobs] == [job.booking for job in whole.jobs]
    assert any(job.booking for job in snapshot.jobs)


@pytest.mark.parametrize(
    ("cluster", "name", "field"),
    [(BUSY, "qstat", b"slots_total"), ("slurm", "nodes", b"State"), (OAR, "gantt", b"drain")],
)
def test_a_reading_with_no_readable_node_fails(cluster, name, field):
    with pytest.raises(GridnapError, match=field.decode()):
        read(cluster, lambda own, content: content.replace(field, b"other") if own == name else content)


def test_inspect_shows_the_rest_and_names_what_it_cannot_read(tmp_path):
    listing = (FIXTURES / "sge/serial/qstat.xml").read_bytes().replace(b"<JB_name>", b"<JB_name>&", 1)
    (tmp_path / "qstat").write_bytes(listing)
    (tmp_path / "squeue").write_text("0|RUNNING|main|1|1|n[1-99999999999]|(null)|0|None")
    found = inspected([tmp_path / "qstat", tmp_path / "squeue"])
    assert len(found["nodes"]) == 3
    outsize, garbled = sorted(item["summary"] for item in found["unreadable"])
    assert "its XML is garbled" in garbled
    assert re.search("job 0 .*more than 100,?000", outsize)
