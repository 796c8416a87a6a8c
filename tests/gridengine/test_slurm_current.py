"""Output of Slurm 25.11, and what later releases may add to it."""

import re
from unittest import mock

import pytest

from controller.cli import nudge
from controller.errors import GridnapError
from controller.gridengine.commands import EngineCommands
from controller.gridengine.registry import open_engine
from controller.gridengine.slurm import fields, output
from controller.gridengine.slurm.node import SLEEP_REASON
from controller.model.snapshot import Standby
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings
from tests.support import FIXTURES

SAVED = FIXTURES / "slurm-25"


class SavedSlurm:
    """The adapter on the saved output. Only slurm.conf is a real file."""

    def __init__(self, folder):
        self.texts = {path.stem: path.read_text() for path in SAVED.iterdir()} | {"components": ""}
        self.file, self.orders = folder / "slurm.conf", []
        self.file.write_text("NodeSet=fast Feature=ssd\n")
        self.engine = open_engine(ClusterSettings.model_construct(engine="slurm", environment={}, nodes=()), None)
        self.set(SLURM_CONF=self.file)

    def set(self, **values):
        for key, value in values.items():
            self.texts["config"] = re.sub(rf"(?m)^{key} .*\n", "", self.texts["config"]) + f"{key} = {value}\n"

    def edit(self, name, old, new):
        assert old in self.texts[name]
        self.texts[name] = self.texts[name].replace(old, new, 1)

    def run(self, program, *arguments, timeout_s=None):
        if program == "squeue" and "HetJobID" in arguments[2]:
            text = self.texts["components"]
        elif program == "squeue":
            rows = self.texts["squeue"].splitlines(keepends=True)
            rows = [row for row in rows if "--nodelist" not in arguments or f"|{arguments[-1]}|" in row]
            text = "".join(rows).replace("|SEP|", re.search(r"\|\w+\|", arguments[2])[0])
        elif "show" not in arguments:
            self.orders.append(" ".join(arguments[:3]))
            text = ""
        elif arguments[-2] == "node":
            text = re.search(rf"(?s)NodeName={arguments[-1]} .*?\n\n", self.texts["nodes"])[0]
        else:
            assert ("--oneliner" in arguments) == (arguments[-1] in ("config", "reservations"))
            text = self.texts[arguments[-1]]
        return Result(0, text.encode(), b"")

    def read(self):
        self.engine._config_read_at = None
        return self.engine.read()

    def protected(self):
        return {name[-1]: node.protected for name, node in self.read().nodes.items() if node.protected}

    def problems(self):
        return " ".join(finding.problem for finding in self.engine.check(self.read(), {}, dry_run=False))


@pytest.fixture
def slurm(tmp_path):
    saved = SavedSlurm(tmp_path)
    with mock.patch.object(EngineCommands, "run", saved.run):
        yield saved


def test_a_whole_reading(slurm):
    snapshot = slurm.read()
    nodes, listed = snapshot.nodes, snapshot.detail.listed
    assert [name for name, node in nodes.items() if node.has_jobs] == ["node1", "node2"]
    assert (nodes["node3"].standby, nodes["node5"].standby) == (Standby.PARKED, Standby.CALLED)
    assert [name for name, node in nodes.items() if node.mark is not None] == ["node3", "node5"]
    assert (listed["node4"].reason, listed["node4"].comment) == ("fan Slot=3", "rack 4 Owner=bob")
    assert slurm.engine.lease.claims() == {"abc": ["node3", "node5"]}
    assert {node.boot_limit_s for node in nodes.values()} == {900}
    assert sorted(job.id for job in snapshot.jobs if job.exceeds_time_limit) == ["6", "7"]
    assert [(own.id, own.nodes) for own in snapshot.reservations] == [("course", {"node6"})]
    assert (snapshot.brake, [node.trouble for node in nodes.values() if node.trouble]) == ("", [])


