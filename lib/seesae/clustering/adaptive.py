"""The default recipe: a tied top-1 SAE on an anchor embedding that takes its shape from the data.

A point's embedding says where among the anchors it spreads to, through blobs or along links:

    x = (nearness · unit(Σ share[i] · profiles[i]) @ basis,  √(1 - nearness²))

The last input stands for "far from everything". No feature reconstructs it, so the error rises
toward 1 away from the data. The rows of `basis` are orthonormal, so the SAE is fitted and run on
the few coordinates before that product, with the same result as on the anchors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree

from seesae.clustering.alternation import alternate, fit_features, unit
from seesae.clustering.frame import Frame
from seesae.clustering.graph import Graph
from seesae.clustering.mixture import Blobs, Fit, Mixtures, quadratic_terms
from seesae.sae import SAE, Settings
from seesae.support._messages import progress

N_NEAREST = 4  # anchors that a point enters the graph through
REACH = 25  # squared Mahalanobis distance per axis, past which a blob's shape says nothing
TIE = 1e-9


@dataclass(frozen=True)
class Adaptive:
    """A fitted model. It spreads through `blobs`, or along links where that is None."""

    frame: Frame
    sites: np.ndarray  # (anchors, axes): the anchors in the frame
    profiles: np.ndarray  # (blobs or anchors, rank)
    basis: np.ndarray  # (rank, anchors)
    features: np.ndarray  # (features, rank)
    blobs: Blobs | None = None

    @property
    def kind(self) -> str:
        return "graph" if self.blobs is None else "blobs"

    @property
    def anchors(self) -> np.ndarray:
        return self.frame.leave(self.sites)

    @property
    def sae(self) -> SAE:
        settings = Settings(len(self.features), tied=True, encoder_norm="per_feature")
        sae = SAE(len(self.sites) + 1, settings).double()
        sae.W_dec.data = torch.from_numpy(np.pad(self.features @ self.basis, ((0, 0), (0, 1))))
        return sae

    def embed(self, X: np.ndarray) -> np.ndarray:
        """(rows, anchors + 1)"""
        directions, nearness = self._spread(self.frame.enter(X))
        return np.c_[nearness[:, None] * directions @ self.basis, np.sqrt(1 - nearness**2)]

    def read(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels (rows,), activations (rows, features) and squared errors (rows,)."""
        labels, activation = self.fire(self.frame.enter(X))
        f = np.zeros((len(X), len(self.features)))
        f[np.arange(len(X)), labels] = activation
        return labels, f, np.maximum(1 - activation**2, 0)

    def fire(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The winning feature and its activation. Rounding does not settle a tie: order does."""
        directions, nearness = self._spread(points)
        scores = self.features @ directions.T
        best = scores.max(axis=0)
        return (scores >= best - TIE).argmax(axis=0), nearness * np.maximum(best, 0)

    def keep(self, features: np.ndarray) -> Self:
        return replace(self, features=self.features[features])

    def _spread(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.blobs is None:
            distances, nearest = self._nearest(points)
            shares = ((distances[:, :1] + 1e-300) / (distances + 1e-300)) ** 4
            mixed = np.einsum("ni,nir->nr", shares, self.profiles[nearest])
            return unit(mixed), 1 / np.hypot(1, distances.mean(axis=1) / self._width)
        distances = self.blobs.distances(quadratic_terms(points))
        remoteness = distances.min(axis=0) / (REACH * points.shape[1])
        if (far := remoteness > 1).any():  # the widest blob would win, not the nearest
            stand_ins = self.sites[self._tree.query(points[far])[1]]
            distances[:, far] = self.blobs.distances(quadratic_terms(stand_ins))
        shares, _ = self.blobs.explain(distances)
        return unit(shares.T @ self.profiles), 1 / np.sqrt(1 + remoteness)

    def _nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._tree.query(points, range(1, min(N_NEAREST, len(self.sites)) + 1))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.sites)

    @cached_property
    def _width(self) -> float:
        return 5 * float(np.median(self._nearest(self.sites)[0].mean(axis=1))) or 1.0


class Survey:
    """What fitting and counting share: a sample of rows in its frame, its graph, its mixtures."""

    def __init__(self, sample: np.ndarray, n_anchors: int, seed: int) -> None:
        self.frame, self.seed = Frame.around(sample), seed
        self.points = self.frame.enter(sample)
        self.graph = Graph(self.points, n_anchors, seed)

    @cached_property
    def mixtures(self) -> Mixtures:
        return Mixtures(self.points, self.seed)


def fit_adaptive(survey: Survey, n_clusters: int, verbose: bool = False) -> Adaptive:
    """Fit an SAE on each of the two embeddings, and choose one without labels."""
    graph = survey.graph
    if n_clusters >= len(graph.anchors):  # nothing to group: each anchor is a cluster
        identity = np.eye(len(graph.anchors))
        return Adaptive(survey.frame, graph.anchors, identity, identity, identity)
    profiles, basis = graph.diffuse(n_clusters)
    features = fit_features(profiles, graph.counts, n_clusters, survey.seed)
    linked = Adaptive(survey.frame, graph.anchors, profiles, basis, features)

    mixtures, guess = survey.mixtures, linked.fire(survey.points)[0]
    starts = [*mixtures.ward_starts(n_clusters), *mixtures.kmeans_starts(n_clusters), guess]
    fit = mixtures.best(progress(starts, "fitting", disable=not verbose, delay=1))
    blobby = _through_blobs(survey, fit.blobs)
    return linked if _links_win(survey, linked, blobby, fit) else blobby


def _through_blobs(survey: Survey, blobs: Blobs) -> Adaptive:
    """A blob's profile is its share of each anchor."""
    sites = survey.graph.anchors
    on_sites, _ = blobs.explain(blobs.distances(quadratic_terms(sites)))
    basis, triangle = np.linalg.qr(unit(on_sites).T)
    shares, _ = blobs.explain(blobs.distances(survey.mixtures.terms))
    x = unit(shares.T @ triangle.T)
    features = alternate(x, np.ones(len(x)), triangle.T)
    return Adaptive(survey.frame, sites, triangle.T, basis.T, features, blobs)


def _links_win(survey: Survey, linked: Adaptive, blobby: Adaptive, fit: Fit) -> bool:
    """Blobs draw the better borders where they fit, so they stand unless the links object."""
    graph, mixtures = survey.graph, survey.mixtures
    by_links, by_blobs = linked.fire(graph.points)[0], blobby.fire(graph.points)[0]
    if (spare := len(np.unique(by_links)) - len(np.unique(by_blobs))) != 0:
        return spare > 0
    cleaner = graph.cut(by_blobs) / (graph.cut(by_links) + 1e-4)
    if cleaner < 1.5:
        return False
    # Far fewer links are cut, by clusters that would pass as blobs nearly as well.
    as_blobs = mixtures.fit(linked.fire(survey.points)[0], rounds=1)
    if cleaner > 10 and fit.likelihood - as_blobs.likelihood < 0.2:
        return True
    # Or the clusters are no blobs: more of them fit much better, by Akaike's criterion.
    finer = mixtures.best(mixtures.ward_starts(2 * len(fit.blobs.means) + 4))
    n, per_blob = mixtures.terms.shape
    cost = (len(finer.blobs.means) - len(fit.blobs.means)) * per_blob / n
    return finer.likelihood - fit.likelihood - cost > 0.05
