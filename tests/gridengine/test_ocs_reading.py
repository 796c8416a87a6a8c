"""The Grid Engine reader and matcher, on saved output of Open Cluster Scheduler."""

import dataclasses
import re

import pytest

from controller.errors import GridnapError, NoAnswerError
from controller.gridengine.sge import binding, scopes, switch
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qconf import parse_complexes
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.reader import Reader
from controller.gridengine.sge.values import ranges
from controller.runner.local import Result
from tests.gridengine.saved_output import inspected
from tests.gridengine.test_sge_reading import places
from tests.support import FIXTURES

OCS = FIXTURES / "ocs"
JOBS = {
    options: job for job, options in re.findall(r"(\d+): qsub (?:-l h_rt=600 )?(.*)", (OCS / "jobs.txt").read_text())
}
SCOPED_JOB = next(iter(JOBS.values()))
# The real scheduler started each on these nodes, and none of those that have none.
PLACES = {
    "-l card=2": "2",
    "-l card=3": "",  # the running job's master task has three of node3's four
    "-l lic=2": "",  # and its two slave tasks have two of the three licences
    "-bamount 5 -bunit C": "3",
    "-bamount 2 -bunit S -l h=node4": "",  # a core of one socket is bound
    "-bamount 3 -l h=node4": "4",
    "-bamount 1 -bunit E": "",
    "-bamount 3 -bunit T -pe fill 5": "",
    "-pe fill 3 -par 1": "234",
    "-pe fill 3 -par 2": "",
    "-pe fill 4 -scope master -l level=5 -par 1 -scope slave -q *@node3": "",
    "-pe fill 2 -scope master -q *@node2 -par 1 -scope slave -l h=node3": "",
    "-pe fill 2 -scope slave -l rack=r9": "",
    "-pe rr 2 -bamount 1": "23",
}


class SavedCommands(Commands):
    def __init__(self, edit=lambda name, content: content):
        self.edit, self.names = edit, []

    def shell(self, script, *arguments):
        return Result(1, b"", b"")

    def run(self, program, *arguments, timeout_s=None):
        name = program + "".join(flag for flag in ("-j", "-ar") if flag in arguments) + ".xml"
        name = f"qconf{arguments[0]}.txt" if program == "qconf" else name
        name = "qhost-topology.txt" if "m_topology" in arguments else name
        self.names.append(name)
        return Result(0, self.edit(name, (OCS / name).read_bytes()), b"")


def read(edit=lambda name, content: content):
    return Reader(SavedCommands(edit), ()).read()


def places_by_options(snapshot):
    found = places(snapshot)
    return {options: found[int(JOBS[options])] for options in PLACES}


def test_jobs_get_the_nodes_that_the_scheduler_gave_them():
    snapshot = read()
    assert places_by_options(snapshot) == PLACES
    assert snapshot.warnings == ()
    assert [reservation.nodes for reservation in snapshot.reservations] == [{"node2"}]
    assert all(job.submitted_epoch_s or job.started_epoch_s for job in snapshot.jobs)
    assert [name for name, node in snapshot.nodes.items() if node.has_jobs] == ["node1", "node3", "node4"]


@pytest.mark.parametrize("consumable", ["JOB", "HOST"])
def test_a_running_job_keeps_what_it_takes_once(consumable):
    def edit(name, content):
        return re.sub(rb"(?m)^(card .* YES +)YES", rb"\1" + consumable.encode(), content)

    snapshot = read(edit)
    assert snapshot.detail.config.complexes["card"].consumable == consumable
    assert places_by_options(snapshot) == PLACES


def test_fields_of_a_later_release_change_nothing():
    def edit(name, content):
        if name == "qconf-sc.txt":
            return content.replace(b"\n", b" later\n")
        if name.startswith("qconf"):
            return re.sub(rb"(?m)^(user_lists|hostlist|load_formula) .*\n", rb"\g<0>later_field a=1,b\n", content)
        content = content.replace(b"bamount=", b"blater=9,bamount=")
        ends = rb"</(JB_owner|slots_total|JRS_scope|JG_qname|state|hostvalue|queue_instance|slots)>"
        return re.sub(ends, rb"\g<0><later>7</later>", content)

    assert places_by_options(read(edit)) == PLACES
    assert read(edit).reservations == read().reservations


