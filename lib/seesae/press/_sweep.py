"""`seesae sweep`: one notebook, run at each point of a grid of its parameters."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from seesae.lab import _workers
from seesae.lab.sweep import CONNECT_SECONDS
from seesae.press._grid import describe, folder_name, points
from seesae.press._stamps import Run, lock
from seesae.press._sweep_page import Result, write_summary
from seesae.press.notebooks import Notebook
from seesae.press.progress import _run_all, report
from seesae.press.publish import _check_folder
from seesae.press.runner import NotebookError, _Failed, _require_extra
from seesae.support import paths
from seesae.support._look import Look
from seesae.support._record import Delivery, deliver, files_in, read_record

_AUTHOR = "the sweep"  # not the notebook, so that another notebook's run replaces all of this one's


def run_sweep(
    notebook: Notebook,
    grid: Mapping[str, Sequence[Any]],
    fixed: Mapping[str, Any],
    out: Path,
    look: Look,
) -> list[str]:
    """Bring each run's folder in `out` up to date, and the summary. Returns a line per failure."""
    if "output_dir" in (*grid, *fixed):
        raise ValueError("a sweep gives each run its output_dir: choose their place with --out")
    if both := [name for name in grid if name in fixed]:
        raise ValueError(f"{both[0]} is given with both -g and -p")
    runs = [Run(notebook, {**fixed, **p}, out, folder_name(p), look) for p in points(grid)]
    for folder in (out, out / "plots", *(run.folder for run in runs)):
        paths.refuse_paper(folder)
    _check_folder(out)
    stale = [run for run in runs if not run.is_current()]
    if stale:
        _check_machines(notebook)
    report(f"{len(runs) - len(stale)} of {len(runs)} runs are up to date")
    inputs = sorted({file for run in runs for file in notebook._files(run.overrides)})
    inputs += look.files()

    def summarise(problems: Mapping[str, str]) -> list[Result]:
        results = [
            Result(point, run.folder, problems.get(run.name, ""))
            for point, run in zip(points(grid), runs, strict=True)
        ]
        with lock(out, "summary"), tempfile.TemporaryDirectory() as scratch:
            write_summary(Path(scratch), notebook, fixed, results, look)
            deliver([Delivery(out, _AUTHOR, files_in(Path(scratch)))], inputs)
        return results

    if stale and read_record(out):  # a kill must not leave old rows to speak for new runs
        deliver([Delivery(out, _AUTHOR, {})], inputs)
    try:
        failures = _run_all(partial(_update, inputs=inputs), stale, bool(fixed.get("quick")))
    except KeyboardInterrupt:
        unmade = [run.name for run in stale if not run.is_current()]
        summarise(dict.fromkeys(unmade, "it had no results when the sweep was interrupted"))
        raise
    return [f"{describe(r.point)}: {r.problem}" for r in summarise(failures) if r.problem]


def _check_machines(notebook: Notebook) -> None:
    """What would fail every run alike."""
    _require_extra(notebook)
    _workers.n_jobs()
    if address := os.environ.get("SEESAE_SCHEDULER"):
        _workers.connect(address, CONNECT_SECONDS).close()


def _update(run: Run, inputs: Sequence[Path]) -> None:
    def publish(results: Path, read: list[Path]) -> None:
        deliver([Delivery(run.folder, _AUTHOR, files_in(results))], [*inputs, *read])

    try:
        run.update(publish)
    except NotebookError as error:
        reason = str(error).removeprefix(f"{run.notebook.name}:").strip()
        raise _Failed(reason or "it stopped, and gave no reason") from None
