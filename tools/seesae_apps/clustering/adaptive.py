"""The default recipe: a mixture of blobs or a cut of a graph, whichever suits the data.

One of those two makes the clusters. They are then written as an anchor embedding, which says
where among the anchors a point spreads to, and as a tied top-1 SAE that reads them back from it:

    x = (nearness · unit(Σ share[i] · profiles[i]) @ basis,  √(1 - nearness²))

So the SAE draws the clusters, and does not find them. The last input stands for "far from
everything", which no feature reconstructs: the error is mostly 1 - nearness², a distance from the
data. The rows of `basis` are orthonormal, so all is worked out on the few coordinates before that
product, with the same result as on the anchors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.cluster.hierarchy import ward
from scipy.spatial import KDTree

from seesae._messages import progress
from seesae.sae import SAE, Settings
from seesae_apps.clustering._valleys import Valleys, find_valleys
from seesae_apps.clustering.alternation import alternate, fit_features, unit
from seesae_apps.clustering.frame import Frame
from seesae_apps.clustering.graph import Graph
from seesae_apps.clustering.mixture import Blobs, Fit, Mixtures, _cut_tree, quadratic_terms

N_NEAREST = 4  # anchors that a point enters the graph through
REACH = 25  # squared Mahalanobis distance per axis, past which a blob's shape says nothing
TIE = 1e-9
_GLANCE = 2500  # rows that show whether the clusters are plain blobs
_ROUGH_ROUNDS = 8

# The four thresholds that choose between blobs and links. Likelihoods are logs, for each point.
_CLEANER = 1.5
"""The blobs must cut this many times the links. The graph's cut is made to be the lesser, and is
about this much so even on true blobs that overlap."""
_FAR_CLEANER = 10
"""A ratio that overlap does not give: the blobs' border then runs through a cluster."""
_NEARLY_AS_LIKELY = 0.2
"""But in columns of mixed units the graph follows the largest one, and its clean cut makes far
worse blobs. So it wins on that ratio only if it loses less likelihood than this."""
_NOT_BLOBS = 0.05
"""Or it wins if twice as many blobs, plus four, gain this much after their cost. On true blobs they
gain nothing, and on a curve or a slab a tenth or more."""

