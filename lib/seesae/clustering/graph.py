"""Anchors, the links between neighbouring points, and diffusion along those links."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from seesae.clustering.alternation import unit

N_NEIGHBOURS = 10
TREE_WEIGHT = 0.1  # of an edge of the anchors' spanning tree, where a link weighs 1
STRETCH = 30  # a link is weakened once its squared length in the embedding is this many means


class Graph:
    """Two distinct points are linked if each is among the other's nearest neighbours.

    The anchors are the distinct points or, if those are too many, k-means centres. An anchor takes
    over the links of the points nearest to it, and a faint spanning tree joins all the anchors.
    """

    def __init__(self, points: np.ndarray, n_anchors: int, seed: int) -> None:
        self.points = distinct = np.unique(points, axis=0)
        anchors, owner = distinct, np.arange(len(distinct))
        if len(distinct) > n_anchors:
            kmeans = KMeans(n_anchors, init="random", n_init=1, max_iter=5, random_state=seed)
            used, owner = np.unique(kmeans.fit_predict(distinct), return_inverse=True)
            anchors = kmeans.cluster_centers_[used]
        self.anchors, self.counts, self._owner = anchors, np.bincount(owner), owner

    @cached_property
    def links(self) -> sparse.csr_array:
        """(points, points)"""
        n_neighbours = int(np.clip(len(self.points) // 5, 1, N_NEIGHBOURS))
        near = NearestNeighbors(n_neighbors=n_neighbours).fit(self.points).kneighbors_graph()
        return sparse.csr_array(near.minimum(near.T))

    @cached_property
    def weights(self) -> np.ndarray:
        """(anchors, anchors)"""
        owned = sparse.eye_array(len(self.anchors), format="csr")[self._owner]
        distances = sparse.csr_array(cdist(self.anchors, self.anchors) + 1e-300)  # 0 is no edge
        tree = minimum_spanning_tree(distances).toarray() > 0
        return (owned.T @ self.links @ owned).toarray() + TREE_WEIGHT * (tree | tree.T)

    def cut(self, labels: np.ndarray) -> float:
        """The share of a cluster's links that leave it, averaged; a lone outlier counts as 1."""
        start, end = (labels[ends] for ends in self.links.nonzero())
        total = np.bincount(start, minlength=labels.max() + 1)
        staying = np.bincount(start, start == end, minlength=len(total))
        return float(1 - np.mean((staying / np.maximum(total, 1))[np.unique(labels)]))

    def modes(self, n: int, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The slowest `n` modes of diffusion: rates (n,) and orthonormal shapes (anchors, n)."""
        weights = self.weights if weights is None else weights
        root = np.sqrt(self.weights.sum(axis=1))
        laplacian = (np.diag(weights.sum(axis=1)) - weights) / root / root[:, None]
        return linalg.eigh(laplacian, subset_by_index=(0, min(n, len(root)) - 1))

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
