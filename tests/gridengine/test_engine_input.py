"""Cut, garbled and outsize engine output: through each reader to the plan, and through `inspect`."""

import contextlib
import functools
import json
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.errors import GridnapError
from controller.gridengine import registry
from controller.gridengine.commands import EngineCommands
from controller.gridengine.registry import inspect_saved_output, open_engine
from controller.gridengine.sge.commands import Commands as SgeCommands
from controller.model.jobs import Work
from controller.runner.local import Result
from controller.settings.schema import ClusterSettings
from tests.gridengine.saved_output import inspected
from tests.gridengine.test_sge_reading import SCENARIOS, SavedCommands
from tests.support import FIXTURES

SEPARATOR = b"|SEP|"
_NODE = "NodeName=n{} CPUAlloc={} CPUTot=2 CPULoad=0.50 RealMemory=100 AllocMem={} State={} Partitions=main {}\n"
SLURM_NODES = [
    (2, 0, "ALLOCATED", ""),
    (0, 10, "IDLE", ""),  # its job is suspended
    (0, 0, "IDLE+COMPLETING", ""),
    (0, 0, "IDLE+DRAIN", "Reason=fan [root@1798199000] Comment=gridnap broke it"),
    (0, 0, "DOWN", "Reason=Not responding since the flood [root@1798199000]"),
    (0, 0, "IDLE+POWERED_DOWN", "Comment=gridnap"),
    (0, 0, "IDLE", ""),
]
SLURM_JOBS = [
    "1|N/A|RUNNING|main|n1|(null)|1798199700|1798199600|alice|(null)|1|1|2|5:00|None|first|",
    "2|3-9:2%4|PENDING|main||n[6-7]|1798200000|1798199600|bob|afterok:1(unfulfilled)|1|1|4|1-00:00:00|Resources|array|",
    "3|N/A|SUSPENDED|main|n2|(null)|1798199700|1798199600|alice|(null)|1|1|2|UNLIMITED|None|last|",
]


def slurm_answer(program, *arguments):
    if program == "squeue":
        return program, "".join(f"{row}\n" for row in SLURM_JOBS).encode().replace(b"|", SEPARATOR)
    if arguments[-2] == "node":
        return "nodes", slurm_answer(program, "show", "nodes")[1]
    return arguments[-1], {
        "config": "SlurmctldHost[0] = n7\nSuspendExcNodes = n[8-9]\nSuspendTime = 31536000 sec\nSlurmdPort = 6818\n"
        "SuspendProgram = /bin/true\nResumeProgram = /bin/true\n",
        "partitions": "PartitionName=main Default=YES ResumeTimeout=GLOBAL SuspendTime=GLOBAL\n",
        "nodes": "".join(_NODE.format(number, *node) for number, node in enumerate(SLURM_NODES, start=1)),
        "reservations": "ReservationName=course StartTime=1798200000 EndTime=1798203600 Nodes=n[6-7] Flags=\n",
    }[arguments[-1]].encode()


def oar_answer(scenario, program, *arguments, major_version=2):
    folder = FIXTURES / "oar" / scenario
    if "-V" in arguments or program == "oaradmissionrules":
        return program, f"OAR version : {major_version}.5.9\ndrain='NO'\n".encode()
    if "-g" in arguments:
        return "gantt", (folder / "gantt.json").read_bytes()
    if program == "oarstat":
        return "jobs", (folder / "oarstat-full.json").read_bytes()
    resources = json.loads((folder / "oarnodes.json").read_text())
    if "--sql" in arguments:
        return "selected", json.dumps({key: entry for key, entry in resources.items() if "jobs" in entry}).encode()
    return "resources", json.dumps([entry | {"jobs": None} for entry in resources.values()], indent=1).encode()


def oar_launching_answer(program, *arguments):
    """The Gantt omits such a job."""
    name, content = oar_answer("besteffort-running", program, *arguments)
    if name == "gantt":
        content = json.dumps(json.loads(content) | {"jobs": {}}).encode()
    return name, content.replace(b'"Running"', b'"Launching"')


def oar_3_answer(program, *arguments):
    name, content = oar_answer("running-waiting", program, *arguments, major_version=3)
    for old, new in ((b"Job_Id", b"id"), (b'"queue"', b'"queue_name"'), (b"owner", b"user"), (b"onTime", b"on_time")):
        content = content.replace(old, new)
    return name, content


