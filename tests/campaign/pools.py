"""The executor's pools without their threads."""

import collections
from concurrent import futures


class Pool(futures.Executor):
    """A worker may take an action up before `submit` has returned, as a thread does, or only at the next tick."""

    def __init__(self, fate, workers, on_submit, carry_out):
        self._fate, self._workers, self._on_submit, self._carry_out = fate, workers, on_submit, carry_out
        self._queued = collections.deque()
        self._running = []  # each with the moment at which it takes effect

    @property
    def has_work(self):
        return bool(self._queued or self._running)

    def submit(self, perform, action):
        self._on_submit(action)
        future = futures.Future()
        self._queued.append((future, perform, action))
        if self._fate.chance.random() < 0.5:
            self.work()
        return future

    def work(self):
        fate = self._fate
        while True:
            self._take_up()
            if not (due := [task for task in self._running if task[0] <= fate.now]):
                break
            _, future, perform, action = task = fate.chance.choice(due)
            self._running.remove(task)
            self._carry_out(perform, action)
            future.set_result(None)
        for *_, action in (*self._running, *self._queued):
            fate.lasts("slow action", action.node, for_s=3)  # until the next tick

    def _take_up(self):
        fate = self._fate
        while self._queued and len(self._running) < self._workers:
            future, perform, action = self._queued.popleft()
            if future.set_running_or_notify_cancel():
                due_at = fate.after(2, 12) if fate.strikes("slow action", action.node) else fate.now
                self._running.append((due_at, future, perform, action))
