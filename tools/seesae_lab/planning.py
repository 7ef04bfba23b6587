"""What exploration runs say about the runs that a claim needs."""

import math
from typing import Any

import numpy as np
from scipy import stats

from seesae_lab._intervals import FEW_SEEDS, Estimate, Statistic
from seesae_lab.claims import _range

MOST_SEEDS = 10_000
_COUNTS = np.arange(FEW_SEEDS, MOST_SEEDS + 1)


def seeds_needed(
    values: Any,
    *,
    above: float | None = None,
    below: float | None = None,
    statistic: Statistic = "mean",
    power: float = 0.99,
) -> float:
    """The seeds that give a verdict with this `power`, if the effect is as in these `values`.

    The arguments are those of `Experiment.claim`. The verdict may be either one. The count is
    infinite where `MOST_SEEDS` would not do: the value then sits at the threshold.
    """
    if above is None and below is None:
        raise ValueError("seeds are counted for a rule: give above, below or both")
    if not 0 < power < 1:
        raise ValueError(f"power must lie between 0 and 1; got {power!r}")
    estimate = Estimate(values, statistic)
    if estimate.n < FEW_SEEDS:
        raise ValueError(f"need {FEW_SEEDS} or more exploration runs; got {estimate.n}")
    return _seeds_needed(estimate, above, below, power)


def mean_coverage(values: Any, n_seeds: int) -> float:
    """How often Student's interval from `n_seeds` runs holds the mean, if runs are like `values`.

    Skew lowers it. Well under 0.95, judge by the median or take more seeds.
    """
    pool = Estimate(values, "mean").rows
    if min(len(pool), n_seeds) < FEW_SEEDS:
        raise ValueError(f"need {FEW_SEEDS} or more values and seeds")
    rng, t = np.random.default_rng(0), stats.t.isf(0.025, n_seeds - 1)
    samples = (rng.choice(pool - np.median(pool), n_seeds) for _ in range(4000))
    truth = (pool - np.median(pool)).mean()
    held = [abs(s.mean() - truth) <= t * s.std(ddof=1) / math.sqrt(n_seeds) for s in samples]
    return float(np.mean(held))


def _seeds_needed(
    estimate: Estimate, above: float | None, below: float | None, power: float = 0.99
) -> float:
    floor, ceiling = _range(above, below)
    if floor < estimate.value < ceiling:  # the interval must clear both ends
        sides = [(floor, 1), (ceiling, -1)]
    else:
        sides = [(floor, -1)] if estimate.value <= floor else [(ceiling, 1)]
    failure = sum(1 - _clears(estimate, end, side) for end, side in sides if math.isfinite(end))
    short = _COUNTS[~(np.asarray(failure) <= 1 - power)]  # a binomial's power is not monotone
    if len(short) == 0:
        return FEW_SEEDS
    return math.inf if short[-1] == MOST_SEEDS else int(short[-1]) + 1


def _clears(estimate: Estimate, end: float, side: int) -> np.ndarray:
    """At each of `_COUNTS`, the chance that the interval lies over `end` (side 1) or under it."""
    if estimate.method in ("median", "share"):
        if estimate.method == "median":
            beyond, by_chance = side * (estimate.rows - end) > 0, 0.5
        else:
            beyond, by_chance = estimate.rows == (side > 0), end if side > 0 else 1 - end
        rate = (beyond.sum() + 0.5) / (estimate.n + 1)  # no run of luck shows a rate of 1
        return stats.binom.sf(stats.binom.isf(0.025, _COUNTS, by_chance), _COUNTS, rate)
    if estimate.error == 0:
        return np.ones(len(_COUNTS))
    shift = abs(estimate.value - end) / estimate.error * np.sqrt(_COUNTS / estimate.n)
    critical = stats.t.isf(0.025, _COUNTS - 1)
    return stats.nct.sf(critical, _COUNTS - 1, shift.clip(max=30))  # scipy fails on large shifts