def sge_answer(scenario, program, *arguments):
    name = arguments[0] if program == "qconf" else program + "".join({"-j", "-ar"}.intersection(arguments))
    return name, SavedCommands(scenario).run(program, *arguments).stdout


CLUSTERS = {
    "slurm": slurm_answer,
    "oar/launching": oar_launching_answer,
    "oar/3": oar_3_answer,
    **{f"oar/{path.name}": functools.partial(oar_answer, path.name) for path in sorted((FIXTURES / "oar").iterdir())},
    **{f"sge/{scenario}": functools.partial(sge_answer, scenario) for scenario in SCENARIOS},
}


def read(cluster, edit=lambda name, content: content):
    """The snapshot, and its matcher. Each command exits with 0, whatever the edit has done to its output."""

    def run(_, program, *arguments, timeout_s=None):
        content = edit(*CLUSTERS[cluster](program, *arguments))
        if arguments[-2:-1] == ("node",):
            content = b"".join(re.findall(rb"(?m)^NodeName=%b .*\n" % re.escape(arguments[-1].encode()), content))
        if program == "squeue":
            content = content.replace(SEPARATOR, re.search(r"\|\w+\|", " ".join(arguments))[0].encode())
        return Result(0, content, b"")

    settings = ClusterSettings.model_construct(engine=cluster.partition("/")[0], environment={}, nodes=())
    with mock.patch.multiple(EngineCommands, run=run, shell=lambda *_: Result(2, b"", b"")):
        engine = open_engine(settings, None)
        snapshot = engine.read()
    return snapshot, engine.matcher(snapshot, {})


@functools.cache
def outputs_of(cluster):
    outputs = {}
    read(cluster, outputs.setdefault)
    return outputs


def read_with(cluster, name, content):
    """None if it is refused."""
    with contextlib.suppress(GridnapError):
        return read(cluster, lambda own, whole: content if own == name else whole)


def plan(snapshot, matcher):
    """Asks all that a step may ask, with every node asleep. Returns the nodes to wake."""
    sleepers = [Candidate(name, Tier.ASLEEP, n.open_queues | n.closed_queues, 1) for name, n in snapshot.nodes.items()]
    needs = [Need(Work(job, job.waiting_tasks), matcher(job)) for job in snapshot.jobs if job.waiting_tasks]
    for need in needs:
        need.demand.refusal()
        for booked in need.work.job.booking.starts_epoch_s if need.demand.can_stand_in else ():
            for other in snapshot.nodes:
                need.demand.can_stand_in(booked, other)
    return {candidate.node for candidate in make_plan(needs, sleepers).chosen}


def assert_no_bolder(damaged, whole, what):
    for name in damaged.nodes.keys() & whole.nodes.keys():
        seen, true = damaged.nodes[name], whole.nodes[name]
        assert seen.has_jobs or not true.has_jobs, f"{what}: {name} has lost its job"
        assert seen.responding or not true.responding, f"{what}: {name} is down"
        if not seen.trouble:
            assert seen.open_queues <= true.open_queues, f"{what}: {name} is open"
            assert seen.closed_queues <= true.closed_queues, f"{what}: {name} can be ours"
        assert (seen.mark or set()) <= (true.mark or set()), f"{what}: {name} is ours"
        assert seen.mark is None or true.mark is not None, f"{what}: {name} is marked"
        assert true.suspected or not seen.suspected, f"{what}: {name} may be returned"


TELLING = ["slurm", "oar/running-waiting", "oar/launching", "oar/3", "oar/drained", "sge/queue-disabled"]


@pytest.mark.parametrize("cluster", TELLING)
def test_cut_output_never_shows_a_node_as_idle_down_or_ours(cluster):
    whole, _ = read(cluster)
    for name, content in outputs_of(cluster).items():
        # Text is cut at every byte. A document has a closing mark, so fewer places tell as much.
        step = 1 if cluster == "slurm" else len(content) // 12 + 1
        for length in {*range(0, len(content), step), len(content.rstrip()) - 1} - {-1}:
            if found := read_with(cluster, name, content[:length]):
                assert_no_bolder(found[0], whole, f"{name} cut at {length}")


