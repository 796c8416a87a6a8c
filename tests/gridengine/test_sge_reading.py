"""The Grid Engine reader and matcher, on saved output."""

import os
import random
import re
from pathlib import Path

import pytest

from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.dispatch.core.tree import DispatchTree
from controller.errors import GridnapError
from controller.gridengine.parsing import epoch_s
from controller.gridengine.sge import values
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qstat import parse_listing
from controller.gridengine.sge.reader import Reader
from controller.model.jobs import JobState, Work
from controller.names import HostIndex
from controller.runner.local import Result
from tests.gridengine.saved_output import inspected
from tests.support import FIXTURES

SGE = FIXTURES / "sge"
SCENARIOS = sorted(path.name for path in SGE.iterdir() if path.name != "qmaster-down")


class SavedCommands(Commands):
    """Answers with a scenario's files."""

    def __init__(self, scenario, edit=lambda name, content: content):
        self.folder, self.edit, self.calls = SGE / scenario, edit, []

    def shell(self, script, *arguments):
        return Result(1, b"", b"")

    def run(self, program, *arguments, timeout_s=None):
        self.calls.append((program, *arguments))
        if program == "qconf":
            return Result(0, self.edit(arguments[0], self._qconf(arguments[0]).encode()), b"")
        name = program + "".join(flag for flag in ("-j", "-ar") if flag in arguments) + ".xml"
        path = self.folder / name if (self.folder / name).exists() else SGE / "idle" / name
        return Result(0, self.edit(name, path.read_bytes()), b"")

    def _qconf(self, flag):
        def saved(*names):
            return "".join((SGE / "idle" / f"{name}.txt").read_text() for name in names)

        hosts = {"node1": "h_vmem=8G,exclusive=true,rack=r1", "node2": "h_vmem=8G,gpu=1,rack=r1"}
        groups = {"@allhosts": "node1 node2 node3", "@small": "node1 node2", "@big": "node3"}
        quotas = self.folder / "srqs.txt"
        return {
            "-sc": saved("sc"),
            "-sconf": saved("sconf"),
            "-ssconf": saved("ssconf"),
            "-sq": saved("sq-all", "sq-long"),
            "-sp": saved("sp-fill", "sp-rr", "sp-smp", "sp-fixed2"),
            "-se": saved("se-global", "se-node3")
            + "".join(f"hostname {h}\ncomplex_values {v}\n" for h, v in hosts.items()),
            "-shgrp": saved("shgrp-nested") + "".join(f"group_name {g}\nhostlist {h}\n" for g, h in groups.items()),
            "-srqs": quotas.read_text() if quotas.exists() else "",
            "-su": "",
        }.get(flag, "master")


def read(scenario, controlled=("node1", "node2", "node3"), **options):
    return Reader(SavedCommands(scenario, **options), controlled).read()


def places(snapshot, cached_load_values=None):
    """For each waiting job by itself, the nodes that it would get if all were asleep."""
    matcher = SgeMatcher(snapshot.detail, cached_load_values or {})
    sleepers = [
        Candidate(name, Tier.ASLEEP, n.open_queues | n.closed_queues, 1) for name, n in sorted(snapshot.nodes.items())
    ]
    return {
        int(job.id): "".join(sorted(c.node[-1] for c in make_plan([Need(Work(job, 1), matcher(job))], sleepers).chosen))
        for job in snapshot.jobs
        if job.count(JobState.WAITING)
    }


@pytest.mark.parametrize(
    ("scenario", "sizes"),
    [
        ("pe-rr", {"17": (4, None), "18": (8, None)}),  # 17 runs on three hosts
        ("pe-pending", {"23": (2, None), "24": (3, None), "25": (1, None), "29": (2, None)}),
        ("resources", {"41": (1, 5400), "42": (1, None)}),
        ("resources-pending", {"58": (1, 5400)}),
        ("advance-reservation", {"82": (1, 60), "83": (1, 60)}),
    ],
)
def test_slots_and_limits(scenario, sizes):
    assert {job.id: (job.slots, job.limit_s) for job in read(scenario).jobs if job.id in sizes} == sizes


