"""What packing saves under an engine that spreads jobs, against one that fills the fullest node first. Needs no lab.

FOLDER holds the eight-week cuts. Each is replayed with a 10-minute timeout, the default poll, and boots of 150 s.
"""

import argparse
import multiprocessing
import statistics
from pathlib import Path

from controller.replay.comparison import ALWAYS_ON, fitting_jobs
from controller.replay.logs.reading import read_log
from controller.replay.player import play
from controller.replay.site import USUAL_BOOT_S, Policy, Site, changed, ideal_cluster, numbered_groups
from controller.settings.groups import WattSettings

ROWS = [
    ("lpc", 9, 16),
    ("lpc", 18, 8),
    ("lpc", 20, 16),
    ("hpc2n", 15, 16),
    ("hpc2n", 30, 16),
    ("kth", 13, 16),
    ("nasa", 16, 16),
]


def measure(task):
    """Returns the share saved and the result: when spread, when spread and packed by gridnap, and fullest first."""
    folder, (name, nodes, cores), policy = task
    cluster = changed(ideal_cluster(), nodes=numbered_groups([nodes], [WattSettings()]))
    sizes = dict.fromkeys(cluster.groups, cores), dict.fromkeys(cluster.groups, USUAL_BOOT_S)
    fullest, packed = Site(cluster, *sizes), Site(cluster, *sizes, spreads_jobs=True)
    jobs = fitting_jobs(read_log(folder / f"{name}.swf.gz").jobs, fullest)
    always_on = play(fullest, jobs, ALWAYS_ON)
    results = [play(site, jobs, policy) for site in (packed.without_packing(), packed, fullest)]
    return [(1 - result.joules / always_on.joules, result) for result in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--adaptive", action="store_true", help="use the adaptive policy with its default budget")
    options = parser.parse_args()
    policy = Policy("adaptive") if options.adaptive else Policy("timeout", 600.0)
    print("Each three figures are of: spread, spread and packed by gridnap, fullest first.")
    print(f"{'log':14}{'saved':>21}{'of fullest':>12}{'reopening, s':>13}{'boot delay s':>21}{'queue wait s':>27}")
    ratios = []
    with multiprocessing.Pool() as pool:
        tasks = [(options.folder, row, policy) for row in ROWS]
        for (name, nodes, cores), found in zip(ROWS, pool.imap(measure, tasks), strict=True):
            shares, results = zip(*found, strict=True)
            ratios.append(shares[1] / shares[2])
            line = f"{name:6}{nodes:3} x {cores:2}" + "".join(f"{share:7.1%}" for share in shares)
            line += f"{ratios[-1]:12.1%}{results[1].reopening_share:8.1%}{results[1].mean_reopening_delay_s:5.2f}"
            line += "".join(f"{result.mean_boot_delay_s:7.1f}" for result in results)
            print(line + "".join(f"{result.mean_wait_s:9.1f}" for result in results), flush=True)
    print(f"Packing saves {statistics.fmean(ratios):.1%} of what fullest first saves, and {min(ratios):.1%} at least.")


if __name__ == "__main__":
    main()
