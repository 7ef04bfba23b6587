"""One run of the post's experiment: draw a dataset, embed it, train an SAE, score it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from seesae.metrics import cluster_entropy
from seesae.points.datasets import CUT_OFF as CUT_OFF
from seesae.points.datasets import draw
from seesae.points.embedding import embed
from seesae.points.labels import activations, assign_labels
from seesae.sae import SAE, Settings, train
from seesae.sae.losses import reconstruction_loss


@dataclass
class Trial:
    """An SAE with its data. `points` and `classes` are the test set, on which all is scored."""

    sae: SAE
    sigma: float
    anchors: np.ndarray
    anchor_classes: np.ndarray
    train_points: np.ndarray
    train_classes: np.ndarray
    points: np.ndarray
    classes: np.ndarray
    history: pd.DataFrame | None = None
    """What `train` returned."""

    @property
    def x_train(self) -> np.ndarray:
        return embed(self.train_points, self.anchors, self.sigma)

    @cached_property
    def x(self) -> np.ndarray:
        return embed(self.points, self.anchors, self.sigma)

    def activations(self) -> np.ndarray:
        return activations(self.sae, self.x)

    def labels(self, assign: str = "encoder") -> np.ndarray:
        return assign_labels(self.sae, self.x, assign)

    @torch.no_grad()
    def scores(self, assign: str = "encoder") -> dict[str, float]:
        """Cluster `entropy`, reconstruction `loss`, and the share of `silent` points."""
        x = torch.as_tensor(self.x, dtype=self.sae.b_dec.dtype, device=self.sae.b_dec.device)
        x_hat, f = self.sae(x)
        return {
            "entropy": cluster_entropy(self.classes, self.labels(assign)),
            "loss": reconstruction_loss(x, x_hat).item(),
            "silent": (~f.any(dim=1)).double().mean().item(),
        }


def prepare_trial(
    dataset: str,
    seed: int,
    *,
    sigma: float | None = None,
    n_features: int | None = None,
    n_anchors: int = 100,
    n_train: int = 1000,
    n_test: int = 1000,
    fair: bool = False,
    **settings: Any,
) -> Trial:
    """The data and an untrained SAE, at the post's defaults. `settings` go to `Settings`.

    `sigma` defaults to 2 / classes, and `n_features` to the number of classes. `fair` draws the
    training points' classes at random.
    """
    anchors, training, test = draw(dataset, seed, n_anchors, n_train, n_test, fair)
    n_features = test.n_classes if n_features is None else n_features
    return Trial(
        SAE(n_anchors, Settings(n_features, **settings), seed),
        2 / test.n_classes if sigma is None else sigma,
        *(anchors.points, anchors.classes),
        *(training.points, training.classes),
        *(test.points, test.classes),
    )


def run_trial(dataset: str, seed: int, *, device: str = "cpu", **options: Any) -> Trial:
    """`prepare_trial`, then train."""
    trial = prepare_trial(dataset, seed, **options)
    trial.history = train(trial.sae, trial.x_train, seed, device=device)
    return trial
