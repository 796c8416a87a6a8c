"""Whatever people hand us gives a sound result, or an error of ours that names the cause. `make fuzz` tries more."""

import contextlib
import datetime
import itertools
import json
import math
import tomllib

import pytest
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from controller import names
from controller.clock import format_duration
from controller.dispatch.core.spec import GraphSpec
from controller.dispatch.formats.reading import read_graph, read_sweep
from controller.errors import UsageError
from controller.inventory.files import read_inventory
from controller.inventory.listing import match_records, nodes_named
from controller.replay.logs.reading import read_log
from controller.settings.loading import load_settings
from controller.settings.values import LONGEST_DURATION_S, parse_duration, parse_mac
from controller.settings.wiring import missing_devices, shared_devices
from controller.tariffs.loading import load_rates
from tests.dispatch.test_graph_formats import NOW, SETTINGS
from tests.mutations import as_json, as_toml, odd_values, odd_words, spoiled_document, spoiled_text
from tests.support import FIXTURES
from tests.tariffs.test_tariffs import SPELLINGS, rates

LONGEST_MESSAGE = 20_000


def texts(pattern):
    return [path.read_text() for path in sorted(FIXTURES.glob(pattern)) if path.name != "commands.txt"]


def spoiled_toml(pattern):
    return spoiled_text(texts(pattern)) | spoiled_document(list(map(tomllib.loads, texts(pattern)))).map(as_toml)


def spoiled_json(pattern):
    return spoiled_text(texts(pattern)) | spoiled_document(list(map(json.loads, texts(pattern)))).map(as_json)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("fuzzed"), itertools.count()

    def save(content):
        for old in folder.iterdir():
            old.unlink()
        path = folder / f"input{next(numbers)}"  # a new name, since a series is remembered by its file
        path.write_bytes(content)
        return path

    return save


@contextlib.contextmanager
def refusal_naming(place=""):
    try:
        yield
    except UsageError as error:
        assert len(str(place)) < len(str(error)) < LONGEST_MESSAGE and str(place) in str(error)


def numbers_in(value):
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(inner)
    elif isinstance(value, float):
        yield value


def test_the_settings_that_are_spoiled_below_are_valid():
    assert len(load_settings(FIXTURES / "every-setting.toml").clusters[0].groups) == 3


@given(spoiled_toml("every-setting.toml"))
def test_settings(saved, content):
    path = saved(content)
    with refusal_naming(path):
        settings = load_settings(path)
        assert all(map(math.isfinite, numbers_in(settings)))
        assert all(finding.nodes for finding in shared_devices(settings) + missing_devices(settings))
        assert all(group.label for cluster in settings.clusters for group in cluster.nodes)
        assert load_rates(settings.energy).currency == settings.energy.currency


@given(spoiled_text(texts("logs/*")) | spoiled_json("logs/*.json"))
def test_job_logs(saved, content):
    path = saved(content)
    with refusal_naming(path):
        jobs = read_log(path).jobs
        assert jobs and all(map(math.isfinite, numbers_in(jobs)))
        assert all(job.run_s > 0 and job.slots > 0 and (job.limit_s is None or job.limit_s > 0) for job in jobs)
        assert len({job.id for job in jobs}) == len(jobs)
        assert all(one.submitted_epoch_s <= other.submitted_epoch_s for one, other in itertools.pairwise(jobs))


