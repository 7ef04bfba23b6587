"""Choosing the number of clusters without labels.

Three witnesses each give a count that the data support, and the highest stands:

    valleys   of low density, which part clusters of any shape but miss those that overlap
    peaks     in a mixture of blobs. A slab or a ring gets peaks too, so a peak counts only if a
              valley parts it from the others, or the points show a dip before it
    the graph a jump in its rates of diffusion, which shows thin curves and narrow necks
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics.cluster import contingency_matrix

from seesae._messages import progress
from seesae_apps.clustering._valleys import DEEP, SCALES, n_sure
from seesae_apps.clustering.adaptive import Survey
from seesae_apps.clustering.mixture import Fit, Mixtures, quadratic_terms

MAX_COUNT = 120
MIN_SIZE = 5  # points in a blob that counts
PROMINENCE = 4  # of a peak: the log of its height over its saddle, times the root of its size
DIP = 3  # standard errors by which the points thin out between two peaks that are surely apart
LONE_JUMP = 5  # in the rates of diffusion; an even line or ring has a jump of 4
_FEW_AXES = 8  # with more, a blob costs so much for each row that only some rows are counted on
_CHANCE_DIP = 1.6  # the most that the median dip comes to, over many peaks of an even spread
_FAINT_DIP = 1  # will do for one or two peaks among few rows in over three axes
_STEP = 0.8  # standard errors from a valley to the next; 1 even cluster in 100 has more
_CLUMP = 8  # many groups with fewer points each are near copies of rows, not clusters
_ON_ONE_ISLAND = 0.75  # the share of points that lie on their blob's main island
_EVEN = 0.5  # the deviation of log density: up to about 0.4 if even, and 1 for a blob in a plane


@dataclass(frozen=True)
class Evidence:
    """Entry `i` of each array speaks for `i + 2` clusters."""

    prominences: np.ndarray
    """Of each peak but the highest, in falling order."""
    dips: np.ndarray
    """Between each of those peaks and its neighbour."""
    jumps: np.ndarray
    """The ratio of one rate of diffusion to the one before it."""
    depths: np.ndarray | None = None
    """Of the deepest valleys at each scale, in falling order: (scales, valleys). A version 1 file
    has none, and its count is by the peaks if they are trusted, or else by the greatest jump."""
    counted: np.ndarray | None = None
    """Whether each peak counts."""

    @property
    def by_peaks(self) -> int:
        return 1 + int((self.prominences > PROMINENCE).sum())

    @property
    def by_jump(self) -> int:
        return 2 + int(self.jumps.argmax()) if self.jumps.size else 1

    @property
    def trusts_peaks(self) -> bool:
        """Whether most blobs are peaks of their own, with real dips in between."""
        if self.depths is not None:
            return self.count == self.by_peaks
        if self.by_peaks == 1:
            return bool(self.jumps.max(initial=0) < LONE_JUMP)
        spare = len(self.prominences) + 1 - self.by_peaks
        dip = np.median(self.dips[: self.by_peaks - 1])
        return bool(spare <= min(self.by_peaks, 12) and dip > DIP)

    @property
    def votes(self) -> dict[str, int]:
        """The count that each witness supports."""
        if self.depths is None or self.counted is None:
            return {"peaks": self.by_peaks} if self.trusts_peaks else {"graph": self.by_jump}
        return {
            "valleys": _by_valleys(self.depths),
            "peaks": 1 + int(self.counted.sum()),
            "graph": _last(self.jumps > LONE_JUMP),
        }

    @property
    def count(self) -> int:
        return max(self.votes.values())

    def describe(self) -> str:
        """Whether the witnesses agree, in words."""
        if len(counts := sorted(set(self.votes.values()))) == 1:
            return f"The witnesses agree that the count of clusters is {self.count}."
        votes = ", ".join(f"{count} by the {witness}" for witness, count in self.votes.items())
        return (
            f"The witnesses disagree on the count of clusters: {votes}. The highest stands, since "
            f"each misses some shapes, but it may be too high: compare n_clusters={counts[-2]}."
        )


def weigh_counts(survey: Survey, verbose: bool = False) -> Evidence:
    survey = survey._of(_without_copies(survey.points))
    many_rows = survey._glance is not survey
    if survey.points.shape[1] > _FEW_AXES:
        survey = survey._glance
    n_anchors = len(survey.graph.anchors)
    if n_anchors < 4:  # too few places to group: each is a peak, with nothing in between
        sure = np.full(n_anchors - 1, np.inf)
        return Evidence(sure, sure, np.empty(0), np.empty((1, 0)), sure > 0)
    depths = np.array([np.sort(v.depths)[::-1][: MAX_COUNT - 1] for v in survey._valleys])
    too_many = max(len(survey.points) / _CLUMP, 10)
    depths[(depths > DEEP).sum(axis=1) > too_many] = 0
    n_valleys = n_sure(depths)
    clearest = survey._valleys[depths[:, n_valleys - 1].argmax()]
    islands = clearest.islands(n_valleys)[survey.graph._place]
    fit, (prominences, dips, parted) = _mixture_peaks(survey, islands, many_rows, verbose)
    # A cluster needs a few anchors. The offset keeps two rates near 0 from making a jump.
    rates = survey.graph.modes(min(max(n_anchors // 3, 2), 60) + 1)[0] + 1e-4

    prominent = prominences > PROMINENCE
    across, within = prominent & (parted > 0), prominent & (parted == 0)
    counted = across & (across.cumsum() <= islands.max())  # a blob may straddle a valley
    clumps = prominent.sum() > too_many
    if within.any() and not clumps and _follows(fit.labels, islands):
        counted[within] = _dipped(dips[within], survey.points.shape[1] > 3, many_rows)
    evidence = Evidence(prominences, dips, rates[2:] / rates[1:-1], depths, counted)
    if evidence.count == 1 and not clumps and _unevenness(survey) > _EVEN:
        return replace(evidence, counted=prominent)  # blobs that cross or overlap
    return evidence


def _without_copies(points: np.ndarray) -> np.ndarray:
    """If the usual row comes several times, that many count as one: copies are no evidence.

    But rows on a grid, as rounded ones are, repeat by chance where they are dense.
    """
    _, first, repeats = np.unique(points, axis=0, return_index=True, return_counts=True)
    if (usual := int(np.median(repeats))) == 1 or len(first) < 4 * MIN_SIZE:
        return points
    steps = (np.diff(np.unique(column)) for column in points.T)
    if all(np.median(step) < 3 * step.min() for step in steps):
        return points
    kept = np.repeat(first, -(-repeats // usual))
    return points[np.random.default_rng(0).permutation(kept)]


def _by_valleys(depths: np.ndarray) -> int:
    """Those that are deep at some scale, or that stand clear of all lesser ones at most scales."""
    steps = -np.diff(depths.clip(0), axis=1).mean(axis=0)
    return max(1 + n_sure(depths), _last(steps > _STEP))


def _last(holds: np.ndarray) -> int:
    """The highest count whose entry is true, or 1."""
    return 2 + int(np.flatnonzero(holds).max(initial=-1))


def _dipped(dips: np.ndarray, wide: bool, many_rows: bool) -> np.ndarray:
    """Which of the peaks that no valley parts have a dip before them.

    One dip is weak evidence. So they stand or fall together, but for any far from the rest.
    """
    usual, enough = np.median(dips), _CHANCE_DIP + 1.8 / math.sqrt(len(dips))
    if usual > (_FAINT_DIP if wide and not many_rows and len(dips) <= 2 else enough):
        return dips > usual - 2 * DIP
    return dips > (DIP + 1 if wide else 2 * DIP)  # in few axes, the valleys would have seen it


def _follows(blobs: np.ndarray, islands: np.ndarray) -> bool:
    """Whether the blobs keep to the islands. Over a spiral's arms, say, they do not."""
    return contingency_matrix(blobs, islands).max(axis=1).sum() > _ON_ONE_ISLAND * len(blobs)


