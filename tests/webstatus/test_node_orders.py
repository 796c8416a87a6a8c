"""Maintenance through the API, and `wake`, `release` and `forget` from the command line, on two clusters."""

import json
import time

from tests.support import gridnap, wait_for
from tests.webstatus.site import ServedSite

GROUPS = {"main": {"small": "node[1-3]"}, "other": {"big": "big[1-2]"}}


def test_a_rack_is_switched_off_and_other_nodes_are_woken_released_and_forgotten(tmp_path):
    with ServedSite(tmp_path, groups=GROUPS).running() as site:

        def post(path, **body):
            return site.admin.post(f"api/v1/{path}", json=body)

        def cli(*words):
            done = gridnap(*words, "--config", str(site.config))
            return done.returncode, done.stdout, done.stderr

        assert site.http.post("api/v1/maintenance", json={"nodes": "node1", "off": True}).status_code == 401
        assert post("maintenance", nodes="node1", until_epoch_s=5).status_code == 400
        post("maintenance", nodes="node1", off=True, until_epoch_s=time.time() + 3600).raise_for_status()
        post("sleep", nodes="node[2-3],big[1-2]").raise_for_status()
        wait_for(lambda: list(site.states().values()) == ["held", *["asleep"] * 4], what=site.states)
        wait_for(lambda: site.get("nodes/node1")["maintenance"] == "off")

        skipped = "node1: skipped, as it is kept off for maintenance; name a node alone to wake it"
        assert cli("wake", "node[1-2]") == (0, "node2: asked to wake\n", f"note: {skipped}\n")
        status, said, _ = cli("release", "big1", "--json")
        assert (status, json.loads(said)["accepted"]) == (0, ["big1"])
        status, said, _ = cli("forget", "node3", "--json")
        assert (status, json.loads(said)["held"]) == (0, ["node3"])
        assert [cluster["pause"] for cluster in site.get("status")["clusters"]] == [None, None]

        assert post("end-maintenance", nodes="node1").json() == {"accepted": ["node1"], "refused": {}}
        wait_for(lambda: list(site.states().values()) == ["idle", "idle", "held", "held", "asleep"], what=site.states)
