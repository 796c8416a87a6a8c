import copy
import datetime
import json
import random
import subprocess
import tomllib
from pathlib import Path

import pytest

from controller.dispatch.core.spec import CommandSpec, Status
from controller.dispatch.formats.reader import read_graph, read_sweep
from controller.errors import UsageError
from controller.settings.energy import EnergySettings
from controller.settings.pools import DispatchSettings, LicenceSettings, PoolSettings
from controller.settings.schema import Settings
from tests.support import FIXTURES

GRAPHS = FIXTURES / "graphs"
DONE = (Status.DONE,)
SETTINGS = Settings.model_construct(
    pools=(PoolSettings(), PoolSettings(name="render")),
    licences=(LicenceSettings(name="nuke", count=1), LicenceSettings(name="mtoa", count=1)),
    energy=EnergySettings.model_validate({"timezone": "Europe/Brussels"}),
    dispatch=DispatchSettings.model_validate({"pilot_listen": "127.0.0.1"}),
)


def utc(text):
    return datetime.datetime.fromisoformat(text + "Z").timestamp()


NOW = utc("2024-03-30 12:00")  # the clocks change tonight


def as_bytes(content):
    if isinstance(content, Path):
        return content.read_bytes()
    return (
        content
        if isinstance(content, bytes)
        else (content if isinstance(content, str) else json.dumps(content)).encode()
    )


def graph(content, settings=SETTINGS, **options):
    return read_graph(as_bytes(content), settings, options, NOW)


def sweep(content="", **options):
    return read_sweep(as_bytes(content), SETTINGS, options, NOW)


def refusal(read, *arguments, **options):
    with pytest.raises(UsageError) as caught:
        read(*arguments, **options)
    return str(caught.value)


def task(name="t", **keys):
    return {"type": "Task", "name": name, "arguments": {"cmd": "true"}} | keys


def group(*children, name="g", **keys):
    return {"type": "TaskGroup", "name": name, "tasks": list(children)} | keys


def puli(*tasks, **keys):
    return {"tasks": list(tasks)} | keys


def descriptions(spec):
    return [command.description for command in spec.nodes[0].commands]


def test_the_examples_of_puli_are_read():
    assert graph(GRAPHS / "single_task.json").nodes[0].commands == [CommandSpec("hello", "echo hello")]
    _, render, encode, report = graph(GRAPHS / "frames_then_encode.json").nodes
    assert [(command.start, command.end) for command in render.commands] == [(1, 2), (3, 4), (5, 5)]
    assert (render.max_attempts, encode.dependencies) == (2, ((1, DONE),))
    assert report.dependencies == ((1, (Status.ERROR, Status.CANCELED)),)
    spec = graph(GRAPHS / "nested_groups.json")
    root, _, _, layers, beauty, _ = spec.nodes
    assert (spec.pools, spec.max_running, root.dispatch_key, root.timer_epoch_s) == (("render",), 2, 2, 1.7e9)
    assert (layers.strategy, beauty.parent, beauty.memory_mb, beauty.licences) == ("fair", 3, 2048, ("nuke", "mtoa"))
    assert (beauty.environment, beauty.requirements) == ({"QUALITY": "draft"}, {"softs": ("nuke",), "os": "linux"})


def test_a_task_without_commands_is_split_as_the_client_does():
    document = json.loads((GRAPHS / "frames_then_encode.json").read_text())
    whole = graph(document)
    for entry in document["tasks"]:
        entry.pop("commands", None)
    assert graph(document) == whole
    listed = task(arguments={"cmd": "x", "framesList": "1,5-8", "packetSize": "3"})
    assert descriptions(graph(puli(listed))) == ["t_1_1", "t_5_7", "t_8_8"]
    assert graph(puli(group(1, arguments={"cmd": "x"}), task(arguments={}))).nodes[1].commands == []


def test_references_follow_the_breadth_first_order():
    waits = [[3, [3, 4]], [3, [4, 5]], [0, [3]], [1, []]]
    spec = graph(puli(task("a", dependencies=waits), group(0), group(1, 3, name="root"), task("b"), root=2))
    assert [(n.name, n.parent, n.listed_at) for n in spec.nodes] == [
        ("root", None, 2),
        ("g", 0, 1),
        ("b", 0, 3),
        ("a", 1, 0),
    ]
    assert spec.nodes[3].dependencies == ((2, (Status.ERROR,)),)


