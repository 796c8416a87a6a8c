"""A qsub wakes just the nodes that it needs, in time."""

import time

import pytest

from tests.support import wait_for


@pytest.mark.parametrize("lab", [{"domain": ".lab.example"}], indirect=True)
def test_parallel_jobs_and_arrays_wake_what_they_need_where_hosts_have_full_names(lab, daemon):
    lab.add_pe("mpi", "$fill_up")
    cheap, dear = "watts = { idle = 50 }", "watts = { idle = 300 }"
    # With no `broadcast`, the packet must find its way out of the right interface.
    daemon.configure(daemon.by_ssh_and_wol("node1", dear), daemon.by_ssh_and_wol("node[2-3]", cheap))
    daemon.skip_proofs().start().wait_until_asleep()

    def woken_by(options, starts):
        position, job = len(lab.room.log), lab.qsub(options, "sleep 2")
        wait_for(lambda: len(lab.runs(job)) == starts)
        daemon.wait_until_asleep()
        return lab.woken_since(position)

    assert woken_by("-pe 'm*' 3-6", starts=1) == ["node2", "node3"]
    assert woken_by("-t 1-6 -tc 2", starts=6) in (["node2"], ["node3"])


def test_nodes_are_up_ahead_of_a_deferred_job_and_of_an_advance_reservation(lab, daemon):
    lab.run("qconf -au alice arusers")
    daemon.configure().start().wait_until_asleep()
    position, start_s = len(lab.room.log), int(time.time()) + 50
    start = time.strftime("%Y%m%d%H%M.%S", time.localtime(start_s))
    deferred = lab.qsub(f"-a {start} -l h=node1")
    reservation = lab.run(f"qrsub -a {start} -d 200 -q all.q@node2", "alice").split()[3]
    reserved = lab.qsub(f"-ar {reservation} -l h_rt=10")
    daemon.wait_for_readings()
    assert lab.woken_since(position) == []

    assert wait_for(lambda: lab.ran_on(deferred)) == ["node1"]
    assert wait_for(lambda: lab.ran_on(reserved)) == ["node2"]
    assert lab.woken_since(position) == ["node1", "node2"]
    assert all(entry.epoch_s < start_s for entry in lab.room.log[position:] if entry.verb == "ready")
    daemon.wait_until_asleep("node1")
    assert daemon.reason("node2") == f"kept for reservation {reservation}"

    # One of node2's two slots is reserved, so of two long jobs only one fits there.
    long_jobs = [lab.qsub("-l h='node2|node3'", "sleep 600") for _ in range(2)]
    wait_for(lambda: all(map(lab.ran_on, long_jobs)))
    assert "back-off" not in daemon.log.read_text()


def test_a_spare_serves_an_immediate_job_and_queues_wait_for_the_health_command(lab, daemon):
    health = f'health_command = "test ! -e {lab.folder}/sick-$(hostname)"'
    daemon.configure(daemon.by_command(extra=health), spare=1).skip_proofs().start()
    wait_for(lambda: sum(node["state"] == "asleep" and node["proven"] for node in daemon.nodes().values()) == 2)
    assert lab.run("qrsh -now y -noshell /bin/hostname", "alice").strip() in lab.nodes

    daemon.wait_for_readings()
    wait_for(lambda: sorted(daemon.states().values()) == ["asleep", "asleep", "idle"], what=daemon.nodes)
    daemon.cli("pause")
    sleeper = wait_for(lambda: next((n for n, state in daemon.states().items() if state == "asleep"), None))
    (lab.folder / f"sick-{sleeper}").touch()
    job = lab.qsub(f"-l h={sleeper}")
    wait_for(lambda: "health_command gave exit 1" in daemon.reason(sleeper))
    wait_for(lambda: lab.queue_states()[f"all.q@{sleeper}"] == "a")
    daemon.wait_for_readings()
    assert lab.job_states()[job] == "qw"
    (lab.folder / f"sick-{sleeper}").unlink()
    wait_for(lambda: lab.ran_on(job))


def test_nodes_that_the_engine_reserves_for_a_wide_job_stay_awake(lab, daemon):
    lab.add_pe("mpi", "$fill_up")
    lab.set_scheduler(max_reservation=4, default_duration="0:10:0", weight_priority=100)
    first = lab.qsub("-l h_rt=300", "sleep 600")
    wait_for(lambda: lab.ran_on(first))
    wide, small = lab.qsub("-R y -pe mpi 6"), lab.qsub("-p -500", "sleep 600")
    daemon.configure().start().wait_for_readings(10)
    assert "reserve" in daemon.verdict(wide)
    assert (lab.job_states()[small], lab.room.log) == ("qw", [])
    lab.run(f"qdel {first}")
    wait_for(lambda: lab.ran_on(wide))


def test_licences_and_rare_nodes_decide_what_a_mixed_queue_wakes(lab, daemon):
    lab.add_complexes("gpu gpu INT <= YES YES 0 0", "lic lic INT <= YES YES 0 0")
    lab.run("qconf -mattr exechost complex_values gpu=2 node1")
    lab.run("qconf -mattr exechost complex_values lic=1 global")
    daemon.configure().skip_proofs().start().wait_until_asleep()
    position = len(lab.room.log)
    licensed = [lab.qsub("-h -l lic=1,h=!node1", "sleep 600") for _ in range(4)]
    gpu_tasks = lab.qsub("-h -t 1-5 -l gpu=1", "sleep 600")
    lab.run(["qrls", *licensed, gpu_tasks])
    wait_for(lambda: len(lab.runs()) == 3)
    wait_for(lambda: "lic in the cluster" in daemon.verdict(licensed[-1]))
    daemon.wait_for_readings()
    assert lab.woken_since(position) in (["node1", "node2"], ["node1", "node3"])
