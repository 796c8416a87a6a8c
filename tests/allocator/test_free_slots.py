"""The slot that stays free for jobs that cannot wait for a boot."""

import dataclasses
import re
import tomllib

import pytest

from controller.allocator.node.states import Draining
from controller.gridengine.sge.like_hosts import interactive_queues
from controller.model.demand import Demand, InteractiveQueue, Option
from controller.model.jobs import Job
from tests.gridengine.test_sge_reading import read
from tests.replay.sites import jobs_of, replayed, write_settings, write_swf
from tests.simulation import COMMANDS, FaultyCluster, Simulation
from tests.support import gridnap


class InteractiveCluster(FaultyCluster):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.queues = {"all.q": set(self.nodes)}
        self.overloaded = set()  # whenever they are up
        self.seats_per_node, self.shunned = None, set()  # for the test's own jobs, which then never start

    def _start(self, job, now):
        return not self.seats_per_node and super()._start(job, now)

    def matcher(self, snapshot, cached_load_values):
        alarmed = {name for name in self.overloaded if snapshot.nodes[name].responding and self.answers(name)}
        nodes = {name: dataclasses.replace(n, slots=0) if name in alarmed else n for name, n in snapshot.nodes.items()}
        plain = super().matcher(dataclasses.replace(snapshot, nodes=nodes), cached_load_values)

        def choosy(job):
            [option] = plain(job).options
            own = Option(
                job.slots,
                min(self.seats_per_node, job.slots),
                lambda n: () if n in self.shunned else option.seats_on(n),
            )
            return Demand((own,), str)

        return lambda job: choosy(job) if job.id and self.seats_per_node else plain(job)

    def read(self):
        job = Job("", "", "", "", (), request=1)
        queues = tuple(InteractiveQueue(name, frozenset(nodes), job) for name, nodes in self.queues.items())
        return dataclasses.replace(super().read(), interactive_queues=queues)


class Site(Simulation):
    world_kind = InteractiveCluster

    def on(self):
        return sorted(set(self.world.nodes) - set(self.off()))


@pytest.mark.parametrize("idle", ['"60s"', None])
def test_the_cheapest_node_stays_on_and_why_says_so(idle):
    site = Site("n[1-3]", f'{COMMANDS}\n[[cluster.nodes]]\nnames = "n4"\n{COMMANDS}\nwatts.idle = 40', idle=idle)
    assert (site.run(4000).on(), site.signalled()) == (["n4"], [])
    assert "to keep a slot of all.q free for interactive jobs" in site.reason("n4")


def test_it_stays_open_while_the_other_nodes_of_a_wide_job_boot():
    site = Site("n[1-3]").run(4000)
    site.world.seats_per_node = 1
    site.submit(3)
    site.until(site.signalled)
    assert (site.run(30).cluster.free_slots, site.world.nodes["n1"].closed) == ({"n1": ["all.q"]}, False)


@pytest.mark.parametrize(("slots", "stays_on"), [(1, False), (4, True)])
def test_it_gives_way_to_a_job_that_needs_its_share_of_a_power_cap_but_not_to_one_that_cannot_fit(slots, stays_on):
    watts = "watts = { idle = 60, busy = 200, boot = 100, off = 10 }"
    site = Site("n[1-3]", f"{COMMANDS}\n{watts}", power_cap=250).run(4000)
    [kept] = site.on()
    site.world.seats_per_node, site.world.shunned = 2, {kept}
    site.submit(slots, run_s=9000)
    assert (kept in site.run(900).on(), bool(site.signalled())) == (stays_on, not stays_on)


def test_a_busy_node_with_room_counts_and_its_last_slot_wakes_a_sleeper():
    site = Site().run(300)
    site.submit(1, run_s=9000)
    assert len(site.run(300).on()) == 1
    site.submit(1, run_s=600)
    assert len(site.run(15).on()) == 2
    assert "free for interactive jobs" in site.events("wake")[-1].reason
    assert len(site.run(900).on()) == 1


def test_the_slot_is_woken_beside_the_nodes_that_a_job_will_fill():
    site = Site().run(300)
    site.submit(4)
    assert len(site.run(15).on()) == 3


@pytest.mark.parametrize(("spare", "awake"), [(0, 0), (1, 1), (2, 2)])
def test_only_a_spare_of_0_ends_it_and_a_spare_node_serves_as_the_slot(spare, awake):
    assert len(Site(spare=spare).run(300).on()) == awake


def test_hours_can_end_it_and_it_is_back_when_they_are_over():
    site = Site(hours='[{from = "12:00", to = "12:20", spare = 0}]')
    assert (site.run(600).on(), list(site.run(600).states().values()).count("idle")) == ([], 1)