def test_the_nearest_argument_and_tag_win_and_options_win_over_all():
    document = puli(
        group(1, arguments={"cmd": "root", "timeout": "9", "end": 7}, tags={"pilot": "true", "walltime": "1h"}),
        group(2, arguments={"cmd": "inner"}, tags={"walltime": 60, "paused": True}, maxRN=-1),
        task(arguments={"end": "3"}, commands=[{}, {"arguments": {"cmd": "own", "start": 2}}], minNbCores=0),
        meta={"deadline": "2h", "directory": "sub", "prefer": "clean"},
    )
    spec = graph(document, directory="/home/a")
    _, inner, leaf = spec.nodes
    assert leaf.commands == [CommandSpec("t", "inner", 1, 3, 9), CommandSpec("t", "own", 2, 3, 9)]
    assert (leaf.pilot, leaf.walltime_s, leaf.cores, leaf.starts_paused) == (True, 60, 1, False)
    assert (inner.starts_paused, inner.max_running) == (True, 0)
    assert (spec.directory, spec.deadline_epoch_s, spec.prefer) == ("/home/a/sub", NOW + 7200, "clean")
    spec = graph(document, directory="/", pilot=False, cores=8, pools=["render"], deadline="1h", name=None)
    assert (spec.nodes[2].pilot, spec.nodes[2].cores, spec.pools, spec.deadline_epoch_s) == (
        False,
        8,
        ("render",),
        NOW + 3600,
    )


BAD_GRAPHS = [
    (puli(group(1), task("render", dependencies=[[2, [3]]])), "tasks[1] (render).dependencies[0]: 2 is not an index"),
    (puli(group(-1), task()), "tasks[0] (g).tasks[0]: -1 is not an index"),
    (puli(group(True), task()), "True is not an index"),
    (puli(group(1, 2), group(2), task()), "already in tasks[0] (g)"),
    (puli(group(0)), "already the root"),
    (puli(task(), task("lost")), "tasks[1] (lost): the root does not reach it"),
    (puli(task(type="Tsak")), "did you mean Task?"),
    (puli(group(1, 2), task(), task(dependencies=[[1, [7]]])), "unknown status 7"),
    (puli(group(1, 2), task(), task(dependencies=[[1, [3]], [1, [4]]])), "can never hold"),
    (puli(task(), poolName="rendr"), "poolName: unknown pool 'rendr'; did you mean render?"),
    (puli(task(runner="puliclient.CallableRunner")), "python3 -c"),
    (puli(task(runner="os.system")), "unknown runner"),
    (puli(group(strategy="os.Fifo")), ".strategy: unknown strategy"),
    (puli(task(lic="nuke&maya")), ".lic: unknown licence 'maya'"),
    (puli(task(arguments={}, commands=[{}])), ".commands[0].arguments: no cmd"),
    (puli(task(arguments={"cmd": "x", "start": 5, "end": 2})), "before their start"),
    (puli(task(environment={"A-B": "1"})), "sh cannot export"),
    (puli(task(arguments={"cmd": "a\0"})), ".arguments.cmd: holds a NUL"),
    (puli(task(environment={"A": "\ud800"})), ".environment.A: holds a NUL or a lone surrogate"),
    (puli(task(unused=float("nan"))), "tasks[0].unused: NaN"),
    (puli(task(priority=False)), "whole number"),
    (puli(task(minNbCores=4, maxNbCores=2)), "needs 4 cores"),
    (puli(task(tags={"pilot": True, "nodes": 2})), "one node"),
    (puli(task(), meta={"deadline": 5}), "meta.deadline: 5 is in the past"),
    (puli(task(), meta={"directory": "sub"}), "is relative"),
    (puli(group(1), task(dependencies=[[0, [3]]])), "tasks[1] (t) -> tasks[0] (g)"),
    (puli(group(1, dependencies=[[1, [3]]]), task()), "a cycle"),
    ('[a]\nrun="x"\nafter="c"\n[b]\nafter="a"\n[b.c]\nrun="x"', "[a] -> [b.c] -> [b] -> [a]"),
    ('[a]\nrun="x"\ncoers=2', "[a] coers: unknown key 'coers'; did you mean cores?"),
    ('[a]\ncmd="x"', "did you mean run?"),
    ('[enviroment]\nA="1"\n[a]\nrun="x"', "did you mean environment?"),
    ('[render]\nrun="x"\n[b]\nrun="x"\nafter="rendr"', "[b] after: unknown task 'rendr'; did you mean render?"),
    ('a.x.run="x"\nb.x.run="x"\nc={run="x",after="x"}', "could be a.x or b.x"),
    ('[[task]]\nrun="x"', "a table of its own name"),
    ('run="x"\ntimeout=30', "has no unit"),
    ('run="x"\nmemory=2', "amount of memory"),
    ('run="x {frame}"', "frames: missing"),
    ('run="x"\nframes="1-5,3"', "frame 3 is listed twice"),
    ("", "nothing to run"),
    ("{", "not valid JSON"),
    (b"run='\xe9'", "save the file as UTF-8"),
    ('run="x"'.encode("utf-16"), "iconv -f UTF-16"),
    (GRAPHS / "sweep.toml", "gridnap sweep"),
    ('run="x"\nframes="1-200001"', "200,000 commands"),
    ('run="x"\nframes="1-1000001"\npacket=2000000', "limit is 1,000,000"),
    (f'run="{"x" * 100_001}"', "100,000 bytes"),
    (f'run="{"x" * 90_000}"\nframes="1-2000"', "134,217,728 characters"),
    (puli(task("x" * 201)), "1 to 200 characters"),
    (puli(*(group(at + 1) for at in range(64)), task()), "64 levels"),
    (f'{"a." * 64}run="x"', "64 levels"),
    (f'{"a." * 50_000}run="x"', "64 levels"),
    (puli(*[{}] * 200_001), "200,000 tasks"),
    (puli(task(dependencies=[0] * 1_000_001)), "1,000,000 dependencies"),
    ('{"tasks":' + "[" * 100_000, "nested too deeply"),
    ("a=" + "[" * 100_000, "nested too deeply"),
]


