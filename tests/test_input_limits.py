"""Past each limit of docs/input-limits.md there is a clear refusal, and others are still served."""

import contextlib
import gzip
import json
import os
import pwd
import socket
import threading
from urllib.parse import urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from controller import names, text
from controller.cli import submit
from controller.daemon import client, control
from controller.errors import GridnapError, UsageError
from controller.inventory import files
from controller.replay.logs import json_stream, records, source
from controller.replay.logs.reading import read_log
from controller.settings.file import read_secret
from controller.settings.loading import load_settings
from controller.webstatus import server
from tests.mutations import as_json, odd_values
from tests.support import FIXTURES, wait_for
from tests.tariffs.test_tariffs import CLEAN, rates
from tests.webstatus.site import POOL, ServedSite

SWF = (FIXTURES / "logs/small.swf").read_bytes()


def read_series(path):
    if problems := rates(price={"file": path}).problems:
        raise UsageError(problems[0])


READERS = {
    "settings": load_settings,
    "secret": read_secret,
    "series": read_series,
    "inventory": lambda path: files.read_inventory([path]),
    "log": read_log,
    "graph": lambda path: submit._read(path, 1 << 20),
}


@pytest.mark.parametrize("kind", READERS)
def test_what_is_no_file_is_refused(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIPE_PATIENCE_S", 0.01)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "endless").symlink_to("/dev/zero")
    (tmp_path / "loop").symlink_to("loop")
    causes = {
        "pipe": "nothing writes to|not a plain file",
        "folder": "directory|not a plain file|no file in it",
        "endless": "over the limit|not a plain file|neither text",
        "loop": "symbolic links",
    }
    for name, cause in causes.items():
        with pytest.raises(UsageError, match=f"/{name}.*({cause})"):
            READERS[kind](tmp_path / name)


@pytest.mark.parametrize(("patience_s", "is_open_at_first"), [(90, False), (0.01, True)], ids=["late", "slow"])
def test_a_pipe_waits_for_its_writer(patience_s, is_open_at_first, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIPE_PATIENCE_S", patience_s)
    os.mkfifo(pipe := tmp_path / "pipe")
    early = os.open(pipe, os.O_RDWR) if is_open_at_first else None

    def write():
        os.write(descriptor := early or os.open(pipe, os.O_WRONLY), b"content")
        os.close(descriptor)

    (writer := threading.Timer(0.2, write)).start()
    assert text.read_saved(pipe, 100) == b"content"
    writer.join()


BY_CONTENT = {
    "large secret": ("secret", lambda: b"x" * (2 << 20), "over the limit of 1 MiB"),
    "packed series": ("series", lambda: gzip.compress(b"\n" * (1 << 20)) * 33, "over the limit of 32 MiB"),
    "blank series": ("series", lambda: b"\n" * 2_000_001, "over 2,000,000 lines"),
    "wide series": ("series", lambda: CLEAN.encode() + b"1," * 1001, "over 1,000 columns"),
    "long cell": ("series", lambda: b"x" * 100_000 + CLEAN.encode(), "line 1: a cell has over 2,000"),
    "long inventory": ("inventory", lambda: b"a\n" * 500_001, "over 500,000 lines"),
    "deep inventory": ("inventory", lambda: b"[" * 100_000, "too deep"),
    "packed log": ("log", lambda: gzip.compress(SWF) + gzip.compress(b"x" * (1 << 20)) * 99, "500 times its size"),
    "blank log": ("log", lambda: SWF + b"\n" * 1_000_002, "1,000,000 blank lines"),
    "deep log": ("log", lambda: b"[" * 100_000 + b'"', "no record of a job"),
    "colons": ("log", lambda: b"1:" * 5000 + b"x", "not a job log"),
    "bars": ("log", lambda: b"JobID|JobName|Comment|Submit|Elapsed|NCPUS\n" + b"x|" * 10**6, "no job that can"),
}


@pytest.mark.parametrize("case", BY_CONTENT)
def test_a_file_past_its_limit_is_refused(case, tmp_path):
    kind, make, cause = BY_CONTENT[case]
    (tmp_path / "file").write_bytes(make())
    with pytest.raises(UsageError, match=cause):
        READERS[kind](tmp_path / "file")


@pytest.mark.parametrize(
    ("module", "limit", "content", "cause"),
    [
        (source, "MAX_LINE_CHARACTERS", SWF + b"x" * 5000, "is over the limit of 1,000 characters"),
        (source, "MAX_TEXT_BYTES", SWF * 2, "is over the limit of"),
        (records, "MAX_JOBS", SWF * 300, "over 1,000 jobs"),
        (json_stream, "MAX_LINE_CHARACTERS", b'{"1": [\n' + b"1,\n" * 100_000, "from line 1 on is over 1,000"),
    ],
    ids=["line", "text", "jobs", "value"],
)
def test_the_limits_of_a_log_that_are_too_large_to_reach_here(module, limit, content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 1000)
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_log(tmp_path / "log")


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ("n[1-99999999999]", "more than 100000 nodes"),
        ("n[1-99999999,99999999-1]", "more than 100000 nodes"),
        (",".join(f"{letter}[1-99999]" for letter in "abcdefgh"), "more than 100000 nodes"),
        ("n" + "[1,2,3,4,5,6,7,8,9]x" * 9, "more than 100000 nodes"),
        ("n[1-9_999_999_999]", "only numbers"),
        ("n[-999999999-5]", "only numbers"),
        ("n" * 300 + "[1-9]", "more than 253 characters"),
        ("n[1-" + "9" * 5000 + "]", "more than 253 characters"),
        ("a" + " " * 10**6 + "[", "needs its ]"),
        ("n" * (5 << 20), "more than 4,194,304 characters"),
    ],
    ids=lambda given: given[:24],
)
def test_a_range_past_its_limit_is_refused_before_it_is_expanded(ranges, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        names.expand(ranges)
    assert len(str(raised.value)) < 300


def test_a_large_site_with_irregular_names_folds_and_expands():
    hosts = [f"ip-10-{n % 97}-{n * n % 251}-{n}" for n in range(10_000)] + ["n1", "n2"]
    folded = names.fold(hosts)
    assert "n[1-2]" in folded and sorted(names.expand(folded)) == sorted(hosts)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ServedSite(tmp_path_factory.mktemp("limits"), POOL).running() as served:
        yield served


@pytest.fixture
def connect(site, monkeypatch):
    """Opens a connection that the daemon takes for this uid's, by the name that its socket is bound to."""
    real_peer, numbers = control.peer_ids, iter(range(10**6))

    def peer(connection):
        name = connection.getpeername()
        return (int(name.split()[-1]),) * 2 if name else real_peer(connection)

    def connect_as(uid):
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.bind(f"\0gridnap test {os.getpid()} {next(numbers)} {uid}")
        client._connect(connection, site.settings.state_dir, 90)
        return connection

    monkeypatch.setattr(control, "peer_ids", peer)
    with contextlib.ExitStack() as stack:
        yield connect_as


def answer(connection, request=b'{"command": "status"}\n'):
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        connection.sendall(request)
    with connection.makefile("rb") as stream:
        return json.loads(stream.readline())


def test_a_flood_on_the_control_socket_leaves_others_and_the_admin_their_turn(site, connect, monkeypatch):
    monkeypatch.setattr(control, "CLIENT_TIMEOUT_S", 600.0)
    for _ in range(control.MAX_CONNECTIONS_PER_USER):
        connect(70_000)
    assert "16 other requests under way" in answer(connect(70_000))["error"]
    assert "nodes" in answer(connect(70_001))

    def is_full():
        for _ in range(control.MAX_CONNECTIONS_PER_USER):
            connect(next(uids))
        return "128 requests are under way" in answer(connect(70_001)).get("error", "")

    uids = iter(range(70_002, 80_000))
    wait_for(is_full, every_s=0)
    assert client.call(site.settings.state_dir, "status")["nodes"]


def test_a_user_who_asks_too_often_is_told_so(site, connect, monkeypatch):
    monkeypatch.setattr(control, "RATE_WINDOW_S", 1e12)
    wait_for(lambda: "nodes" in answer(connect(80_000)))  # once the flood above has gone
    monkeypatch.setattr(control, "MAX_REQUESTS_PER_WINDOW", 2)
    assert ["nodes" in answer(connect(80_001)) for _ in range(2)] == [True, True]
    assert "you have made 2 requests" in answer(connect(80_001))["error"]
    assert answer(connect(80_001))["is_busy"]
    assert all(client.call(site.settings.state_dir, "status")["nodes"] for _ in range(3))


def test_slurm_user_has_no_limit(site, connect, monkeypatch):
    monkeypatch.setattr(control, "MAX_REQUESTS_PER_WINDOW", 2)
    monkeypatch.setattr(control.Daemon, "engine_users", lambda _: {"nobody", "unknown here"})
    waiting = [connect(pwd.getpwnam("nobody").pw_uid) for _ in range(200)]
    request = b'{"command": "prolog", "job": "1", "nodes": "n1", "waited_s": 0}\n'
    assert [answer(own, request) for own in reversed(waiting)] == [{"wait": False}] * 200


def test_a_client_waits_while_the_queue_of_the_socket_is_full(tmp_path):
    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as others:
        with client.socket_address(tmp_path) as address:
            listener.bind(address)
            listener.listen(0)
            with contextlib.suppress(BlockingIOError):
                while other := others.enter_context(socket.socket(socket.AF_UNIX)):
                    other.setblocking(False)
                    other.connect(address)
        before_s = os.times().elapsed
        with pytest.raises(client.CutOffError):
            client.call(tmp_path, "status", 0.3)
        assert os.times().elapsed - before_s > 0.25  # load can only make it longer


@contextlib.contextmanager
def dribbling(connection):
    def dribble():
        with contextlib.suppress(OSError):
            while not done.wait(0.01):
                connection.send(b" ")

    done = threading.Event()
    threading.Thread(target=dribble, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def test_a_request_that_is_too_large_or_too_slow_is_told_so(site, connect, monkeypatch):
    with pytest.raises(UsageError, match="over the limit of 8 MiB"):
        client.call(site.settings.state_dir, "why", subject="x" * (12 << 20))
    with pytest.raises(UsageError, match="not a usable number"):
        client.call(site.settings.state_dir, "priority", subject="bin", lasts_s=float("nan"))
    monkeypatch.setattr(control, "CLIENT_TIMEOUT_S", 0.5)
    with dribbling(connection := connect(0)):
        assert "did not arrive within" in answer(connection, b"{")["error"]


def test_a_web_request_that_never_ends_is_cut_off(site, monkeypatch):
    monkeypatch.setattr(server, "HEADER_PATIENCE_S", 0.1)
    with socket.create_connection(("127.0.0.1", urlsplit(site.url).port), 90) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nX: ")
        with dribbling(connection):
            assert b" 408 " in connection.recv(100)


_COMMANDS = ["why", "nudge", "report", "hold", "unhold", "token", "submit", "graphs", "graph", "steer", "log", "data"]
_WORDS = "subject nodes note cluster since until by action name lasts_s offset limit state verb user"
_VALID_WORDS = {"subject": "node1"}


@given(
    st.sampled_from([*_COMMANDS, "priority", "prime"]),
    st.fixed_dictionaries(dict.fromkeys(_WORDS.split(), st.sampled_from(["", 1, "node1", "list"]))),
    st.dictionaries(
        st.sampled_from([*_WORDS.split(), "command", "record", "back", "at", "size"]), odd_values, max_size=3
    ),
)
@example("why", _VALID_WORDS, {})
def test_any_request_on_the_control_socket_gets_an_answer(site, command, usual, odd):
    request = json.loads(as_json({"command": command, **usual, **odd}))
    try:
        client.call(site.settings.state_dir, request.pop("command"), **request)
    except GridnapError as error:
        assert not isinstance(error, client.CutOffError | client.NoDaemonError)
        assert usual != _VALID_WORDS
