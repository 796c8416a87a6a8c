"""The running daemon's status, with the warnings of all its parts."""

from collections.abc import Callable, Collection

from controller import cycle, names, status
from controller.model.api import Document
from controller.settings.schema import Settings
from controller.settings.unlisted import unlisted_nodes


class LiveStatus:
    """Its caller holds the state."""

    def __init__(
        self, settings: Settings, state: cycle.State, owned: Collection[tuple[str, str]], *, simulated: bool
    ) -> None:
        """`owned` are the cluster and name of each node that the journal has out of service."""
        self._settings, self._state, self._simulated = settings, state, simulated
        controlled = {(own.name, node) for own in settings.clusters for node in own.groups}
        self.strays = [node for cluster, node in owned if (cluster, node) not in controlled]
        self.sources: list[Callable[[], list[str]]] = []  # of warnings, of which empty ones are left out
        self._whole: Document | None = None

    def outdate(self) -> None:
        self._whole = None

    def forget(self, nodes: Collection[str]) -> None:
        self.strays = [name for name in self.strays if name not in nodes]
        self.outdate()

    def whole(self) -> Document:
        if self._whole is None:
            described = status.describe(self._state, self.warnings())
            self._whole = {**described, "simulated": self._simulated, "unlisted_nodes": self._unlisted_nodes()}
        return self._whole

    def summary(self) -> Document:
        return {**status.summarise(self._state, self.warnings()), "simulated": self._simulated}

    def warnings(self) -> list[str]:
        found = [warning for source in self.sources for warning in source() if warning]
        if self.strays:
            found.append(
                f"{names.fold(self.strays)}: put to sleep by gridnap, but no longer in the settings; "
                "name them again and run `gridnap wake`, or retire them with `gridnap forget`"
            )
        return found

    def _unlisted_nodes(self) -> list[str]:
        read = [(run.cluster.settings, run.cluster.snapshot) for run in self._state.values()]
        return sorted({name for own, seen in read if seen for name in unlisted_nodes(self._settings, own, seen.nodes)})
