"""From measurements over seeds to a verdict."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

COLUMNS = (
    *("id", "statement", "source_value", "measured", "low", "high", "n_seeds"),
    *("setting", "protocol", "rule", "verdict", "note", "notebook"),
)
VERDICTS = ("reproduced", "not reproduced", "inconclusive", "measured")
N_RESAMPLES = 10_000

Statistic = str | Callable[[np.ndarray], Any]


def interval(values: Any, statistic: Statistic = "mean") -> tuple[float, float, float, int]:
    """A statistic over seeds, its 95% percentile bootstrap interval, and the number of seeds.

    `values` has a row for each seed. Rows are resampled whole, so columns stay paired, and rows
    with a missing value are left out. `statistic` is "mean", "median", or a function from such an
    array to a number. One seed gives no interval, and none gives no value.
    """
    rows = pd.DataFrame(values).dropna().to_numpy(float)
    rows = rows[:, 0] if np.ndim(values) == 1 else rows
    function = getattr(np, statistic) if isinstance(statistic, str) else statistic
    n = len(rows)
    if n < 2:
        return float(function(rows)) if n else math.nan, math.nan, math.nan, n
    resamples = rows[np.random.default_rng(0).integers(0, n, (N_RESAMPLES, n))]
    low, high = np.quantile([function(resample) for resample in resamples], [0.025, 0.975])
    return float(function(rows)), float(low), float(high), n


def verdict(low: float, high: float, above: float | None, below: float | None) -> str:
    """Where the interval [low, high] lies against the rule's range, which excludes its ends."""
    if above is None and below is None:
        return "measured"
    floor, ceiling = -math.inf if above is None else above, math.inf if below is None else below
    if floor < low and high < ceiling:
        return "reproduced"
    if high <= floor or ceiling <= low:
        return "not reproduced"
    return "inconclusive"


def describe_rule(measure: str, above: float | None, below: float | None) -> str:
    ends = {"above": above, "below": below}
    bounds = " and ".join(f"{word} {end:.3g}" for word, end in ends.items() if end is not None)
    return f"{measure}: {bounds}" if bounds else measure


def describe_interval(measured: float, low: float, high: float) -> str:
    if math.isnan(measured):
        return "no value"
    return f"{measured:.3g}" if math.isnan(low) else f"{measured:.3g} [{low:.3g}, {high:.3g}]"
