"""Users hand graphs and sweeps to the real daemon, on each real engine. Stories share labs, to save time."""

import itertools
import shutil
import signal

import pytest

from controller.settings.schema import DEFAULT_WEB_PORT
from tests.lab.bmc import write_script
from tests.support import FIXTURES, wait_for

SUBMIT = {"sge": "qsub", "oar": "oarsub", "slurm": "sbatch"}
DELETE = {"sge": "qdel", "oar": "oardel", "slurm": "scancel"}
ALICE_UID, BOB_UID = 62001, 62002

SETTINGS = """
    [dispatch]
    retry_after = "1s"
    pilot_listen = "0.0.0.0"
    pilot_idle = "5s"
    [[pool]]
    [[pool]]
    name = "render"
    slots = 8
    characteristics = { softs = ["nuke", "maya"], os = "linux" }
    [[licence]]
    name = "nuke"
    count = 1
    [[licence]]
    name = "mtoa"
    count = 5"""

STAGES = """
    name = "stages"
    [first]
    run = "echo first >>ran; until [ -e first-may-end ]; do sleep 0.5; done"
    estimate = "10s"
    [wide]
    run = "echo wide{frame} >>ran"
    frames = "1-3"
    cores = 2
    after = "first"
"""

FAILING = """
    name = "failing"
    environment = { WORD = "it's $5" }
    [flaky]
    run = 'echo "attempt $GRIDNAP_ATTEMPT"; exit 3'
    attempts = 2
    [slow]
    run = "sleep 600"
    timeout = "2s"
    [never]
    run = "true"
    after = "flaky"
    [alarm]
    run = 'echo "$(id -un) $PWD $WORD"'
    after = { flaky = ["error"], slow = ["error"] }
"""

POST = """
import sys, urllib.request as web
request = web.Request(sys.argv[1], open(sys.argv[3], "rb").read(), {"Authorization": "Bearer " + sys.argv[2]})
print(web.urlopen(request).read().decode())
"""


class Site:
    def __init__(self, lab, daemon):
        self.lab, self.daemon, self.home = lab, daemon, lab.folder / "home"
        if lab.engine == "sge":
            lab.add_pe("smp", "$pe_slots")
            lab.add_pe("whole", 2)
        self.examples = shutil.copytree(FIXTURES / "graphs", lab.folder / "examples")
        path = f"{self._watch_submissions()}:{lab.environment['PATH']}"
        keys = {"dispatch.spool_lag": '"3s"', "environment.PATH": f'"{path}"', "engine_timeout": '"2m"'}
        daemon.configure(**keys).add_settings(SETTINGS)
        self.alice, self.bob = daemon.users("alice", "bob")
        daemon.skip_proofs().start()

    def _watch_submissions(self):
        """The engine's own command, which notes each call, and can be held up before and after it."""
        folder, program = self.lab.folder / "watched", SUBMIT[self.lab.engine]
        folder.mkdir()
        write_script(
            folder / program,
            f"""hold() {{ while [ -e {self.home}/hold-$1 ]; do touch {self.home}/held-$1; sleep 0.3; done; }}
            hold before
            echo "$PWD" >>{self.home}/submitted-$USER
            {shutil.which(program, path=self.lab.environment["PATH"])} "$@" || exit
            hold after""",
        )
        return folder

    def lines(self, name):
        return (self.home / name).read_text().splitlines() if (self.home / name).exists() else []

    def wait_for(self, condition):
        return wait_for(condition, 240, lambda: self.daemon.cli("jobs") + self.daemon.cli("status"), every_s=0.5)

    def file_of(self, command, name):
        """In the spool, of its only try."""
        graph, number = command["id"].split(".")
        [path] = self.home.glob(f".gridnap-*/*-{graph}/{number}/*/{name}")
        return path

    def logs(self, commands):
        return {name: self.file_of(own, "log").read_text() for name, own in commands.items() if own["logs"]}

    def ran_in_order(self, commands, *stages):
        def times(stage, name):
            return [self.file_of(own, name).stat().st_mtime for key, own in commands.items() if key.startswith(stage)]

        return all(max(times(a, "end")) <= min(times(b, "claim")) for a, b in itertools.pairwise(stages))


@pytest.fixture(params=["sge", "oar", "slurm"])
def engine(request):
    return request.param


@pytest.fixture
def site(lab, daemon):
    return Site(lab, daemon)


