"""When will something happen that has taken these times before? Each past time is one blurred, weighted guess."""

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]


def outlasting(waited_s: Singles, guess_s: Singles, blur_s: Singles) -> Singles:
    """The chance that the wait is longer still. Its long tail keeps a guess of use after it has passed."""
    late = (waited_s - guess_s) / blur_s
    # This is (1 - late / sqrt(1 + late²)) / 2 in a form that keeps its precision in both tails.
    odds = np.sqrt(1 + late * late) + np.abs(late)
    odds *= odds
    chance: Singles = np.where(late > 0, 1, odds) / (1 + odds)
    return chance