_STATE_WORD = re.compile(rb'(?:<state>|state" ?: "|State=|(?<=[A-Z])\+|\|SEP\|(?=RUNN|SUSP|PEND))(\w+)')


@pytest.mark.parametrize("cluster", TELLING)
def test_an_unknown_state_never_shows_a_node_as_idle_down_or_ours(cluster):
    whole, noticed = read(cluster)[0], 0
    for name, content in outputs_of(cluster).items():
        for word in _STATE_WORD.finditer(content):
            snapshot, _ = read_with(cluster, name, content[: word.start(1)] + b"unheard" + content[word.end(1) :])
            for node in snapshot.nodes.values():
                true = whole.nodes[node.name]
                assert node.has_jobs or node.trouble or not true.has_jobs
                assert node.responding or not true.responding
                assert node.trouble or (node.open_queues, node.closed_queues) == (true.open_queues, true.closed_queues)
                assert not node.suspected
                noticed += "does not know" in node.trouble
    assert noticed


_ODD_WORDS = ["", "0", "-1", "1e999", "-1e999", "nan", "nan:", "INFINITY", "NaN", "9" * 11, "9" * 30, "9" * 5000, "²"]
_ODD_WORDS += ["null", "true", "[]", "{}", '"x"', "[[]]", '{"a":1}', "1.5", "1-9:0", "9-1", "1-2147483647", "NONE"]
_ODD_WORDS += [
    "n[1-99999999999]",
    "n[",
    "(",
    "!",
    "*",
    "@",
    "@@",
    "$x*",
    "\\",
    "=",
    "\n",
    "\0",
    "\\ud800",
    "&x;",
    "1e-320",
]
_VALUE = re.compile(rb'(?<=>)[^<\n]+(?=<)|(?<=: )(?:\[[^][]*\]|"[^"]*"|\w+)|(?<=[=|])[^\s|"\',]+|(?<= )[\w.:@$-]+')


@st.composite
def damaged(draw, content):
    # Hypothesis's own numbers would keep to the head of the file.
    chance = draw(st.randoms(use_true_random=True))
    for kind in draw(
        st.lists(st.sampled_from(["value"] * 6 + ["bytes", "cut", "line", "twice"]), min_size=1, max_size=3)
    ):
        at, lines = chance.randint(0, len(content)), content.splitlines(keepends=True)
        if kind == "value" and (values := list(_VALUE.finditer(content))):
            # Every value of one field, or just one; a field is told by what stands before it.
            found, odd = chance.choice(values), chance.choice(_ODD_WORDS).encode()
            lead = content[max(0, found.start() - 9) : found.start()]
            alike = [v for v in values if content.endswith(lead, 0, v.start())] if chance.random() < 0.3 else [found]
            for value in reversed(alike):
                content = content[: value.start()] + odd + content[value.end() :]
        elif kind == "bytes":
            content = content[:at] + draw(st.binary(max_size=6)) + content[at + chance.randint(0, 6) :]
        elif kind == "line" and lines:
            line = chance.randrange(len(lines))
            content = b"".join(lines[:line] + lines[line : line + 1] * chance.choice([0, 2]) + lines[line + 1 :])
        else:
            content = content * 2 if kind == "twice" else content[:at]
    return content


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
@given(data=st.data())
def test_any_damage_gives_a_refusal_or_a_snapshot_that_can_be_planned_on(engine, data):
    cluster = data.draw(st.sampled_from([name for name in CLUSTERS if name.startswith(engine)]))
    outputs = outputs_of(cluster)
    name = data.draw(st.sampled_from([name for name in outputs if len(outputs[name]) > 40]))
    if found := read_with(cluster, name, data.draw(damaged(outputs[name]))):
        plan(*found)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("inspect") / "saved"


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
@given(data=st.data())
def test_inspect_shows_or_refuses_any_damaged_file(saved, engine, data):
    path = data.draw(st.sampled_from(saved_files(engine)))
    saved.write_bytes(data.draw(damaged(path.read_bytes())))
    errors = []
    json.dumps(inspect_saved_output([path, saved], errors.append), allow_nan=False)
    assert all(str(error).startswith((f"{saved}: ", f"{path}: ")) and len(str(error)) < 600 for error in errors)


