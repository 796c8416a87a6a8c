"""A second daemon, a lost state folder, a lost host, and the purge, on each engine."""

import difflib
import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.lab.bmc import write_script
from tests.lab.daemon import LabDaemon
from tests.lab.slurm import IS_CURRENT
from tests.support import GRIDNAP, wait_for

# OAR's own bookkeeping, which any job or check changes too.
_OAR_HISTORY = {"last_job_date", "finaud_decision", "next_finaud_decision"}
_SLURM_KEYS = "NodeName|State|Reason|Comment|Extra|AvailableFeatures|ActiveFeatures|Weight|Partitions"
# A host that is known to be lost need not be waited for.
_IMPATIENT = "from controller.daemon import leadership; leadership.ANSWER_WITHIN_S = 0; import controller.__main__"


def dump(lab):
    if lab.engine == "oar":
        rows = lab.sql("SELECT * FROM resources ORDER BY resource_id")
        return [f"{row['resource_id']} {key}={row[key]}" for row in rows for key in row if key not in _OAR_HISTORY]
    if lab.engine == "slurm":
        shown = lab.run("scontrol show nodes")
        return re.findall(rf"\b((?:Reason|Comment|Extra)=.*|(?:{_SLURM_KEYS})=\S*)", shown)
    script = """qconf -sc; qconf -sconf; qconf -ssconf; qconf -se global; qstat -f -qs d | grep @ | cut -d' ' -f1
        for kind in se:sel sq:sql shgrp:shgrpl su:sul; do
            for name in $(qconf -${kind#*:}); do qconf -${kind%:*} $name; done
        done"""
    return [line for line in lab.run(["sh", "-c", script]).splitlines() if not re.match("load_values|processors", line)]


def changes(lab, before):
    return [line for line in difflib.unified_diff(before, dump(lab), n=0, lineterm="") if line[0] != "@"][2:]


class Elsewhere:
    """A copy of the settings with another state folder, used under this host's name or another."""

    def __init__(self, daemon, host=None, nodes="node1,node2,node3", **cluster):
        self.lab, self.host = daemon.lab, host
        self.own = own = LabDaemon(daemon.lab)
        own.settings, own.state_dir = self.lab.folder / f"{host}.toml", self.lab.folder / f"state-{host}"
        own.configure(own.by_command(nodes, 'boot_timeout = "20s"' if cluster.pop("hasty", False) else ""), **cluster)

    def cli(self, *arguments, status, program=GRIDNAP):
        rename = ["unshare", "-u", "sh", "-c", f'hostname {self.host}; exec "$@"', "sh"] if self.host else []
        words = [*self.lab.master.enter(), *rename, *program, *arguments, "--config", self.own.settings]
        result = subprocess.run(
            words, env=self.lab.environment, capture_output=True, text=True, check=False, timeout=300
        )
        print("$", *arguments, f"\n{result.stdout}{result.stderr}")
        assert (result.returncode, "Traceback" in result.stderr) == (status, False)
        return result.stdout if "--json" in arguments else result.stdout + result.stderr


def wait_until_resting(lab, daemon, *nodes):
    daemon.wait_until_asleep(*nodes)
    wait_for(lambda: all(map(lab.is_resting, nodes or lab.nodes)))


@pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_one_daemon_at_a_time_and_the_way_back_from_a_lost_state_folder_and_a_lost_host(lab, daemon):
    lab.run(["sed", "-i", "/ master$/s/$/ spare/", "/etc/hosts"])  # the lab's own; qconf must resolve its host
    lab.disable("node4")
    if lab.engine == "slurm":
        lab.let_reasons_be_cleared()
        lab.run("scontrol update NodeName=node4 Comment=rack-7 Extra=warranty")
    if lab.engine == "oar":
        lab.sql("UPDATE resources SET last_available_upto = 77 WHERE resource_id = 3")
    before = dump(lab)
    daemon.configure().skip_proofs().start()
    wait_until_resting(lab, daemon, "node1", "node2", "node3")
    wait_for(lambda: re.search(r"master\.\d+\.\d+", "\n".join(changes(lab, before))))  # the claim

    refusal = r"gridnap on master \(process \d+\) is running, and controls node\[1-3\] of cluster \w+"
    assert re.search(f"{refusal}; stop it first", Elsewhere(daemon).cli("run", status=1))
    said = Elsewhere(daemon, "spare").cli("release", "--purge", status=1)
    assert re.search(f"{refusal}, so it would put them back to sleep", said)
    assert (lab.room.count("on"), daemon.process.poll()) == (0, None)

    daemon.stop(signal.SIGKILL)
    shutil.rmtree(daemon.state_dir)
    daemon.configure(idle='"1h"').start()
    wait_for(lambda: list(daemon.states().values()) == ["asleep"] * 3 + ["held"], what=daemon.nodes)
    assert "sign of its life" not in daemon.log.read_text()
    job = lab.submit(node="node1")
    wait_for(lambda: job in lab.ends() and not lab.unfinished(), what=daemon.status)
    daemon.cli("hold", "node2")  # OAR and Slurm are then told to plan without it
    wait_for(lambda: lab.engine == "sge" or "node2: shelve:" in daemon.log.read_text())

    daemon.stop(signal.SIGKILL)
    shutil.rmtree(daemon.state_dir)
    lab.room.broken.add("node2")
    impatient = [sys.executable, "-c", _IMPATIENT]
    spare = Elsewhere(daemon, "spare", "node1,node2,node4", hasty=True)
    reply = json.loads(spare.cli("release", "--purge", "--json", status=1, program=impatient))
    assert sorted(reply["refused"]) == ["node2", "node3"]
    assert "the settings do not name it" in reply["refused"]["node3"]
    assert "node[2-3]" in reply["purged"][0]["kept"][0]
    assert lab.traces() == ["node2", "node3", "node4"]

    lab.room.broken.clear()
    shutil.rmtree(spare.own.state_dir)
    spare = Elsewhere(daemon, "spare", "node[1-4]")
    said = spare.cli("release", "--purge", status=0)
    assert "node[2-3]: " in said
    assert {"sge": "removed the complex", "oar": "removed the property", "slurm": "ResumeProgram="}[lab.engine] in said
    assert all(map(lab.room.is_on, lab.nodes))
    wait_for(lambda: not changes(lab, before), what=lambda: changes(lab, before))
    assert "there was nothing to remove" in spare.cli("release", "--purge", status=0)


