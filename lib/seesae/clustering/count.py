"""Choosing the number of clusters without labels.

There are two counts. The first is the number of peaks in a mixture of blobs, which is right when
the clusters are blobs. A ring or a line also gets peaks, but the points show no dip between
them: the count is then the one at which the graph's rates of diffusion jump most.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from seesae.clustering.adaptive import Survey
from seesae.clustering.mixture import Fit, Mixtures, quadratic_terms
from seesae.support._messages import progress

MAX_COUNT = 120
MIN_SIZE = 5  # points in a blob that counts
PROMINENCE = 4  # of a peak: the log of its height over its saddle, times the root of its size
DIP = 3  # standard errors by which the points must thin out between peaks, in the median
LONE_JUMP = 5  # in the rates, to overrule a single peak; an even line has a jump of 4


@dataclass(frozen=True)
class Evidence:
    """Entry `i` of each array speaks for `i + 2` clusters."""

    prominences: np.ndarray
    """Of each peak but the highest, in falling order."""
    dips: np.ndarray
    """Between each of those peaks and its neighbour."""
    jumps: np.ndarray
    """The ratio of one rate of diffusion to the one before it."""

    @property
    def by_peaks(self) -> int:
        return 1 + int((self.prominences > PROMINENCE).sum())

    @property
    def by_jump(self) -> int:
        return 2 + int(self.jumps.argmax()) if self.jumps.size else 1

    @property
    def trusts_peaks(self) -> bool:
        """Whether most blobs are peaks of their own, with real dips in between."""
        if self.by_peaks == 1:
            return bool(self.jumps.max(initial=0) < LONE_JUMP)
        spare = len(self.prominences) + 1 - self.by_peaks
        dip = np.median(self.dips[: self.by_peaks - 1])
        return bool(spare <= min(self.by_peaks, 12) and dip > DIP)

    @property
    def count(self) -> int:
        return self.by_peaks if self.trusts_peaks else self.by_jump


def weigh_counts(survey: Survey, verbose: bool = False) -> Evidence:
    n_anchors = len(survey.graph.anchors)
    if n_anchors < 4:  # too few places to group: each is a peak, with nothing in between
        sure = np.full(n_anchors - 1, np.inf)
        return Evidence(sure, sure, np.empty(0))
    fit = _simplest_mixture(survey.mixtures, min(n_anchors, MAX_COUNT), verbose)
    peaks = sorted(_peaks(survey.points, fit), reverse=True)
    prominences, dips = np.reshape(peaks, (-1, 2)).T
    # A cluster needs a few anchors. The offset keeps two rates near 0 from making a jump.
    rates = survey.graph.modes(min(max(n_anchors // 3, 2), 60) + 1)[0] + 1e-4
    return Evidence(prominences, dips, rates[2:] / rates[1:-1])


def _simplest_mixture(mixtures: Mixtures, most: int, verbose: bool) -> Fit:
    """The best by Schwarz's criterion. Shrunk correlations are not charged for."""
    n, d = mixtures.points.shape
    sizes = sorted({math.ceil(most / 1.17**i) for i in range(40)} | {1})
    fits: dict[int, Fit] = {}

    def score(size: int) -> float:
        if size not in fits:
            fits[size] = mixtures.best(mixtures.ward_starts(size))
        return n * fits[size].likelihood - size * (2 * d + 1) * math.log(n) / 2

    for size in progress(sizes, "counting", disable=not verbose, delay=1, leave=False):
        best = max([size, *fits], key=score)
        if sizes.index(size) - sizes.index(best) > 3 or size > n / MIN_SIZE:
            break
    return fits[max(range(best, min(best + 2, most) + 1), key=score)]  # between the sizes tried


def _peaks(points: np.ndarray, fit: Fit) -> list[tuple[float, float]]:
    """Join blobs, highest saddle first: the lower side's prominence, and the dip, at each join."""
    blobs, means = fit.blobs, fit.blobs.means
    sizes = np.bincount(fit.labels, minlength=len(means))

    def density(places: np.ndarray) -> np.ndarray:
        return blobs.explain(blobs.distances(quadratic_terms(places)))[1]

    pairs = combinations(np.flatnonzero(sizes >= MIN_SIZE).tolist(), 2)
    saddles = [(density(np.linspace(means[a], means[b], 21)).min(), a, b) for a, b in pairs]
    heights, summit, peaks = density(means), np.arange(len(means)), []
    for saddle, a, b in sorted(saddles, reverse=True):
        low, high = sorted((summit[a], summit[b]), key=lambda blob: heights[blob])
        if low != high:
            size = min(sizes[summit == low].sum(), sizes[summit == high].sum())
            peaks.append(((heights[low] - saddle) * math.sqrt(size), _dip(points, fit, a, b)))
            summit[summit == low] = high
    return peaks


def _dip(points: np.ndarray, fit: Fit, a: int, b: int) -> float:
    """How many standard errors fewer points lie between two blobs than at the emptier end."""
    start, end = fit.blobs.means[[a, b]]
    across = np.linalg.solve(np.linalg.inv(fit.blobs.precisions[[a, b]]).sum(0), end - start)
    along = (points[np.isin(fit.labels, (a, b))] - start) @ across / ((end - start) @ across or 1)
    counts = (np.abs(along - np.linspace(0, 1, 7)[:, None]) < 1 / 6).sum(axis=1)
    ends, middle = min(counts[:2].max(), counts[5:].max()), counts[2:5].min()
    return (ends - middle) / math.sqrt(ends + middle + 1)
