"""The floor: the share of the variance under which an SAE gives a feature no latent."""

import warnings
from typing import Any

import numpy as np

from seesae.checks import as_array, as_matrix

FOUND = 0.5  # the correlation with a feature from which a latent has found it
_RAMP = 0.5  # the width, around FOUND, over which a feature goes from missed to found


def measured_floor(shares: Any, correlations: Any) -> float:
    """Where the found features begin, on a ladder of `shares` that rise by a constant factor.

    It counts the missed rungs (Spearman and Kärber's estimate), so one stray rung moves it by one
    step. If none is found, or all are, it is half a step past the ladder's end: only a bound.
    """
    steps = np.diff(np.log(as_array(shares)))
    if len(steps) == 0 or steps[0] <= 0 or not np.allclose(steps, steps[0]):
        raise ValueError("shares must be two or more, and rise by a constant factor")
    missed = np.clip(0.5 + (FOUND - as_array(correlations)) / _RAMP, 0, 1).sum()
    return float(as_array(shares)[0] * np.exp(steps[0] * (missed - 0.5)))


def floor_terms(x: Any, x_hat: Any, lengths: Any, frequency: float) -> tuple[float, float]:
    """What a feature on a share `frequency` of the rows must beat, as shares of the variance.

    noise   The error along an average direction: FVU / units.
    entry   A place among a row's active latents. The feature stands (1 - p) a over its mean where
            it is present, and holds p (1 - p) a². To match the weakest active latent, of length
            w on the median row, it must hold w² p / (1 - p).

    `lengths` is (rows, latents): each activation, times the length of its decoder direction.
    """
    if not 0 < frequency < 1:
        raise ValueError(f"frequency must lie between 0 and 1; got {frequency!r}")
    x, x_hat, lengths = as_matrix("x", x), as_matrix("x_hat", x_hat), np.abs(as_array(lengths))
    total = x.var(axis=0).sum()
    weakest = np.where(lengths > 0, lengths, lengths.max(axis=1, keepdims=True)).min(axis=1)
    entry = np.median(weakest) ** 2 * frequency / (1 - frequency)
    return float(np.square(x - x_hat).mean() / total), float(entry / total)


def predicted_floor(x: Any, x_hat: Any, lengths: Any = None, frequency: float = 0.1) -> float:
    """The sum of `floor_terms`, which needs no labels. `lm_02_floor` tests it on top-k SAEs."""
    if lengths is None:
        warnings.warn(
            "the predicted floor is too low: without the lengths of the decoder's directions, it "
            "counts the SAE's error and leaves out the weakest active latent",
            stacklevel=2,
        )
        lengths = np.zeros((len(x), 1))
    return sum(floor_terms(x, x_hat, lengths, frequency))
