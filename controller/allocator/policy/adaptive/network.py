"""A small fitted network. It reads each signal on a log scale, above a floor at which it is as good as nothing."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from controller.allocator.policy.adaptive.depths import Floats


def log_scaled(signals: Floats, floors: Floats) -> Floats:
    return np.log1p(np.maximum(signals, 0, dtype=np.float32) / floors)


def floors_of(signals: Mapping[str, float]) -> Floats:
    return np.array(list(signals.values()), dtype=np.float32)


def expected(logits: Floats, counts: int) -> Floats:
    """The first `counts` columns become mean counts, and the others chances."""
    odds = np.exp(np.minimum(logits, 6))
    odds[:, counts:] /= 1 + odds[:, counts:]
    return odds


class Network:
    def __init__(self, signals: Mapping[str, float], layers: Sequence[str]) -> None:
        """Each layer is a table with a row for each input and one for the biases. Semicolons part the rows."""
        self._floors = floors_of(signals)
        tables = [np.array([row.split() for row in layer.split(";")], dtype=np.float32) for layer in layers]
        self._layers = [(table[:-1], table[-1]) for table in tables]
        self.checksum = zlib.crc32("".join(layers).encode())
        self.width = len(tables[-1]) - 1

    def hidden(self, signals: Floats) -> Floats:
        """The last hidden layer, for each row of signals."""
        values = log_scaled(signals, self._floors)
        for weights, biases in self._layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        return values

    def logits(self, hidden: Floats) -> Floats:
        weights, biases = self._layers[-1]
        logits: Floats = hidden @ weights + biases
        return logits