def test_a_purge_beside_the_daemon_ends_loans_and_priorities_and_spares_a_neighbour(lab, daemon):
    lab.add_host_group("@short", "node1")
    lab.add_queue("short.q", hostlist="@short", slots=1)
    before = dump(lab)
    rule = '{ nodes = "node2", queue = "short.q", host_group = "@short", after = "2s" }'
    daemon.configure(daemon.by_command("node[1-2]"), lending=rule).add_settings('[[pool]]\nname = "p"\nqueue = "all.q"')
    daemon.skip_proofs().start()
    neighbour = Elsewhere(daemon, nodes="node3").own
    neighbour.environment["GRIDNAP_CONFIG"] = str(neighbour.settings)
    neighbour.skip_proofs().start().wait_until_asleep()
    write_script(lab.folder / "home/await", f"while [ ! -e {lab.folder}/go ]; do sleep 0.2; done")
    for _ in range(2):
        lab.qsub("-q short.q", f"{lab.folder}/home/await")
    hopeless = lab.qsub("-l h=master")

    def priority():
        return re.findall(r"<(?:JB_priority|JB_override_tickets|otickets)>(.*?)<", lab.run(f"qstat -xml -j {hopeless}"))

    plain = priority()

    def is_favoured():
        return priority() != plain

    daemon.cli("priority", "alice", "--for", "1h")
    wait_for(is_favoured, what=daemon.status)
    wait_for(lambda: len(lab.runs()) == 2, what=daemon.status)
    (lab.folder / "go").touch()
    assert "which these settings do not name" in daemon.cli("release", "--purge", status=1)
    wait_for(lambda: not is_favoured())
    assert (len(lab.marks()), lab.room.is_on("node3")) == (1, False)

    daemon.cli("priority", "alice", "--for", "1h")
    wait_for(is_favoured, what=daemon.status)
    daemon.stop(signal.SIGKILL)
    assert "node3: left asleep, since gridnap on master" in daemon.cli("release")
    assert not is_favoured()

    assert "removed the complex" in neighbour.cli("release", "--purge")
    wait_for(lambda: not changes(lab, before), what=lambda: changes(lab, before))
    neighbour.cli("resume")
    wait_for(lambda: lab.marks() and "gridnap.master" in lab.run("qconf -sul"), what=neighbour.status)


@pytest.mark.parametrize("engine", ["slurm"])
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_a_crash_in_the_power_up_of_a_drained_sleeper_leaves_it_ours(lab, daemon):
    (lab.folder / "bin").mkdir()
    write_script(
        lab.folder / "bin/scontrol",
        f'{lab.changing_program} "$@" || exit; case "$*" in *=POWER_UP*) kill -9 $PPID ;; esac',
    )
    plain_path = daemon.environment["PATH"]
    daemon.environment["PATH"] = f"{lab.folder}/bin:{plain_path}"
    daemon.configure().skip_proofs().start()
    wait_until_resting(lab, daemon)
    daemon.cli("hold", "node1")
    wait_for(lambda: "DRAIN" in lab.node_states()["node1"])
    daemon.cli("wake", "node1")
    daemon.process.wait(60)
    wait_for(lambda: "POWERING_UP" in lab.node_states()["node1"])
    assert ("Reason=" in lab.run("scontrol show node node1")) == IS_CURRENT  # older releases erase it
    assert "DRAIN" in lab.node_states()["node1"]

    daemon.environment["PATH"] = plain_path
    daemon.start()
    wait_for(lambda: not lab.traces(), what=daemon.nodes)