@pytest.mark.parametrize(
    ("name", "value", "limit_s"), [("s_rt", "90", 90), ("h_rt", "INFINITY", None), ("h_rt", "?", None)]
)
def test_other_limits(name, value, limit_s):
    def edit(_, content):
        return re.sub(rb'"h_rt"([^>]*>)5400', rf'"{name}"\g<1>{value}'.encode(), content)

    assert {job.id: job.limit_s for job in read("resources-pending", edit=edit).jobs}["58"] == limit_s


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_scenario_gives_all_its_jobs_and_busy_nodes(scenario):
    raw = (SGE / scenario / "qstat.xml").read_bytes().decode("latin-1")
    snapshot = read(scenario)
    assert {job.id for job in snapshot.jobs} == set(re.findall(r"<JB_job_number>(\d+)", raw))
    busy = {
        re.search(r"@(\w+)", part)[1]
        for part in re.findall(r"<Queue-List>.*?</Queue-List>", raw, re.S)
        if "job_list" in part
    }
    assert {name: node.has_jobs for name, node in snapshot.nodes.items()} == {
        f"node{n}": f"node{n}" in busy for n in "123"
    }
    assert snapshot.warnings == ()
    assert set(places(snapshot)) == {int(job.id) for job in snapshot.jobs if job.count(JobState.WAITING)}
    shown = inspected([path for path in (SGE / scenario).iterdir() if path.name != "scenario.txt"])
    assert {job["id"] for job in shown["jobs"]} == {job.id for job in snapshot.jobs}


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("queue-requests", {64: "1", 65: "2", 66: "1", 67: "3", 68: "1", 69: "1", 70: "1", 71: "1"}),
        ("pe-pending", {23: "1", 24: "12", 25: "1", 26: "12", 27: "1", 28: "12", 29: "1"}),
        ("rqs", {81: ""}),
        ("pe-smp", {20: ""}),
        ("queue-error", {87: ""}),
        ("host-unknown", {97: "2", 98: "3"}),
        ("request-lt", {110: ""}),
    ],
)
def test_where_waiting_jobs_could_run(scenario, expected):
    assert places(read(scenario)) == expected


def test_a_slot_range_whose_bound_has_overflowed_is_an_open_one():
    snapshot = read("pe-pending", edit=lambda _, xml: re.sub(rb"(?<=<RN_max>)9999999", b"-1", xml))
    assert [job.request for job in snapshot.jobs] == [job.request for job in read("pe-pending").jobs]


def test_resource_requests():
    found = places(read("resources-pending"))
    assert [found[job] for job in range(47, 60)] == ["3", "2", "2", "1", "1", "2", "3", "", "1", "1", "1", "1", "3"]


def test_runnable_work_honours_holds_errors_deferral_and_task_limits():
    assert list(DispatchTree(read("hold-deferred-eqw").jobs).runnable(1.8e9, 600)) == []
    work = DispatchTree(read("array").jobs).runnable(1.8e9, 600)
    assert [(item.job.id, item.count) for item in work] == [("10", 8), ("11", 20), ("12", 1), ("13", 2), ("14", 7)]


def test_states_of_nodes():
    nodes = read("host-unknown").nodes
    assert [(node.responding, bool(node.open_queues)) for node in nodes.values()] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    assert "error state" in read("queue-error").nodes["node2"].trouble
    assert (
        "does not know"
        in read("queue-disabled", edit=lambda _, xml: xml.replace(b">d<", b">dZ<")).nodes["node2"].trouble
    )
    assert read("idle", edit=lambda name, text: b"node3.x" if name == "-sss" else text).nodes["node3"].protected
    assert [sorted(reservation.nodes) for reservation in read("advance-reservation").reservations] == [
        ["node1"],
        ["node2", "node3"],
    ]


def test_a_queue_that_qstat_leaves_out_means_hands_off():
    def narrowed(name, xml):
        return re.sub(rb"<Queue-List>\s*<name>a_very.*?</Queue-List>", b"", xml, flags=re.S)

    assert [bool(node.trouble) for node in read("idle", edit=narrowed).nodes.values()] == [True, False, True]


def test_a_sleepers_load_values_are_remembered():
    def ask_for_free_memory(name, xml):
        return xml.replace(b'name="bigmem"', b'name="mem_free"').replace(b">TRUE<", b">9G<").replace(b"node1", b"node0")

    snapshot = read("host-unknown", ["node2", "node3"], edit=ask_for_free_memory)
    snapshot.nodes.pop("node0")
    assert places(snapshot)[98] == "2"  # with nothing remembered, the total stands in
    assert places(snapshot, {"node2": {"mem_free": "8G"}, "node3": {"mem_free": "10G"}})[98] == "3"


