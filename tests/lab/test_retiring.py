"""A sleeper dies, and the admin does what each refusal says."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab.bmc import write_script
from tests.lab.conftest import LABS
from tests.lab.test_admins_orders import THOROUGH, all_at_rest, is_retired, signalled
from tests.support import GRIDNAP, wait_for

pytestmark = [THOROUGH, pytest.mark.parametrize("engine", list(LABS))]


def take_out_of_engine(lab, node):
    if lab.engine == "sge":
        lab.run(f"qconf -dattr hostgroup hostlist {node} @allhosts")
        lab.run(f"qconf -de {node}")
    elif lab.engine == "oar":
        lab.sql(f"DELETE FROM resources WHERE host = '{lab.nodes[node].full_name}'")
    else:
        lab.configure(NodeName=f"{','.join(name for name in lab.nodes if name != node)} CPUs=2")


def test_a_dead_sleeper_leaves_the_settings_and_another_the_engine_too(lab, daemon):
    def retire(node, others):
        daemon.configure(daemon.by_command(others))
        for command in "check", "reload":
            assert f"`gridnap forget {node}`" in daemon.cli(command, status=1)
        daemon.cli("forget", node)
        assert f"Removed: {node}" in daemon.cli("reload")
        daemon.cli("check")
        assert "warning" not in daemon.cli("status")

    all_at_rest(lab, daemon)
    lab.room.broken |= {"node2", "node3"}
    retire("node3", "node[1-2]")
    assert is_retired(lab, "node3")
    take_out_of_engine(lab, "node2")
    wait_for(lambda: "node2: not listed by the engine" in daemon.warnings(), what=daemon.status)
    retire("node2", "node1")

    daemon.wait_for_readings()
    assert (daemon.states(), signalled(lab), daemon.status()["clusters"][0]["pause"]) == ({"node1": "asleep"}, [], None)
    job = lab.submit()
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert (signalled(lab), lab.failures()) == (["node1"], [])


def test_a_daemon_that_is_killed_in_a_forget_wakes_nothing_and_a_dry_run_refuses(lab, daemon):
    (slow := lab.folder / "slow").mkdir()
    write_script(
        slow / Path(lab.changing_program).name,
        f"""{lab.changing_program} "$@"; status=$?
        case "$*" in *retired*|*"--state Dead"*|*-dattr*gridnap_open*)
            mv {slow}/armed {slow}/done 2>/dev/null && sleep 20 ;;
        esac
        exit $status""",
    )
    daemon.environment["PATH"] = f"{slow}:{daemon.environment['PATH']}"
    all_at_rest(lab, daemon)
    lab.room.broken.add("node3")
    (slow / "armed").touch()
    forget = lab.launch([*GRIDNAP, "forget", "node3"], env=daemon.environment, stderr=subprocess.PIPE)
    wait_for((slow / "done").exists)
    daemon.stop(signal.SIGKILL)
    assert b"it has ended, or is reloading; run `gridnap forget` again" in forget.communicate(timeout=60)[1]
    daemon.start().wait_for_readings(6)
    assert "node3: forgotten" in daemon.cli("forget", "node3")
    assert (is_retired(lab, "node3"), signalled(lab)) == (True, [])

    daemon.cli("release")
    daemon.configure(top="dry_run = true")
    daemon.cli("reload")
    for words in ["forget", "node1"], ["release", "node1"], ["maintenance", "node1", "--off"]:
        assert "this is a dry run" in daemon.cli(*words, status=1)


def test_a_dead_sleeper_is_retired_after_its_release_has_failed_and_a_live_one_is_dropped(lab, daemon):
    daemon.configure(daemon.by_command(extra='boot_timeout = "10s"')).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=daemon.nodes)
    lab.room.broken.add("node3")
    daemon.configure(daemon.by_command("node1"))
    said = daemon.cli("release", "node[2-3]", status=1)
    assert "node2: awake and released" in said
    assert "`gridnap forget node3`" in daemon.cli("reload", status=1)
    daemon.cli("forget", "node3")
    assert "Removed: node[2-3]" in daemon.cli("reload")
    job = lab.submit(node="node2")
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert (is_retired(lab, "node3"), signalled(lab), daemon.warnings()) == (True, ["node2", "node3"], "")
