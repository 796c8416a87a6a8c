"""Bugs that the campaign must catch, each as edits to the product's source: the bug, and any guard that stops it.

When the source changes, mend the edits. `--planted` then prints a fresh seed wherever one is needed.
"""

from typing import NamedTuple


class Edit(NamedTuple):
    file: str  # under controller/
    old: str  # found there exactly once, after the bug's earlier edits
    new: str


class Bug(NamedTuple):
    name: str
    rule: str  # words of the failure that must follow
    edits: list[Edit]
    seed: int = 0  # one that catches it, which is tried first
    needs: tuple[str, ...] = ()  # faults and traits of the site (see `Trial.has`), without which no other seed is tried


BUGS = [
    # Packing
    Bug(
        "wake-before-opening",
        "needless wake",
        [Edit("allocator/placement/candidates.py", "else Tier.EMPTYING", "else Tier.DOUBTFUL")],
        seed=1146,
        needs=("sge",),
    ),
    Bug(
        "never-open-for-a-job",
        "waits for a closed node",
        [Edit("allocator/policy/packing.py", "cluster.demands if name in closed", "cluster.demands if False")],
        seed=6,
        needs=("sge",),
    ),
    Bug(
        "keep-a-held-node-closed",
        "though it is held",
        [Edit("allocator/node/node.py", " or is_closed_for_packing(self.state))", ")")],
        seed=9,
        needs=("sge", "admin"),
    ),
    Bug(
        "pack-during-a-pause",
        "during a pause",
        [Edit("allocator/policy/packing.py", "if cluster.stops.sleeps:", "if False:")],
        seed=30,
        needs=("sge", "admin"),
    ),
    # Rule 1: no job is lost
    Bug(
        "no-second-look",
        "rule 1",
        [
            Edit(
                "allocator/node/advance.py",
                "sleep.verifying_empty",
                "lambda cluster, node, _: cluster.protocol.go_down(cluster, node, states.VerifiedEmpty(cluster.now))",
            )
        ],
        seed=0,
        needs=("sge", "job slips in"),
    ),
    Bug(
        "overlook-a-job",
        "rule 1",
        [
            Edit("allocator/node/sleep_blockers.py", 'return "it has a job"', "pass"),
            Edit("allocator/cluster.py", " and not view.has_jobs", ""),
        ],
        seed=0,
        needs=("sge", "job slips in"),
    ),
    Bug(
        "overlook-an-opened-node",
        "rule 1",
        [
            Edit("allocator/node/sleep.py", "if view.open_queues:", "if False:"),
            Edit("allocator/cluster.py", "is_closed = ", "is_closed = True or "),
        ],
        seed=30,
        needs=("sge", "admin cuts in"),
    ),
    # Rule 2: no good data, no sleep
    Bug(
        "sleep-on-a-garbled-record",
        "rule 2",
        [Edit("allocator/node/sleep_blockers.py", "seen.trouble or cluster.sleep_brake", "cluster.sleep_brake")],
        seed=441,
        needs=("sge", "garbled reading"),
    ),
    # Rule 3: people win
    Bug(
        "no-ownership-check",
        "an admin has disabled",
        [
            Edit(
                "allocator/node/ownership.py",
                "if not node.is_closed_by_us:",
                "return seen.open_queues | seen.closed_queues\n    if False:",
            )
        ],
        seed=30,
        needs=("sge", "admin"),
    ),
    Bug(
        "resume-an-admins-drain",
        "is undone",
        [Edit("gridengine/slurm/node.py", " and self.reason in OUR_REASONS", "")],
        seed=11,
        needs=("slurm", "admin"),
    ),
    Bug(
        "ignore-a-login",
        "under a login",
        [Edit("perform.py", "return ask(node)", 'return "" if ask.__name__ == "veto" else ask(node)')],
        seed=3,
        needs=("login",),
    ),
    Bug(
        "no-last-veto",
        "under a login",
        [Edit("perform.py", "if action.asks_vetoes and", "if False and")],
        seed=38,
        needs=("login",),
    ),
    Bug(
        "ignore-a-hold",
        "which is held",
        [Edit("allocator/node/node.py", "bool(self.intent.hold)", "False")],
        seed=30,
        needs=("admin",),
    ),
    Bug(
        "sleep-own-host",
        "own host",
        [Edit("cycle.py", 'same_host(name, own_host) or name == "localhost"', "False")],
        seed=0,
    ),
    # Rule 4: write first
    Bug(
        "act-before-journal",
        "not journalled",
        [
            Edit("daemon/loop.py", "self._act(decisions.actions)", "pass"),
            Edit(
                "daemon/loop.py",
                "self.write(decisions.rows)",
                "self._act(decisions.actions); self.write(decisions.rows)",
            ),
        ],
        seed=0,
    ),
    Bug(
        "act-on-a-full-disk",
        "not journalled",
        [Edit("daemon/loop.py", "needs_journal(action)", "False")],
        seed=5,
        needs=("disk fills",),
    ),
    Bug(
        "no-journal",
        "rule 3",
        [Edit("daemon/journal.py", "return by_cluster", "return {}")],
        seed=25,
        needs=("admin", "daemon dies"),
    ),
    Bug(
        "give-up-a-sound-wake",
        "nothing troubled it",
        [Edit("allocator/node/node.py", "max(3 * self.history.boot_s, 60.0)", "self.history.boot_s / 2")],
        seed=6,
    ),
    # Rule 5: seen, not assumed
    Bug(
        "open-an-unhealthy-node",
        "unhealthy",
        [Edit("allocator/node/wake.py", " and not probes.unhealthy", "")],
        seed=49,
        needs=("unhealthy boot",),
    ),
    Bug(
        "open-once-signalled",
        "while it is down",
        [
            Edit(
                "allocator/node/wake.py",
                "wake_signals.note(cluster, node, state, result.action.method, result)",
                "return cluster.move(node, Reopening())",
            )
        ],
        seed=0,
    ),
    # Rule 6: harm is bounded
    Bug(
        "force-without-leave",
        "no setting allows",
        [Edit("allocator/node/sleep.py", "node.group.hard_off", "True")],
        seed=231,
        needs=("bmc", "hung halt"),
    ),
    Bug(
        "force-by-an-unproven-bmc",
        "never seen",
        [Edit("allocator/node/sleep.py", "node.history.bmc_seen_with == node.wake_config_hash", "True")],
        seed=881,
        needs=("wol and force", "hung halt"),
    ),
    Bug(
        "two-changes-at-once",
        "another change",
        [Edit("allocator/node/node.py", "not isinstance(self.in_flight, Probe)", "False")],
        seed=0,
    ),
    # Rule 7: pauses, maintenance and limits
    Bug(
        "pause-still-sleeps",
        "during a pause",
        [Edit("allocator/node/orders.py", 'else "sleeps"', 'else "sleeps" * (order.verb is Verb.RELEASE)')],
        seed=25,
        needs=("admin",),
    ),
    Bug(
        "pause-all-still-wakes",
        "pause --all",
        [Edit("allocator/cluster.py", "if not self.stops.wakes", "if True")],
        seed=57,
        needs=("admin",),
    ),
    Bug(
        "wake-in-the-heat",
        "in the heat",
        [Edit("allocator/limits/kinds.py", "if celsius > max_celsius:", "if celsius > 2 * max_celsius:")],
        seed=22,
        needs=("heat", "has_sensor"),
    ),
    Bug(
        "wake-beyond-a-circuit",
        "beyond the circuit",
        [Edit("allocator/limits/kinds.py", "fixed(c.watts)", "fixed(2 * c.watts)")],
        seed=77,
        needs=("circuit",),
    ),
    Bug(
        "wake-beyond-the-cap",
        "beyond the power_cap",
        [
            Edit(
                "allocator/limits/kinds.py",
                "lambda: targets.power_cap_watts(cluster.settings, cluster.epoch_s)",
                "lambda: None",
            )
        ],
        seed=72,
        needs=("power_cap",),
    ),
    # Rule 9: one boot at most
    Bug(
        "no-wake-for-two-node-jobs",
        "rule 9",
        [
            Edit(
                "allocator/placement/allocation.py",
                "demand(allotment.nodes,",
                "demand(() if len(allotment.nodes) == 2 else allotment.nodes,",
            )
        ],
        seed=6,
        needs=("sge",),
    ),
    Bug(
        "wake-one-node-at-a-time",
        "rule 9",
        [Edit("allocator/admission.py", "cluster.has_common_wake_fault", "True")],
        seed=0,
        needs=("sge",),
    ),
    Bug(
        "no-second-signal",
        "nothing troubled it",
        [Edit("allocator/node/wake_signals.py", "SIGNALS_PER_METHOD = 2", "SIGNALS_PER_METHOD = 1")],
        seed=29,
        needs=("lost wake packet", "bmc"),
    ),
    Bug(
        "keep-a-job-on-a-failed-node",
        "rule 9",
        [
            Edit(
                "allocator/node/sleep_protocols/standby.py",
                "return self.exclude(cluster, node, is_final=True)",
                "return False",
            )
        ],
        seed=401,
        needs=("slurm", "failed boot"),
    ),
    Bug(
        "why-hides-the-hold",
        "does not name",
        [Edit("allocator/placement/allocation.py", "in self._closed_by_order.items()", "in ()")],
        seed=99,
        needs=("admin",),
    ),
    Bug(
        "why-hides-the-limit",
        "does not name",
        [Edit("allocator/placement/allocation.py", "if node in self._candidates.blocked]", "if False]")],
        seed=77,
        needs=("circuit",),
    ),
    # Needless wakes, and idle nodes
    Bug(
        "wake-every-node",
        "needless wake",
        [Edit("allocator/placement/allocation.py", "demand(allotment.nodes,", "demand(self._tiers,")],
        seed=24,
        needs=("sge",),
    ),
    Bug(
        "wake-a-node-for-each-slot",
        "needless wake",
        [Edit("allocator/placement/awake.py", "if self._free_slots[node] > 0:\n", "if False:\n")],
        seed=96,
        needs=("sge",),
    ),
    Bug(
        "one-spare-too-many",
        "needless wake",
        [Edit("allocator/policy/spares.py", "missing = floor - len(chosen)", "missing = 1 + floor - len(chosen)")],
        seed=14,
        needs=("spare",),
    ),
    Bug(
        "test-every-wake",
        "needless wake",
        [Edit("allocator/node/sleep.py", "is_wake_test=not node.is_wake_tested", "is_wake_test=True")],
        seed=0,
    ),
    Bug(
        "never-sleep",
        "idle node",
        [Edit("allocator/wants.py", "if most <= 0:", "if True:")],
        seed=0,
    ),
    Bug(
        "never-sleep-a-node-twice",
        "idle node",
        [Edit("allocator/node/sleep_blockers.py", "settings.min_on_s", "86400")],
        seed=0,
    ),
    # Repairs
    Bug(
        "repair-a-disabled-node",
        "an admin has disabled",
        [Edit("allocator/node/faults.py", " or node.is_disabled) and", ") and")],
        seed=288,
        needs=("all", "admin", "engine daemon dies"),
    ),
    Bug(
        "repair-without-end",
        "have no end",
        [Edit("allocator/node/faults.py", "tries.count < cluster.settings.repair.attempts", "True")],
        seed=323,
        needs=("all", "engine daemon dies"),
    ),
    Bug(
        "power-on-a-lone-node",
        "needless wake",
        [Edit("allocator/node/repair.py", "fault.with_others and power is", "power is")],
        seed=271,
        needs=("all", "bmc", "node crashes"),
    ),
    # Dry run
    Bug(
        "sleep-in-a-dry-run",
        "dry run",
        [
            Edit("allocator/node/sleep.py", "cluster.stops.changes", "False"),
            Edit("daemon/loop.py", "if self._is_dry_run", "if False"),
        ],
        seed=1,
        needs=("is_dry_run",),
    ),
    Bug(
        "repair-in-a-dry-run",
        "dry run",
        [Edit("allocator/node/repair.py", "cluster.stops.changes", "False")],
        seed=87,
        needs=("is_dry_run", "all"),
    ),
    # The ledger
    Bug(
        "book-a-false-saving",
        "false saving",
        [Edit("allocator/energy/estimate.py", "node.watts.idle - watts", "node.watts.busy - watts")],
        seed=0,
    ),
    Bug(
        "confirm-every-sleep",
        "nothing confirms",
        [Edit("allocator/node/sleep.py", "confirmed_off=confirmed_off", "confirmed_off=True")],
        seed=0,
        needs=("commands",),
    ),
    Bug(
        "lose-the-end-of-a-span",
        "ledger",
        [Edit("ledger/meter.py", "ended.append(self._row(node, span))", "pass")],
        seed=0,
    ),
    Bug(
        "book-a-delay-twice",
        "booked twice",
        [
            Edit(
                "allocator/placement/job_watch.py",
                "if not unstarted:",
                "record.counted = False\n            if listed is None:",
            )
        ],
        seed=0,
    ),
]