@pytest.mark.parametrize(("content", "words"), BAD_GRAPHS, ids=[words for _, words in BAD_GRAPHS])
def test_a_bad_graph_is_refused_with_its_place(content, words):
    assert words in refusal(graph, content)


def test_several_faults_are_told_at_once():
    assert len(refusal(graph, puli(group(1, 2), task(lic="x"), task(ramUse=-1), poolName="y")).splitlines()) == 3


def test_too_many_bytes_are_refused():
    assert "67,108,864 bytes" in refusal(graph, bytes(64 * 2**20 + 1))


def test_pools_and_pilots_follow_the_settings():
    one = Settings.model_construct(pools=(PoolSettings(name="a"),))
    assert graph('run="x"', one).pools == ("a",)
    assert "pilot_listen" in refusal(graph, 'run="x"', one, pilot=True)
    two = Settings.model_construct(pools=(PoolSettings(name="a"), PoolSettings(name="b")))
    assert "name a pool" in refusal(graph, 'run="x"', two)


def test_a_long_chain_needs_no_recursion_and_its_cycle_is_named_briefly():
    tasks = [task(dependencies=[[max(at - 1, 1), [3]]]) for at in range(1, 5001)]
    assert len(graph(puli(group(*range(1, 5001)), *tasks)).nodes) == 5001
    tasks[0]["dependencies"] = [[5000, [3]]]
    assert "4,988 more" in refusal(graph, puli(group(*range(1, 5001)), *tasks))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ('"07:00"', "2024-03-31 05:00"),
        ("14:00:00", "2024-03-30 13:00"),
        ('"2024-04-01 07:00"', "2024-04-01 05:00"),
        ("2024-04-01T07:00:00Z", "2024-04-01 07:00"),
        ('"1h30m"', "2024-03-30 13:30"),
        ("1711900800", "2024-03-31 16:00"),
    ],
)
def test_a_deadline_has_many_spellings(written, expected):
    assert graph(f'run="x"\ndeadline={written}').deadline_epoch_s == utc(expected)


def test_the_short_form_nests_and_hands_keys_down():
    spec = graph(GRAPHS / "shot.toml")
    root, prepare, layers, encode, report, beauty, shadow = spec.nodes
    assert (root.name, root.environment, prepare.max_attempts, prepare.memory_mb) == (
        "shot-010",
        {"QUALITY": "final"},
        2,
        0,
    )
    assert (layers.dependencies, encode.dependencies) == (((1, DONE),), ((2, DONE),))
    assert report.dependencies == ((5, (Status.ERROR, Status.CANCELED)),)
    assert beauty.commands[-1] == CommandSpec("beauty_91_100", "render beauty --frame %%MI_FRAME%%", 91, 100, 7200)
    assert (beauty.cores, shadow.cores, shadow.memory_mb, len(shadow.commands)) == (4, 1, 2048, 100)


