"""A lab shares this machine's kernel, so none of its hosts may see the real systemctl."""

from pathlib import Path

import pytest

from tests.lab.test_patching import SYSTEMCTL, THOROUGH
from tests.support import require_programs


@THOROUGH
@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
@pytest.mark.parametrize("engine", ["oar"])  # OAR 3's boot covers /usr/bin
def test_every_host_has_a_stand_in(lab):
    require_programs(SYSTEMCTL)
    seen = [pid for host in (lab.master, *lab.nodes.values()) for pid in host.pids("sshd")]
    assert {Path(f"/proc/{pid}/root{SYSTEMCTL}").read_bytes() for pid in seen} == {Path("/bin/false").read_bytes()}