@pytest.mark.parametrize("added", ["Novel=1", "NovelText=two words", "Novel=", "Novel=(null) Other=a=b"])
@pytest.mark.parametrize(
    ("name", "first_key", "gap"),
    [("nodes", "NodeName", "\n   "), ("nodes-oneliner", "NodeName", " "), ("partitions", "PartitionName", "\n   ")],
)
def test_a_new_field_in_any_place_changes_no_other(name, first_key, gap, added):
    for record in map(str.rstrip, fields.records((SAVED / f"{name}.txt").read_text(), first_key)):
        whole = fields.fields_of(record, first_key)
        within_texts = " Slot=", " Owner=bob"
        places = [at.start() for at in re.finditer(rf"{gap}[A-Z]\w+=", record)]
        for at in [*(at for at in places if not record.startswith(within_texts, at)), len(record)]:
            found = fields.fields_of(f"{record[:at]}{gap}{added}{record[at:]}\n", first_key)
            assert found.pop("Novel", None) is not None or found.pop("NovelText") == "two", record[at:]
            assert {key: value for key, value in found.items() if key != "Other"} == whole, record[at:]


def test_both_forms_agree_but_for_a_comment_that_looks_like_a_field():
    lines, one_line = (output.parse_nodes((SAVED / name).read_text()) for name in ("nodes.txt", "nodes-oneliner.txt"))
    assert [other.comment for own, other in zip(lines, one_line, strict=True) if own != other] == ["rack 4"]


def test_output_that_is_cut_between_the_lines_of_a_node_fails(slurm):
    slurm.texts["nodes"] = slurm.texts["nodes"].partition("   Reason=fan")[0]
    with pytest.raises(GridnapError, match="cut short"):
        slurm.read()


@pytest.mark.parametrize(
    ("version", "excluded", "protected"),
    [
        ("25.11.7", "fast,node[4-5]:1", "1"),
        ("25.11.7", "node2,node[4,6]:1,node1", "12"),
        ("25.11.7", "fast:1,node[2,4]:0", "24"),
        ("25.11.7", "pair,gone", "24"),
        ("25.11.7", "ALL", "1246"),  # the sleepers must still be woken
        ("25.11.7", "every", "1246"),
        ("22.05.8", "node2,node[4,6]:1,node1,fast", "1"),
    ],
)
def test_suspend_exc_nodes(slurm, version, excluded, protected):
    slurm.file.write_text("# NodeSet=gone Nodes=node1\nInclude sets-%c.conf\ninclude more/*.conf\n")
    sets = 'NodeSet=fast Feature=ssd\nnodeset = pair \\\n nodes="node[2,4]" # Nodes=node6\nNodeSet=every Nodes=ALL'
    slurm.file.with_name("sets-lab.conf").write_text(sets)
    slurm.set(SLURM_VERSION=version, SuspendExcNodes=excluded, SuspendExcStates="(null)")
    assert ("".join(slurm.protected()), slurm.read().brake) == (protected, "")


def test_without_slurm_conf_nothing_sleeps_only_if_a_name_is_no_node(slurm):
    slurm.file.unlink()
    assert f"fast is no node, and {slurm.file} cannot be read" in slurm.read().brake
    slurm.set(SuspendExcNodes="node1")
    assert slurm.read().brake == ""


def test_suspend_exc_states_do_not_count_our_own_drain(slurm):
    slurm.set(SuspendExcNodes="(null)")
    slurm.edit("nodes", "fan Slot=3", "gridnap: closed to jobs; see gridnap why")
    assert slurm.protected() == {"6": "its state DYNAMIC_NORM is among Slurm's SuspendExcStates"}


def test_the_suspend_time_of_a_node_or_a_partition(slurm):
    slurm.set(SuspendExcNodes="(null)", SuspendExcStates="(null)")
    slurm.edit("nodes", "AveWatts=0", "AveWatts=0\n   SuspendTime=INFINITE")
    assert (slurm.protected(), slurm.read().brake) == ({"1": "its SuspendTime in Slurm is INFINITE"}, "")
    slurm.edit("nodes", "SuspendTime=INFINITE", "SuspendTime=600")
    assert "the SuspendTime of node1 is 10m, which makes Slurm a second decider" in slurm.read().brake
    slurm.edit("partitions", "   State=UP", "   Topology=tree\n   State=UP")
    slurm.edit("partitions", "SuspendTime=GLOBAL", "SuspendTime=INFINITE")
    assert "".join(slurm.protected()) == "246"


