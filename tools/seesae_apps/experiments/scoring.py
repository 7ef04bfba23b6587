"""Scoring an audit against features whose places are known. Only this step sees the labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from seesae.checks import as_array
from seesae.probes._correlation import best_latents, correlations
from seesae_apps.experiments.splits import Splits


class Reading(NamedTuple):
    """What an audit makes of a layer. One that is no autoencoder has only latents."""

    fit: np.ndarray  # its latents on the rows that pick one for each feature: (rows, latents)
    test: np.ndarray  # and on the rows that score it
    x_hat: np.ndarray | None = None  # its reconstruction of those: (rows, units)
    decoder: np.ndarray | None = None  # (latents, units)


@torch.no_grad()
def reading_of(sae: Any, x: Splits) -> Reading:
    outputs = sae.encode(x.fit), sae.encode(x.test), sae(x.test)[0], sae.decoder
    return Reading(*(output.numpy() for output in outputs))


def hit_rates(scores: Any, present: np.ndarray, false_alarms: float) -> np.ndarray:
    """For each column of both: how often it passes the level that `false_alarms` of the rest do."""
    pairs = zip(np.asarray(scores).T, present.T, strict=True)
    return np.array([np.mean(s[on] > np.quantile(s[~on], 1 - false_alarms)) for s, on in pairs])


def score_latents(reading: Reading, y: Splits, false_alarms: float) -> pd.DataFrame:
    """For each feature its best `latent`, with its `score`, a correlation, and its `hit_rate`."""
    on_fit = correlations(reading.fit, y.fit)
    best, scores = best_latents(on_fit, correlations(reading.test, y.test))
    signed = reading.test[:, best] * np.sign(on_fit[best, np.arange(len(best))])
    rates = hit_rates(signed, y.test, false_alarms)
    return pd.DataFrame({"latent": best, "score": scores, "hit_rate": rates})


def rank_latents(f: np.ndarray, decoder: np.ndarray, gradients: np.ndarray) -> pd.DataFrame:
    """Each latent's place from 1, `by_effect` on the output and `by_size`. It needs no labels.

    The effect is the sum over rows of (f d · g)²: the first-order change if it were removed.
    """
    effects = np.square(f * (gradients @ decoder.T)).sum(0)
    sizes = f.var(0) * np.square(decoder).sum(1)
    table = pd.DataFrame({"by_effect": effects, "by_size": sizes})
    return table.rank(method="max", ascending=False).astype(int)


def floor_in_words(floors: Any, shares: Any) -> str:
    """The mean of some runs' floors, in %. It is marked as a bound if any lies off the ladder."""
    floors, shares = as_array(floors), as_array(shares)
    sign = "≤ " if floors.min() < shares.min() else ""
    if floors.max() > shares.max():
        sign = "between bounds: " if sign else "≥ "
    return f"{sign}{100 * floors.mean():.3g}"
