"""When each node belonged to the site, and so should have been watched."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from controller.ledger.curves import Floats
from controller.ledger.sums import NodeKey, Stretch
from controller.settings.schema import Settings

FIRST_RUN_S = 60.0


class Coverage:
    """A node joins with its first record, and leaves with its last if the settings no longer name it.

    The nodes of the first run count as always there, so that the time before gridnap shows as not covered.
    """

    def __init__(self, seen: Mapping[NodeKey, Stretch], settings: Settings, cluster: str | None, now_s: float) -> None:
        named = {own.name: own.groups for own in settings.clusters}
        began_s = min((life.start_s for life in seen.values()), default=0.0) + FIRST_RUN_S
        self.keys = [key for key in seen if cluster in (None, key[0])]
        self._joined_s = np.array(
            [seen[key].start_s if seen[key].start_s > began_s else -math.inf for key in self.keys]
        )
        self._left_s = np.array([now_s if key[1] in named.get(key[0], ()) else seen[key].end_s for key in self.keys])
        self._name_numbers = np.unique([node for _, node in self.keys], return_inverse=True)[1]

    def seconds(self, stretch: Stretch) -> Floats:
        """For each of `keys`."""
        seconds: Floats = np.minimum(self._left_s, stretch.end_s) - np.maximum(self._joined_s, stretch.start_s)
        return seconds.clip(min=0.0)

    def of_all(self, stretch: Stretch) -> tuple[int, float]:
        return self.of_some(self.seconds(stretch), slice(None))

    def of_some(self, seconds: Floats, places: Sequence[int] | slice) -> tuple[int, float]:
        """How many nodes, and their time. A node that has moved to another cluster counts once."""
        own = seconds[places]
        return len(set(self._name_numbers[places][own > 0].tolist())), float(own.sum())