def with_request(edit=lambda name, content: content, **changes):
    """The cluster with this one waiting job, and no quota in its way."""
    snapshot = read(lambda name, content: b"" if name == "qconf-srqs.txt" else edit(name, content))
    job = next(job for job in snapshot.jobs if job.id == JOBS["-l card=2"])
    changed = dataclasses.replace(job, request=Request("alice", resources=(("h_rt", "600"),), **changes))
    return dataclasses.replace(snapshot, jobs=(changed,))


@pytest.mark.parametrize(
    ("pe", "slots", "asked", "expected"),
    [
        ("fill", 3, {"master_queues": ("*@node2",), "slave_queues": ("*@node3",)}, "23"),
        # A queue that is only for the master task takes no slave on a second host.
        ("fill", 3, {"master_queues": ("*@node[23]",), "slave_queues": ("*@node4",)}, ""),
        ("fill", 2, {"master_resources": (("gpu", "2"),)}, "2"),
        ("fill", 3, {"slave_resources": (("card", "1"),), "queues": ("*@node2", "*@node3")}, "23"),
        ("fill", 2, {"master_resources": (("card", "2"),), "slave_resources": (("card", "1"),)}, "23"),
        ("forks", 2, {"master_resources": (("card", "2"),), "slave_resources": (("card", "1"),)}, "2"),
        ("extra", 2, {"master_resources": (("gpu", "1"),), "slave_resources": (("gpu", "1"),)}, "24"),
        # Without a -q for the master task, the scheduler puts slaves into any queue of its host.
        ("fill", 4, {"slave_queues": ("vip.q",)}, "3"),
        ("rr", 2, {"binding": "bamount=4,btype=host", "queues": ("*@node3",)}, "3"),
        # The roomiest host must be left to the slave tasks.
        ("fill", 5, {"master_allocation_rule": "1", "slave_allocation_rule": "4"}, "34"),
    ],
)
def test_master_and_slave_tasks_each_get_what_they_ask_for(pe, slots, asked, expected):
    [found] = places(with_request(pe=pe, pe_slots=ranges(str(slots)), **asked)).values()
    assert found == expected


def test_why_tells_which_tasks_have_no_place():
    snapshot = with_request(pe="forks", pe_slots=ranges("9"), master_resources=(("gpu", "1"),), slave_queues=("x.q",))
    assert SgeMatcher(snapshot.detail, {})(snapshot.jobs[0]).refusal().startswith("no queue instance suits its slave")


@pytest.mark.parametrize(
    ("rule", "master_rule", "slave_rule", "slots", "expected"),
    [
        ("2", "", "", "3-9", [(4, 2, 0)]),
        ("$fill_up", "1", "4", "2-99", [(5, 4, 1)]),
        ("$fill_up", "3", "", "1-99", [(3, 3, 0)]),
        ("$fill_up", "", "2", "4-9", [(5, 2, 1), (5, 5, 0)]),
        ("$pe_slots", "1", "", "6", [(6, 5, 1)]),
        ("$fill_up", "$round_robin", "", "6", [(6, None, 1)]),
        ("2", "3", "", "6", []),
    ],
)
def test_allocation_rules_for_each_scope(rule, master_rule, slave_rule, slots, expected):
    request = Request("", pe_slots=ranges(slots), master_allocation_rule=master_rule, slave_allocation_rule=slave_rule)
    assert [spread[:3] for spread in scopes.spreads(request, {"allocation_rule": rule}, binds_slots=False)] == expected


