"""The machine room: it switches lab nodes when a magic packet, a BMC or a command says so, and keeps its own log."""

import os
import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.lab.bmc import write_script


class Switching(NamedTuple):
    epoch_s: float
    node: str
    verb: str  # on, off, freeze; or ready, once its execd runs
    by: str


class Room:
    def __init__(self, folder, nodes):
        self.log = []
        self.broken = set()  # nodes that nothing switches on
        self.deaf = set()  # nodes that ignore magic packets
        self.signals = []  # every order to switch on, obeyed or not
        self.boot_s = 0.0  # from power to the start of a node's daemons
        self.script = folder / "power"
        self._nodes = nodes
        self._cards = {host.network_card(): host for host in nodes.values()}
        self._hands = {name: ThreadPoolExecutor(1) for name in nodes}
        self._jobs = []
        self._is_on = dict.fromkeys(nodes, True)
        os.mkfifo(folder / "orders")
        self._orders = os.open(folder / "orders", os.O_RDWR)
        write_script(
            self.script,
            f"""[ "$1" != is-on ] || exec grep -q 1 {folder}/$2/power
            echo "$1 $2 ${{3:-command}}" >{folder}/orders""",
        )
        for host in nodes.values():
            (host.folder / "power").write_text("1\n")
        self._is_open = True
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    def is_on(self, node):
        return self._is_on[node]

    def count(self, verb, node=None):
        return sum(entry.verb == verb and node in (None, entry.node) for entry in self.log)

    def switch(self, verb, node, by="hand"):
        if verb == "on":
            self.signals.append(Switching(time.time(), node, verb, by))
        self._jobs.append(self._hands[node].submit(self._switch, verb, node, by))

    def _switch(self, verb, node, by):
        host, is_refused = self._nodes[node], node in self.broken or (by == "wol" and node in self.deaf)
        if self.is_on(node) == (verb == "on") or (verb == "on" and is_refused):
            return
        if verb != "on":
            (host.freeze if verb == "freeze" else host.cut_power)()
        self.log.append(Switching(time.time(), node, verb, by))
        self._is_on[node] = verb == "on"
        (host.folder / "power.new").write_text("1\n" if verb == "on" else "0\n")
        (host.folder / "power.new").replace(host.folder / "power")
        if verb == "on":
            time.sleep(self.boot_s)
            host.start()
            self.log.append(Switching(time.time(), node, "ready", by))

    def _listen(self):
        while self._is_open:
            for source in select.select([self._orders, *self._cards], [], [], 0.1)[0]:
                if source == self._orders:
                    for line in os.read(source, 65536).decode().splitlines():
                        self.switch(*line.split())
                elif b"\xff" * 6 + bytes.fromhex(self._cards[source].mac.replace(":", "")) * 16 in source.recv(2048):
                    self.switch("on", self._cards[source].name, "wol")

    def close(self):
        self._is_open = False
        self._listener.join()
        for hand in self._hands.values():
            hand.shutdown()
        for card in self._cards:
            card.close()
        os.close(self._orders)
        for job in self._jobs:
            job.result()
