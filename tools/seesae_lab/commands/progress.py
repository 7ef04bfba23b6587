"""Working through several notebooks, and saying how long is left."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from joblib import Parallel, delayed

from seesae_lab._workers import n_jobs, processes
from seesae_lab.commands.runner import NotebookError, _Failed, _Unavailable

_LANES = 2  # at full size: while one notebook draws or starts up, the other keeps the cores busy


class _Job(Protocol):
    """A notebook, or one run of it."""

    @property
    def name(self) -> str: ...

    @property
    def seconds(self) -> float: ...


_J = TypeVar("_J", bound=_Job)
_Outcome = tuple[_Job, float, NotebookError | None]  # with the time that it took


def in_turn(run: Callable[[_J], None], notebooks: Sequence[_J]) -> dict[str, str]:
    """One at a time, each with all the workers. Returns why, for each that cannot run here."""
    clock = _Clock(notebooks)
    for notebook in notebooks:
        clock.finished(*_timed(run, notebook))
    return clock.skipped


def side_by_side(
    run: Callable[[_J], None], notebooks: Sequence[_J], lanes: int | None = None
) -> dict[str, str]:
    """Several at a time, the longest first, sharing the workers. By default, one on each core."""
    jobs, parent = n_jobs(), os.getpid()
    lanes = min(lanes or jobs, jobs, len(notebooks))
    if lanes < 2:
        return in_turn(run, notebooks)

    def in_lane(notebook: _J) -> _Outcome:
        if os.getpid() != parent:
            os.environ["SEESAE_JOBS"] = str(math.ceil(jobs / lanes))
        return _timed(run, notebook)

    clock = _Clock(notebooks)
    longest_first = sorted(notebooks, key=lambda notebook: -notebook.seconds)
    with processes(lanes):
        parallel = Parallel(return_as="generator_unordered", batch_size=1)
        for outcome in parallel(map(delayed(in_lane), longest_first)):
            clock.finished(*outcome)
    return clock.skipped


def report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _run_all(run: Callable[[_J], None], notebooks: Sequence[_J], quick: bool) -> dict[str, str]:
    """At quick size, a sweep takes less time than starting workers for it."""
    return side_by_side(run, notebooks, None if quick else _LANES)


def _timed(run: Callable[[_J], None], notebook: _J) -> _Outcome:
    """With the reason, if it cannot run here, or failed and the others are to go on."""
    report(f"{notebook.name}: running")
    start = time.monotonic()
    try:
        run(notebook)
    except (_Unavailable, _Failed) as error:
        return notebook, time.monotonic() - start, error
    return notebook, time.monotonic() - start, None


class _Clock:
    """The time left is the notebooks' usual time, scaled by the pace so far."""

    def __init__(self, notebooks: Sequence[_Job]) -> None:
        self.total, self.count = sum(notebook.seconds for notebook in notebooks), len(notebooks)
        self.start, self.done = time.monotonic(), list[float]()
        self.skipped: dict[str, str] = {}

    def finished(self, notebook: _Job, seconds: float, why_not: NotebookError | None) -> None:
        if why_not:
            self.skipped[notebook.name] = str(why_not)
            self.total -= notebook.seconds
        self.done.append(0 if why_not else notebook.seconds)
        outcome = "skipped" if why_not else f"done in {seconds:.0f} s"
        if isinstance(why_not, _Failed):
            outcome = f"failed: {why_not}"
        line = f"[{len(self.done)}/{self.count}] {notebook.name}: {outcome}"
        if len(self.done) < self.count and not why_not:
            pace = (time.monotonic() - self.start) / max(sum(self.done), 1)
            line += f"; about {math.ceil(pace * (self.total - sum(self.done)) / 60)} min left"
        report(line)
