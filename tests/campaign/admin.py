"""An admin who knows their own doings, and what `status` and the alerts tell, and looks at no other node."""

import collections

from controller.model.orders import Order, Verb

_MIDWAY = "draining", "halting", "waking"
_ENGINES_VERDICTS = "State=RESUME", "set it down", "Suspected", "put back by gridnap"


class Admin:
    def __init__(self, referee):
        self.referee, self.fate, self.host, self.master = referee, referee.fate, referee.host, referee.master
        self.room, self.controlled = self.master.room, referee.site.controlled
        self._disabled = set()
        self._rounds_told = collections.Counter()  # in a row, that a node is unwell
        deeds = [self.disable, self.disable, self.enable, self.enable, self.undo_ours, self.press_button]
        deeds += [self.hold, self.unhold, self.wake, self.sleep, self.pause, self.maintain]
        self._deeds = [self._relent, *self.fate.chance.sample(deeds, self.fate.chance.randint(2, len(deeds)))]

    def work_on_racks(self):
        self._deeds += [self.switch_off, self.switch_off, self.maintain]

    def advance(self, elapsed_s):
        if self.fate.strikes("admin", times=elapsed_s):
            self.fate.chance.choice(self._deeds)(self._pick())
        if self.fate.strikes("login", times=elapsed_s):
            self.log_in(self._pick())

    def cut_in(self, name):
        if self.fate.strikes("admin cuts in", moment=name):
            self.fate.chance.choice([self.undo_ours, *self._deeds])(name)

    def _pick(self):
        """By preference, a node in mid-change."""
        shown = self.host.process.nodes if self.host.is_awake else {}
        midway = [name for name, node in shown.items() if node["state"] in _MIDWAY]
        return self.fate.chance.choice(midway if midway and self.fate.chance.random() < 0.7 else self.controlled)

    def order(self, verb, *names):
        if self.host.is_awake:
            self.fate.tell(f"admin: gridnap {verb} {' '.join(names)}")
            self.host.process.orders.append(Order(verb, "root", names))

    # In the storm

    def _relent(self, _):
        """Or the nodes would be out of use for most of the storm."""
        if self.host.is_awake:
            self.take_back()

    def disable(self, name):
        queues = self.master.queues
        queues = self.fate.chance.choice([queues, queues, queues[:1]])
        if not self.master.is_away:
            self.fate.tell(f"admin: disables {name} {queues}")
            self.master.disable(name, queues)
            self._disabled.add(name)

    def enable(self, name):
        """What they have disabled themselves."""
        name = name if name in self._disabled else min(self._disabled, default="")
        if name and not self.master.is_away:
            self.fate.tell(f"admin: enables {name}")
            self.master.enable(name)
            self._disabled.remove(name)

    def undo_ours(self, name):
        """They find a node that runs closed, and do not know why."""
        if self.master.machines[name].serves and not self.master.is_away:
            self.fate.tell(f"admin: opens {name}")
            self.master.force_open(name)
            self._disabled.discard(name)

    def press_button(self, name):
        if self.master.machines[name].level == "off":
            self._boot(name)

    def _boot(self, name):
        self.fate.tell(f"admin: boots {name}")
        machine = self.master.machines[name]
        if machine.level != "off":
            self.room.break_down(machine, "off")
        self.room.boot(machine)
        self.referee.hands_on_at[name] = self.fate.now

    def log_in(self, name):
        if self.master.machines[name].runs:
            self.fate.tell(f"admin: logs in to {name}")
            self.master.machines[name].login_until = self.fate.after(10, 150)

    def hold(self, name):
        self.order(Verb.HOLD, name)

    def unhold(self, name):
        self.order(Verb.UNHOLD, min(self.referee.wishes.held, default=name))

    def wake(self, name):
        self.order(Verb.WAKE, name)

    def sleep(self, name):
        self.order(Verb.SLEEP, name)

    def pause(self, _):
        is_paused = self.referee.wishes.pause
        self.order(Verb.RESUME if is_paused else self.fate.chance.choice([Verb.PAUSE, Verb.PAUSE_ALL]))

    def maintain(self, name):
        under_way = sorted(self.referee.wishes.maintained)
        self.order(Verb.END_MAINTENANCE, under_way[0]) if under_way else self.order(Verb.MAINTAIN, name)

    def switch_off(self, name):
        self.order(Verb.MAINTAIN_OFF, name, self.fate.chance.choice(self.controlled))

    # In the calm

    def take_back(self):
        """Their own disables, and the orders that `status` shows."""
        for name in sorted(self._disabled):
            self.enable(name)
        for name, node in self.host.process.nodes.items():
            if node["reason"].startswith("held by"):
                self.order(Verb.UNHOLD, name)
            if node["maintenance"]:
                self.order(Verb.END_MAINTENANCE, name)
        if self.host.process.status["clusters"][0]["pause"]:
            self.order(Verb.RESUME)

    def make_round(self):
        """They see to each node that they were told of at their last round too."""
        alerted = {incident.node for incident in self.host.process.alerts()}
        for name in self.controlled:
            node = self.host.process.nodes[name]
            is_dropped = any(words in node["reason"] for words in _ENGINES_VERDICTS)
            is_unwell = name in alerted or is_dropped or node["state"] == "unknown" or node["condition"] == "down"
            self._rounds_told[name] = self._rounds_told[name] + 1 if is_unwell else 0
            if self._rounds_told[name] > 1:
                self._see_to(name, node, is_dropped=is_dropped)
                if name in alerted:
                    self.order(Verb.UNHOLD, name)

    def _see_to(self, name, node, *, is_dropped):
        machine = self.master.machines[name]
        is_down = is_dropped or node["condition"] == "down"
        if machine.level == "off" and (node["state"] in ("quarantined", "waking") or not is_down):
            return  # it sleeps, or its next wake may work
        is_told_to_reboot = "reboot it" in node["reason"] and not (is_dropped or self.master.takes_jobs(name))
        if machine.level in ("off", "hung") or (machine.runs and is_told_to_reboot):
            self.referee.judge_call_out(name)
            self._boot(name)
        elif machine.runs and not machine.has_daemon:
            self.room.restart_daemon(name)
        elif machine.runs and is_dropped and self.master.is_dropped(name):
            self.referee.judge_call_out(name)
            self.undo_ours(name)
