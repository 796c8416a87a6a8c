"""An admin who does what admins do, by preference to a node in mid-transition, and who remembers it."""

from controller.allocator.node.states import Asleep, Up, WakeFailed
from controller.model.orders import Order, Verb

_AT_REST = (Up, Asleep, WakeFailed)


class Admin:
    def __init__(self, fate, host, master, referee, controlled):
        self.fate, self.host, self.master, self.referee, self.controlled = fate, host, master, referee, controlled
        deeds = [self.disable, self.disable, self.enable, self.enable, self.undo_ours, self.press_button, self.log_in]
        deeds += [self.hold, self.unhold, self.wake, self.sleep, self.pause, self.maintain]
        self._deeds = fate.chance.sample(deeds, fate.chance.randint(3, len(deeds)))

    def advance(self, elapsed_s):
        if self.fate.strikes("admin", "", elapsed_s):
            nodes = self.host.runs[-1].cluster.nodes.values()
            midway = [node.name for node in nodes if node.phase not in _AT_REST]
            name = self.fate.chance.choice(midway if midway and self.fate.chance.random() < 0.7 else self.controlled)
            self.fate.chance.choice(self._deeds)(name)

    def order(self, verb, *names):
        if self.host.is_awake:
            self.fate.tell(f"admin: gridnap {verb} {' '.join(names)}")
            self.host.process.orders.append(Order(verb, "root", names))

    def disable(self, name):
        queues = self.master.queues
        queues = self.fate.chance.choice([queues, queues, queues[:1]])
        if not self.master.is_away:
            self.fate.tell(f"admin: disables {name} {queues}")
            self.referee.note_disable(name, queues)

    def enable(self, name):
        """What they have disabled themselves."""
        meant = self.referee.meant_disables
        name = name if meant[name] else max(self.controlled, key=lambda other: len(meant[other]))
        self._enable(name, sorted(meant[name]))

    def undo_ours(self, name):
        """They find a node that runs disabled, and do not know why."""
        if self.master.machines[name].runs and not self.master.is_away:
            self._enable(name, sorted(self.master.closed_queues(name)))
            self.master.undo_switch(name)

    def _enable(self, name, queues):
        if queues and not self.master.is_away:
            self.fate.tell(f"admin: enables {name} {queues}")
            self.referee.note_enable(name, queues)

    def press_button(self, name):
        if self.master.machines[name].level in ("off", "hung"):
            self.reset(name)

    def reset(self, name):
        self.fate.tell(f"admin: presses the button of {name}")
        self.master.room.press_button(self.master.machines[name])
        self.referee.note_hands_on(name)

    def log_in(self, name):
        if self.master.machines[name].runs:
            self.fate.tell(f"admin: logs in to {name}")
            self.master.machines[name].login_until = self.fate.after(10, 150)

    def hold(self, name):
        self.order(Verb.HOLD, name)

    def unhold(self, name):
        self.order(Verb.UNHOLD, min(self.referee.held, default=name))

    def wake(self, name):
        self.order(Verb.WAKE, name)

    def sleep(self, name):
        self.order(Verb.SLEEP, name)

    def pause(self, _):
        self.order(Verb.RESUME if self.referee.is_paused else self.fate.chance.choice([Verb.PAUSE, Verb.PAUSE_ALL]))

    def maintain(self, name):
        under_way = sorted(self.referee.maintained)
        self.order(Verb.END_MAINTENANCE, under_way[0]) if under_way else self.order(Verb.MAINTAIN, name)
