"""The replay's speed, and how well it agrees with a separate replay. Needs no lab.

FOLDER holds the eight-week cuts and their reference.tsv.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

FIGURES = ("always_on_kwh", "idle_waste_share", "mean_boot_delay_s", "cycles_per_node_day")


def reference_rows(folder):
    return list(csv.DictReader((folder / "reference.tsv").read_text().splitlines(), delimiter="\t"))


def replay(folder, row, *flags):
    """Returns the figures, and the command's wall and CPU seconds."""
    log = [folder / row["trace"], "--nodes", row["nodes"], "--cores-per-node", "1"]
    before, began_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "controller", "replay", *log, *flags, "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return found, time.monotonic() - began_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", default="", help="the logs whose names begin so")
    options = parser.parse_args()
    print(f"{'log':14}{'policy':>10}{'wall s':>8}{'CPU s':>8}   off the reference in: energy, waste, delay, cycles")
    for row in (row for row in reference_rows(options.folder) if row["trace"].startswith(options.only)):
        found, wall_s, cpu_s = replay(options.folder, row, "--policy", "timeout", "--idle", f"{row['idle_s']}s")
        errors = "".join(f"{found[figure] / float(row[figure]) - 1:+z9.2%}" for figure in FIGURES)
        print(f"{row['trace']:14}{row['idle_s'] + ' s':>10}{wall_s:8.1f}{cpu_s:8.1f}{errors}", flush=True)
        if row["idle_s"] == "3600":
            _, wall_s, cpu_s = replay(options.folder, row, "--policy", "adaptive")
            print(f"{row['trace']:14}{'adaptive':>10}{wall_s:8.1f}{cpu_s:8.1f}", flush=True)


if __name__ == "__main__":
    main()
