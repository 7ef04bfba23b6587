"""Running a function over conditions and seeds, in parallel."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import product
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm


def sweep(function: Callable[..., Any], conditions: Mapping[str, Iterable[Any]]) -> pd.DataFrame:
    """Call `function` with every combination of the conditions, as keyword arguments.

    It returns one row (a dict) or several (a list of dicts, or a DataFrame). The result has those
    rows in the order of the conditions, with a column for each condition in front. Each call
    runs on one thread, so the number of workers (`SEESAE_JOBS`) does not change the result.
    """
    levels = {name: list(values) for name, values in conditions.items()}
    for name, values in levels.items():
        if len(set(map(repr, values))) < len(values):  # its seeds would count twice
            raise ValueError(f"{name} repeats a value: {values}")
    grid = [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]
    calls = Parallel(_n_jobs(), return_as="generator")(delayed(_call)(function, c) for c in grid)
    name = getattr(function, "__name__", "runs")
    progress = tqdm(calls, name, total=len(grid), mininterval=1, smoothing=0, ncols=80)
    return pd.DataFrame([row for rows in progress for row in rows])


@cache
def use_one_thread() -> None:
    """Sums split over threads round differently, and workers would fight for the cores."""
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _call(function: Callable[..., Any], condition: dict[str, Any]) -> list[dict[str, Any]]:
    use_one_thread()
    result = function(**condition)
    if isinstance(result, pd.DataFrame):
        result = result.to_dict("records")
    return [condition | row for row in ([result] if isinstance(result, dict) else result)]


def _n_jobs() -> int:
    text = os.environ.get("SEESAE_JOBS")
    if text and not (text.isdigit() and int(text) > 0):
        raise ValueError(f"SEESAE_JOBS must be a whole number, at least 1; got {text!r}")
    return int(text) if text else -1