def test_each_queue_has_its_slot_on_as_few_nodes_as_will_do():
    site = Site()
    site.world.queues |= {"gpu.q": {"n3"}, "owner.q": {"n4"}}
    assert site.run(300).on() == ["n3", "n4"]


@pytest.mark.parametrize(
    "keeps_on", [lambda site: site.order("hold", "n3"), lambda site: site.world.vetoes.update(n3="x")]
)
def test_a_node_that_is_on_anyway_serves(keeps_on):
    site = Site()
    keeps_on(site)
    assert site.run(400).on() == ["n3"]


def test_a_disabled_node_does_not_serve():
    site = Site().run(300)
    (kept,) = site.on()
    site.world.nodes[kept].closed = True
    assert list(site.run(200).states().values()).count("idle") == 1


def test_an_overloaded_node_is_replaced_but_a_fault_of_all_does_not_wake_them_in_turn():
    site = Site().run(300)
    site.world.overloaded = set(site.on())
    assert (len(site.run(600).on()), site.world.overloaded & set(site.on())) == (1, set())
    site.world.overloaded, site.world.switchings = set(site.world.nodes), []
    assert (len(site.run(3000).world.switchings), len(site.on())) == (1, 2)
    site.world.overloaded = set()
    assert len(site.run(300).on()) == 1


def test_a_sleep_is_called_off_when_the_last_other_slot_is_taken():
    site = Site("n[1-2]")
    site.submit(1, run_s=9000)
    site.until(lambda: site.state_of("n2") is Draining)
    site.submit(1, run_s=9000)
    assert site.run(300).world.switchings == []


def test_what_an_admin_has_put_to_sleep_stays_asleep():
    site = Site("n[1-2]").run(300)
    (first,) = site.on()
    site.order("sleep", first)
    (second,) = site.run(300).on()
    site.order("sleep", second)
    assert (second != first, site.run(600).on()) == (True, [])
    assert "not woken to keep a slot free" in site.reason(first)


def test_a_limit_gives_its_room_to_the_sleeper_that_has_the_queue():
    site = Site(power_cap=300)
    site.world.queues = {}
    site.all_asleep()
    barred = next(name for name, node in site.cluster.nodes.items() if node.wake_blocked_by)
    site.world.queues = {"gpu.q": {barred}}
    assert site.run(30).on() == [barred]


def places(**settings):
    """With these settings of all.q, and no other interactive queue."""

    def edit(name, content):
        if name == "-sc":
            return content + b"\nowned owned BOOL == FORCED NO 0 0\n"
        if name == "-sq":
            content = re.sub(rb"(?m)^(qtype|user_lists|projects) .*", rb"\1 NONE", content)
            for key, value in ({"qtype": "BATCH INTERACTIVE"} | settings).items():
                content = re.sub(rf"(?m)^{key} .*".encode(), f"{key} {value}".encode(), content, count=1)
        return content

    return sorted("".join(sorted(n[-1] for n in queue.nodes)) for queue in interactive_queues(read("idle", edit=edit)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["123"]),
        ({"qtype": "BATCH"}, []),
        ({"qtype": "BATCH,[@small=INTERACTIVE]"}, ["12"]),
        ({"user_lists": "NONE,[node3=staff]"}, ["12", "123"]),
        ({"user_lists": "students,[node3=staff]"}, ["12", "3"]),
        ({"projects": "NONE,[node1=p]", "xuser_lists": "guests"}, ["123", "23"]),
        ({"complex_values": "NONE,[node3=owned=true]"}, ["12", "3"]),
    ],
)
def test_grid_engine_needs_a_slot_for_each_kind_of_user_of_a_queue(settings, expected):
    assert places(**settings) == expected


def test_a_replay_keeps_the_slot_as_the_daemon_would(tmp_path):
    log = write_swf(tmp_path / "log.swf", jobs_of((0, 10, 1), (3000, 6000, 1), (6000, 1000, 1), (6500, 100, 1)))

    def figures(spare):
        config = write_settings(tmp_path, f'idle = "1m"\n{spare}')
        return replayed(log, "--config", config, "--cores-per-node", "2", "--policy", "timeout")["policies"][0]

    none, default, whole_node = map(figures, ("spare = 0", "", "spare = 1"))
    assert (default["label"], default["mean_boot_delay_s"]) == ("timeout 1m, a free slot", 0)
    assert none["energy_kwh"] < default["energy_kwh"] < whole_node["energy_kwh"]


def test_init_leaves_spare_unset(tmp_path):
    (tmp_path / "ethers").write_text("02:00:00:00:00:01 node1\n")
    written = gridnap("init", "--offline", "--engine", "sge", "--inventory", tmp_path / "ethers", "--print").stdout
    assert "spare" not in tomllib.loads(written)["cluster"][0]