def test_a_name_is_sought_nearby_first_and_may_be_a_keys_name():
    spec = graph('data.run="x"\ng.data.run="x"\ng.b={run="x",after="data"}\nc={run="x",after={g.data="error"}}')
    assert [node.dependencies for node in spec.nodes[3:]] == [((4, (Status.ERROR,)),), (), ((4, DONE),)]


@pytest.mark.parametrize("name", ["nested_groups.json", "shot.toml", "sweep.toml"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_from_windows_gives_the_clean_result(name, encoding):
    read, text = sweep if "sweep" in name else graph, (GRAPHS / name).read_text()
    assert read(text.replace("\n", "\r\n").encode(encoding)) == read(text)


def test_the_manual_shows_the_files_that_are_tested():
    manual = (FIXTURES.parents[1] / "docs/graph-formats.md").read_text()
    assert all(path.read_text() in manual for path in GRAPHS.glob("*.toml"))


def test_a_sweep_has_sub_sweeps_and_exclusions():
    spec = sweep(GRAPHS / "sweep.toml")
    expected = {f"size={size} solver=direct" for size in (1, 2)}
    expected |= {f"restart={restart} size={size} solver=gmres" for size in (1, 2, 3, 4) for restart in (10, 50)}
    assert (spec.kind, spec.name, sorted(descriptions(spec))) == ("sweep", "solvers", sorted(expected))
    variables = {"SWEEP_SIZE": "1", "SWEEP_SOLVER": "direct"}
    assert spec.nodes[0].commands[0][1:] == ("./solve --size 1 --solver direct ", 1, 1, 1800, variables)
    assert sweep(tomllib.loads((GRAPHS / "sweep.toml").read_text())) == spec


def test_a_sweep_may_be_all_flags_and_keeps_its_identity():
    spec = sweep(run="./sim {a} {b}", parameters=["b=x,y,x", "a=1..2,2", "c="], exclude=["a=1,b=x"])
    same = sweep(
        {"run": "./sim {a} {b}", "parameters": {"a": [2, "1"], "b": ["y", "x"]}, "exclude": [{"a": 1, "b": "x"}]}
    )
    assert sorted(descriptions(spec)) == sorted(descriptions(same)) == ["a=1 b=y", "a=2 b=x", "a=2 b=y"]
    assert spec.name == same.name != sweep(run="./sim {a}", parameters=["a=1"]).name
    assert len(set(descriptions(sweep({"run": "x", "parameters": {"a": ["1 b=2", "1"], "b": ["2 b=3", "3"]}})))) == 4


@pytest.mark.parametrize(
    ("given", "expected"), [("08..10", "08 09 10"), ("0..0.3..0.1", "0 0.1 0.2 0.3"), ("20..0..-10", "20 10 0")]
)
def test_ranges(given, expected):
    assert descriptions(sweep(run="x", parameters=[f"a={given}"])) == [f"a={value}" for value in expected.split()]


@pytest.mark.parametrize(
    "run",
    [
        "printf %s {v}",
        "printf %s '{v}'",
        'printf %s "{v}"',
        'printf %s "$(printf %s {v})"',
        "printf %s \"$(printf %s '{v}')\"",
        'printf %s "`printf %s {v}`"',
        "# it's {v}\nprintf %s {v}",
        "printf %s $UNSET{v}",
        ": $((1 << (2))) \\' \"'\"; printf %s {v}",
        "printf %s {v}>out; cat out",
        "tr -d '\\n' <<E\n{v}\nE",
        "tr -d '\\n' <<'E'\n{v}\nE",
    ],
)
def test_a_value_stays_text_in_a_real_shell(run, tmp_path):
    values = ["1", "a  b", "it's", '"', "$(echo no)", "`echo no`", "; echo no", "*", "\\", "", "{v}", "é#~"]
    commands = sweep({"run": run, "parameters": {"v": values}}).nodes[0].commands
    printed = [
        subprocess.check_output(["/bin/sh", "-c", c.line], env={"PATH": "/usr/bin:/bin", **c.environment}, cwd=tmp_path)
        for c in commands
    ]
    assert printed == [value.encode() for value in values]


def test_other_braces_are_left_alone():
    rest = " ${a} ${HOME} {x,y} | awk '{print} {n}' | xargs -I{f} curl -w %{http_code} {f} {}"
    assert sweep(run="echo {a}" + rest, parameters=["a=1"]).nodes[0].commands[0].line == "echo 1" + rest


BAD_SWEEPS = [
    ({"run": "x '{szie}'", "parameters": ["size=1"]}, "did you mean {size}?"),
    ({"run": "x {size} {other}", "parameters": ["size=1"]}, "{other} is not among"),
    ({"parameters": ["a=1"]}, "run: missing"),
    ({"run": "x"}, "none has a value"),
    ({"run": "x", "parameters": ["a"]}, "should read name="),
    ({"run": "x", "parameters": ["a=5..1"]}, "parameters.a: steps of 1 never lead"),
    ({"run": "x", "parameters": ["a=1", "A=2"]}, "also SWEEP_A"),
    ({"run": "x", "parameters": ["a=1,2"], "exclude": ["b=1"]}, "unknown parameter 'b'"),
    ({"run": "x", "parameters": ["a=1,2"], "exclude": ["a=3"]}, "matches nothing"),
    ({"run": "x", "parameters": ["a=1,2"], "exclude": ["a=1,2"]}, "leaves no combination"),
    ({"run": "x", "parameters": ["a=1..9999", "b=1..9999"]}, "99,980,001 combinations"),
    ({"run": "x", "parameters": ["a=1..999999999999"]}, "999,999,999,999 values"),
    ({"run": "x", "parameters": ["a=1..9999", "b=" + "x" * 9999]}, "134,217,728 characters"),
    ({"content": {"run": "x", "parameters": {"a": {"x": {"b": [1]}}, "b": [2]}}}, "two values"),
    ({"content": {"run": "x", "parameters": {"a": [1]}, "exclude": [{}]}}, "exclude[0]: it names no parameter"),
]


@pytest.mark.parametrize(("options", "words"), BAD_SWEEPS, ids=[words for _, words in BAD_SWEEPS])
def test_a_bad_sweep_is_refused(options, words):
    assert words in refusal(sweep, **options)


ODD = [
    None,
    True,
    -1,
    0,
    3,
    2**70,
    10**400,
    1.5,
    1e308,
    "",
    " ",
    "x",
    "1",
    "1..3",
    "9999-99",
    "0001-01-01",
    "\0",
    "\udc80",
]
ODD += [
    "²",
    "a=1",
    [],
    [[]],
    [None],
    [1, 2],
    [[1, [3]]],
    ["a", 1],
    {},
    {"a": {}},
    {"a": None},
    {"run": "x"},
    [{"a": []}],
]
OPTIONS = ["name", "pools", "deadline", "estimate", "prefer", "pilot", "best_effort", "attempts", "cores", "nodes"]
OPTIONS += ["data", "directory", "run", "parameters", "exclude"]
KEYS = [*OPTIONS, "after", "frames", "packet", "timer", "tags", "requirements", "licences", "walltime", "start"]
KEYS += ["framesList", "meta"]


def mutate(document, chance):
    holders = [document]
    for holder in holders:
        holders += [v for v in (holder.values() if isinstance(holder, dict) else holder) if isinstance(v, dict | list)]
    holder = chance.choice([holder for holder in holders if holder])
    key = (
        chance.choice([*holder, *chance.sample(KEYS, 3)]) if isinstance(holder, dict) else chance.randrange(len(holder))
    )
    holder[key] = copy.deepcopy(chance.choice(ODD))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}={as_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_toml, value))}]"
    return "nan" if value is None else json.dumps(value)


@pytest.mark.parametrize("name", ["nested_groups.json", "frames_then_encode.json", "shot.toml", "sweep.toml"])
def test_mutated_input_only_ever_raises_a_usage_error(name, rounds=600):
    chance, text = random.Random(name), (GRAPHS / name).read_text()
    clean = json.loads(text) if name.endswith("json") else tomllib.loads(text)
    accepted = 0
    for _ in range(rounds):
        document, options = copy.deepcopy(clean), {}
        for _ in range(chance.randrange(3)):
            mutate(document, chance)
        content = json.dumps(document)
        if name == "shot.toml":
            content = "\n".join(f"{key}={as_toml(value)}" for key, value in document.items())
        content = bytearray(content.encode())
        if chance.random() < 0.2:
            content[chance.randrange(len(content))] = chance.randrange(256)
        if chance.random() < 0.3:
            options[chance.choice(OPTIONS)] = chance.choice(ODD)
        try:
            spec = (sweep if "sweep" in name else graph)(bytes(content), **options)
        except UsageError as error:
            assert str(error).encode()
        else:
            accepted += 1
            assert "\\x00" not in repr(spec) and "\\udc80" not in repr(spec)
    assert 0 < accepted < rounds
