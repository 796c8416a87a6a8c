"""Fits the adaptive policy's three networks on the nine sites, and writes their weights into the package.

    pip install '.[fit]'
    python -m benchmarks.fit_policy TRACES/full build/policy

It also fits them nine more times, each time without one site, for `benchmarks.policy --fits build/policy`.
That folder keeps each step's result too, so a run that was stopped goes on where it was. Empty it after a change.
"""

import argparse
import functools
import json
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fit_policy.examples import INPUT_STEP, Looks, UserExamples, looks_of, user_examples
from benchmarks.fit_policy.fit_rule import fit_rule, forecasts_of
from benchmarks.fit_policy.stretches import stretches_of
from benchmarks.fit_policy.training import Layers, fit_forecast
from benchmarks.sites import SITES, Site
from controller.allocator.policy.adaptive.forecast import WINDOWS
from controller.allocator.policy.adaptive.networks import WEIGHTS_FILE, Network
from controller.replay.parallel import run_all

CREDIT = (
    "Fitted on nine logs of the Parallel Workloads Archive (Feitelson, Tsafrir and Krakov) by benchmarks/fit_policy."
)
USER_STRETCHES = 8  # of each site
ROWS_PER_STRETCH = 60_000


class Fit:
    def __init__(self, logs: Path, folder: Path) -> None:
        self._logs, self._folder = logs, folder

    def user_examples(self, site: Site) -> UserExamples:
        def make() -> UserExamples:
            parts = map(user_examples, stretches_of(self._logs, site)[:USER_STRETCHES])
            return UserExamples(*map(np.concatenate, zip(*parts, strict=True)))

        return self._kept(f"user-examples-{site.name}", make)

    def users(self, without: Site | None) -> Layers:
        def make() -> Layers:
            parts = [self.user_examples(site) for site in SITES if site != without]
            inputs, outcomes, worth = (np.ascontiguousarray(np.concatenate(part)) for part in zip(*parts, strict=True))
            return fit_forecast(_drawing(inputs, outcomes, worth), 1, (32, 16), steps=8000, decay=0.05)

        return self._kept(f"users-{_name(without)}", make)

    def looks(self, site: Site) -> list[Looks]:
        """With a users' network that has not met this site, as it will not have met an admin's."""

        def make() -> list[Looks]:
            users = Network(self.users(without=site))
            return [looks_of(stretch, users) for stretch in stretches_of(self._logs, site)]

        return self._kept(f"looks-{site.name}", make)

    def write_weights(self, without: Site | None) -> Path:
        file = self._folder / f"{_name(without)}.json"
        if not file.exists():
            stretches = [looks for site in SITES if site != without for looks in self.looks(site)]
            depths = _fit_depths(stretches)
            rule = fit_rule([forecasts_of(looks, Network(depths)) for looks in stretches])
            weights = {"credit": CREDIT, "users": self.users(without), "depths": depths, "rule": rule}
            file.write_text(json.dumps(weights, separators=(",", ":")).replace("],", "],\n") + "\n")
        return file

    def _kept(self, name: str, make: Callable[[], Any]) -> Any:
        file = self._folder / f"{name}.pickle"
        if not file.exists():
            file.with_suffix(".part").write_bytes(pickle.dumps(make()))
            file.with_suffix(".part").rename(file)
        return pickle.loads(file.read_bytes())


def _name(without: Site | None) -> str:
    return f"without-{without.name}" if without else "all"


def _fit_depths(stretches: list[Looks]) -> Layers:
    rng = np.random.default_rng(0)
    drawn = [(looks, rng.integers(len(looks.inputs), size=ROWS_PER_STRETCH)) for looks in stretches]
    inputs = np.concatenate([looks.inputs.take(rows, axis=0) for looks, rows in drawn])
    outcomes = np.concatenate([looks.outcomes.take(rows, axis=0) for looks, rows in drawn])
    draw = _drawing(inputs, outcomes, np.ones(len(inputs), np.float32), INPUT_STEP)
    return fit_forecast(draw, WINDOWS, (64, 24), steps=24000, decay=0.2)


def _drawing(inputs: np.ndarray, outcomes: np.ndarray, worth: np.ndarray, step: float = 1.0) -> Callable[[int], tuple]:
    rng = np.random.default_rng(0)

    def draw(count: int) -> tuple:
        rows = rng.integers(len(inputs), size=count)
        return inputs.take(rows, axis=0) * step, outcomes.take(rows, axis=0).astype("f"), worth[rows, None]

    return draw


def _step(work: Callable[[Any], Any], site: Site | None, progress: Callable[[float], None]) -> None:
    work(site)
    print(f"{work.__name__}: {site.name if site else 'all'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    fit = Fit(options.logs, options.folder)
    for work, sites in (fit.user_examples, SITES), (fit.looks, SITES), (fit.write_weights, (None, *SITES)):
        run_all([functools.partial(_step, work, site) for site in sites], lambda share: None)
    print(f"Wrote {shutil.copy(fit.write_weights(None), WEIGHTS_FILE)}.")


if __name__ == "__main__":
    main()