def test_work_of_every_kind_runs_side_by_side(site):
    site.daemon.wait_until_asleep()
    # Each story in turn goes as far as its next `yield`: all submit, then meddle, then check.
    stories = the_examples, a_failing_branch, a_lost_pilot, staging, a_command_on_two_nodes
    list(itertools.zip_longest(*(story(site) for story in stories)))
    site.wait_for(lambda: not site.lab.unfinished())


def test_work_outlives_the_daemon_and_is_its_owners_alone(site):
    for story in a_stage_is_woken_ahead_and_crashes_repeat_nothing, only_its_owner_reads_or_cancels_work:
        site.daemon.wait_until_asleep()
        story(site)


def a_stage_is_woken_ahead_and_crashes_repeat_nothing(site):
    daemon, home = site.daemon, site.home

    def crash():
        daemon.stop(signal.SIGKILL)
        daemon.start().wait_for_readings(2)

    before = len(site.lab.room.log)
    waiting = site.alice.submit(STAGES)
    site.wait_for(lambda: site.lines("ran") and set(site.lab.woken_since(before)) == set(site.lab.nodes))
    assert len(site.lines("submitted-alice")) == 1
    assert f"for graph {waiting.graph}" in daemon.log.read_text()

    daemon.stop(signal.SIGKILL)
    for name in "hold-before", "hold-after", "first-may-end":
        (home / name).touch()
    daemon.start()
    for moment in "before", "after":
        site.wait_for((home / f"held-{moment}").exists)
        crash()
        (home / f"hold-{moment}").unlink()
    assert "succeeded: 4 done" in waiting.end()
    assert sorted(site.lines("ran")) == ["first", "wide1", "wide2", "wide3"]
    assert sorted(folder.split("/")[-2] for folder in site.lines("submitted-alice")) == ["1", "2", "3", "4"]


def the_examples(site):
    single = site.bob.begin("submit", site.examples / "single_task.json", "--wait")
    frames = site.alice.begin("submit", site.examples / "frames_then_encode.json", "--wait")
    nested = site.alice.begin("submit", site.examples / "nested_groups.json", "--wait")
    yield
    yield
    assert "succeeded: 1 done" in single.end()
    hello = site.daemon.commands(single.graph)["hello"]
    assert site.bob.log(hello) == "hello\n"
    assert site.file_of(hello, "log").stat().st_uid == BOB_UID  # though the file says alice

    assert "succeeded: 1 not needed, 4 done" in frames.end()
    commands = site.daemon.commands(frames.graph)
    assert site.logs(commands) == {
        "render_1_2": "frame 1 of 1-2\nframe 2 of 1-2\n",
        "render_3_4": "frame 3 of 3-4\nframe 4 of 3-4\n",
        "render_5_5": "frame 5 of 5-5\n",
        "encode": "encode\n",
    }
    assert site.ran_in_order(commands, "render", "encode")
    assert site.file_of(commands["encode"], "log").stat().st_uid == ALICE_UID

    assert "succeeded: 6 done" in nested.end()
    commands = site.daemon.commands(nested.graph)
    said = ["beauty 1 draft", "beauty 2 draft", "prepare", "publish", "shadow 1", "shadow 2"]
    assert sorted(map(str.strip, site.logs(commands).values())) == said
    assert site.ran_in_order(commands, "prepare", ("beauty", "shadow"), "publish")
    assert site.ran_in_order(commands, "beauty_1", "beauty_2")  # there is one licence


def a_failing_branch(site):
    waiting = site.bob.submit(FAILING)
    yield
    yield
    assert "failed" in waiting.end(status=1).splitlines()[-1]
    assert "it outlasted its timeout of 2s" in site.bob.cli("jobs", waiting.graph)
    commands = site.daemon.commands(waiting.graph)
    states = {name: own["state"] for name, own in commands.items()}
    assert states == {"flaky": "error", "slow": "timeout", "never": "pending", "alarm": "done"}
    flaky = commands["flaky"]
    assert (flaky["failures"], flaky["exit_status"], site.bob.log(flaky)) == (2, 3, "attempt 2\n")
    assert site.bob.cli("jobs", "log", flaky["id"], "--back", 1) == "attempt 1\n"
    assert "timeout of 2 s" in site.file_of(commands["slow"], "log").read_text()
    assert site.file_of(commands["alarm"], "log").read_text() == f"bob {site.home} it's $5\n"


