"""Valleys of low density, which part clusters of any shape, also in noise.

A point's radius reaches its k nearest neighbours, so its density is radius^-dimension. Points are
joined from the densest down, as in HDBSCAN. Where two groups meet, each has a depth: the mean log
density of its points, less that of the meeting place. The log density of an even spread wavers
by about 1 / √k, so depth · √k is in standard errors, and the valley has the lesser of the two.
It then counts for more if it runs along a long border, and for less if it is a mere gap.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import digamma

from seesae_apps.clustering.graph import N_NEIGHBOURS, Graph

SCALES = (5, 10, 20, 40)  # neighbours: few keep thin curves apart, and many see shallow valleys
DEEP = 3.2  # standard errors; the deepest valley within an even cluster is seldom over 3
CONTRAST = 1.4  # how many times as deep as the third valley after it
SURE = 4  # a valley that is deeper is no more certain, and the size of its sides decides
_BRIDGE_POINTS = 400
_BORDER_POINTS = 1000


@dataclass(frozen=True)
class Valleys:
    """A spanning tree of the points at one scale. Each edge is where two groups meet."""

    ends: np.ndarray  # (2, edges)
    depths: np.ndarray  # (edges,), in standard errors
    masses: np.ndarray  # (edges,): how many points the lesser side has beyond an even spread

    def split(self, n_clusters: int) -> np.ndarray:
        """Each point's cluster, on cutting at the valleys that are deepest and part the most."""
        merit = self.depths.clip(0, SURE) * self.masses.clip(0) ** 0.25
        return self._without(np.argsort(merit, kind="stable")[::-1][: n_clusters - 1])

    def islands(self, n_valleys: int) -> np.ndarray:
        """Each point's cluster, on cutting at the deepest valleys."""
        return self._without(np.argsort(-self.depths, kind="stable")[:n_valleys])

    def _without(self, edges: np.ndarray) -> np.ndarray:
        n, (start, end) = len(self.depths) + 1, np.delete(self.ends, edges, axis=1)
        forest = sparse.csr_array((np.ones(len(start)), (start, end)), shape=(n, n))
        return connected_components(forest, directed=False)[1]


def n_sure(depths: np.ndarray) -> int:
    """How many valleys are real, given the depths (scales, valleys) in falling order.

    The last must be deep at its two best scales, on average, and stand out from the next few:
    points that come in clumps, as along a track, have many deep valleys that mean nothing.
    """
    best = np.sort(depths, axis=0)[-2:].mean(axis=0)
    lesser = np.r_[best[3:], np.zeros(3)][: len(best)]
    return 1 + int(np.flatnonzero((best > DEEP) & (best > CONTRAST * lesser)).max(initial=-1))


def find_valleys(graph: Graph) -> list[Valleys]:
    """For each scale that the graph's points are enough for, or else for a finer one."""
    distances, nearest = graph._neighbours
    backbone, found = _backbone(graph), []
    for k in [k for k in SCALES if k < len(graph.points) / 2] or [2]:
        reach = max(k, N_NEIGHBOURS)
        edges = _edges(distances[:, :reach], nearest[:, :reach]).maximum(backbone).tocoo()
        radii = graph._radii(k)
        # The short edge wins among those of one level, so that a stray point joins its neighbour.
        edges.data = (
            np.maximum.reduce([edges.data, *radii[[edges.row, edges.col]]]) + edges.data / 1e3
        )
        found.append(_join(graph, minimum_spanning_tree(edges).tocoo(), k))
    return found


def _join(graph: Graph, tree: sparse.coo_array, k: int) -> Valleys:
    order = np.argsort(tree.data, kind="stable")
    ends, levels = np.array([tree.row, tree.col])[:, order], tree.data[order]
    dimension, total = (
        min(graph._dimension, _dimension_at(graph, k)),
        np.log(graph._radii(k)).tolist(),
    )
    leader, members = list(range(len(total))), [[point] for point in range(len(total))]
    depths, masses = np.zeros((2, len(levels)))
    for edge, (a, b, level) in enumerate(zip(*ends.tolist(), levels.tolist(), strict=True)):
        a, b = sorted((leader[a], leader[b]), key=lambda group: -len(members[group]))
        if len(members[b]) >= max(k / 2, min(k, SCALES[0])):
            sizes = np.array([len(members[a]), len(members[b])])
            deep = dimension * (math.log(level) - np.array([total[a], total[b]]) / sizes)
            masses[edge] = (sizes * -np.expm1(-deep)).min()
            depths[edge] = (deep * np.sqrt(np.minimum(sizes, k))).min()
            reach = level * 2 ** (2 / max(dimension, 2))  # a ball of four times the points
            border = _border(graph, members[a], members[b], reach) if depths[edge] > 1 else 0
            depths[edge] *= _for_border(border, k)
        for point in members[b]:
            leader[point] = a
        members[a] += members[b]
        total[a] += total[b]
    return Valleys(ends, depths, masses)


def _border(graph: Graph, one: list[int], other: list[int], reach: float) -> float:
    """How many points of one group have the other within reach, going by the side with fewer."""
    sides = [graph.points[group[:: -(-len(group) // _BORDER_POINTS)]] for group in (one, other)]
    near = cdist(*sides) < reach
    return min(near.any(axis=1).mean() * len(one), near.any(axis=0).mean() * len(other))


def _for_border(border: float, k: int) -> float:
    """A chance gap in a thin cluster is the worst of many places, and has a short border.

    A valley with a long border is deep all along it. This factor evens the two out. Its constants
    were fitted to the true and the false valleys of generated shapes.
    """
    by_chance = 7 + k / 3
    return float(np.clip(border / (2 * by_chance), 0.5, 2.5) ** 0.4)


def _dimension_at(graph: Graph, k: int) -> float:
    """From the growth between k / 2 and k neighbours, over which a thin bar is only a line."""
    logs = np.log(graph._neighbours[0][:, :k]).mean(axis=0)
    half = max(len(logs) // 2, 1)
    growth = max(logs[-1] - logs[half - 1], 1e-9)
    return max((digamma(len(logs)) - digamma(half)) / growth, 1)


def _edges(distances: np.ndarray, nearest: np.ndarray) -> sparse.csr_array:
    n, k = nearest.shape
    return sparse.csr_array((distances.ravel(), (np.arange(n).repeat(k), nearest.ravel())), (n, n))


def _backbone(graph: Graph) -> sparse.csr_array:
    """A short tree over all the points. Far groups are bridged through a sample of them."""
    near = _edges(*graph._neighbours)
    n_groups, groups = connected_components(near, directed=False)
    if n_groups > 1:
        spaced = np.arange(0, len(groups), -(-len(groups) // _BRIDGE_POINTS))
        some = np.union1d(spaced, np.unique(groups, return_index=True)[1])
        a, b = np.nonzero(groups[some, None] < groups[some])
        lengths = cdist(graph.points[some], graph.points[some])[a, b] + 1e-300  # 0 is no edge
        near = near + sparse.csr_array((lengths, (some[a], some[b])), near.shape)
    return sparse.csr_array(minimum_spanning_tree(near))