@pytest.mark.parametrize(("engine_domain", "our_domain"), [(b".Example.org", ""), (b"", ".example.org")])
def test_short_and_full_host_names_are_alike(engine_domain, our_domain):
    def lengthened(name, content):
        return re.sub(rb"@node\d", lambda found: found[0] + engine_domain, content) if name == "qstat.xml" else content

    ours = [f"node{n}{our_domain}" for n in "123"]
    snapshot = read("resources-pending", ours, edit=lengthened)
    assert list(snapshot.nodes) == ours
    [gpu_job] = [job for job in snapshot.jobs if job.id == "48"]
    assert [bool(SgeMatcher(snapshot.detail, {})(gpu_job).options[0].seats_on(node)) for node in ours] == [
        False,
        True,
        False,
    ]


def test_an_ambiguous_short_name_matches_nothing():
    index = HostIndex(["n1.a.org", "n1.b.org", "10.0.0.1"])
    assert [index.find(name) for name in ("n1", "N1.b.org", "n1.c.org", "10.0.0.2")] == [None, "n1.b.org", None, None]


def test_a_cut_or_wrong_document_is_never_an_idle_cluster():
    whole = (SGE / "serial/qstat.xml").read_bytes()
    for length in range(0, len(whole.rstrip()), 97):
        with pytest.raises(GridnapError):
            parse_listing(whole[:length])
    for other in ("qmaster-down/qstat-j.xml", "serial/qstat-j.xml", "serial/qhost.xml"):
        with pytest.raises(GridnapError):
            parse_listing((SGE / other).read_bytes())


def test_any_stray_bytes_in_a_request_leave_the_rest_readable():
    whole, chance = (SGE / "request-lt/qstat.xml").read_bytes(), random.Random(1)
    strays = [bytes([byte]) for byte in range(256) if byte not in b"<&"] + [
        b"\xef\xbf\xbf",
        b"\xed\xa0\x80",
        b"(" * 500,
    ]
    for _ in range(150):
        stray = b"".join(chance.choices(strays, k=6)).replace(b"]]>", b"")
        snapshot = read("request-lt", edit=lambda _, xml, stray=stray: xml.replace(b"a%lt;b", stray))
        assert len(places(snapshot)) == len(parse_listing(whole).jobs) == 1


def test_unreadable_details_cost_only_a_warning():
    snapshot = read("array", edit=lambda name, xml: xml.replace(b"</JB_owner>", b"<") if name == "qstat-j.xml" else xml)
    assert len(snapshot.jobs) == 6
    assert "cannot read the details of job" in snapshot.warnings[0]


def test_a_quiet_poll_takes_three_commands():
    commands = SavedCommands("array")
    reader = Reader(commands, [])
    reader.read()
    commands.calls.clear()
    reader.read()
    assert [call[0] for call in commands.calls] == ["qstat", "qhost", "qrstat"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("500m", 5e8),
        ("1.5K", 1536),
        ("0x10", 16),
        ("1:30:00", 5400),
        (":5:", 300),
        ("TRUE", 1),
        ("1e3", 1000),
        ("010", 8),
        ("09", 9),
        ("010.5", 10.5),
        ("2(gpu0 gpu1)", 2),
    ],
)
def test_numbers(text, expected):
    assert values.number(text) == expected


@pytest.mark.parametrize(
    ("expression", "hosts"),
    [
        ("n1|N2.a.org|x*", "n1 n1.a.org n2 n2.a.org"),
        ("!n1&n*&!*.a.org", "n2.b.org"),
        ("n?.b.org", "n1 n2 n2.b.org"),
        ("!(n1|n3)&!*.b.org", "n2.a.org"),
        (r"\n[1]|n\*|\n2", "n1 n1.a.org"),
    ],
)
def test_host_expressions(expression, hosts):
    known = ("n1", "n1.a.org", "n2", "n2.a.org", "n2.b.org")
    assert " ".join(host for host in known if values.matches_host(expression, host)) == hosts


def test_a_long_list_of_hosts_is_matched_only_with_the_hosts_that_it_names(monkeypatch):
    tries, fit_host = [], values._Patterns.fit_host
    monkeypatch.setattr(values._Patterns, "fit_host", lambda own, host: tries.append(host) or fit_host(own, host))
    listed = "".join(f"<hard_req_queue>all.q@node{n}</hard_req_queue>" for n in range(3, 500)).encode()
    snapshot = read("request-lt", edit=lambda _, xml: re.sub(rb"<hard_request.*?</hard_request>", listed, xml))
    assert places(snapshot) == {110: "3"}
    assert tries == ["node3", "node3"]  # once to find it, and once for its seats


