"""What is worth an alert, as it stands now."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controller import names, status
from controller.allocator.node.states import KEPT_CLOSED, Asleep
from controller.cycle import ClusterRun, State, limits_of_site


class Incident(NamedTuple):
    title: str  # also heads the word of its recovery
    text: str
    node: str = ""


def find(state: State, known: Mapping[str, Incident], blind_after_s: float) -> dict[str, Incident]:
    """By a key that lasts as long as the incident. What cannot be seen just now stays as it was `known`."""
    found: dict[str, Incident] = {}
    for name, run in state.items():
        cluster, key = run.cluster, f"cluster {name}: "
        if cluster.engine_error:
            found |= {old: incident for old, incident in known.items() if old.startswith(key)}
            if cluster.now - cluster.readable_at >= blind_after_s:
                found[key + "blind"] = Incident(f"{name} cannot be read", f"{cluster.engine_error}; nothing sleeps")
        else:
            found |= {old: own for old, own in known.items() if old.startswith(key) and _is_unwell(run, own.node)}
            found |= {key + own: incident for own, incident in _of_cluster(run)}
    limits, now = limits_of_site(state), next(iter(state.values())).cluster.now
    found |= {key: Incident(title, text) for key, title, text in limits.troubles(now)}
    unheard = {f"{trip.name} silent" for trip in limits.trips if not trip.has_answered}
    return {key: known[key] for key in unheard & known.keys()} | found


def _is_unwell(run: ClusterRun, name: str) -> bool:
    """A hold or a new try takes the flag off a node, but only its working is a recovery."""
    node = run.cluster.nodes.get(name)
    if node is None or node.observed.engine is None or (isinstance(node.state, Asleep) and node.is_wake_tested):
        return False
    if isinstance(node.state, KEPT_CLOSED):
        return not node.state.probes.answers
    is_up = node.is_at_work and node.observed.engine.responding and not node.observed.is_silent
    return not is_up or node.observed.engine.suspected or bool(node.observed.engine.errors)


def _of_cluster(run: ClusterRun) -> Iterator[tuple[str, Incident]]:
    for key, text in status.stops(run):
        yield key, Incident(f"gridnap has stopped {key} on {run.cluster.name}", text)
    for name, node in run.cluster.nodes.items():
        if node.history.quarantine:
            yield f"quarantine {name}", Incident("quarantined", node.history.quarantine, name)
        if (fault := node.history.fault) and fault.needs_person:
            yield f"repair {name}", Incident("not repaired", fault.note, name)


def in_words(incidents: list[Incident], *, is_over: bool) -> tuple[str, str]:
    """A title and a body. Like incidents of many nodes are told once."""
    by_title: dict[str, list[str]] = {}
    by_text: dict[tuple[str, str], list[str]] = {}
    for title, text, node in incidents:
        by_title.setdefault(title, []).extend(filter(None, [node]))
        by_text.setdefault((title, text), []).extend(filter(None, [node]))

    def headed(nodes: list[str], title: str) -> str:
        return f"{names.fold(nodes)}: {title}" if nodes else title

    titles = [headed(nodes, title) for title, nodes in by_title.items()]
    more = f", and {len(titles) - 2} more" if len(titles) > 2 else ""
    lines = [f"{headed(nodes, title)}: {text}" for (title, text), nodes in by_text.items()]
    if is_over:
        return f"Recovered: {'; '.join(titles[:2])}{more}", "\n".join(f"No longer: {title}" for title in titles)
    return "; ".join(titles[:2]) + more, "\n".join(lines)
