"""From a dry run to a larger cluster, with no file edited by hand."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.settings.loading import load_settings
from tests.lab.conftest import LABS
from tests.lab.daemon import LabDaemon
from tests.lab.hosts import children_of
from tests.support import wait_for

THOROUGH = bool(os.environ.get("GRIDNAP_THOROUGH"))


@pytest.mark.parametrize("engine", list(LABS) if THOROUGH else ["sge"])
def test_go_live_add_a_node_and_reload(lab, daemon):
    daemon.configure(daemon.by_command("node1"), top="dry_run = true  # mine", idle='"1h"', leave_out='"node3"')
    daemon.skip_proofs().start("--dry-run")
    wait_for(lambda: daemon.states() == {"node1": "idle"}, what=daemon.nodes)
    assert "note: node2: in the engine, but not in the settings" in daemon.cli("status")
    assert "node2" not in daemon.cli("nagios")

    before = daemon.settings.read_text()
    said = daemon.cli("go-live")
    assert ("The daemon is live" in said, "started with --dry-run" in said) == (True, True)
    assert daemon.settings.read_text() == before.replace("dry_run = true", "dry_run = false")
    daemon.cli("sleep", "node1", "--wait")

    assert '+            names = "node[1-2]"' in daemon.cli("init", "--update")
    seen = set()
    with ThreadPoolExecutor() as pool:
        reload = pool.submit(daemon.cli, "reload")
        wait_for(lambda: seen.update(daemon.states().items()) or reload.done(), 300)
    assert "Added: node2" in reload.result()
    assert seen - {("node2", "idle")} == {("node1", "asleep")}
    assert (daemon.states()["node2"], daemon.status()["unlisted_nodes"]) == ("idle", [])

    daemon.settings.write_text(daemon.settings.read_text().replace("node[1-2]", "node2"))
    said = daemon.cli("check", status=1)
    assert "a reload would be refused: node1: asleep" in said and "`gridnap forget node1`" in said
    assert "advice: node1: in the engine, but not in the settings" in said
    assert lab.woken_since(0) == []


@pytest.mark.skipif(not THOROUGH, reason="set GRIDNAP_THOROUGH=1")
@pytest.mark.parametrize("engine", list(LABS))
def test_mistakes_and_a_daemon_that_is_killed_midway(lab, daemon):
    powers_off = daemon.by_ssh_and_wol("node1").replace(" freeze ", " off ")  # Slurm needs a real boot
    daemon.configure(powers_off, top="dry_run = true", idle='"1h"')
    macs = "".join(f', {name} = "{lab.nodes[name].mac}"' for name in ("node2", "node3"))
    daemon.settings.write_text(good := daemon.settings.read_text().replace(macs, ""))
    [alice] = daemon.users("alice")
    assert "no daemon is running" in daemon.cli("reload", status=1)
    daemon.start()
    for command in "reload", "go-live":
        assert "alice may only look" in alice.cli(command, status=1)
    assert "cannot write" in alice.cli("init", "--update", status=1)

    daemon.settings.write_text(good.replace(str(daemon.state_dir), f"{daemon.state_dir}2"))
    for command in "check", "reload", "go-live":
        assert "state_dir has changed" in daemon.cli(command, status=1)
    daemon.settings.write_text(bad := good.replace('"node1"', '"node[1-2]"'))
    assert "node2: wake-on-LAN has no MAC address" in daemon.cli("reload", status=1)
    assert "stays in its dry run" in daemon.cli("go-live", status=1)
    assert (daemon.settings.read_text(), daemon.status()["dry_run"]) == (bad, True)

    daemon.settings.write_text(good)
    (copy := lab.folder / "copy.toml").write_text(bad)
    assert "a reload would be refused: " in daemon.cli("check", "--config", copy, status=1)
    assert "the daemon reads" in daemon.cli("reload", "--config", copy, status=1)
    assert "+" in daemon.cli("init", "--update", "--print") and daemon.settings.read_text() == good
    daemon.cli("init", "--update")
    [group] = load_settings(daemon.settings).clusters[0].nodes
    assert group.mac == {name: host.mac for name, host in lab.nodes.items()}
    daemon.cli("pause")
    said = json.loads(daemon.cli("go-live", "--json"))
    assert (said["changed_daemon"], said["paused"], daemon.status()["dry_run"]) == (True, ["main"], False)
    daemon.cli("sleep", "node3", "--wait")
    assert [(e.verb, e.by) for e in lab.room.log if e.node == "node3"][:2] == [("off", "ssh"), ("on", "wol")]

    reloads = daemon.log.read_text().count("reloading /")
    with ThreadPoolExecutor() as pool:
        reload = pool.submit(daemon.cli, "reload", status=1)
        wait_for(lambda: daemon.log.read_text().count("reloading /") > reloads)
        os.kill(children_of(daemon.process.pid)[0], signal.SIGKILL)
    assert "ended during the reload" in reload.result()


@pytest.mark.skipif(not THOROUGH, reason="set GRIDNAP_THOROUGH=1")
@pytest.mark.parametrize("engine", ["slurm"])
def test_another_daemons_nodes_are_not_taken_and_hidden_ones_not_named(lab, daemon):
    lab.configure(PrivateData="nodes")
    other = LabDaemon(lab)
    other.settings, other.state_dir = lab.folder / "other.toml", lab.folder / "other"
    other.environment["GRIDNAP_CONFIG"] = str(other.settings)
    other.configure(other.by_command("node2"), top='web.listen = "127.0.0.1:8741"', idle='"1h"').start()
    daemon.configure(daemon.by_command("node1"), top="dry_run = true", idle='"1h"').start()
    [bob] = daemon.users("bob")
    job = lab.submit("sleep 3", "node1")
    wait_for(lambda: job in lab.ends() and daemon.status()["unlisted_nodes"] == ["node2", "node3"])
    assert json.loads(bob.cli("status", "--json"))["unlisted_nodes"] == []
    wait_for(lambda: json.loads(daemon.cli("report", "--json"))["dry_run"], 180)
    assert re.search(r"Would have saved .* kWh", daemon.cli("go-live"))

    assert "node2: left out: gridnap on master" in daemon.cli("init", "--update")
    daemon.settings.write_text(daemon.settings.read_text().replace("node[1,3]", "node[1-3]"))
    for command in "check", "reload":
        assert "is running, and controls node2" in daemon.cli(command, status=1)
