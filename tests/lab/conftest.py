import pytest

from tests.lab.daemon import LabDaemon
from tests.lab.oar import OarLab
from tests.lab.sge import SgeLab
from tests.lab.slurm import SlurmLab

LABS = {lab.engine: lab for lab in (SgeLab, OarLab, SlurmLab)}


@pytest.fixture
def engine():
    """A module overrides this for another engine, or for all of them."""
    return "sge"


@pytest.fixture
def lab(request, engine):
    """Three nodes of two slots. Parametrise it indirectly for another shape."""
    with LABS[engine].started(**getattr(request, "param", {})) as started:
        yield started
        for log in started.engine_logs():  # pytest shows it only for a failure
            print(f"--- {log}", *log.read_text(errors="replace").splitlines()[-25:], sep="\n")


@pytest.fixture
def daemon(lab):
    unstarted = LabDaemon(lab)
    yield unstarted
    log = unstarted.log.read_text()
    print(log, *lab.room.log, sep="\n")
    assert "Traceback" not in log