def a_lost_pilot(site):
    job = f"${site.lab.job_id_variable}"
    line = f"if [ {{n}} = 5 ] && mkdir once; then echo {job} >stuck; exec sleep 600; fi; echo {{n}} {job} >>piloted"
    waiting = site.alice.begin("sweep", "--run", line, "-p", "n=1..12", "--pilot", "--wait")
    yield
    [lost] = site.wait_for(lambda: site.lines("stuck"))
    site.lab.run([DELETE[site.lab.engine], lost])
    yield
    assert "succeeded: 12 done" in waiting.end()
    numbers, jobs = zip(*map(str.split, site.lines("piloted")), strict=True)
    assert sorted(map(int, numbers)) == list(range(1, 13))
    assert 2 <= len({*jobs, lost}) <= 6
    stuck = site.daemon.commands(waiting.graph)["n=5"]
    assert (stuck["kills"], stuck["failures"]) == (1, 0)


def staging(site):
    lab, alice, source = site.lab, site.alice, site.lab.folder / "far away"
    (source / "deep").mkdir(parents=True)
    (source / "deep/input").write_text("42\n")
    lab.run(f"install -D -o alice -m 600 {lab.folder}/id .ssh/id_ed25519")
    lab.run(f"install -o alice {lab.folder}/known_hosts .ssh/known_hosts")
    text = 'name = "staged"\nrun = "pwd; cat deep/input"\ndata = "survey"'
    assert "unknown data set 'survey'" in alice.submit(text).end(status=2)
    alice.cli("data", "add", "survey", f"master:{source}")
    waiting = alice.submit(text)
    yield
    yield
    waiting.end()
    command = site.daemon.commands(waiting.graph)["staged"]
    [copy] = site.home.glob(".gridnap-alice/data/*/copy")
    assert site.file_of(command, "log").read_text() == f"{copy}\n42\n"
    assert (copy / "deep/input").stat().st_uid == ALICE_UID
    assert f"staged at {copy}" in alice.cli("data")
    alice.cli("data", "remove", "survey")
    site.wait_for(lambda: not copy.parent.exists())
    assert (source / "deep/input").exists()


def a_command_on_two_nodes(site):
    line = "echo {word} $PULI_ALLOCATED_CORES $GRIDNAP_NODES"
    waiting = site.bob.begin("sweep", "--run", line, "-p", "word=wide", "--nodes", 2, "--cores", 2, "--wait")
    yield
    yield
    waiting.end()
    word, cores, *nodes = site.logs(site.daemon.commands(waiting.graph))["word=wide"].split()
    assert (word, cores, len(nodes), len(set(nodes) & set(site.lab.nodes))) == ("wide", "2", 2, 2)


def only_its_owner_reads_or_cancels_work(site):
    lab, daemon, alice, bob = site.lab, site.daemon, site.alice, site.bob
    text = 'run = "echo private; echo >>sleepers; exec tail -f /dev/null"\nframes = "1-4"\ncores = 2\npools = "render"'
    waiting = alice.submit(text)
    graph = waiting.graph
    assert "root" in daemon.cli("submit", str(site.examples / "single_task.json"), status=1)
    site.wait_for(lambda: len(site.lines("sleepers")) == 3 and len(lab.unfinished()) == 4)
    site.wait_for(lambda: len(daemon.work(graph, "running")["commands"]) == 3)
    command = daemon.work(graph, "running")["commands"][0]
    assert "1 queued, 3 running" in bob.cli("jobs")
    for words in ("cancel", graph), ("log", command["id"]):
        assert "is alice's work" in bob.cli("jobs", *words, status=1)
    assert alice.log(command) == "private\n"

    secret, log = lab.folder / "secret", site.file_of(command, "log")
    secret.write_text("swordfish")
    secret.chmod(0o600)
    lab.run(["ln", "-sf", secret, log], "alice")
    refusal = alice.cli("jobs", "log", command["id"], status=1)
    assert ("is a link" in refusal, "swordfish" in refusal) == (True, False)

    assert "4 commands canceled" in alice.cli("jobs", "cancel", graph)
    assert "canceled: 4 canceled" in waiting.end(status=1)
    site.wait_for(lambda: not lab.unfinished())
    assert len(site.lines("sleepers")) == 3

    if lab.engine == "sge":  # the engine plays no part in this
        [token] = (line for line in alice.cli("token").splitlines() if " " not in line)
        url = f"http://127.0.0.1:{DEFAULT_WEB_PORT}/graphs/"
        reply = lab.run(["python3", "-c", POST, url, token, site.examples / "single_task.json"], "bob")
        posted = int(reply.removeprefix("Graph created.\nCreated nodes: "))
        alice.cli("jobs", posted, "--wait")
        assert site.file_of(daemon.commands(posted)["hello"], "log").stat().st_uid == ALICE_UID