@functools.cache
def saved_files(engine):
    return sorted(path for path in (FIXTURES / engine).glob("*/*") if path.stem not in ("commands", "scenario"))


@pytest.mark.parametrize(
    "name", ["sge/pe-rr/qstat.xml", "sge/idle/se-node3.txt", "oar/array/gantt.json", "slurm/powering-up/nodes.txt"]
)
def test_inspect_reads_a_file_however_it_was_saved(saved, name):
    text, clean = (FIXTURES / name).read_text(), inspected([FIXTURES / name])
    for encoding, line_end in (("utf-8-sig", "\r\n"), ("utf-8", "\r")):
        saved.write_bytes(f"\n{text.rstrip()}".replace("\n", line_end).encode(encoding))
        assert inspected([saved]) == clean
    for encoding in ("utf-16", "utf-16-be"):
        saved.write_bytes(text.encode(encoding))
        with pytest.raises(GridnapError, match="not text in UTF-8"):
            inspected([saved])


_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
OUTSIZE = {
    "entities": (f'<!DOCTYPE qhost [<!ENTITY e0 "x">{_ENTITIES}]><qhost><host name="&e9;"/></qhost>', "DOCTYPE"),
    "deep XML": ("<qhost>" + "<a>" * 100_000 + "</a>" * 100_000 + "</qhost>", "depth"),
    "deep JSON": ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
    "count": (f"NodeName=n1 State=IDLE CPUAlloc=0 CPUTot={'9' * 400}", "CPUTot of n1 should be a whole number"),
    "two of a node": ("".join(_NODE.format(1, 0, 0, state, "") for state in ("MIXED", "IDLE")), "two different"),
}


@pytest.mark.parametrize("kind", OUTSIZE)
def test_past_a_limit_the_refusal_names_it(saved, kind):
    saved.write_text(OUTSIZE[kind][0])
    with pytest.raises(GridnapError, match=OUTSIZE[kind][1]):
        inspected([saved])


def test_inspect_refuses_a_huge_file_unread(saved):
    with saved.open("wb") as file:
        file.truncate(registry.MAX_FILE_BYTES + 1)
    with pytest.raises(GridnapError, match="larger than 1024 MiB"):
        inspected([saved])
    saved.unlink()


@pytest.mark.parametrize("cluster", ["sge/resources", "sge/pe-pending", "sge/array"])
@given(data=st.data())
def test_whatever_one_job_asks_for_the_others_are_read_and_matched(cluster, data):
    listing = outputs_of(cluster)["qstat"]
    asked = rb"<(hard_request|hard_req_queue|requested_pe|tasks|JB_name)\b[^>]*>([^<]*)"
    field = data.draw(st.sampled_from(list(re.finditer(asked, listing))))
    words = st.sampled_from([*_ODD_WORDS, "[" * 3000, "*a" * 900, "(" * 900]) | st.text()
    odd = data.draw(words).replace("&", "&amp;").replace("<", "%lt;").replace(">", "&gt;").encode()
    snapshot, matcher = read_with(cluster, "qstat", listing[: field.start(2)] + odd + listing[field.end(2) :])
    odd_job = re.findall(rb"<JB_job_number>(\d+)", listing[: field.start()])[-1].decode()
    plan(snapshot, matcher)
    assert refusals(snapshot, matcher) | {odd_job: ""} == refusals(*read(cluster)) | {odd_job: ""}


def refusals(snapshot, matcher):
    return {job.id: matcher(job).refusal() for job in snapshot.jobs}


def test_a_job_that_crashes_qstat_j_costs_only_its_details():
    whole = SavedCommands.run

    def run(_, program, *arguments, timeout_s=None):
        if "-j" in arguments and "11" in arguments[-1].split(","):
            return Result(-11, b"", b"")
        return whole(SavedCommands("array"), program, *arguments)

    with mock.patch.multiple(SgeCommands, run=run, shell=lambda *_: Result(1, b"node3\n", b"")):
        snapshot = open_engine(ClusterSettings.model_construct(engine="sge", environment={}, nodes=()), None).read()
    assert (len(snapshot.jobs), len(snapshot.warnings)) == (6, 1)
    assert "job 11 (qstat -j failed" in snapshot.warnings[0]
