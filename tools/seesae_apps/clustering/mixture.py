"""A mixture of elliptical blobs, one of the default recipe's two ways to cluster.

It differs from scikit-learn's Gaussian mixture where that fails on small or untidy data: the
blobs have Student's tails, each covariance is shrunk toward the pooled one, and no blob is
narrower than the step to which a column was rounded.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

TAILS = 30  # Student's degrees of freedom
MAX_ROUNDS = 60
TOLERANCE = 2e-4  # in log-likelihood per point
WARD_POINTS = 2000


@dataclass(frozen=True)
class Blobs:
    means: np.ndarray  # (blobs, axes)
    precisions: np.ndarray  # (blobs, axes, axes)
    heights: np.ndarray  # (blobs,): the log of the weighted density at the mean, up to a constant

    def distances(self, terms: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances (blobs, points), from `quadratic_terms` of the points."""
        i, j = np.triu_indices(self.means.shape[1])
        pull = np.einsum("kab,kb->ka", self.precisions, self.means)
        square = self.precisions[:, i, j] * np.where(i == j, 1, 2)
        return np.maximum(np.c_[(pull * self.means).sum(1), -2 * pull, square] @ terms.T, 0)

    def explain(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each blob's share of each point (blobs, points), and the log density (points,)."""
        logs = self._logs(distances)
        top = logs.max(axis=0)
        shares = np.exp(np.maximum(logs - top, -60))
        total = shares.sum(axis=0)
        return shares / total, top + np.log(total)

    def _logs(self, distances: np.ndarray) -> np.ndarray:
        """The log of each blob's weighted density: (blobs, points)."""
        power = (TAILS + self.means.shape[1]) / 2
        return self.heights[:, None] - power * np.log(1 + distances / TAILS)


@dataclass(frozen=True)
class Fit:
    blobs: Blobs
    likelihood: float  # the mean log density
    labels: np.ndarray


def quadratic_terms(points: np.ndarray) -> np.ndarray:
    """1, each coordinate and each product of two, so that a round of EM is two matrix products."""
    columns = np.ascontiguousarray(points.T)
    products = (column * columns[i:] for i, column in enumerate(columns))
    return np.vstack([np.ones(len(points)), columns, *products]).T


def _cut_tree(points: np.ndarray, tree: np.ndarray, n_groups: int) -> np.ndarray:
    """Each point's nearest group, among those of a tree over the first points."""
    groups = fcluster(tree, n_groups, "maxclust")
    means = [points[: len(groups)][groups == group].mean(0) for group in np.unique(groups)]
    return cdist(points, means, "sqeuclidean").argmin(axis=1)


class Mixtures:
    """Fits mixtures to one set of points (n, axes), which are in random order."""

    def __init__(self, points: np.ndarray, seed: int) -> None:
        self.points, self.seed, self.terms = points, seed, quadratic_terms(points)
        steps = np.array([np.median(np.diff(np.unique(column))) for column in points.T])
        self._floor = np.diag(steps**2 / (2 * np.pi) + 1e-10 * points.var(axis=0))
        self._views = (points, points / points.std(axis=0))  # the columns may not share a unit

    @cached_property
    def _trees(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(view, ward(view[:WARD_POINTS])) for view in self._views]

    def ward_starts(self, n_blobs: int) -> Iterator[np.ndarray]:
        for view, tree in self._trees:
            yield _cut_tree(view, tree, n_blobs)

    def kmeans_starts(self, n_blobs: int) -> Iterator[np.ndarray]:
        for view in self._views:
            yield KMeans(n_blobs, n_init=2, random_state=self.seed).fit_predict(view)

    def best(self, starts: Iterable[np.ndarray]) -> Fit:
        """The likeliest fit, among those in which the most blobs keep a point."""
        fits = map(self.fit, starts)
        return max(fits, key=lambda fit: (len(np.unique(fit.labels)), round(fit.likelihood, 9)))

    def fit(self, labels: np.ndarray, rounds: int = MAX_ROUNDS) -> Fit:
        """Expectation-maximisation, from a first guess at the points' labels."""
        shares = (np.unique(labels)[:, None] == labels).astype(float)
        trust, likelihood = np.ones_like(shares), -np.inf
        for _ in range(rounds):
            blobs = self._maximise(shares, trust)
            distances = blobs.distances(self.terms)
            shares, density = blobs.explain(distances)
            trust = (TAILS + self.points.shape[1]) / (TAILS + distances)
            previous, likelihood = likelihood, density.mean()
            if abs(likelihood - previous) < TOLERANCE:
                break
        return Fit(blobs, likelihood, shares.argmax(axis=0))

    def _maximise(self, shares: np.ndarray, trust: np.ndarray) -> Blobs:
        (n, d), sizes = self.points.shape, shares.sum(axis=1)
        moments = (shares * trust) @ self.terms
        means = moments[:, 1 : d + 1] / moments[:, :1]
        scatter, (i, j) = np.empty((len(sizes), d, d)), np.triu_indices(d)
        scatter[:, i, j] = scatter[:, j, i] = moments[:, d + 1 :]
        scatter -= moments[:, :1, None] * means[:, :, None] * means[:, None, :]
        doubt = d / (d + n / len(sizes))  # in the pooled correlations
        pooled = scatter.sum(axis=0) / n * (1 - doubt + doubt * np.eye(d))
        prior = d + 2  # the pooled covariance counts as this many points
        covariances = (scatter + prior * pooled) / (sizes + prior)[:, None, None] + self._floor
        heights = np.log(sizes / n) - np.linalg.slogdet(covariances)[1] / 2
        return Blobs(means, np.linalg.inv(covariances), heights)