def _unevenness(survey: Survey) -> float:
    graph = survey.graph
    return graph._dimension * float(np.log(graph._radii(SCALES[-1])).std())


def _mixture_peaks(
    survey: Survey, islands: np.ndarray, many_rows: bool, verbose: bool
) -> tuple[Fit, np.ndarray]:
    """With many rows, the search for a mixture is spared if spare blobs find no further peak."""
    most = min(len(survey.graph.anchors), MAX_COUNT)
    least = min(islands.max() + 1, most)
    if many_rows and 1 < least < most / 2:
        fit = survey._rough_fit(least + max(least // 2, 3))
        prominences, dips, parted = peaks = _peaks(survey.points, fit, islands)
        real = prominences > PROMINENCE
        if survey.points.shape[1] > _FEW_AXES:  # there, the halves of one blob reach about 10
            real &= (dips > DIP) | (prominences > 5 * PROMINENCE)
        if parted[real].tolist() == [1] * (least - 1):
            return fit, peaks
    fit = _simplest_mixture(survey.mixtures, least, most, verbose)
    return fit, _peaks(survey.points, fit, islands)


def _simplest_mixture(mixtures: Mixtures, least: int, most: int, verbose: bool) -> Fit:
    """The best by BIC. Shrunk correlations are not charged for."""
    n, d = mixtures.points.shape
    sizes = sorted({math.ceil(most / 1.17**i) for i in range(40)} | {1})
    sizes = [least, *(size for size in sizes if size > least)]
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


def _peaks(points: np.ndarray, fit: Fit, islands: np.ndarray) -> np.ndarray:
    """Join blobs, highest saddle first: (3, joins), the most prominent first.

    For each: the lower side's prominence, the dip, and 1 if the summits lie on different islands.
    """
    blobs, means = fit.blobs, fit.blobs.means
    sizes = np.bincount(fit.labels, minlength=len(means))
    home = {b: np.bincount(islands[fit.labels == b]).argmax() for b in np.flatnonzero(sizes)}

    def density(places: np.ndarray) -> np.ndarray:
        return blobs.explain(blobs.distances(quadratic_terms(places)))[1]

    saddles, counting = [], np.flatnonzero(sizes >= MIN_SIZE)
    for a in counting[:-1]:
        others = counting[counting > a]
        lines = np.linspace(means[a], means[others], 21)  # (21, others, axes)
        lowest = density(lines.reshape(-1, means.shape[1])).reshape(21, -1).min(axis=0)
        saddles += [(saddle, a, b) for saddle, b in zip(lowest, others, strict=True)]
    heights, summit, peaks = density(means), np.arange(len(means)), []
    for saddle, a, b in sorted(saddles, reverse=True):
        low, high = sorted((summit[a], summit[b]), key=lambda blob: heights[blob])
        if low != high:
            size = min(sizes[summit == low].sum(), sizes[summit == high].sum())
            prominence = (heights[low] - saddle) * math.sqrt(size)
            peaks.append((prominence, _dip(points, fit, a, b), home[low] != home[high]))
            summit[summit == low] = high
    return np.reshape(sorted(peaks, reverse=True), (-1, 3)).T


def _dip(points: np.ndarray, fit: Fit, a: int, b: int) -> float:
    """How many standard errors fewer points lie between two blobs than at the emptier end.

    All points in a tube as wide as the two count, since a third blob may own those in between.
    """
    start, end = fit.blobs.means[[a, b]]
    metric = np.linalg.inv(np.linalg.inv(fit.blobs.precisions[[a, b]]).sum(axis=0))
    offsets, length = points - start, (end - start) @ metric @ (end - start) or 1
    along = offsets @ (metric @ (end - start)) / length
    aside = (offsets @ metric * offsets).sum(axis=1) - along**2 * length
    width = np.quantile(aside[np.isin(fit.labels, (a, b))], 0.9) + 1e-6 * length
    counts = (np.abs(along[aside <= width] - np.linspace(0, 1, 7)[:, None]) < 1 / 6).sum(axis=1)
    ends, middle = min(counts[:2].max(), counts[5:].max()), counts[2:5].min()
    return (ends - middle) / math.sqrt(ends + middle + 1)