@pytest.mark.parametrize(
    ("version", "parameters", "is_drained"),
    [
        ("25.11.7", "defer", False),
        ("25.11.6", "requeue_on_resume_failure", False),
        ("25.11.7", "defer,requeue_on_resume_failure", True),
        ("26.05.0", "requeue_on_resume_failure", True),
    ],
)
def test_a_failed_node_is_drained_only_if_its_job_survives_that(slurm, version, parameters, is_drained):
    slurm.set(SLURM_VERSION=version, SchedulerParameters=parameters)
    assert ("is lost if its node fails to boot" in slurm.problems()) == (parameters == "defer")
    assert slurm.engine.exclude_from_scheduling("node5", is_final=True) == is_drained
    assert slurm.orders == ["update NodeName=node5 State=DRAIN"] * is_drained


@pytest.mark.parametrize(
    ("state", "first_may_requeue", "orders"),
    [("MIXED", 1, ["DRAIN", "requeue 4"]), ("MIXED", 0, ["DRAIN"]), ("MIXED+POWERING_UP", 0, [])],
)
def test_a_heterogeneous_job_is_moved_whole_or_not_at_all(slurm, state, first_may_requeue, orders):
    slurm.edit("nodes", re.search(r"\w+\+NOT_RESPONDING\+POWERING_UP", slurm.texts["nodes"])[0], state)
    slurm.edit("squeue", "(null)|SEP|0|", "(null)|SEP|1|")
    slurm.texts["components"] = f"4|4|{first_may_requeue}|\n5|4|1|\n6|N/A|1|\n"
    slurm.read()
    slurm.engine.exclude_from_scheduling("node5", is_final=True)
    assert [order.rpartition("=")[2] for order in slurm.orders] == orders


@pytest.mark.parametrize(
    ("state", "reason", "comment", "meant", "is_dropped"),
    [
        ("DOWN+POWERED_DOWN", f"{SLEEP_REASON} : ResumeTimeout reached", "gridnap", "ResumeTimeout reached", True),
        ("DOWN+NOT_RESPONDING", "woken by gridnap : Not responding", "", "Not responding", True),
        ("DOWN", "Node unexpectedly rebooted : Not responding", "", "Node unexpectedly rebooted", True),
        ("DOWN+DRAIN", f"{SLEEP_REASON} : Not responding", "gridnap", SLEEP_REASON, True),
        ("IDLE", f"{SLEEP_REASON} : ResumeTimeout reached", "gridnap", SLEEP_REASON, False),
        ("DOWN", "fan : Not responding", "gridnap", "fan : Not responding", False),
        ("DOWN", f"{SLEEP_REASON} : and me", "gridnap", f"{SLEEP_REASON} : and me", False),
        (
            "DOWN",
            "a : b : ResumeTimeout reached",
            "gridnap keeps the reason: a : b",
            "a : b; put back by gridnap",
            False,
        ),
    ],
)
def test_a_reason_to_which_slurm_has_added_its_own(state, reason, comment, meant, is_dropped):
    [node] = output.parse_nodes(
        f"NodeName=n1 CPUAlloc=0 CPUTot=2 State={state} Reason={reason} [slurm@1] Comment={comment}"
    )
    assert (node.as_meant().reason, node.as_meant().is_dropped()) == (meant, is_dropped)


def test_reboots_that_gridnap_cannot_do_are_named(slurm):
    assert "node5: Slurm waits for its boot, and it is not in gridnap's settings" in slurm.read().warnings[0]
    assert "reboot" not in slurm.problems()
    slurm.set(RebootProgram="/sbin/reboot")
    assert "gridnap leaves node[1-6] alone" in slurm.problems()
    slurm.set(NodeFeaturesPlugins="helpers")
    assert "change a node's features" in slurm.problems()
    slurm.set(ResumeProgram="/usr/local/sbin/resume")
    assert ("features" in slurm.problems(), slurm.read().warnings) == (False, ())


def test_nudge_does_not_take_the_features_of_a_reboot_for_nodes(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with mock.patch.multiple(nudge, nudge_or_wake=mock.DEFAULT, start_logging=mock.DEFAULT) as calls:
        nudge.nudge(["n[1-2]", "nps=4&(a|b)"])
    assert calls["nudge_or_wake"].call_args.args[1] == "n[1-2]"