def test_a_running_jobs_unreadable_capacity_does_not_refuse_the_others():
    def edit(name, content):
        return content.replace(b"gpu=1", b"gpu=some") if name == "-se" else content

    whole, odd = read("resources"), read("resources", edit=edit)
    [plain] = [job for job in read("serial").jobs if job.waiting_tasks][:1]
    assert any("gpu" in dict(entry.request.resources) for entry in odd.detail.started)
    assert SgeMatcher(odd.detail, {})(plain).refusal() == SgeMatcher(whole.detail, {})(plain).refusal() == ""


def test_no_command_outgrows_a_command_line():
    hosts = "\n".join(f"node{n:05}.cluster.example.org" for n in range(10_000)).encode()
    commands = SavedCommands("idle", lambda name, content: hosts if name == "-sel" else content)
    Reader(commands, []).read()
    assert max(len(" ".join(call)) for call in commands.calls) < 64 * 1024
    assert sum(call.count("-se") for call in commands.calls) == 10_001


def test_times_in_seconds_milliseconds_and_microseconds():
    assert {epoch_s("1592928409" + "000" * n) for n in range(3)} == {1592928409}
    assert epoch_s("2020-06-23T16:06:49.500") - epoch_s("2020-06-23T16:06:49") == 0.5


def test_quirks_of_other_versions(tmp_path):
    missing = tmp_path / "missing.xml"
    missing.write_text("<?xml version='1.0'?>\n<unknown_jobs><><ST_name>7</ST_name></></unknown_jobs>")
    wrapped = tmp_path / "wrapped.xml"
    wrapped.write_bytes((SGE / "pe-rr/qstat.xml").read_bytes().replace(b"qstat.xsd", b"qs\ntat.xsd"))
    bare = tmp_path / "bare.xml"  # as Univa writes it
    bare.write_text(
        "<detailed_job_info><djob_info><JB_job_number>5</JB_job_number>"
        "<JB_ja_tasks><JAT_status>128</JAT_status></JB_ja_tasks></djob_info></detailed_job_info>"
    )
    states = {job["id"]: job["state"] for job in inspected([missing, wrapped, bare])["jobs"]}
    assert states == {"17": "running", "18": "waiting", "5": "running"}


@pytest.mark.parametrize(
    ("name", "nodes", "jobs"),
    [
        ("sge62_qstat_f_r.xml", 1, {"88": "running", "1045": "waiting", "1046": "waiting", "44": "held"}),
        ("sge62_qstat_j_unknown_job.xml", 0, {}),
        ("soge_qstat_f_mixed.xml", 3, {"89": "running", "91": "running", "92": "waiting", "72": "held"}),
        (
            "soge_qstat_jobs_mixed.xml",
            2,
            {"95": "running", "96": "running", "73": "suspended", "94": "running", "97": "waiting", "72": "held"},
        ),
        ("uge866_qstat_j.xml", 0, {"748172": "running"}),
    ],
)
def test_other_sites_output(name, nodes, jobs):
    if "GRIDNAP_SAMPLES" not in os.environ:
        pytest.skip("other sites' output is not part of gridnap; GRIDNAP_SAMPLES names a folder that has it")
    found = inspected([Path(os.environ["GRIDNAP_SAMPLES"], name)])
    assert (len(found["nodes"]), {job["id"]: job["state"] for job in found["jobs"]}) == (nodes, jobs)


@pytest.mark.parametrize(
    ("file", "old", "new", "rooms"),
    [
        ("", "", "", [2, 2, 2]),  # of one queue, though each host has two
        ("-sq", r"(subordinate_list +)NONE", r"\1NONE,[@big=all.q=1]", [None] * 3),
        ("-sq", r"(suspend_thresholds +)NONE", r"\1np_load_avg=2", [None] * 3),
    ],
)
def test_packing_fills_a_host_only_where_no_job_suffers(file, old, new, rooms):
    def edit(name, content):
        return re.sub(old.encode(), new.encode(), content) if name == file else content

    assert [node.packing_room for _, node in sorted(read("idle", edit=edit).nodes.items())] == rooms


def test_a_host_that_is_short_of_memory_has_no_room_for_packing():
    def edit(name, content):
        return re.sub(rb"(name='mem_used' dominance='hl'>)[\d.]+M", rb"\g<1>22G", content)

    usual, short = read("pe-rr").nodes, read("pe-rr", edit=edit).nodes
    part_full = [name for name, node in usual.items() if node.has_jobs and node.packing_room]
    assert {short[name].packing_room for name in part_full} == {0}
