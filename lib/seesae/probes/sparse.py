"""An SAE's latents, and their correlations with yes-or-no features, in sparse matrices."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse

from seesae.sae._any_sae import AnySAE, _evaluating
from seesae.sae._rows import pieces
from seesae.sae.model import SAE

_N_RANKED = 50_000  # rows, at most, that place a reader's thresholds


def rows_at_once(model: AnySAE) -> int:
    return int(np.clip(2**21 // model.n_latents, 64, 1024))


def sparse_latents(model: AnySAE, rows: np.ndarray) -> sparse.csr_array:
    """(rows, latents). Our own SAEs skip the reconstruction."""
    if not isinstance(model.sae, SAE):
        return sparse.csr_array(model(rows)[1].astype(np.float32))
    with torch.no_grad(), _evaluating(model.sae):
        f = model.sae.encode(model.convert(rows)).float().cpu().numpy()
    places = np.flatnonzero(f != 0)
    return sparse.csr_array((f.flat[places], np.divmod(places, f.shape[1])), shape=f.shape)


def sparse_correlations(batches: Iterable[tuple[Any, Any]]) -> np.ndarray:
    """(latents, features), from batches of latents and of where each feature is present."""
    n_rows = 0
    for f, present in batches:
        both = sparse.coo_array(f.T @ sparse.csr_array(present, dtype=np.float32))
        if not n_rows:
            products, counts = np.zeros(both.shape, np.float32), np.zeros(both.shape[1])
            sums, squares = np.zeros((2, both.shape[0]))
        products[both.row, both.col] += both.data
        n_rows += f.shape[0]
        counts += present.sum(axis=0)
        sums += f.sum(axis=0, dtype=float)
        squares += f.astype(float).power(2).sum(axis=0)
    scatter = squares - sums**2 / n_rows
    spread = np.sqrt(np.where(scatter > 1e-8 * squares, scatter, np.inf))
    of_features = np.sqrt(np.where(counts % n_rows, counts * (1 - counts / n_rows), np.inf))
    for latent, row in enumerate(products):  # in place, since it may be large
        row[:] = (row - sums[latent] * counts / n_rows) / spread[latent] / of_features
    return products


class LinearReader:
    """A latent of an SAE's form for each feature, fitted with its labels.

    It is a linear regression, less a threshold that it passes twice as often as the feature occurs.
    """

    def __init__(self, x: np.ndarray, present: sparse.csr_array) -> None:
        self.mean = x.mean(axis=0, dtype=float)
        gram, products = np.zeros((x.shape[1],) * 2), np.zeros((present.shape[1], x.shape[1]))
        for rows in pieces(np.arange(len(x))):
            centred = x[rows] - self.mean
            gram += centred.T @ centred
            products += present[rows].T @ centred
        ridge = 1e-4 * np.trace(gram) / len(gram) * np.eye(len(gram))
        self.weights = np.linalg.solve(gram + ridge, products.T)
        some = x[:: 1 + len(x) // _N_RANKED]
        values = np.vstack(
            [((rows - self.mean) @ self.weights).astype("f4") for rows in pieces(some)]
        )
        levels = np.maximum(1 - 2 * present.sum(axis=0) / len(x), 0.5)
        self.thresholds = np.array(list(map(np.quantile, values.T, levels)))

    def encode(self, x: np.ndarray) -> np.ndarray:
        return np.maximum((x - self.mean) @ self.weights - self.thresholds, 0)

    def decode(self, f: np.ndarray) -> np.ndarray:
        return np.tile(self.mean, (len(f), 1))
