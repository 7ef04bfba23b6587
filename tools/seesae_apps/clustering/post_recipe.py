"""The post's recipe, for points that come without a separate draw of anchors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from seesae.points.embedding import embed
from seesae.points.labels import activations, assign_labels
from seesae.sae import SAE, Settings, train

MAX_VALUES = 20_000_000  # in the embedded training set; rows past that are only labelled


@dataclass(frozen=True)
class Paper:
    """A fitted model. The weights are the raw ones of `SAE`, at the post's settings."""

    anchors: np.ndarray  # (anchors, columns)
    weights: dict[str, np.ndarray]
    clusters: np.ndarray  # the feature behind each cluster
    sigma: float
    assign: str

    kind = "paper"

    @cached_property
    def sae(self) -> SAE:
        """In float64, so that a label does not depend on which rows are read together."""
        sae = SAE(len(self.anchors), Settings(len(self.weights["b_enc"]))).double()
        sae.load_state_dict({name: torch.tensor(value) for name, value in self.weights.items()})
        return sae

    def embed(self, X: np.ndarray) -> np.ndarray:
        return embed(X, self.anchors, self.sigma)

    @torch.no_grad()
    def read(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels (rows,), activations (rows, clusters) and squared errors (rows,).

        The label is -1 where the rule points to no cluster.
        """
        x = self.embed(X)
        f = activations(self.sae, x)
        errors = np.square(self.sae.decode(torch.from_numpy(f)).numpy() - x).sum(axis=1)
        number = np.full(f.shape[1], -1)
        number[self.clusters] = np.arange(len(self.clusters))
        decided = x.any(axis=1) & (f.any(axis=1) | (self.assign == "adjoint"))
        labels = np.where(decided, number[assign_labels(self.sae, x, self.assign)], -1)
        return labels, f[:, self.clusters], errors

    def keep(self, clusters: np.ndarray) -> Self:
        return replace(self, clusters=self.clusters[clusters])


def fit_paper(
    X: np.ndarray, n_clusters: int, n_anchors: int, sigma: float, assign: str, seed: int
) -> Paper:
    """Set anchors aside and train on the rest, or on all rows if that would leave too few."""
    order = np.random.default_rng([seed, 4]).permutation(len(X))
    anchors = X[order[:n_anchors]]
    rows = order[n_anchors:] if len(X) >= 2 * n_anchors else order
    sae = SAE(len(anchors), Settings(n_clusters), seed)
    train(sae, embed(X[rows[: MAX_VALUES // len(anchors)]], anchors, sigma), seed)
    weights = {name: value.numpy() for name, value in sae.state_dict().items()}
    return Paper(anchors, weights, np.arange(n_clusters), float(sigma), assign)
