"""The state folder on a read-only mount, which only the lab's master sees."""

import json
import signal

from tests.support import wait_for


def test_run_and_release_wake_nodes_from_a_read_only_state_folder_and_keep_its_holds(lab, daemon, monkeypatch):
    folder = daemon.state_dir
    daemon.configure().skip_proofs().start().wait_until_asleep()
    daemon.cli("hold", "node3")
    daemon.stop(signal.SIGKILL)  # which leaves the hold in SQLite's write-ahead log
    lab.run(f"mount --bind -o ro {folder} {folder}")
    for command in ("status", "check"):
        assert "node[1-3]: asleep with nobody to wake" in daemon.cli(command, status=1)

    def status():
        """Asked on the master, where alone the daemon can now be reached."""
        said = lab.run(["env", f"GRIDNAP_CONFIG={daemon.settings}", program, "status", "--json"], "alice", check=False)
        return json.loads(said or '{"nodes": []}')

    program = daemon.install("gridnap")
    monkeypatch.setattr(daemon, "status", status)
    daemon.start()
    assert "its folder is read-only" in daemon.warnings()
    assert "already running" in daemon.cli("run", status=1)
    job = lab.submit(node="node1")
    wait_for(lambda: job in lab.ends(), what=status)
    wait_for(lambda: not lab.unfinished() and "read-only" in daemon.reason("node1"), what=daemon.nodes)
    assert daemon.stop() == 0

    said = daemon.cli("release", status=1)
    assert "awake and released" in said and "node3: held by root" in said
    assert ([lab.room.is_on(node) for node in lab.nodes], lab.traces()) == ([True, True, False], ["node3"])
    assert "gridnap: node3: asleep with nobody to wake" in daemon.cli("status", status=1)
    assert lab.room.count("off") == 3

    daemon.start()
    lab.run(f"mount -o remount,bind,rw {folder}")
    daemon.wait_until_asleep("node1", "node2")
