"""A dry run on Grid Engine reports what it would have saved."""

import json

from tests.support import wait_for


def test_a_dry_run_replays_the_job_that_it_saw_even_with_no_daemon(lab, daemon):
    daemon.configure(daemon.by_command(extra="watts = { idle = 100, busy = 200, off = 10, halt = 50 }"))
    daemon.skip_proofs().start("--dry-run")
    job = lab.qsub(command="sleep 600")
    wait_for(lambda: "busy" in daemon.states().values(), what=daemon.nodes)
    lab.run(f"qdel {job}")
    wait_for(lambda: all("would sleep" in node["reason"] for node in daemon.nodes().values()), what=daemon.nodes)
    daemon.wait_for_readings()
    assert daemon.stop() == 0

    report = json.loads(daemon.cli("report", "--json"))
    replayed = report["dry_run"]
    assert (report["saved_kwh"], lab.room.log, replayed["jobs"]) == (0, [], 1)
    assert 0 < replayed["saved_kwh"] < replayed["always_on_kwh"]
