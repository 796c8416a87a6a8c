"""Plants each bug of `planted.py` in a fresh process, and looks for a seed that catches it.

It imports nothing of the product until the bug is in place.
"""

import importlib.abc
import importlib.machinery
import itertools
import logging
import multiprocessing
import sys
from pathlib import Path

from tests.campaign.planted import BUGS

SOURCE = Path(__file__).parents[2] / "controller"


def planted_code(bug):
    """The compiled code of each module that the bug changes, by its name."""
    sources = {}
    for file, old, new in bug.edits:
        path = SOURCE / file
        source = sources.get(file, path.read_text() if path.exists() else "")
        if (count := source.count(old)) != 1:
            raise SystemExit(f"planted bug {bug.name!r}: controller/{file} has {old!r} {count} times, not once")
        sources[file] = source.replace(old, new)
    return {
        "controller." + file.removesuffix(".py").replace("/", "."): compile(source, SOURCE / file, "exec")
        for file, source in sources.items()
    }


class _Planter(importlib.abc.MetaPathFinder, importlib.machinery.SourceFileLoader):
    def __init__(self, name, code):
        super().__init__(name, code.co_filename)
        self._code = code

    def find_spec(self, name, path, target=None):
        return importlib.machinery.ModuleSpec(name, self, origin=self.path) if name == self.name else None

    def get_code(self, name):
        return self._code  # and never from or into a .pyc


def plant(bug):
    assert "controller" not in sys.modules
    sys.meta_path[:0] = [_Planter(name, code) for name, code in planted_code(bug).items()]


def _hunt(job):
    """Returns the first seed that breaks the bug's rule, with that failure; or none, with the last other failure."""
    bug, most_seeds = job
    plant(bug)
    from tests.campaign.trial import Trial, try_seed

    logging.disable()
    other = "no rule is broken"
    suitable = (seed for seed in range(100 * most_seeds) if seed != bug.seed and Trial(seed).has(bug.needs))
    for seed in itertools.chain([bug.seed], itertools.islice(suitable, most_seeds)):
        failure = try_seed(seed)[1]
        if failure.startswith("at ") and bug.rule in failure:
            return seed, failure
        other = f"seed {seed} only gives: {failure.splitlines()[-1]}" if failure else other
    return None, other


def show_planted(names, most_seeds, workers):
    """Returns the exit status."""
    bugs = [bug for bug in BUGS if not names or bug.name in names]
    if unknown := set(names) - {bug.name for bug in bugs}:
        raise SystemExit(f"planted.py has no bug named {min(unknown)!r}")
    for bug in bugs:
        planted_code(bug)
    context, fresh, missed = multiprocessing.get_context("forkserver"), {}, 0
    context.set_forkserver_preload(["numpy", "pydantic.main", "sqlalchemy", "ClusterShell.NodeSet"])
    with context.Pool(workers, maxtasksperchild=1) as pool:
        for bug, (seed, failure) in zip(bugs, pool.imap(_hunt, [(bug, most_seeds) for bug in bugs]), strict=True):
            verdict = "NOT CAUGHT" if seed is None else f"seed {seed}"
            print(f"{bug.name:<34} {verdict:<10} {failure.partition(';')[0]}", flush=True)
            missed += seed is None
            fresh |= {bug.name: seed} if seed not in (None, bug.seed) else {}
    print(f"{len(bugs) - missed} of {len(bugs)} planted bugs are caught")
    for name, seed in fresh.items():
        print(f"a fresh seed for planted.py: {name}: seed={seed}")
    return int(bool(missed))