_VALLEY_LEAD = 2  # diffusion draws smoother borders, so the valleys must cut half as much
_NO_CUT = 1e-4  # a share of links that is as good as none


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

    @cached_property
    def sae(self) -> SAE:
        """Made from `features`, and never read back."""
        settings = Settings(len(self.features), tied=True, encoder_norm="per_feature")
        sae = SAE(len(self.sites) + 1, settings).double()
        sae.W_dec.data = torch.from_numpy(np.pad(self.features @ self.basis, ((0, 0), (0, 1))))
        return sae

    def embed(self, X: np.ndarray) -> np.ndarray:
        """(rows, anchors + 1)"""
        directions, nearness = self._locate(X)
        return np.c_[nearness[:, None] * directions @ self.basis, np.sqrt(1 - nearness**2)]

    def read(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels (rows,), activations (rows, features) and squared errors (rows,)."""
        labels, activation = self._fire(*self._locate(X))
        f = np.zeros((len(X), len(self.features)))
        f[np.arange(len(X)), labels] = activation
        return labels, f, np.maximum(1 - activation**2, 0)

    def fire(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The winning feature and its activation. Rounding does not settle a tie: order does."""
        return self._fire(*self._spread(points))

    def keep(self, features: np.ndarray) -> Self:
        return replace(self, features=self.features[features])

    def _fire(self, directions: np.ndarray, nearness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self.features @ directions.T
        best = scores.max(axis=0)
        return (scores >= best - TIE).argmax(axis=0), nearness * np.maximum(best, 0)

    def _locate(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `_spread`, from rows: what the frame drops of one makes it less near."""
        points = self.frame.enter(X)
        directions, nearness = self._spread(points)
        return directions, nearness / np.sqrt(
            1 + nearness**2 * self.frame._oddness(X, points) / REACH
        )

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
        self.frame, self.seed, self._n_anchors = Frame.around(sample), seed, n_anchors
        self.points = self.frame.enter(sample)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.points, self._n_anchors, self.seed)

    @cached_property
    def mixtures(self) -> Mixtures:
        return Mixtures(self.points, self.seed)

    @cached_property
    def _valleys(self) -> list[Valleys]:
        return find_valleys(self.graph)

    @cached_property
    def _glance(self) -> Self:
        """The survey of the first few rows."""
        return self._of(self.points[:_GLANCE])

    def _of(self, points: np.ndarray) -> Self:
        """The survey of some of the points, unless those miss a column's only variation."""
        if len(points) == len(self.points) or not (points.std(axis=0) > 1e-100).all():
            return self
        small = object.__new__(type(self))
        small.frame, small.seed, small._n_anchors = self.frame, self.seed, self._n_anchors
        small.points = points
        return small

    def _rough_fit(self, n_blobs: int) -> Fit:
        """A few rounds from one cheap start, which is enough where the blobs lie far apart."""
        tree = ward(self.points[: max(_GLANCE // 3, 10 * n_blobs)])
        return self.mixtures.fit(_cut_tree(self.points, tree, n_blobs), _ROUGH_ROUNDS)


def fit_adaptive(survey: Survey, n_clusters: int, verbose: bool = False) -> Adaptive:
    """Cluster the sample as blobs and as shapes, and choose one without labels."""
    if plain := _plain_blobs(survey, n_clusters):
        return plain
    graph = survey.graph
    if n_clusters >= len(graph.anchors):  # nothing to group: each anchor is a cluster
        identity = np.eye(len(graph.anchors))
        return Adaptive(survey.frame, graph.anchors, identity, identity, identity)
    linked = _through_links(survey, n_clusters)
    mixtures, guess = survey.mixtures, linked.fire(survey.points)[0]
    starts = [*mixtures.ward_starts(n_clusters), *mixtures.kmeans_starts(n_clusters), guess]
    fit = mixtures.best(progress(starts, "fitting", disable=not verbose, delay=1))
    blobby = _through_blobs(survey, fit.blobs, graph.anchors)
    return linked if _links_win(survey, linked, blobby, fit) else blobby


def _plain_blobs(survey: Survey, n_clusters: int) -> Adaptive | None:
    """A short cut for many rows: blobs that cut no link among a few of them have no rival."""
    glance = survey._glance
    if glance is survey or n_clusters >= len(glance.graph.anchors):
        return None
    fit = glance._rough_fit(n_clusters)
    labels = np.zeros(len(glance.graph.points), dtype=int)
    labels[glance.graph._place] = fit.labels
    if len(np.unique(labels)) < n_clusters or glance.graph.cut(labels) > 0:
        return None
    guess = fit.blobs._logs(fit.blobs.distances(survey.mixtures.terms)).argmax(axis=0)
    return _through_blobs(survey, survey.mixtures.fit(guess).blobs, glance.graph.anchors)


def _through_links(survey: Survey, n_clusters: int) -> Adaptive:
    """The graph's cut by diffusion, unless one along the valleys is far cleaner."""
    graph = survey.graph
    profiles, basis = graph.diffuse(n_clusters)
    features = fit_features(profiles, graph.counts, n_clusters, survey.seed)
    diffused = Adaptive(survey.frame, graph.anchors, profiles, basis, features)
    labels = min((valleys.split(n_clusters) for valleys in survey._valleys), key=graph._cut)
    if graph._cut(diffused.fire(graph.points)[0]) <= _VALLEY_LEAD * graph._cut(labels) + _NO_CUT:
        return diffused
    on_sites = np.zeros((len(graph.anchors), n_clusters))
    np.add.at(on_sites, (graph._owner, labels), 1)
    basis, triangle = np.linalg.qr(unit(on_sites.T).T)
    profiles = unit(on_sites) @ triangle.T
    return Adaptive(survey.frame, graph.anchors, profiles, basis.T, unit(triangle.T))


def _through_blobs(survey: Survey, blobs: Blobs, sites: np.ndarray) -> Adaptive:
    """A blob's profile is its share of each anchor."""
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
    cleaner = graph._cut(by_blobs) / (graph._cut(by_links) + _NO_CUT)
    if cleaner < _CLEANER:
        return False
    as_blobs = mixtures.fit(by_links[graph._place], rounds=1)
    if cleaner > _FAR_CLEANER and fit.likelihood - as_blobs.likelihood < _NEARLY_AS_LIKELY:
        return True
    finer = mixtures.best(mixtures.ward_starts(2 * len(fit.blobs.means) + 4))
    n, per_blob = mixtures.terms.shape
    cost = (len(finer.blobs.means) - len(fit.blobs.means)) * per_blob / n  # Akaike's
    return finer.likelihood - fit.likelihood - cost > _NOT_BLOBS
