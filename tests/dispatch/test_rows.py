"""Tasks that fan out over names, or over the rows of a CSV file."""

import json
import subprocess

import pytest

from controller.cli.submit import _row_files
from controller.errors import UsageError
from tests.dispatch.test_graph_formats import graph, refusal
from tests.dispatch.workshop import Workshop

PIPELINE = """
    [samples]
    rows = "samples.csv"
    [samples.align]
    run = "takes={seconds} exits={status}"
    [samples.call]
    run = "call {sample}"
    after = "align"
    [merge]
    run = "merge"
    after = "call"
"""
SHEET = "sample,depth\n007,1.50\nliver,\n"


def over(sheet, line="x {sample} {depth}"):
    return f"[a]\nrows = 's.csv'\nrun = {json.dumps(line)}", {"s.csv": sheet}


def lines_of(text, files):
    return {node.name: own.line.strip() for node in graph(text, files=files).nodes for own in node.commands}


def test_each_row_goes_on_by_itself_and_a_plain_task_waits_for_all(tmp_path):
    shop = Workshop(tmp_path)
    sheet = "sample,seconds,status\nslow,90,0\nquick,1,0\nbad,1,3\n"
    graph_id = shop.hand_in(PIPELINE, files={"samples.csv": sheet})
    shop.until(lambda: shop.statuses(graph_id)["call.quick"] == "done")
    assert shop.statuses(graph_id)["align.slow"] == "running"
    shop.crash()
    assert (shop.finish(graph_id), shop.started(graph_id)[3:]) == ("failed", ["call.quick", "call.slow"])


def test_tasks_over_other_names_wait_for_all_and_one_row_can_be_named():
    names = {"a": ["1", "2"], "b": ["2", "1"], "c": ["1", "2", "3"]}
    text = "\n".join(f"[{own}]\nrun = 'x {{name}}'\nnames = {names[own]}\nafter = 'a'" for own in names)
    nodes = graph(text + "\n[d]\nrun = 'x'\nafter = 'c.3'").nodes
    awaited = {node.name: [nodes[at].name for at, _ in node.dependencies] for node in nodes if node.dependencies}
    assert awaited == {"b.1": ["a.1"], "b.2": ["a.2"], "c": ["a"], "d": ["c.3"]}
    assert "a cycle" in refusal(graph, "names = ['x']\n[a]\nrun = 'x'\nafter = 'b'\n[b]\nrun = 'x'\nafter = 'a'")


@pytest.mark.parametrize(("other", "awaited"), [("1,x\n2,x", ["a.x#1", "a.x#2"]), ("2,x\n1,x", ["a"])])
def test_rows_that_share_a_name_are_numbered_and_paired_only_with_their_like(other, awaited):
    text = "[a]\nrun = 'x'\nrows = 'a'\n[b]\nrun = 'x'\nrows = 'b'\nafter = 'a'"
    nodes = graph(text, files={"a": "sample,lane\nx,1\nx,2", "b": f"lane,sample\n{other}"}).nodes
    assert [nodes[at].name for node in nodes for at, _ in node.dependencies] == awaited


def test_rows_may_stand_in_the_graph_and_have_frames():
    nodes = graph("name = 'g'\nrun = 'x {shot} {frame}'\nrows = [{ shot = 'a' }]\nframes = '1-2'\ngpus = 1").nodes
    assert [(own.description, own.line) for own in nodes[1].commands][1] == ("a_2_2", "x a %%MI_FRAME%%")
    assert (nodes[0].name, nodes[1].gpus) == ("g", 1)


@pytest.mark.parametrize(
    "sheet",
    [
        SHEET,
        SHEET.replace(",", ";").replace("\n", "\r\n"),
        SHEET.replace(",", "\t").replace("\n", "\r"),
        "depth,sample\n1.50,007\n,liver",
        "sep=;\n" + SHEET.replace(",", ";"),
        '\n"Sample",DEPTH,,\n 007 , "1.50",,\n,,,\nliver,,,',
        'sample,depth,"a; b; c; d"\n007,1.50,"two\nlines"\nliver,,',
    ],
)
def test_a_sheet_in_any_spelling_gives_its_values_as_text(sheet):
    assert lines_of(*over(sheet, "x {sample} {Depth}")) == {"a.007": "x 007 1.50", "a.liver": "x liver ''"}


@pytest.mark.parametrize("line", ["printf %s {a_b}", 'printf %s "{a_b}"', "printf %s $(echo)'{a_b}'"])
def test_a_value_is_never_run(line):
    value = "-it's $(echo run); `b` \\ *"
    text, files = over(f"sample,A b\nx,{value}", line)
    [command] = graph(text, files=files).nodes[-1].commands
    assert subprocess.check_output(["sh", "-c", command.line], env=command.environment, text=True) == value


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("", r"[a] rows (s.csv): it is empty"),
        ("sample,depth", "nothing to run it for"),
        (f"My samples\n{SHEET}", "the values of line 2 do not match the column names of line 1"),
        (f"{SHEET}lung", "the values of line 4 do not match"),
        (f"{SHEET}007,1.50", "line 4 repeats line 2"),
        (f"{SHEET}007,2\n007#2,3", "line 5 would be named '007#2'"),
        (f"{SHEET},2", "line 4 needs a name of 1 to 200 plain characters as its {sample}"),
        (f'{SHEET}"lung,2', "line 4: not valid CSV"),
        (f'{SHEET}lung,"a\nb"', "[a] run, row lung: 'a\\nb' holds a control character"),
        ("sample,Sample\na,b", "two columns would both be {sample}"),
        ("sample,dept\na,b", "{depth} is not a parameter; did you mean {dept}?"),
        (None, "only `gridnap submit` sends a file along"),
    ],
)
def test_a_faulty_sheet_is_refused_with_its_place(sheet, cause):
    text, files = over(sheet)
    assert cause in refusal(graph, text, files=files)


def test_the_command_line_reads_the_file_and_the_daemon_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=f"rows: {tmp_path}/samples.csv: No such file"):
        _row_files(PIPELINE.encode())
    (tmp_path / "samples.csv").write_text(SHEET, "utf-8-sig")
    assert _row_files(f"tags.rows = 'many'\n{PIPELINE}".encode()) == {"samples.csv": SHEET}
    assert "only `gridnap submit`" in refusal(graph, PIPELINE, directory=str(tmp_path))
