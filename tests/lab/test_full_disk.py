"""The state folder on a small tmpfs, which only the lab's master sees."""

import signal
import sys
from pathlib import Path

import pytest

from tests.support import wait_for

# Empties the write-ahead log, so that the next write needs room. With no daemon, it also removes that and its index.
_CHECKPOINT = (
    "import sqlite3, sys; d = sqlite3.connect(sys.argv[1]); d.execute('PRAGMA wal_checkpoint(TRUNCATE)'); d.close()"
)


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_a_full_disk_stops_sleeping_and_not_waking_even_across_restarts(lab, daemon):
    daemon.configure().skip_proofs()
    folder = daemon.state_dir
    folder.rename(lab.folder / "first-state")
    lab.run(f"mount --mkdir -t tmpfs -o size=16m,mode=755 tmpfs {folder}")
    lab.run(f"cp -a {lab.folder}/first-state/. {folder}")
    daemon.state_dir = Path(f"/proc/{lab.master.pids('sshd')[0]}/root{folder}")

    def fill_disk():
        if (daemon.state_dir / "state.sqlite").exists():
            lab.run([sys.executable, "-c", _CHECKPOINT, folder / "state.sqlite"])
        lab.run(["sh", "-c", f"! cat /dev/zero >>{folder}/filler"])

    def assert_wakes_and_stays_on(node):
        assert not lab.room.is_on(node)
        sleeps, job = lab.room.count("off"), lab.submit(node=node)
        wait_for(lambda: "its disk is full" in daemon.warnings(), what=daemon.warnings)
        wait_for(lambda: job in lab.ends(), what=daemon.status)
        wait_for(lambda: daemon.states()[node] == "idle", what=daemon.nodes)
        daemon.wait_for_readings(5)  # past the idle time
        assert (lab.room.count("off"), lab.is_disabled(node)) == (sleeps, False)

    def make_room():
        sleeps = lab.room.count("off")
        (daemon.state_dir / "filler").unlink()
        wait_for(lambda: lab.room.count("off") > sleeps and "disk" not in daemon.warnings(), what=daemon.status)

    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    fill_disk()
    assert_wakes_and_stays_on("node1")

    assert daemon.stop() == 0
    fill_disk()
    assert not list(daemon.state_dir.glob("state.sqlite-*"))
    daemon.start()
    assert_wakes_and_stays_on("node2")
    make_room()
    # The row of the second job waited in memory. That of the first went with its daemon.
    wait_for(lambda: daemon.report()["delayed_jobs"] == 1, what=daemon.report)

    daemon.wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
    daemon.stop(signal.SIGKILL)
    for path in daemon.state_dir.iterdir():
        path.unlink()
    fill_disk()
    daemon.start()
    assert_wakes_and_stays_on("node1")
    make_room()
