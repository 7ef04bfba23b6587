"""From measurements over seeds to a verdict."""

import math
from typing import Any

import numpy as np

from seesae_lab.claims.intervals import Estimate

COLUMNS = (
    *("id", "statement", "source_value", "measured", "low", "high", "n_seeds"),
    *("setting", "protocol", "rule", "verdict", "note", "notebook", "control", "origin"),
)
TOO_FEW = "too few seeds"
VERDICTS = ("reproduced", "not reproduced", "inconclusive", "measured", TOO_FEW)
ORIGINS = ("post", "paper", "notes", "ours")
_LEAST_P = 1e-12


def verdict(low: float, high: float, above: float | None, below: float | None) -> str:
    """Where the interval [low, high] lies against the rule's range, which excludes its ends."""
    if math.isnan(low) or math.isnan(high):
        return TOO_FEW
    if above is None and below is None:
        return "measured"
    floor, ceiling = ends_of(above, below)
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


def ends_of(above: float | None, below: float | None) -> tuple[float, float]:
    return -math.inf if above is None else above, math.inf if below is None else below


def p_value(estimate: Estimate, above: float | None, below: float | None) -> float:
    """The least chance of a miss at which the interval still decides, found by bisection."""

    def decides(miss: float) -> bool:
        return verdict(*estimate.ends(miss), above, below) in ("reproduced", "not reproduced")

    too_strict, enough = _LEAST_P, 1.0
    for _ in range(30):
        middle = math.sqrt(too_strict * enough)
        if decides(middle):
            enough = middle
        else:
            too_strict = middle
    return float(f"{enough:.3g}")


def survive_holm(p_values: Any, level: float = 0.05) -> np.ndarray:
    """Which tests stand, if the chance that any of them is false is held to `level`."""
    p = np.asarray(p_values, dtype=float)
    survive = np.zeros(len(p), dtype=bool)
    for rank, i in enumerate(np.argsort(p, kind="stable")):
        if p[i] > level / (len(p) - rank):
            break
        survive[i] = True
    return survive
