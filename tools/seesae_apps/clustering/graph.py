"""Anchors, the links between neighbouring points, and diffusion along those links."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from seesae_apps.clustering.alternation import unit

N_NEIGHBOURS = 10
TREE_WEIGHT = 0.1  # of an edge of the anchors' spanning tree, where a link weighs 1
STRETCH = 30  # a link is weakened once its squared length in the embedding is this many means
_MOST_NEIGHBOURS = 40  # that any use of the graph looks at
_THINNING = 4  # a link where points lie twice as far apart as usual counts for 2^-4


class Graph:
    """Two distinct points are linked if each is among the other's nearest neighbours.

    The anchors are the distinct points or, if those are too many, k-means centres. An anchor takes
    over the links of the points nearest to it, and a faint spanning tree joins all the anchors.
    """

    def __init__(self, points: np.ndarray, n_anchors: int, seed: int) -> None:
        distinct, place = np.unique(points, axis=0, return_inverse=True)
        anchors, owner = distinct, np.arange(len(distinct))
        if len(distinct) > n_anchors:
            kmeans = KMeans(n_anchors, init="random", n_init=1, max_iter=5, random_state=seed)
            used, owner = np.unique(kmeans.fit_predict(distinct), return_inverse=True)
            anchors = kmeans.cluster_centers_[used]
        self.points, self._place = distinct, place.ravel()  # of each given point among these
        self.anchors, self.counts, self._owner = anchors, np.bincount(owner), owner

    @cached_property
    def links(self) -> sparse.csr_array:
        """(points, points)"""
        n = len(self.points)
        nearest = self._neighbours[1][:, : int(np.clip(n // 5, 1, N_NEIGHBOURS))]
        ends = np.arange(n).repeat(nearest.shape[1]), nearest.ravel()
        near = sparse.csr_array((np.ones(nearest.size), ends), (n, n))
        return sparse.csr_array(near.minimum(near.T))

    @cached_property
    def _neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Distances, none of them 0, and indices: (points, neighbours), the nearest first."""
        search = NearestNeighbors(n_neighbors=min(len(self.points) - 1, _MOST_NEIGHBOURS))
        distances, nearest = search.fit(self.points).kneighbors()
        return np.maximum(distances, 1e-150), nearest

    @cached_property
    def _dimension(self) -> float:
        """Levina and Bickel's estimate, from how the distances to the 20 nearest points grow."""
        logs = np.log(self._neighbours[0][:, :20])
        growth = (logs[:, -1:] - logs).sum(axis=1).mean() / max(logs.shape[1] - 1, 1)
        return 1 / float(np.clip(growth, 1 / self.points.shape[1], 1))

    def _radii(self, k: int) -> np.ndarray:
        """About the distance to each point's k-th neighbour, but steadier: (points,)."""
        return np.sqrt(2 * np.square(self._neighbours[0][:, :k]).mean(axis=1))

    @cached_property
    def weights(self) -> np.ndarray:
        """(anchors, anchors)"""
        return self._weigh(np.ones(len(self.points)))

    def _weigh(self, worth: np.ndarray) -> np.ndarray:
        """As `weights`, where a link is worth as much as the lesser of its two points."""
        n, links = len(self.anchors), self.links.tocoo()
        ends = self._owner[links.row], self._owner[links.col]
        between = sparse.csr_array((np.minimum(worth[links.row], worth[links.col]), ends), (n, n))
        distances = np.triu(cdist(self.anchors, self.anchors) + 1e-300, 1)  # 0 is no edge
        tree = minimum_spanning_tree(sparse.csr_array(distances)).toarray() > 0
        mean = np.bincount(self._owner, worth) / self.counts
        return between.toarray() + TREE_WEIGHT * (tree | tree.T) * np.minimum.outer(mean, mean)

    def _worth(self, thinning: float, k: int = N_NEIGHBOURS) -> np.ndarray:
        """1 for the denser half of the points, and less for sparser ones, such as noise."""
        radii = self._radii(k)
        return np.clip(np.median(radii) / radii, 1e-3, 1) ** thinning

    def cut(self, labels: np.ndarray) -> float:
        """The share of a cluster's links that leave it, averaged; a lone outlier counts as 1."""
        return self._cut(labels, thinning=0)

    def _cut(self, labels: np.ndarray, thinning: float = _THINNING) -> float:
        """As `cut`, but a link counts for less where the points are sparse, as in noise."""
        ends = np.array(self.links.nonzero())
        weights, (start, end) = self._worth(thinning)[ends].min(axis=0), labels[ends]
        total = np.bincount(start, weights, minlength=labels.max() + 1)
        staying = np.bincount(start, weights * (start == end), minlength=len(total))
        return float(1 - np.mean((staying / np.maximum(total, 1e-300))[np.unique(labels)]))

    def modes(self, n: int, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The slowest `n` modes of diffusion: rates (n,) and orthonormal shapes (anchors, n)."""
        return _modes(n, self.weights if weights is None else weights, self.weights.sum(axis=1))

    def diffuse(self, n_clusters: int) -> tuple[np.ndarray, np.ndarray]:
        """Where heat from each anchor spreads, as unit `profiles @ basis`: (anchors, anchors).

        It spreads until all but the slowest `n_clusters` modes have faded. Links that join unlike
        profiles are then weakened and it spreads again, so a long cluster is not cut in two.
        """

        def spread(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rates, shapes = self.modes(2 * n_clusters + 9, weights)
            time = 1 / max(rates[min(n_clusters, len(rates) - 1)], 1e-12)
            return unit(shapes * np.exp(-time * rates)), shapes.T

        profiles, _ = spread(self.weights)
        lengths = cdist(profiles, profiles, "sqeuclidean")
        usual = max(np.average(lengths, weights=self.weights), 1e-12)
        return spread(self.weights / np.sqrt(1 + lengths / (STRETCH * usual)))

    def _commute(self, n_modes: int) -> tuple[np.ndarray, np.ndarray]:
        """As `diffuse`, but over all times at once, so that no count of clusters is needed.

        Links through noise are weakened. Less so than in `_cut`, and by a steadier density, or a
        thin curve would come apart where it is sparse.
        """
        if len(self.anchors) == 1:
            return np.ones((1, 1)), np.ones((1, 1))
        weights = self._weigh(self._worth(_THINNING - 1, 2 * N_NEIGHBOURS))
        rates, shapes = _modes(n_modes, weights, weights.sum(axis=1))
        rates = np.maximum(rates, max(rates[1], 1e-12))  # the first mode never fades
        return unit(shapes / np.sqrt(rates)), shapes.T


def _modes(n: int, weights: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    root = np.sqrt(masses)
    laplacian = (np.diag(weights.sum(axis=1)) - weights) / root / root[:, None]
    return linalg.eigh(laplacian, subset_by_index=(0, min(n, len(root)) - 1))
