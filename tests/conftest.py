"""Property tests give the same examples on every run (`make fuzz` tries new ones), and long tests start first."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=5000, print_blob=True)
settings.load_profile(os.environ.get("GRIDNAP_HYPOTHESIS", "quick"))

_LONGEST_FIRST = ("matcher", "kill_9", "slurm")  # words in the ids of stories
_WORKERS_PER_OAR_LAB = 3  # each keeps half a core busy; many at once would slow each other, and poll for longer


def _is_story(item):
    """It starts a lab of its own, and mostly waits."""
    return {"lab", "engine"} <= set(item.fixturenames)


def _rank(story):
    return [word not in story.nodeid for word in _LONGEST_FIRST]


def _deal(stories, workers):
    """A hand for each worker. Those for OAR go to a few, so that they run beside stories that mostly wait."""
    on_oar = [story for story in stories if "oar" in story.nodeid]
    rest = [story for story in stories if story not in on_oar]
    few = max(workers // _WORKERS_PER_OAR_LAB, 1) if on_oar else 0
    if not rest:
        few = workers
    return [on_oar[n::few] for n in range(few)] + [rest[n :: workers - few] for n in range(workers - few)]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """`worksteal` gives each worker a run of neighbours. Stories head every run, so only short tests are left over."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    if workers == 1:
        return
    stories, others = sorted(filter(_is_story, items), key=_rank), [item for item in items if not _is_story(item)]
    total, items[:] = len(items), []
    for worker, own in enumerate(_deal(stories, workers)):
        share = (total - len(items)) // (workers - worker)
        room = max(share - len(own), 0)
        items += own + others[:room]
        del others[:room]


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module that the tests import
