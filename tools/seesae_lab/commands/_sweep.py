"""`seesae sweep`: one notebook, run at each point of a grid of its parameters."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seesae.files import _lock
from seesae_lab import _workers, paths
from seesae_lab._delivery import Delivery, deliver, files_in, read_record
from seesae_lab._plan import Plan
from seesae_lab._style_choice import Look
from seesae_lab.commands._grid import describe, folder_name, points
from seesae_lab.commands._sweep_page import Result, write_summary
from seesae_lab.commands.notebooks import Notebook
from seesae_lab.commands.progress import _run_all, report
from seesae_lab.commands.publish import _check_folder, _deliver_run, _note_environment
from seesae_lab.commands.runner import NotebookError, _execute, _Failed, _require_extra
from seesae_lab.sweep import CONNECT_SECONDS

_AUTHOR = "the sweep"  # not the notebook, so that another notebook's run replaces all of this one's


@dataclass(frozen=True)
class _Run:
    point: Mapping[str, Any]
    name: str
    seconds: float


def run_sweep(
    notebook: Notebook,
    grid: Mapping[str, Sequence[Any]],
    fixed: Mapping[str, Any],
    out: Path,
    look: Look,
    plan: Plan,
) -> list[str]:
    """Fill a folder in `out` for each run, and write the summary. Returns a line per failure."""
    if "output_dir" in (*grid, *fixed):
        raise ValueError("a sweep gives each run its output_dir: choose their place with --out")
    if both := [name for name in grid if name in fixed]:
        raise ValueError(f"{both[0]} is given with both -g and -p")
    runs = [_Run(point, folder_name(point), notebook.seconds) for point in points(grid)]
    for folder in (out, out / "plots", *(out / run.name for run in runs)):
        paths.refuse_paper(folder)
    _check_folder(out)
    _check_machines(notebook)
    inputs = sorted({file for run in runs for file in notebook._files({**fixed, **run.point})})
    inputs += look.files()

    def make(run: _Run) -> None:
        overrides, kept_as = {**fixed, **run.point}, f"{notebook.name}.{run.name}"
        try:
            with _execute(notebook, overrides, look, plan, kept_as) as (results, read):
                _note_environment(notebook, results)
                _deliver_run(results, out / run.name, _AUTHOR, [*inputs, *read])
        except NotebookError as error:
            reason = str(error).removeprefix(f"{notebook.name}:").strip()
            raise _Failed(reason or "it stopped, and gave no reason") from None
        plan.note(finished=run.name)

    def summarise(problems: Mapping[str, str]) -> list[Result]:
        results = [Result(run.point, out / run.name, problems.get(run.name, "")) for run in runs]
        with tempfile.TemporaryDirectory() as scratch:
            write_summary(Path(scratch), notebook, fixed, results, look)
            deliver([Delivery(out, _AUTHOR, files_in(Path(scratch)))], inputs)
        return results

    lock = _lock(f"{out.resolve()} sweep")
    try:
        held = lock.acquire(blocking=False)
    except TimeoutError:
        report(f"Another sweep is writing to {out}, so this one waits for it to end.")
        held = lock.acquire()
    with held:
        if read_record(out):  # a kill must not leave old rows to speak for new runs
            deliver([Delivery(out, _AUTHOR, {})], inputs)
        try:
            failures = _run_all(make, runs, bool(fixed.get("quick")))
        except KeyboardInterrupt:
            unmade = {run.name for run in runs} - set(plan.noted("finished"))
            summarise(dict.fromkeys(unmade, "it had no results when the sweep was interrupted"))
            raise
        return [f"{describe(r.point)}: {r.problem}" for r in summarise(failures) if r.problem]


def _check_machines(notebook: Notebook) -> None:
    """What would fail every run alike."""
    _require_extra(notebook)
    _workers.n_jobs()
    if address := os.environ.get("SEESAE_SCHEDULER"):
        _workers.connect(address, CONNECT_SECONDS).close()