@given(
    st.lists(st.tuples(st.integers(0, 86400), st.integers(1, 10**6), st.integers(1, 4096)), min_size=1, max_size=9),
    st.sampled_from(["{n} {at} 0 {run} {slots} -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1", "{n}|{at}|{run}|{slots}"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_job_log_gives_back_its_jobs(saved, jobs, form, line_end, encoding):
    jobs = sorted((1_700_000_000 + at_s, n, run_s, slots) for n, (at_s, run_s, slots) in enumerate(jobs, start=1))
    lines = ["JobID|Submit|ElapsedRaw|NCPUS"] * ("|" in form)
    lines += [form.format(n=n, at=at_s, run=run_s, slots=slots) for at_s, n, run_s, slots in jobs]
    log = read_log(saved((line_end.join(lines) + line_end).encode(encoding)))
    assert [(job.submitted_epoch_s, int(job.id), job.run_s, job.slots) for job in log.jobs] == jobs


@given(
    spoiled_json("graphs/*.json") | spoiled_toml("graphs/*.toml"), st.sampled_from(["", "deadline", "cores"]), odd_words
)
def test_graphs_and_sweeps(content, flag, word):
    stored = TypeAdapter(GraphSpec)
    for read in (read_graph, read_sweep):
        with refusal_naming():
            spec = read(content, SETTINGS, {flag: word} if flag else {}, NOW)
            assert all(map(math.isfinite, numbers_in(stored.dump_python(spec))))
            assert stored.validate_json(stored.dump_json(spec)) == spec


@given(
    spoiled_text([text for text in SPELLINGS.values() if isinstance(text, str)]), st.sampled_from(["price", "carbon"])
)
def test_series(saved, content, kind):
    path = saved(content)
    found = rates(**{kind: {"file": path}})
    if rate := getattr(found, kind):
        steps = rate.steps(0, 2**33)
        assert all(step.start_s < step.end_s and math.isfinite(step.per_kwh or 0) for step in steps)
        assert all(one.end_s == other.start_s for one, other in itertools.pairwise(steps))
    else:
        assert str(path) in found.problems[0] and len(found.problems[0]) < LONGEST_MESSAGE


@given(
    st.datetimes(datetime.datetime(2001, 1, 1), datetime.datetime(2060, 1, 1)),
    st.lists(st.integers(-50_000, 400_000), min_size=2, max_size=30),
    st.sampled_from(["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%d %b %Y %I:%M %p"]),
    st.sampled_from([",.", ";,", ";.", "\t,", "|."]),
    st.sampled_from(["", "Prices\n\n"]),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_a_series_gives_back_its_figures(saved, start, cents, stamp, marks, title, encoding):
    start = start.replace(minute=0, second=0, microsecond=0, tzinfo=datetime.UTC)
    rows = [(f"{start + datetime.timedelta(hours=n):{stamp}}", f"{each / 100:.2f}") for n, each in enumerate(cents)]
    lines = [f"{time}{marks[0]}{figure.replace('.', marks[1])}\r\n" for time, figure in [("time", "EUR/MWh"), *rows]]
    found = rates(price={"file": saved((title + "".join(lines)).encode(encoding)), "timezone": "UTC"})
    assert not found.problems
    steps = found.price.steps(start.timestamp(), start.timestamp() + 3600 * len(cents))
    assert [step.per_kwh for step in steps] == pytest.approx([each / 100_000 for each in cents])


@given(spoiled_text(texts("inventory/*")) | spoiled_json("inventory/*.json"))
@example(b'"' + (b"x" * 9999 + b"\n") * 20)
def test_inventories(saved, content):
    path = saved(content)
    with refusal_naming(path):
        inventory = read_inventory([path])
        nodes = nodes_named(inventory)
        macs = [listed.mac for listed in match_records(inventory, nodes, nodes)[0].values() if listed.mac]
        assert len(set(macs)) == len(macs) and macs == list(map(parse_mac, macs))


def test_an_inventory_with_only_headings_says_so(saved):
    assert "it lists no node" in read_inventory([saved(b"name,mac\n")]).notes[0].problem


def test_a_graph_in_toml_is_read_as_the_settings_are():
    clean = (FIXTURES / "graphs/shot.toml").read_bytes()
    assert read_graph(clean.replace(b"\n", b"\r"), SETTINGS, {}, NOW) == read_graph(clean, SETTINGS, {}, NOW)
    with pytest.raises(UsageError, match="Type the no-break space"):
        read_graph('run =\xa0"x"'.encode(), SETTINGS, {}, NOW)


host_names = st.from_regex(r"(n|gpu|r[0-9]{1,2}n)[0-9]{1,3}(\.dc[12])?", fullmatch=True)
ranges = st.from_regex(r"(n|r\[1-3\]n)([1-9]|\[[1-4]-[5-9](/2)?(,0[1-9])?\])", fullmatch=True)


@given(st.sets(host_names, min_size=1, max_size=30))
def test_folded_names_expand_to_the_same(hosts):
    assert sorted(names.expand(names.fold(hosts))) == sorted(hosts)


@given(ranges, st.lists(st.tuples(st.sampled_from(",!&^"), ranges), max_size=4))
def test_a_range_means_what_it_does_to_clustershell(first, others):
    text = first + "".join(itertools.chain(*others))
    if expected := set(NodeSet(text, resolver=RESOLVER_NOGROUP)):
        assert set(names.expand(text)) == expected
    else:
        with pytest.raises(UsageError, match="names no node"):
            names.expand(text)


@given(spoiled_text(["node[01-40],gpu[1-4,7]!node13", "r[1-3]n[1-9/2].dc1 a b"]))
@example(b"gpu[1-4,7]2147483648")
def test_ranges(content):
    with refusal_naming("'"):
        hosts = names.expand(content.decode(errors="replace"))
        assert 0 < len(hosts) <= names.MAX_NAMES and all(map(str.isascii, hosts))


@given(odd_values | spoiled_text(["1h30m", "2.5 days", "500ms"]).map(lambda content: content.decode(errors="replace")))
def test_durations(value):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_duration(value) <= LONGEST_DURATION_S


@given(st.integers(0, 3599) | st.integers(0, 1439).map(lambda minutes: minutes * 60))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds
