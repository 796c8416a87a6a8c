"""The nine sites of the Parallel Workloads Archive on which the adaptive policy is fitted and judged."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from controller.replay.logs.reading import read_log
from controller.replay.logs.records import JobLog


class Site(NamedTuple):
    name: str  # how its log's file name begins
    nodes: int
    cores: int = 1

    def log(self, folder: Path) -> JobLog:
        return _read(next(folder.glob(f"{self.name}*.swf.gz")))


SITES = (
    Site("HPC2N", 240),
    Site("KTH-SP2", 100),
    Site("LANL-CM5", 1024),
    Site("LLNL-Atlas", 1152, cores=8),
    Site("LPC-EGEE", 140),
    Site("NASA-iPSC", 128),
    Site("SDSC-BLUE", 144, cores=8),
    Site("SDSC-Par", 400),
    Site("SDSC-SP2", 128),
)

_read = cache(read_log)
