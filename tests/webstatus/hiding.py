"""Gives a simulated cluster a PrivateData."""

import dataclasses

from controller.gridengine.slurm.config import Configuration, privacy_of
from controller.model.callers import NOBODY
from tests.support import wait_for


def hide(site, cluster, words, monkeypatch):
    privacy = privacy_of(Configuration({"PrivateData": words, "SlurmUser": "sys(3)"}))
    world = site.worlds[cluster]
    monkeypatch.setattr(world, "read", lambda: dataclasses.replace(type(world).read(world), privacy=privacy))
    wait_for(lambda: dict(site.daemon.viewer(NOBODY).private).get(cluster) is privacy)
