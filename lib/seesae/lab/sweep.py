"""Running a function over conditions and seeds, in parallel."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any

import pandas as pd
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

CONNECT_SECONDS = 5
_ONE_AT_A_TIME = threading.RLock()  # the threads of a Dask worker would share torch's generator


def sweep(function: Callable[..., Any], conditions: Mapping[str, Iterable[Any]]) -> pd.DataFrame:
    """Call `function` with every combination of the conditions, as keyword arguments.

    It returns one row (a dict) or several (a list of dicts, or a DataFrame). The result has those
    rows in the order of the conditions, with a column for each condition in front. Each call
    runs on one thread, so the result does not depend on how many workers there are, or where.
    """
    levels = {name: list(values) for name, values in conditions.items()}
    for name, values in levels.items():
        if len(set(map(repr, values))) < len(values):  # its seeds would count twice
            raise ValueError(f"{name} repeats a value: {values}")
    grid = [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]
    name = getattr(function, "__name__", "runs")
    with _workers():
        calls = Parallel(return_as="generator")(delayed(_call)(function, c) for c in grid)
        # With a delay the bar waits for a first result, so a bad parameter gives only its error.
        progress = tqdm(calls, name, len(grid), mininterval=1, smoothing=0, ncols=80, delay=0.01)
        return pd.DataFrame([row for rows in progress for row in rows])


@cache
def use_one_thread() -> None:
    """Sums split over threads round differently, and workers would fight for the cores."""
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _call(function: Callable[..., Any], condition: dict[str, Any]) -> list[dict[str, Any]]:
    use_one_thread()
    with _ONE_AT_A_TIME:
        result = function(**condition)
    if isinstance(result, pd.DataFrame):
        result = result.to_dict("records")
    return [condition | row for row in ([result] if isinstance(result, dict) else result)]


@contextmanager
def _workers() -> Iterator[None]:
    """This machine's cores, or the Dask cluster at `SEESAE_SCHEDULER`."""
    if address := os.environ.get("SEESAE_SCHEDULER"):
        with _connect(address), parallel_config("dask", n_jobs=-1):
            yield
    else:
        with local_workers():
            yield


def local_workers() -> parallel_config:
    """A process for each core, or `SEESAE_JOBS` of them. They end when this one does."""
    jobs = os.environ.get("SEESAE_JOBS")
    if jobs and not (jobs.isdigit() and int(jobs) > 0):
        raise ValueError(f"SEESAE_JOBS must be a whole number, at least 1; got {jobs!r}")
    watch = {"initializer": _end_with, "initargs": (os.getpid(),)}
    return parallel_config("loky", n_jobs=int(jobs or -1), inner_max_num_threads=1, **watch)


def _end_with(parent: int) -> None:
    """Or a worker would go on training after its kernel was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _connect(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=CONNECT_SECONDS)
    except ImportError:
        raise ValueError("SEESAE_SCHEDULER needs the dask extra: pip install '.[dask]'") from None
    except OSError:
        raise ValueError(f"no Dask scheduler answers at {address} (SEESAE_SCHEDULER)") from None
