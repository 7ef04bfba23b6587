"""Training a top-1 SAE to cluster: from starts that are spread over the data, as k-means++ does."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from sklearn.cluster import kmeans_plusplus

from seesae.sae import SAE, Settings, train

N_STARTS = 8
START = 1e-3  # the size of a raw weight at the start: ten steps of Adam at the post's rate


def tied_settings(n_features: int) -> Settings:
    """A feature that starts on a point is never dead, and needs few steps."""
    return Settings(
        n_features, tied=True, encoder_norm="per_feature", ghost_weight=0.0, n_samples=6000
    )


def spread_starts(x: np.ndarray, n_features: int, seed: int) -> Iterator[SAE]:
    """Untrained SAEs, whose features are rows of `x` (rows, inputs) that lie far apart."""
    state = np.random.RandomState(seed)
    for _ in range(N_STARTS):
        sae = SAE(x.shape[1], tied_settings(n_features))
        rows, _ = kmeans_plusplus(x, n_features, random_state=state)
        sae.W_dec.data[:] = torch.from_numpy(rows) * START * x.shape[1] ** 0.5
        yield sae


def trained_starts(x: np.ndarray, n_features: int, seed: int) -> Iterator[SAE]:
    """The same SAEs, each trained on `x`."""
    for i, sae in enumerate(spread_starts(x, n_features, seed)):
        with warnings.catch_warnings():  # one or two features may well do no better than the mean
            warnings.filterwarnings("ignore", "the SAE ended no better")
            train(sae, x, seed + i)
        yield sae


def least_error(saes: Iterable[SAE], x: np.ndarray) -> SAE:
    """The one that reconstructs `x` best."""
    return min(saes, key=lambda sae: np.square(sae(x)[0].detach().numpy() - x).sum())
