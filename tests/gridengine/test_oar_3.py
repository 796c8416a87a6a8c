"""Saved output of OAR 3.0.2, read from its database and by its commands."""

import json
from unittest import mock

import pytest

from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands
from controller.gridengine.oar import database
from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.config import Configuration
from controller.gridengine.protocol import WHOLE_NODE
from controller.gridengine.registry import open_engine, open_submitter
from controller.gridengine.resume_program import reserved_sleepers, resume_program_of, undrained_sleepers
from controller.model.launching import Shape
from controller.runner.local import Result
from controller.settings.pools import PoolSettings
from controller.settings.schema import ClusterSettings
from tests.gridengine.saved_output import inspected
from tests.lab.bmc import write_script
from tests.support import FIXTURES

SAVED = FIXTURES / "oar3"
SAID = json.loads((SAVED / "said.json").read_text())
ANSWER = (SAVED / "psql.out").read_bytes()


def cluster(**keys):
    return ClusterSettings.model_construct(**{"engine": "oar", "environment": {}, "nodes": (), **keys})


def said(name):
    return Result(SAID[name]["status"], SAID[name]["stdout"].encode(), SAID[name]["stderr"].encode())


def by_commands(_, program, *arguments, timeout_s=None):
    if "-V" in arguments:
        return Result(0, b"OAR version : 3.0.2\n", b"")
    marks = {"j.reservation": "reserved", "gantt": "planned", "assigned": "assigned", "-f": "oarstat-full"}
    name = next((name for mark, name in marks.items() if mark in arguments[-1]), "oarnodes")
    return Result(0, (SAVED / f"{name}.json").read_bytes(), b"")


def read(answer=ANSWER, **keys):
    """With no answer, psql is missing."""

    def shell(_, script, *arguments):
        if "psql" not in script:
            return Result(1, b"master\n", b"")
        return Result(0, answer, b"") if answer else Result(127, b"", b"psql: not found")

    with mock.patch.multiple(EngineCommands, run=by_commands, shell=shell):
        engine = open_engine(cluster(**keys), None)
        snapshot = engine.read()
        return engine, snapshot, engine.check(snapshot, {}, dry_run=False)


def plans(snapshot):
    return {job.id: " ".join(job.booking.starts_epoch_s) for job in snapshot.jobs if job.booking}


def test_the_database_gives_each_jobs_nodes_size_and_kind():
    engine, snapshot, findings = read()
    assert (plans(snapshot), findings) == ({"2": "node2", "6": "node3"}, [])
    first, second, dependent, _, held, reserved = snapshot.jobs
    assert (first.name, first.tasks[0].nodes, first.slots, first.limit_s) == ("first", ("node1",), 2, 3600)
    assert (second.limit_s, dependent.depends_on, held.waiting_tasks, reserved.booking.is_fixed) == (
        600,
        ("1",),
        0,
        True,
    )
    assert not engine.matcher(snapshot, {})(second).can_stand_in("node2", "node3")  # it asks for {mem=32}
    assert plans(read(wake_for_best_effort=True)[1])["4"] == "node3"


@pytest.mark.parametrize("answer", [ANSWER, b"", ANSWER[:-20], ANSWER.partition(b"\0")[0]], ids=len)
def test_nodes_are_seen_alike_with_and_without_the_database(answer):
    _, snapshot, findings = read(answer)
    assert [(node.slots_used, node.disabled) for node in snapshot.nodes.values()] == [
        *[(2, ""), (0, ""), (0, "")],
        (0, "an admin has drained it"),
    ]
    assert (undrained_sleepers(snapshot), reserved_sleepers(snapshot)) == ({"node2", "node3"}, {"node3"})
    assert (snapshot.jobs[0].slots, snapshot.jobs[1].limit_s) == (2, 600 if answer == ANSWER else None)
    assert not resume_program_of(snapshot).is_nudge
    if answer != ANSWER:
        assert [reservation.nodes for reservation in snapshot.reservations] == [{"node2"}]
        assert ["database cannot be read" in finding.problem for finding in findings] == [True]


