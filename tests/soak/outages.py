"""Each outage lasts for its `with` block, and raises unless it is seen to take hold."""

import contextlib
import os
import signal

from tests.support import wait_for

_MASTERS = {
    "sge": ("sge_qmaster", "start_qmaster"),
    "oar": ("Almighty", "start_server"),
    "slurm": ("slurmctld", "start_master"),
}


@contextlib.contextmanager
def master_away(lab):
    """Stopped as a service manager would. One that is killed may itself lose a job or start it twice."""
    program, start = _MASTERS[lab.engine]
    pids = lab.master.pids(program)
    assert pids, f"{program} was not running"
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not lab.master.pids(program), 180, every_s=0.5)
    yield
    getattr(lab, start)()


@contextlib.contextmanager
def cut_off(lab, node):
    """Its port leaves the switch. Its power can still be switched, as through a BMC on another network."""
    lab.master.ip(f"link set {node} nomaster")
    knock = f"timeout 1 bash -c ': </dev/tcp/{lab.nodes[node].address}/22 && echo answers'"
    assert not lab.run(knock, check=False), f"{node} still answers"
    yield
    lab.master.ip(f"link set {node} master eth0")


@contextlib.contextmanager
def stopped(database):
    database.stop()
    yield
    database.start()
