"""Under a real Slurm's PrivateData, bob learns no more from gridnap than from Slurm."""

import json
import re
import subprocess

import pytest

from controller.settings.schema import DEFAULT_WEB_PORT
from tests.support import wait_for

ROUTES = (
    *("", "metrics?nodes=1", "api/v1/status", "api/v1/overview", "api/v1/savings", "api/v1/nodes", "api/v1/jobs"),
    *("api/v1/nodes/node1", "api/v1/events", "api/v1/graphs", "api/v1/report", "api/v1/report?format=html"),
)
OF_ALICE = re.compile(r"alice|merger|takeover|job \d")


@pytest.fixture
def engine():
    return "slurm"


def fetch(lab, route, token=""):
    header = ["-H", f"Authorization: Bearer {token}"] if token else []
    url = f"http://master:{DEFAULT_WEB_PORT}/{route}"
    return lab.run(["curl", "--silent", "--fail-with-body", "--retry", "5", *header, url])


def test_a_user_sees_what_slurm_shows_them(lab, daemon):
    lab.configure(PrivateData="jobs,reservations,usage")
    daemon.configure(top='web.listen = "0.0.0.0"').add_settings("[[pool]]").skip_proofs().start()
    alice, bob, slurm = daemon.users("alice", "bob", "slurm")
    daemon.wait_until_asleep()
    running, held = lab.sbatch("-J merger -w node1", "sleep 600"), lab.sbatch("-J merger --hold")
    lab.run("scontrol create ReservationName=takeover StartTime=now Duration=60 Users=alice Nodes=node2")
    sweep = alice.begin("sweep", "--name", "merger", "--run", "sleep {s}", "--parameter", "s=600").graph
    own = lab.run("sbatch --parsable --hold -o /dev/null --wrap true", "bob").strip()
    wait_for(lambda: lab.ran_on(running) and "takeover" in daemon.reason("node2"), what=daemon.nodes)
    wait_for(lambda: daemon.verdict(own) and "alice" in daemon.cli("report", "--json"))

    assert lab.run("squeue -h -o %i", "bob").split() == [own]
    assert "takeover" not in lab.run("scontrol show reservations", "bob")
    assert "Jobs pending" in lab.run("sdiag", "bob")  # so gridnap's totals are no secret
    his_token, boss_token = (re.search(r"gridnap_\S+", cli("token"))[0] for cli in (bob.cli, daemon.cli))
    seen = [bob.cli(*line.split()) for line in ("status", "jobs --json", "why node[1-3]", "report --json")]
    seen += [fetch(lab, route, token) for route in ROUTES for token in ("", his_token)]
    assert [found for text in seen for found in OF_ALICE.findall(text)] == []
    assert bob.cli("why", held, status=1).replace(held, "999") == bob.cli("why", "999", status=1)
    assert "there is no graph" in bob.cli("jobs", sweep, status=1)

    assert f"job {own} of bob (held): it is held" in bob.cli("why", own)
    assert [job["id"] for job in json.loads(fetch(lab, "api/v1/jobs", his_token))["items"]] == [own]
    assert "it runs on node1" in alice.cli("why", running)
    assert "s=600" in alice.cli("jobs", sweep)
    for everything in slurm.cli("status"), daemon.cli("status"), fetch(lab, "api/v1/status", boss_token):
        assert {"alice", "takeover"} <= set(OF_ALICE.findall(everything))
    finding = ["find", daemon.state_dir, "-type", "f", "-perm", "/077"]
    assert subprocess.run(finding, capture_output=True, text=True, check=True).stdout == ""

    # With no daemon, and a ledger that bob can open, as he might a database server's.
    daemon.stop()
    for path in daemon.state_dir.glob("ledger.sqlite*"):
        path.chmod(0o644)
    assert json.loads(bob.cli("report", "--json"))["users"] == []
    assert "alice" in daemon.cli("report", "--json")

    lab.run("scontrol shutdown slurmctld")
    wait_for(lambda: not lab.master.pids("slurmctld"))
    daemon.start()
    assert "has not been read" in bob.cli("status")
    assert "node1" not in fetch(lab, "api/v1/events") + fetch(lab, "api/v1/nodes")

    conf = lab.folder / "slurm/slurm.conf"
    conf.write_text(conf.read_text().replace("jobs,reservations,usage", "nodes,partitions"))
    lab.start_master()
    assert "merger" in wait_for(lambda: daemon.verdict(held) and bob.cli("jobs"))
    assert "node1" not in lab.run("sinfo -N", "bob", check=False)
    assert json.loads(bob.cli("status", "--json"))["nodes"] == []
    for refused in bob.cli("why", "node1", status=1), bob.cli("report", status=1):
        assert "Slurm has PrivateData=nodes,partitions" in refused
