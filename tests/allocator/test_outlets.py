"""The node machine and the real driver of outlets together, on the simulated clock. Only the devices are stand-ins."""

import math
import types

import pytest

from controller.errors import GridnapError
from controller.model.actions import Power
from controller.power import hardware, outlets
from controller.power.pdu import OutletReading
from tests.allocator.failing import Site

PDUS = "".join(f'[[pdu]]\nname = "{n}"\nmodel = "eaton"\naddress = "{n}"\nsnmp.community_file = "c"\n' for n in "ab")


class Rack:
    """One node on the outlets a:1 and b:1."""

    def __init__(self, patch, keys="", is_metered=True, bmc_starts_in_s=None, boot_s=100, proven=True):
        has_bmc = bmc_starts_in_s is not None
        wake = '["pdu", "ipmi"]\nbmc = { address = "x", user = "u", password_file = "p" }' if has_bmc else '"pdu"'
        group = f'sleep = ["command", "pdu"]\ncommands.sleep = ["x"]\noutlets.n1 = ["a:1", "b:1"]\nwake = {wake}'
        self.site = site = Site("n1", f"{group}\n{keys}", top=PDUS, proven=proven)
        self.live, self.away, self.cuts, self.fed_at = {"a": True, "b": True}, set(), 0, -math.inf
        self.is_metered, self.bmc_starts_in_s, world = is_metered, bmc_starts_in_s, site.world
        world._boot_s = site.cluster.nodes["n1"].history.boot_s = boot_s
        self.true_power, self.press_button, halt = world.power, world.switch_on, world.switch_off
        patch(outlets, "time", types.SimpleNamespace(monotonic=lambda: site.now, sleep=lambda _: None))
        patch(outlets, "is_responding", lambda host, _: world.answers(host))
        patch(hardware, "Pdu", lambda settings: self)
        patch(hardware, "open_bmc", lambda *_: self)
        self.new_driver()
        for name in ("power", "switch_on", "cut_outlets", "veto", "health"):
            setattr(world, name, lambda *words, name=name: getattr(self.driver, name)(*words))
        world.switch_off = lambda node, method: (self.driver.outlets(node).note_running(), halt(node, method))

    def new_driver(self):
        self.driver = hardware.RealHardware(self.site.settings.clusters[0], None, self.site.settings)

    def read(self, outlet):
        if outlet.pdu in self.away:
            raise GridnapError(f"the PDU {outlet.pdu}: no answer")
        watts = (75 if self.true_power("n1") is Power.ON else 2) * self.live[outlet.pdu]
        return OutletReading(Power.ON if self.live[outlet.pdu] else Power.OFF, watts if self.is_metered else None, "")

    def switch(self, outlet, wanted):
        was_fed, self.live[outlet.pdu] = any(self.live.values()), wanted is Power.ON
        if not any(self.live.values()):
            assert self.true_power("n1") is Power.OFF, "its power was cut while it ran"
            self.cuts += 1
        elif not was_fed:
            self.fed_at = self.site.now
            if self.bmc_starts_in_s is None:
                self.press_button("n1", "pdu")

    def power(self):
        if not any(self.live.values()) or self.site.now < self.fed_at + self.bmc_starts_in_s:
            raise GridnapError("the BMC: no answer")
        return self.true_power("n1")

    def power_on(self):
        self.power()
        self.press_button("n1", "ipmi")

    def is_suspended(self):
        return False

    def until_cut(self):
        self.site.until(lambda: self.cuts)
        self.site.run(30)
        return self

    def runs_the_job(self):
        self.site.until(lambda: self.site.world.running, 1500)
        return not self.site.events("wake-failed")


@pytest.fixture
def rack(monkeypatch):
    return lambda *words, **options: Rack(monkeypatch.setattr, *words, **options)


@pytest.mark.parametrize(("is_metered", "keys"), [(True, ""), (False, ""), (False, 'outlet_settle = "15m"')])
def test_the_proof_waits_for_the_cut(rack, is_metered, keys):
    own = rack(keys, is_metered, proven=False)
    own.site.until(lambda: own.site.field("proven")["n1"])
    assert [event.reason for event in own.site.events("switch-off")] == ["by command", "by pdu"]


@pytest.mark.parametrize("boot_s", [60, 100])
def test_a_job_that_comes_before_the_cut_waits_for_it_and_fails_no_wake(rack, boot_s):
    own = rack(is_metered=False, boot_s=boot_s)
    own.site.all_asleep().submit()
    assert (own.runs_the_job(), own.cuts, own.site.field("boot_s")["n1"] < boot_s + 20) == (True, 1, True)


@pytest.mark.parametrize("verb", ["wake", "maintenance"])
def test_a_node_that_has_only_lost_its_network_keeps_its_power(rack, verb):
    own = rack(is_metered=False)
    own.site.submit(run_s=9000)
    own.site.run(30).world.hung.add("n1")
    assert own.site.run(100).order(verb, "n1").accepted == ["n1"]
    assert (own.site.run(1500).events("switch-on") != [], own.cuts) == (True, 0)


def test_a_restart_of_the_daemon_cuts_no_slow_boot_short(rack):
    own = rack(is_metered=False, boot_s=400).until_cut()
    own.site.submit()
    own.site.until(lambda: own.live["a"])
    own.site.run(10).restart()
    own.new_driver()
    assert (own.runs_the_job(), own.cuts) == (True, 1)


@pytest.mark.parametrize("away", ["ab", "b"])
def test_a_pdu_that_is_away_at_the_wake_is_tried_until_every_outlet_is_live(rack, away):
    own = rack().until_cut()
    own.away = set(away)
    own.site.submit(run_s=3000)
    own.site.run(200)
    own.away = set()
    assert own.runs_the_job()
    own.site.until(lambda: all(own.live.values()), 100)


@pytest.mark.parametrize("starts_in_s", [10, 45, 90])
def test_a_bmc_that_needs_a_while_after_the_power_is_back_is_waited_for(rack, starts_in_s):
    own = rack(bmc_starts_in_s=starts_in_s).until_cut()
    own.site.submit()
    assert own.runs_the_job()
