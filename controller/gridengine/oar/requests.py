"""A task's GPUs and resources as OAR's request, and the nodes that offer them. No I/O.

A user's name or value reaches the SQL only if a resource has that very property with that very value.
"""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from controller.errors import GridnapError
from controller.gridengine.oar.output import MARK_PROPERTY, Resource
from controller.gridengine.oar.state import ClusterState, in_service
from controller.gridengine.submitter import ANY_NUMBER, gpus_in_words
from controller.model.launching import Shape

GPU = "gpu"  # the property that tells which GPU a core belongs to, as oar_resources_add makes it
_NO_GPU = (None, "", "NO", "0", 0)
_CHANGING = re.compile(rf"jobs|drain|(next_)?(state|finaud).*|last_.*|available_upto|suspended_jobs|{MARK_PROPERTY}")


def cores_of(resources: Sequence[Resource]) -> list[Resource]:
    """A node that is all Dead is only out of service."""
    return [own for own in in_service(resources) or resources if own.properties.get("type", "default") == "default"]


class Requests:
    def __init__(self, state: ClusterState, shape: Shape) -> None:
        self.conditions: list[str] = []
        self.offers: dict[str, dict[str, int]] = {}
        self.level = f"/resource_id={shape.cores}"
        if not (shape.resources or shape.gpus):
            return
        cores = {node: cores_of(resources) for node, resources in state.resources_of.items()}
        for name, value in shape.resources:
            _require_property(name, cores)
            cores = {node: [c for c in own if str(c.properties.get(name)) == value] for node, own in cores.items()}
            self.conditions.append(f"{name} = '{value}'")
            self.offers[f"{name}={value}"] = {n: ANY_NUMBER for n, own in cores.items() if len(own) >= shape.cores}
        if shape.gpus:
            levels = re.findall(r"\w+", (state.config.values or {}).get("HIERARCHY_LABELS", ""))
            self._add_gpus(shape, cores, can_count=state.config.major_version < 3 or GPU in levels)

    def _add_gpus(self, shape: Shape, cores: Mapping[str, Sequence[Resource]], *, can_count: bool) -> None:
        """A job takes whole GPUs, with all their cores; and more of them, where those cores would be too few."""
        gpus = {
            node: Counter(gpu for core in own if (gpu := core.properties.get(GPU)) not in _NO_GPU)
            for node, own in cores.items()
        }
        able = {node: own for node, own in gpus.items() if len(own) >= shape.gpus and own.total() >= shape.cores}
        if can_count:
            needed = {node: max(shape.gpus, -(-shape.cores // min(own.values()))) for node, own in able.items()}
            count = min(needed.values(), default=shape.gpus)
            held = {node: len(own) // count for node, own in able.items() if needed[node] <= count <= len(own)}
        else:  # it takes all of a node's
            count, held = 1, dict.fromkeys(able, 1)
        is_flag = any("YES" in own for own in able.values())
        self.conditions.append(f"{GPU} = 'YES'" if is_flag else f"{GPU} <> '0'")
        said = " and ".join([gpus_in_words(shape), *self.offers])  # its cores must have those too
        self.level, self.offers = f"/{GPU}={count}" * can_count, {said: held}
        if too_small := sorted(node for node, own in gpus.items() if len(own) >= count and node not in held):
            self.conditions.append(f"network_address NOT IN ({host_list([cores[node][0] for node in too_small])})")


def host_list(resources: Sequence[Resource]) -> str:
    return ",".join("'" + own.host.replace("'", "''") + "'" for own in resources)


def _require_property(name: str, cores: Mapping[str, Sequence[Resource]]) -> None:
    listed = {key for own in cores.values() for core in own[:1] for key in core.properties}
    known = {key for key in listed if not _CHANGING.fullmatch(key)}
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        mend = f"did you mean {close[0]}?" if close else "`oarnodes` lists them"
        raise GridnapError(f"the nodes have no property {name} that a job can ask for; {mend}")
