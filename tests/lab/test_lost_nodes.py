"""Submitted work on nodes that die or are cut off, on each real engine."""

import signal
import time

import pytest

from tests.lab.desk import Desk
from tests.support import IS_THOROUGH, wait_for

SETTINGS = """
    [dispatch]
    pilot_listen = "0.0.0.0"
    pilot_idle = "5s"
    [[pool]]"""
# Its first try goes on for ever, in a process group of its own, and notes that it does.
LINE = (
    "if mkdir {0}.once; then hostname -s >{0}.host; "
    "timeout 3000 sh -c 'while :; do echo first >>{0}; sleep 0.5; done'; fi; "
    "echo second >>{0}; sleep 3; echo second >>{0}"
)
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it")


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("engine", "lab", "is_stock"),
    [
        pytest.param("sge", {"node_count": 4}, False, id="sge-quick"),
        pytest.param("oar", {"node_count": 4}, False, id="oar-quick", marks=thorough),
        pytest.param(
            "slurm", {"node_count": 4, "settings": {"SlurmdTimeout": 15}}, False, id="slurm-quick", marks=thorough
        ),
        *(pytest.param(e, {"node_count": 4}, True, id=f"{e}-stock", marks=thorough) for e in ("sge", "oar", "slurm")),
    ],
    indirect=["lab"],
)
def test_work_leaves_a_lost_node_and_never_runs_twice_at_once(lab, daemon, is_stock):
    home = lab.folder / "home"

    def until(condition):
        return wait_for(condition, 900 if is_stock else 240, lambda: daemon.cli("jobs"), every_s=1)

    def lines(name):
        return (home / name).read_text().split() if (home / name).exists() else []

    def graph(name):
        return daemon.work(graphs[name])["graph"]

    if lab.engine == "sge":
        lab.add_pe("smp", "$pe_slots")
        if is_stock:
            lab.use_stock_timers()
    daemon.configure(**{} if is_stock else {"dispatch.spool_lag": '"3s"'}).add_settings(SETTINGS)
    [alice] = daemon.users("alice")
    daemon.skip_proofs().start()
    graphs = {}
    for name, flags in {"dead": [], "cut": ["--pilot"], "canceled": []}.items():
        words = "sweep", "--name", name, "--run", LINE.format(name), "-p", "n=1", "--cores", 2, *flags
        graphs[name] = alice.begin(*words).graph
    hosts = {name: until(lambda name=name: lines(f"{name}.host"))[0] for name in graphs}
    until(lambda: all(daemon.work(own)["commands"][0]["host"] for own in graphs.values()))

    lab.room.broken |= set(hosts.values())
    for name in "dead", "canceled":
        lab.room.switch("off", hosts[name])
    cut_off = lab.nodes[hosts["cut"]]
    cut_off.deafen()
    lab.run(["mount", "-t", "tmpfs", "-o", "ro,mode=0", "none", home / ".gridnap-alice"], host=cut_off)
    assert "1 command canceled" in alice.cli("jobs", "cancel", graphs["canceled"])
    until(lambda: "nothing has been heard of it" in graph("dead")["reason"])
    print(alice.cli("jobs"))
    until(lambda: "it is given up on" in graph("dead")["reason"])
    print(alice.cli("jobs"))
    if not is_stock:
        daemon.stop(signal.SIGKILL)
        daemon.start()

    until(lambda: all(graph(name)["outcome"] for name in graphs))
    print(alice.cli("jobs"))
    assert [graph(name)["outcome"] for name in graphs] == ["succeeded", "succeeded", "canceled"]
    assert cut_off.pids("timeout")
    lab.run(["umount", home / ".gridnap-alice"], host=cut_off)
    until(lambda: not cut_off.pids("timeout"))
    for name in "dead", "cut":
        assert lines(name)[-2:] == ["second"] * 2 == [line for line in lines(name) if line != "first"]
        assert daemon.work(graphs[name])["commands"][0]["failures"] == 0
    assert "second" not in lines("canceled")


@thorough
@pytest.mark.parametrize(
    ("engine", "suspend", "resume"),
    [("sge", "qmod -sj", "qmod -usj"), ("slurm", "scontrol suspend", "scontrol resume")],
)
def test_a_job_that_the_engine_suspends_for_longer_than_its_lease_runs_once(lab, daemon, suspend, resume):
    home = lab.folder / "home"
    daemon.configure(**{"dispatch.spool_lag": '"3s"'}).add_settings(SETTINGS)
    [alice] = daemon.users("alice")
    daemon.skip_proofs().start()
    line = "echo {n} >>began; until [ -e may-end ]; do sleep 0.3; done"
    sweeps = [
        alice.begin("sweep", "--name", name, "--run", line, "-p", f"n={name}", "--wait", *flags)
        for name, flags in (("job", []), ("pilot", ["--pilot"]))
    ]
    wait_for(lambda: (home / "began").exists() and len((home / "began").read_text().split()) == 2, 150)
    jobs = Desk(lab).engine.read().jobs
    for job in jobs:
        lab.run(f"{suspend} {job.id}")
    time.sleep(45)  # past the lease of 10 s, the patience of 25 s, and their looks
    for job in jobs:
        lab.run(f"{resume} {job.id}")
    daemon.wait_for_readings()
    (home / "may-end").touch()
    for typed in sweeps:
        typed.end()
    assert sorted((home / "began").read_text().split()) == ["job", "pilot"]
