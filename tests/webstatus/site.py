"""The real daemon and web server in this process, on a simulated cluster that the test can reach into."""

import contextlib
import os
import pwd
import threading

import httpx

from controller.clock import Clock
from controller.daemon.api import DaemonApi
from controller.daemon.control import serving_control
from controller.daemon.executor import ClusterDrivers
from controller.daemon.runtime import Daemon
from controller.model.callers import identify
from controller.replay.logs.records import LoggedJob
from controller.settings.loading import load_settings
from controller.settings.values import Address
from controller.webstatus.server import start_web
from tests.dispatch.spooling import SpoolingCluster
from tests.simulation import COMMANDS
from tests.support import wait_for

SLOTS = 4
# Every system has these two accounts.
POOL, USERS = 'dispatch.min_uid = 1\npool.name = "default"\npool.cluster = "main"', ("daemon", "bin")
GROUPS = {"main": {"small": "node[1-4]", "big": "big[1-2]"}}


class ServedSite:
    """`worlds` has each cluster's simulation, `http` a client with no token, and `admin` one with an admin's."""

    def __init__(self, folder, top="", cluster='idle = "1h"', groups=GROUPS, speed=1.0, gauges=None):
        self.config = folder / "gridnap.toml"
        lines = ['state_dir = "."', top]
        for name, own in groups.items():
            lines += [f'[[cluster]]\nname = "{name}"\nengine = "sge"\nmin_on = "0s"\n{cluster}']
            lines += ['poll = "1s"'] if "poll" not in cluster else []
            lines += [f'[[cluster.nodes]]\ngroup = "{g}"\nnames = "{nodes}"\n{COMMANDS}' for g, nodes in own.items()]
        self.config.write_text("\n".join(lines))
        self.settings, self.clock = load_settings(self.config), Clock(speed)
        times = {"boot_s": 2.0, "halt_s": 0.5, "unheard_s": 1.0}
        self.worlds = {
            own.name: SpoolingCluster(dict.fromkeys(own.groups, SLOTS), [], self.clock.now, **times)
            for own in self.settings.clusters
        }
        outside = {name: ClusterDrivers(world, world) for name, world in self.worlds.items()}
        self.daemon = Daemon(
            self.settings, outside, self.clock, gauges=gauges, launchers=self.worlds if self.settings.pools else None
        )
        for run in self.daemon._state.values():
            for node in run.cluster.nodes.values():
                node.history.wake_tested_with, node.history.boot_s = node.wake_config_hash, times["boot_s"]

    @contextlib.contextmanager
    def running(self):
        self.daemon.ledger.migrate()
        thread = threading.Thread(target=self.daemon.run, daemon=True)
        self.url = start_web(DaemonApi(self.daemon), Address("127.0.0.1", 0))
        self.admin_token = self.token("boss")
        with serving_control(self.daemon), self.client() as self.http, self.client(self.admin_token) as self.admin:
            thread.start()
            try:
                wait_for(lambda: not any(cluster["blindness"] for cluster in self.daemon.summary()["clusters"]))
                yield self
            finally:
                self.daemon.stop()
                thread.join(60)

    def token(self, name, role="admin", lasts_s=None, user=None):
        uid = pwd.getpwnam(user).pw_uid if user else os.geteuid()
        return self.daemon.tokens.create(identify(None, uid), name, role, lasts_s)[0]

    def revoke(self, name):
        self.daemon.tokens.revoke(name, identify(None, os.geteuid()))

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=90)

    def get(self, path, **parameters):
        """Asks again while the answer is not ready."""

        def answer():
            response = self.admin.get(f"api/v1/{path}", params=parameters or None)
            return response.status_code != 503 and response

        return wait_for(answer).raise_for_status().json()

    def submit(self, job_id, user="alice", slots=1, run_s=3600.0, cluster="main"):
        world = self.worlds[cluster]
        with world._lock:
            world.waiting.append(LoggedJob(str(job_id), user, self.clock.now(), run_s, slots))

    def states(self):
        return {node["name"]: node["state"] for node in self.daemon.status()["nodes"]}
