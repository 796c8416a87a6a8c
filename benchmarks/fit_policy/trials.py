"""Tries a rule on a stretch's fixed schedule, and finds what each near choice would have cost instead.

Empty nodes are a stack. Jobs take from the top, and the sleepers lie at the bottom. Costs are seconds of one idle node.
"""

import math

import numpy as np
from numba import njit

LONGEST_TRIAL_LOOKS = 150
BLUR = 0.2  # two choices are near if their gains differ by about this much a node
CYCLE_ENERGY_S = 213.0  # of the timeout that a stretch is measured against
TICK_LAG_S = 15.0


@njit(cache=True)
def _sizes(look, ready, first_row, edges, gains, found):
    """As `rule.choose`. Fills `found` with each size of pool, its gain and its last part; returns the best, and all."""
    found[0] = 0.0
    count, best = 1, 0
    for row in range(first_row[look], first_row[look + 1]):
        low, high = edges[row, 0], edges[row, 1]
        split = min(max(ready, low), high)
        for is_woken in range(2):
            top, nodes = (high, high - split) if is_woken else (split, split - low)
            if nodes:
                found[count, 0], found[count, 1] = top, found[count - 1, 1] + nodes * gains[row, is_woken]
                found[count, 2] = 2 * row + is_woken
                best = count if found[count, 1] > found[best, 1] else best
                count += 1
    return best, count


@njit(cache=True)
def _follow(look, spares, stack, moments, boot_s):
    """Goes on to the next look. Returns the new stack, and the idle seconds, the boots and the delayed jobs on the way.

    `stack` has the sleepers, and then for the last two wakes how high their nodes reach and when they are up.
    """
    at, empty, first_start, starts = moments
    asleep, top, up_at, older_top, older_up_at = stack
    now, next_at, wanted = at[look], at[look + 1], empty[look] - spares
    idle_s = boots = delayed = 0.0
    if wanted < asleep:
        boots, older_top, older_up_at = asleep - wanted, max(top, asleep), up_at
        asleep, top, up_at = wanted, asleep, now + boot_s
    elif up_at <= now or top <= asleep:
        idle_s, asleep, top, older_top = TICK_LAG_S * (wanted - asleep), wanted, wanted, wanted
    idle_s += (empty[look] - asleep) * (next_at - now)
    idle_s -= (top - asleep) * max(min(up_at, next_at) - now, 0.0)
    idle_s -= (older_top - top) * max(min(older_up_at, next_at) - now, 0.0)
    for start in range(first_start[look + 1], first_start[look + 2]):
        left, nodes, jobs = starts[start, 0], starts[start, 1], starts[start, 2]
        wait_s = boot_s if left < asleep else up_at - next_at if left < top else older_up_at - next_at
        if left < older_top and wait_s > 0:
            not_up = older_top if older_up_at > next_at else top if up_at > next_at else asleep
            idle_s += wait_s * max(left + nodes - not_up, 0.0)  # its other nodes wait too
            boots += max(asleep - left, 0.0)
            delayed += jobs * wait_s / boot_s
        asleep, top, older_top = min(asleep, left), min(top, left), min(older_top, left)
    return (asleep, top, up_at, older_top, older_up_at), idle_s, boots, delayed


@njit(cache=True)
def run_rule(moments, first_row, edges, gains, boot_s):
    """Returns the stack before each look, and the idle seconds, the boots and the delayed jobs up to it."""
    at, empty = moments[:2]
    stacks, totals, found = np.zeros((len(at), 5)), np.zeros((len(at), 3)), np.zeros((80, 3))
    stack = (float(empty[0]), float(empty[0]), 0.0, float(empty[0]), 0.0)
    for look in range(len(at) - 1):
        stacks[look] = stack
        best, _ = _sizes(look, empty[look] - stack[0], first_row, edges, gains, found)
        stack, idle_s, boots, delayed = _follow(look, found[best, 0], stack, moments, boot_s)
        for column, value in enumerate((idle_s, boots, delayed)):
            totals[look + 1, column] = totals[look, column] + value
    stacks[-1] = stack
    return stacks, totals


@njit(cache=True)
def slopes_of_cost(moments, first_row, edges, gains, costs, rng):
    """By each gain. A near choice is followed, under the same rule, until it has come to the same stack."""
    at, empty = moments[:2]
    boot_s, cycle_s, job_s = costs
    stacks, totals = run_rule(moments, first_row, edges, gains, boot_s)
    spent_s = totals[:, 0] + cycle_s * totals[:, 1] + job_s * totals[:, 2]
    slopes, found, later_found = np.zeros_like(gains), np.zeros((80, 3)), np.zeros((80, 3))
    for look in range(5, len(at) - 40):
        best, count = _sizes(look, empty[look] - stacks[look, 0], first_row, edges, gains, found)
        for other in range(count):
            nodes = abs(found[other, 0] - found[best, 0])
            distance = (found[best, 1] - found[other, 1]) / nodes / BLUR if nodes else math.inf
            if distance > 7 or rng.random() * math.cosh(distance / 2) ** 2 > 1:
                continue
            stack = (stacks[look, 0], stacks[look, 1], stacks[look, 2], stacks[look, 3], stacks[look, 4])
            spares, cost_s = found[other, 0], 0.0
            for later in range(look + 1, min(look + LONGEST_TRIAL_LOOKS, len(at))):
                stack, idle_s, boots, delayed = _follow(later - 1, spares, stack, moments, boot_s)
                cost_s += idle_s + cycle_s * boots + job_s * delayed
                if stack[0] == stacks[later, 0] and max(stack[2], stacks[later, 2]) <= at[later]:
                    break
                choice, _ = _sizes(later, empty[later] - stack[0], first_row, edges, gains, later_found)
                spares = later_found[choice, 0]
            dearer_s = (cost_s - spent_s[later] + spent_s[look]) * (1 if other > best else -1)
            for part in range(min(best, other) + 1, max(best, other) + 1):
                row, is_woken = divmod(int(found[part, 2]), 2)
                slopes[row, is_woken] += dearer_s * (found[part, 0] - found[part - 1, 0]) / nodes
    return slopes


@njit(cache=True)
def run_timeout(moments, timeout_s, boot_s):
    """Returns the idle seconds, the boots and the delayed jobs."""
    at, empty, first_start, starts = moments
    freed_at = np.full(int(max(empty.max(), (starts[:, 0] + starts[:, 1]).max())), -np.inf)
    height, kept_s, idle_s, boots, delayed = empty[0], timeout_s + TICK_LAG_S, 0.0, 0.0, 0.0
    for look in range(1, len(at)):
        for start in range(first_start[look], first_start[look + 1]):
            left, nodes = int(starts[start, 0]), int(starts[start, 1])
            freed_at[height : left + nodes] = at[look]
            unused_s, height = at[look] - freed_at[left : left + nodes], left
            woken = (unused_s > kept_s).sum()
            idle_s += np.minimum(unused_s, kept_s).sum() + (boot_s * (nodes - woken) if woken else 0)
            boots += woken
            delayed += starts[start, 2] * (woken > 0)
        freed_at[height : empty[look]] = at[look]
        height = empty[look]
    return idle_s, boots, delayed