def test_fields_of_a_later_release_change_nothing():
    later = ANSWER.replace(b'"drain":', b'"drain_reason":"YES","power":{"state":"Dead"},"drain":')
    assert later != ANSWER
    assert read(later)[1].nodes == read()[1].nodes


def test_inspect_reads_what_its_commands_print():
    found = inspected([SAVED / f"{name}.json" for name in ("oarnodes", "oarnodes-state", "oarstat-full")])
    assert sorted(node["name"] for node in found["nodes"] if node["engine_states"] == ["Absent"]) == ["node2", "node3"]
    assert len(inspected([SAVED / "oarnodes-state.json"])["nodes"]) == 4
    assert [job["state"] for job in found["jobs"]] == ["running", *["waiting"] * 3, "held", "waiting"]


@pytest.mark.parametrize(
    ("result", "is_changed"),
    [
        (said("changed"), True),
        (said("state"), True),
        (said("nothing"), False),
        (Result(0, b"", b"#WARNING: in a later release's words\n"), False),
    ],
)
def test_only_its_word_on_what_it_has_done_shows_a_change(result, is_changed):
    with mock.patch.object(EngineCommands, "run", return_value=result):
        assert Commands(cluster(), None).change("true", "-p", "x=1") == is_changed


def test_a_drain_that_came_before_our_close_is_the_admins():
    engine = read()[0]
    with mock.patch.object(EngineCommands, "run", return_value=said("nothing")) as run:
        assert engine.drain("node1", WHOLE_NODE) == WHOLE_NODE
    assert run.call_count == 1


def test_a_traceback_is_told_by_its_cause():
    with mock.patch.object(EngineCommands, "run", return_value=said("error")), pytest.raises(GridnapError) as raised:
        Commands(cluster(), None).change("missing = 1", "-p", "x=1")
    assert 'column "missing" does not exist' in str(raised.value)


def test_work_is_submitted_and_cancelled_in_its_words():
    submitter = open_submitter(cluster(), None)
    words = submitter.submit_words(read()[1], PoolSettings(), Shape(), "gn")
    assert ("-n" in words, words[words.index("--name") + 1]) == (False, "gn")
    assert submitter.job_id(SAID["submitted"]["stdout"]) == "1"
    gone = SAID["cancelled"]
    assert (gone["status"] != 0, submitter.cancel_error(gone["status"], gone["stdout"] + gone["stderr"])) == (True, "")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({}, None),
        ({"SCHEDULER_NODE_MANAGER_SLEEP_CMD": "/sbin/halt"}, None),  # it is never run
        ({"ENERGY_SAVING_INTERNAL": "yes"}, "Greta"),
        ({"ENERGY_SAVING_MODE": "metascheduler_decision_making", "SCHEDULER_NODE_MANAGER_SLEEP_CMD": "true"}, "fails"),
    ],
)
def test_the_settings_under_which_nothing_sleeps(values, words):
    problems = [danger.problem for danger in Configuration(3, values=values).dangers()]
    assert [words in problem for problem in problems] == ([True] if words else [])


def test_psql_gets_the_login_of_oar_conf_by_its_environment_alone(tmp_path):
    (tmp_path / "oar.conf").write_text(
        'DB_HOSTNAME="old"\n DB_HOSTNAME = \'db\' # moved\r\nDB_PORT=5433\n#DB_BASE_NAME="other"\nDB_BASE_NAME="oar"\n'
        'DB_BASE_LOGIN="oar"\r\nDB_BASE_LOGIN_RO="ro"\nDB_BASE_PASSWD="a $HOME=b"\nDB_BASE_PASSWD_RO="x"'
    )
    write_script(tmp_path / "psql", 'echo "$PGHOST|$PGPORT|$PGDATABASE|$PGUSER|$PGPASSWORD"; echo "$@"')
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "OARCONFFILE": str(tmp_path / "oar.conf")}
    login, _, words = database.query_database(Commands(cluster(environment=environment), None)).partition(b"\n")
    assert (login, b"$HOME" in words) == (b"db|5433|oar|oar|a $HOME=b", False)
