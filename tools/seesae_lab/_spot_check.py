"""Training a few recorded runs again, and comparing them as far as the processor allows."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from seesae_lab._records import Run

RTOL, ATOL = 1e-4, 1e-9  # for a cell
LEAST_SEEDS = 10  # whose range says where one more run should lie
EXACT, BY_RANGE, IN_COLUMNS = "cell by cell", "with the range over seeds", "in columns alone"


def draw(grid: list[dict[str, Any]], n: int) -> dict[int, dict[str, Any]]:
    """Other runs each time."""
    return {i: grid[i] for i in random.SystemRandom().sample(range(len(grid)), min(n, len(grid)))}


def compare(
    grid: list[dict[str, Any]], recorded: Mapping[int, Run], i: int, again: Run
) -> tuple[str, str]:
    """How run `i` was compared, and what differs, if anything does."""
    old, new = pd.DataFrame(recorded[i].rows), pd.DataFrame(again.rows)
    if list(old) != list(new):
        return IN_COLUMNS, f"had the columns {list(old)}, and now has {list(new)}"
    fault = f"had {len(old)} rows, and now has {len(new)}"
    if len(old) == len(new):
        fault = next(cell_faults(old, new), "")
    if not fault or recorded[i].about["environment"] == again.about["environment"]:
        return EXACT, fault

    # Training amplifies another processor's rounding, until the run is like another seed's.
    def setting(j: int) -> str:
        return repr({name: value for name, value in grid[j].items() if name != "seed"})

    seeds = [j for j in recorded if setting(j) == setting(i)]
    if len(seeds) < LEAST_SEEDS:
        return IN_COLUMNS, ""
    means = pd.DataFrame(
        [pd.DataFrame(recorded[j].rows).select_dtypes("floating").mean() for j in seeds]
    )
    for column, mean in new.select_dtypes("floating").mean().items():
        if column in means:
            low, high = means[column].min(), means[column].max()
            slack = high - low + ATOL + RTOL * abs(high)
            if mean < low - slack or mean > high + slack:
                return BY_RANGE, f"has {column} {mean:g}, and its seeds span {low:g} to {high:g}"
    return BY_RANGE, ""


def cell_faults(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[str]:
    """For two tables of one shape."""
    for column in old:
        a, b = old[column], new[column]
        same = (a == b) | (a.isna() & b.isna())
        if are_numbers(a, b):
            same |= np.isclose(b, a, RTOL, ATOL)
        if not same.all():
            i, count = same.idxmin(), (~same).sum()
            yield f"{column} differs in {count} rows; line {i + 2} had {a[i]}, and now {b[i]}"


def are_numbers(*columns: pd.Series) -> bool:
    return all(map(pd.api.types.is_numeric_dtype, columns))
