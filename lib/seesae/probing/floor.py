"""The floor: the share of the variance under which an SAE gives a feature no latent."""

from typing import Any

import numpy as np

from seesae.support.checks import as_matrix


def predicted_floor(x: Any, x_hat: Any) -> float:
    """The largest share of the variance of `x` that its error holds along one direction."""
    x, x_hat = as_matrix("x", x), as_matrix("x_hat", x_hat)
    return float(np.linalg.eigvalsh(np.cov(x - x_hat, rowvar=False))[-1] / x.var(axis=0).sum())
