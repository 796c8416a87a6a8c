"""What the benchmarks that time a running daemon share."""

import statistics

from controller.daemon.runtime import TICK_S

CYCLE_S = TICK_S + 0.02  # the loop's wait and its least rest


def spread(values_s):
    ms = sorted(1000 * value_s for value_s in values_s)
    return f"{statistics.median(ms):.0f} ms (median), {ms[int(0.95 * len(ms))]:.0f} (95%), {ms[-1]:.0f} (most)"
