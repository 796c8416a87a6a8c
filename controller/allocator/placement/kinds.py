"""Groups nodes that a job cannot tell apart, so that one try stands for them all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from controller.model.demand import Option


class Kinds:
    def __init__(self, traits: Mapping[str, Hashable]) -> None:
        """`traits` has, for each node, what else must agree besides what the engine sees."""
        self._traits = traits
        self._groups: dict[Callable[[str], Hashable], list[list[str]]] = {}

    def groups(self, option: Option) -> list[list[str]]:
        """Nodes keep their order. Options that share `kind_of` get the very same lists."""
        if option.kind_of not in self._groups:
            alike = defaultdict(list)
            for node, traits in self._traits.items():
                alike[option.kind_of(node), traits].append(node)
            self._groups[option.kind_of] = list(alike.values())
        return self._groups[option.kind_of]
