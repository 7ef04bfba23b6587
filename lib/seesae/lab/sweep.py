"""Running a function over conditions and seeds, in parallel."""

import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

import pandas as pd
from joblib import parallel_config
from threadpoolctl import threadpool_limits

from seesae.lab import _workers
from seesae.support._live import editable_modules, module_hash, patches_reached
from seesae.support._messages import held_messages, mention_edits, progress, say_once

CONNECT_SECONDS = 5
_MAX_RUNS = 10_000_000
_ONE_AT_A_TIME = threading.RLock()  # the threads of a Dask worker would share torch's generator

_matching: set[tuple[str, str]] = set()  # in a worker: the modules that it has compared


def sweep(function: Callable[..., Any], conditions: Mapping[str, Iterable[Any]]) -> pd.DataFrame:
    """Call `function` with every combination of the conditions, as keyword arguments.

    It returns one row (a dict) or several (a list of dicts, or a DataFrame). The result has those
    rows in the order of the conditions, with a column for each condition in front. Each call
    runs on one thread, so the result does not depend on how many workers there are, or where.
    """
    return _sweep(function, conditions, parallel=True)


@cache
def use_one_thread() -> None:
    """Sums split over threads round differently, and workers would fight for the cores."""
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def local_workers() -> parallel_config:
    """A process for each core, or `SEESAE_JOBS` of them. They end when this one does."""
    return _workers.processes(_workers.n_jobs())


@dataclass
class _Reply:
    rows: list[dict[str, Any]] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    other_code: str | None = None
    """A module that differs between the worker and the user's process. The rows are then void."""


@dataclass(frozen=True)
class _Errand:
    """A call for a worker, which imports modules afresh and so may lack the user's changes."""

    function: Callable[..., Any]
    modules: dict[str, str]

    def __call__(self, condition: dict[str, Any]) -> _Reply:
        with _ONE_AT_A_TIME, held_messages() as messages:
            if other := self._other_code():
                return _Reply(other_code=other)
            with warnings.catch_warnings(record=True) as caught:
                rows = _call(self.function, condition)
            messages += [f"{warning.category.__name__}: {warning.message}" for warning in caught]
            return _Reply(rows, messages, self._other_code())  # the call may have imported more

    def _other_code(self) -> str | None:
        for name, expected in self.modules.items():
            if name in sys.modules and (name, expected) not in _matching:
                if _hash(name) != expected:
                    return name
                _matching.add((name, expected))
        return None


def _sweep(
    function: Callable[..., Any], conditions: Mapping[str, Iterable[Any]], parallel: bool
) -> pd.DataFrame:
    levels = {name: list(values) for name, values in conditions.items()}
    for name, values in levels.items():
        if len(set(map(repr, values))) < len(values):  # its seeds would count twice
            raise ValueError(f"{name} repeats a value: {values}")
    if (n_runs := math.prod(map(len, levels.values()))) > _MAX_RUNS:
        sizes = " × ".join(f"{len(values):,} of {name}" for name, values in levels.items())
        raise ValueError(f"{sizes} are {n_runs:,} runs, and the limit is {_MAX_RUNS:,}")
    grid = [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]
    mention_edits()
    label = getattr(function, "__name__", "runs").replace("<lambda>", "runs")
    results = _results(function, grid, parallel)
    # With a delay the bar waits for a first result, so a bad parameter gives only its error.
    bar = progress(results, label, len(grid), mininterval=1, smoothing=0, delay=0.01)
    return pd.DataFrame([row for rows in bar for row in rows])


def _results(
    function: Callable[..., Any], grid: list[dict[str, Any]], parallel: bool
) -> Iterator[list[dict[str, Any]]]:
    address, done = os.environ.get("SEESAE_SCHEDULER"), 0
    has_workers = address or (parallel and _workers.n_jobs() > 1)
    if has_workers and (patches := patches_reached(function, grid[:1])):
        say_once(f"The workers would lack your {patches[0]}. So sweeps run here, one at a time.")
    elif has_workers:
        shared = set(editable_modules()) - {__name__, _workers.__name__}  # those two only dispatch
        hashes = {name: _hash(name) for name in [*sorted(shared), "torch"] if name in sys.modules}
        errand = _Errand(function, hashes)
        replies: Any
        if address:
            replies = _workers.on_cluster(errand, grid, address, CONNECT_SECONDS)
        else:
            replies = _workers.in_processes(errand, grid, _generation(errand.modules))
        for reply in replies:
            if reply.other_code:
                say_once(
                    f"The workers have other code for {reply.other_code} than this process, where "
                    "it was changed or is out of date. So sweeps run here, one call at a time."
                )
                with warnings.catch_warnings(action="ignore"), closing(replies):
                    break  # joblib warns of the calls that this cancels
            for message in reply.messages:
                say_once(message)
            done += 1
            yield reply.rows
    for condition in grid[done:]:
        yield _call(function, condition)


def _hash(module: str) -> str:
    if module == "torch":
        return str(sys.modules[module].get_default_dtype())
    return module_hash(module)


_generations: list[dict[str, str]] = [{}]


def _generation(modules: dict[str, str]) -> int:
    """Goes up when a module has changed, as by a reload, so that new workers are started."""
    if any(modules.get(name, old) != old for name, old in _generations[-1].items()):
        _generations.append({})
    _generations[-1].update(modules)
    return len(_generations)


def _call(function: Callable[..., Any], condition: dict[str, Any]) -> list[dict[str, Any]]:
    use_one_thread()
    with _ONE_AT_A_TIME:
        result = function(**condition)
    if isinstance(result, pd.DataFrame):
        result = result.to_dict("records")
    return [condition | row for row in ([result] if isinstance(result, dict) else result)]