@pytest.mark.parametrize(
    ("topology", "unit", "core_kind", "total", "free"),
    [
        ("ScCSCC", "T", "C", 4, 3),
        ("ScCSCC", "S", "C", 2, 1),
        ("SCtTCTT", "C", "C", 2, 1),
        ("SCTTCTTEe", "T", "C", 4, 4),
        ("SCTTCTTEe", "C", "E", 2, 1),
        ("NSXYcYCXYCYC", "X", "C", 2, 1),
    ],
)
def test_free_units_of_a_topology(topology, unit, core_kind, total, free):
    assert binding.pool(topology, unit, core_kind)[1:] == (total, free)


@pytest.mark.parametrize(
    ("params", "asked", "has_topologies", "expected"),
    [
        ("enabled=true", "bamount=6", True, "3"),
        ("enabled=true,filter=first_core", "bamount=6", True, ""),
        ("enabled=false", "bamount=7", True, "4"),
        ("on_any_host=true", "bamount=7", False, "4"),
        ("on_any_host=false", "bamount=1", False, ""),
        ("enabled=true", "bamount=2,bfilter=SCCScC", True, "4"),
        ("enabled=true", "bamount=3,bfilter=(N(S(C(T))(C(T)))(S(c(t))(C(T))))", True, ""),
        ("enabled=true", "set linear:99", True, "4"),  # as older versions show what they do not schedule by
    ],
)
def test_the_clusters_binding_params_and_a_jobs_filter(params, asked, has_topologies, expected):
    def edit(name, content):
        content = content if has_topologies else content.replace(b"m_topology", b"other")
        return re.sub(rb"binding_params .*", f"binding_params {params}".encode(), content)

    [found] = places(with_request(edit, binding=asked, queues=("all.q",))).values()
    assert found == expected


def test_a_job_that_has_started_is_asked_for_its_master_task_and_cores_are_read_only_for_bound_jobs():
    has_started = False

    def edit(name, content):
        content = re.sub(rb"<binding>.*</binding>", b"", content)
        return content if has_started else content.replace(b"JAT_granted_destin", b"JAT_other")

    commands = SavedCommands(edit)
    reader = Reader(commands, ())
    assert places_by_options(reader.read())["-l card=3"] == "3"
    has_started = True
    assert places_by_options(reader.read())["-l card=3"] == ""
    commands.names.clear()
    reader.read()
    assert commands.names == ["qstat.xml", "qhost.xml", "qrstat.xml", "qrstat-ar.xml"]


@pytest.mark.parametrize(("file_name", "error"), [("qstat.xml", GridnapError), ("qstat-j.xml", NoAnswerError)])
def test_a_master_that_does_not_answer_fails_the_reading(file_name, error):
    said = b"<communication_error><AN_text>unable to contact qmaster</AN_text></communication_error>"
    with pytest.raises(error, match="did not answer" if error is GridnapError else "qstat -j"):
        read(lambda name, content: said if name == file_name else content)


def test_inspect_shows_scopes_rules_and_binding():
    lines = {job["id"]: job["summary"] for job in inspected([OCS / "qstat.xml", OCS / "qstat-j.xml"])["jobs"]}
    assert "-scope master -l card=3 -q all.q@node3 -par 1 -scope slave -l lic=1 -q all.q@node1" in lines[SCOPED_JOB]
    assert "binding bamount=5," in lines[JOBS["-bamount 5 -bunit C"]]


@pytest.mark.parametrize(
    ("headings", "of_slots", "expected"),
    [
        ("", "", ""),
        (" aapre", " YES", " YES"),
        (" aapre affinity do_report is_static", " YES 1.500000 NO NO", " YES 0 NO NO"),
    ],
)
def test_our_complex_has_as_many_columns_as_the_engines_own(headings, of_slots, expected):
    shown = f"#name shortcut type relop requestable consumable default urgency{headings}\n"
    shown += f"slots s INT <= YES YES 1 1000{of_slots}\n"
    row = switch.with_all_columns(switch.DEFINITION, shown)
    assert row == switch.DEFINITION + expected
    assert switch.is_as_defined(parse_complexes(row)["gridnap_open"], switch.DEFINITION)
