"""The trained recipe: the core SAE, trained by gradient, on an embedding that knows no clusters.

An anchor's embedding is where heat spreads from it along the graph's links, over all times:

    x = unit(Σ over the modes j of diffusion  shape_j[anchor] · shape_j / √rate_j)

These are the coordinates of commute time. No width or time is chosen, so neither σ nor the count
enters. A point takes after its nearest anchors, and has one more input for its distance from them.
That input is 0 in training, so no feature learns it, and it goes whole into the error.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd

from seesae._messages import progress
from seesae.sae import SAE
from seesae_apps.clustering.adaptive import TIE, Adaptive
from seesae_apps.clustering.frame import Frame, _spread
from seesae_apps.clustering.graph import Graph
from seesae_apps.clustering.starts import N_STARTS, least_error, tied_settings, trained_starts

N_MODES = 150  # the faster ones add little
N_ROWS = 3000  # that the SAE is trained on
UNLIKE = 5  # a column drowns those that vary this many times less
FAR = 2  # the most of the last input, so that a far point's error passes any near one's


@dataclass(frozen=True)
class Trained:
    """A fitted model. Labels, activations and errors are all read from `sae`."""

    frame: Frame
    sites: np.ndarray  # (anchors, axes): the anchors in the frame
    profiles: np.ndarray  # (anchors, modes)
    basis: np.ndarray  # (modes, anchors)
    weights: dict[str, np.ndarray]  # the raw ones that `sae` starts with

    kind = "trained"

    @property
    def anchors(self) -> np.ndarray:
        return self.frame.leave(self.sites)

    @cached_property
    def sae(self) -> SAE:
        """In float64, so that a label does not depend on which rows are read together."""
        sae = SAE(len(self.sites) + 1, tied_settings(len(self.weights["b_enc"]))).double()
        sae.load_state_dict({name: torch.tensor(value) for name, value in self.weights.items()})
        return sae

    def embed(self, X: np.ndarray) -> np.ndarray:
        """(rows, anchors + 1)"""
        directions, nearness = self._links._locate(X)
        return np.c_[directions @ self.basis, FAR * np.sqrt(1 - nearness**2)]

    @torch.no_grad()
    def read(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels (rows,), activations (rows, features) and squared errors (rows,).

        Where no feature fires, the label is the one that comes nearest to firing.
        """
        x = torch.from_numpy(self.embed(X))
        z = self.sae.preactivate(x)
        f = self.sae.activate(z)
        errors = (self.sae.decode(f) - x).square().sum(1)
        leading = (z >= z.amax(1, keepdim=True) - TIE).numpy()
        return leading.argmax(axis=1), f.numpy(), errors.numpy()

    def keep(self, features: np.ndarray) -> Self:
        kept = {name: w if name == "b_dec" else w[features] for name, w in self.weights.items()}
        return replace(self, weights=kept)

    @cached_property
    def _links(self) -> Adaptive:
        return Adaptive(self.frame, self.sites, self.profiles, self.basis, np.empty((0, 0)))


def fit_trained(
    sample: np.ndarray, n_clusters: int, n_anchors: int, seed: int, verbose: bool = False
) -> Trained:
    """Train from several spread-out starts, and keep the SAE with the least error.

    The rows of `sample` are in random order. In training, each stands at its anchor.
    """
    frame = _frame(sample)
    graph = Graph(frame.enter(sample), n_anchors, seed)
    profiles, basis = graph._commute(N_MODES)
    on_sites = np.c_[profiles @ basis, np.zeros(len(profiles))].astype(np.float32)
    x = on_sites[graph._owner[graph._place[:N_ROWS]]]
    saes = trained_starts(x, min(n_clusters, len(on_sites)), seed)
    best = least_error(progress(saes, "training", N_STARTS, disable=not verbose), x)
    weights = {name: value.numpy() for name, value in best.state_dict().items()}
    return Trained(frame, graph.anchors, profiles, basis, weights)


def _frame(sample: np.ndarray) -> Frame:
    """If the columns are in unlike units, none may vary more than the median one."""
    spread = _spread(sample)
    shrink = np.ones(len(spread))
    if _unlike_units(sample, spread):
        shrink = np.maximum(spread / np.median(spread[spread > 0]), 1)
    frame = Frame.around(sample / shrink)
    return replace(frame, centre=frame.centre * shrink, scale=frame.scale * shrink)


def _unlike_units(sample: np.ndarray, spread: np.ndarray) -> bool:
    """Whether most columns are drowned by the loudest, and yet are correlated as noise is not."""
    quiet = (spread > 0) & (UNLIKE * spread < spread.max())
    if quiet.sum() < 2 or 2 * quiet.sum() <= (spread > 0).sum():
        return False
    scores = (sample[:, quiet] - sample[0, quiet]) / spread[quiet]
    strongest = randomized_svd(scores - scores.mean(axis=0), 1, random_state=0)[1][0]
    of_noise = len(scores) ** 0.5 + scores.shape[1] ** 0.5  # Marchenko and Pastur's edge
    return bool(strongest > 1.1 * of_noise)
