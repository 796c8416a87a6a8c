import pytest

from tests.lab.daemon import LabDaemon
from tests.lab.sge import sge_lab


@pytest.fixture
def lab(request):
    """Three nodes of two slots in all.q. Parametrise it indirectly for another shape."""
    with sge_lab(**getattr(request, "param", {})) as started:
        yield started


@pytest.fixture
def daemon(lab):
    unstarted = LabDaemon(lab)
    yield unstarted
    log = unstarted.log.read_text()
    print(log, *lab.room.log, sep="\n")
    assert "Traceback" not in log
