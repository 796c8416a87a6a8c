"""Why a job got no nodes."""

from collections.abc import Mapping, Sequence

from controller.allocator.planning import Candidate, Plan
from controller.allocator.trial import Trial
from controller.model.demand import Demand


def why_unplaced(demand: Demand, plan: Plan, usable: Sequence[Candidate], every: Mapping[str, frozenset[str]]) -> str:
    """`every` has all gates of all nodes, also those that we may not use."""

    def fits(trial: Trial, nodes: Sequence[str]) -> bool:
        trial.short_of.clear()
        return any(trial.place(option, nodes) for option in demand.options)

    def shortage(trial: Trial) -> str:
        labels = [c.label for c in trial.short_of if c.shared] or [counter.label for counter in trial.short_of]
        return ", ".join(labels[:3]) + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")

    emptied = Trial(every, counts_use=lambda _: False)
    if not fits(emptied, list(every)):
        return demand.refusal() or _too_large(demand, shortage(emptied))
    gates = {candidate.node: candidate.gates for candidate in usable}
    if not fits(Trial(gates, counts_use=lambda _: False), list(gates)):
        return "it needs nodes that are disabled, held, quarantined or down"
    if fits(plan.trial, list(gates)):
        return "the engine did not start it on the nodes that seem to suit it"
    return f"no wake would help: it waits for {shortage(plan.trial)}"


def _too_large(demand: Demand, shortage: str) -> str:
    option = min(demand.options, key=lambda option: option.slots)
    size = f"{option.slots} slot{'s' * (option.slots > 1)}"
    if option.slots > 1 and option.slots_per_node:
        size += " on one node" if option.slots_per_node == option.slots else f", {option.slots_per_node} on each node"
    limit = f"it runs out of {shortage}" if shortage else "too few nodes suit it"
    return f"it asks for more than there is: for {size}, {limit}"
