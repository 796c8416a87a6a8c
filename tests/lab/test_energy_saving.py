"""The main job, end to end."""

import itertools
import json

import pytest

from tests.lab.mariadb import ledger_server
from tests.support import wait_for

WATTS = {"idle": 100, "busy": 200, "off": 8, "boot": 150, "halt": 110}
WATTS_SETTING = "watts = { " + ", ".join(f"{state} = {watts}" for state, watts in WATTS.items()) + " }"


def saved_kwh_from_actions(actions, end_s):
    """The saving worked out from the log of actions alone, without the ledger's own spans."""
    watts_after = {"halt": WATTS["halt"], "asleep": WATTS["off"], "wake": WATTS["boot"], "opened": WATTS["idle"]}
    joules = 0
    for node in {action["node"] for action in actions}:
        moves = [
            (a["time_s"], watts_after[a["action"]]) for a in actions if a["node"] == node and a["action"] in watts_after
        ]
        for (start_s, watts), (next_s, _) in itertools.pairwise([*moves, (end_s, 0)]):
            joules += (WATTS["idle"] - watts) * (next_s - start_s)
    return joules / 3.6e6


def times_really_off(room, node, end_s):
    times = [entry.epoch_s for entry in room.log if entry.node == node and entry.verb != "ready"]
    return list(zip(times[::2], [*times[1::2], end_s], strict=False))


@pytest.mark.parametrize("lab", [{"node_count": 4}], indirect=True)
def test_nodes_sleep_wake_by_each_method_and_the_saving_is_in_mysql(lab, daemon):
    database = ledger_server(lab.folder / "db", 3306, lab.launch)
    lab.start_bmc("node2")
    lab.start_bmc("node3")
    daemon.configure(
        daemon.by_ssh_and_wol("node1") + "\n" + WATTS_SETTING,
        daemon.by_ipmi("node2", "2.0", WATTS_SETTING),
        daemon.by_ipmi("node3", "1.5", WATTS_SETTING),
        daemon.by_command("node4", WATTS_SETTING),
        top=f'database = "{database.url}"\ndatabase_password_file = "{database.password_file}"',
    )
    assert "No fault found" in daemon.cli("check")
    daemon.start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)))

    jobs = {}
    for node, method in {"node1": "wol", "node2": "ipmi-on", "node3": "ipmi-on", "node4": "command"}.items():
        before = len(lab.room.log)
        job = jobs[node] = lab.qsub(f"-l h={node}")
        assert wait_for(lambda job=job: lab.ran_on(job)) == [node]
        assert [(entry.node, entry.by) for entry in lab.room.log[before:] if entry.verb == "on"] == [(node, method)]
    daemon.wait_until_asleep()
    assert not any(map(lab.room.is_on, lab.nodes))
    assert {entry.by for entry in lab.room.log if entry.verb in ("off", "freeze")} == {"ssh", "ipmi-soft", "command"}
    wait_for(lambda: lab.run("curl -s http://127.0.0.1:8740/").count("<td>asleep</td>") == 4)
    wait_for(lambda: database.query("SELECT * FROM samples"))
    assert daemon.stop() == 0

    [session] = database.query("SELECT * FROM sessions_desc")
    assert (session["machine_name"], session["num_controlled_machines"]) == ("master", 4)
    [saving] = database.query("SELECT * FROM session_to_energy_savings")
    spans = database.query("SELECT * FROM node_spans")
    end_s = max(span["end_s"] for span in spans)
    actions = database.query("SELECT * FROM actions ORDER BY id")
    assert all(action["reason"] for action in actions)
    assert saving["session_id"] == session["session_id"]
    assert saving["energy_savings_kwh"] > 0
    assert saving["energy_savings_kwh"] == pytest.approx(saved_kwh_from_actions(actions, end_s), rel=1e-6)
    # Against the room's own log: each sleep that is claimed lies within a time when the node really was off.
    for node in lab.nodes:
        claimed = [
            (span["start_s"], span["end_s"]) for span in spans if (span["node"], span["state"]) == (node, "asleep")
        ]
        real = times_really_off(lab.room, node, end_s)
        assert len(real) == 3
        assert all(any(off_s <= start_s and stop_s <= on_s for off_s, on_s in real) for start_s, stop_s in claimed)
        # The other way round: while it was off, it was never counted as a node that is up.
        up = [
            (s["start_s"], s["end_s"])
            for s in spans
            if s["node"] == node and s["state"] in ("idle", "busy", "draining")
        ]
        assert not any(start_s < on_s and off_s < stop_s for off_s, on_s in real for start_s, stop_s in up)
        assert len(claimed) >= 2, "the proof ends the moment that it is seen, and the others last"
    assert {span["node"] for span in spans if span["unconfirmed"]} == {"node1"}

    delays = {row["job_id"]: row["delay_s"] for row in database.query("SELECT * FROM boot_delays")}
    assert delays.keys() == set(jobs.values())
    for node, job in jobs.items():
        woken_s = next(a["time_s"] for a in actions if a["reason"] == f"for job {job}")
        opened_s = next(
            a["time_s"] for a in actions if (a["node"], a["action"]) == (node, "opened") and a["time_s"] > woken_s
        )
        assert delays[job] >= opened_s - woken_s - 1e-3
    assert json.loads(daemon.cli("report", "--json"))["saved_kwh"] == pytest.approx(saving["energy_savings_kwh"])
    assert "unconfirmed" in daemon.cli("report")
    database.stop()
