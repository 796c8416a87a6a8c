"""The policy's three small networks, with the weights that `python -m benchmarks.fit_policy` has fitted."""

import json
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from controller.allocator.policy.adaptive.depths import Floats

WEIGHTS_FILE = Path(__file__).with_name("weights.json")


def floors_of(signals: Mapping[str, float]) -> Floats:
    return np.array(list(signals.values()), dtype=np.float32)


def log_scaled(signals: Floats, floors: Floats) -> Floats:
    """A network reads each signal on a log scale, above a floor at which it counts as nothing."""
    return np.log1p(np.maximum(signals, 0, dtype=np.float32) / floors)


def expected(logits: Floats, counts: int) -> Floats:
    """The first `counts` columns become mean counts, and the others chances."""
    odds = np.exp(np.minimum(logits, 6))
    odds[:, counts:] /= 1 + odds[:, counts:]
    return odds


class Network:
    def __init__(self, layers: Sequence[ArrayLike]) -> None:
        """Each layer is a table with a row for each input and one for the biases."""
        tables = [np.array(layer, dtype=np.float32) for layer in layers]
        self._layers = [(table[:-1], table[-1]) for table in tables]
        self.checksum = zlib.crc32(b"".join(table.astype("<f4").tobytes() for table in tables))
        self.width = len(tables[-1]) - 1

    def outputs(self, inputs: Floats) -> Floats:
        return self.last_layer(self.hidden(inputs))

    def hidden(self, inputs: Floats) -> Floats:
        """The last hidden layer, for each row of inputs."""
        for weights, biases in self._layers[:-1]:
            inputs = inputs @ weights
            inputs += biases
            np.maximum(inputs, 0, out=inputs)
        return inputs

    def last_layer(self, hidden: Floats) -> Floats:
        weights, biases = self._layers[-1]
        outputs: Floats = hidden @ weights + biases
        return outputs


class Networks(NamedTuple):
    users: Network  # who will submit
    depths: Network  # which of the empty nodes jobs will reach
    rule: Network  # what it is worth to keep or to wake them


@cache
def fitted() -> Networks:
    layers = json.loads(WEIGHTS_FILE.read_text())
    return Networks(*(Network(layers[name]) for name in Networks._fields))
