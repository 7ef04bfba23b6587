"""`seesae sweep`: one notebook, run at each point of a grid of its parameters."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seesae._messages import say
from seesae.files import user_lock
from seesae_lab import paths
from seesae_lab.commands.notebooks import Notebook
from seesae_lab.commands.progress import run_all
from seesae_lab.commands.publish import deliver_run
from seesae_lab.commands.runner import LeftOut, NotebookError, execute
from seesae_lab.commands.sweep_page import write_summary
from seesae_lab.commands.sweep_values import describe, folder_name, points
from seesae_lab.outputs.delivery import deliver, files_in, read_record
from seesae_lab.records import workers
from seesae_lab.records.plans import Plan

_AUTHOR = "the sweep"  # not the notebook, so that another notebook's run replaces all of this one's


def run_sweep(
    notebook: Notebook,
    grid: Mapping[str, Sequence[Any]],
    fixed: Mapping[str, Any],
    out: Path,
    plan: Plan,
) -> list[str]:
    """Fill a folder in `out` for each run, and write the summary. Returns a line per failure."""
    if "output_dir" in (*grid, *fixed):
        raise ValueError("a sweep gives each run its output_dir: choose their place with --out")
    if both := [name for name in grid if name in fixed]:
        raise ValueError(f"{both[0]} is given with both -g and -p")
    runs = {folder_name(point): point for point in points(grid)}
    for name in ("", "plots", *runs):
        paths.check_output(out / name)
    if address := os.environ.get("SEESAE_SCHEDULER"):  # it would fail every run alike
        workers.connect(address).close()
    inputs = notebook.files({**fixed, **grid})

    def make(name: str) -> None:
        kept_as = f"{notebook.name}.{name}"
        try:
            with execute(notebook, {**fixed, **runs[name]}, plan, kept_as) as (results, read):
                deliver_run(results, out / name, _AUTHOR, [*inputs, *read])
        except NotebookError as error:
            reason = str(error).removeprefix(f"{notebook.name}:").strip()
            raise LeftOut(reason or "it stopped, and gave no reason") from None
        plan.note(finished=name)

    def summarise(failures: Mapping[str, str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            write_summary(Path(scratch), notebook.name, fixed, out, runs, failures, plan)
            deliver(out, _AUTHOR, files_in(Path(scratch)), inputs)

    lock = user_lock(f"{out.resolve()} sweep")
    try:
        held = lock.acquire(blocking=False)
    except TimeoutError:
        say(f"Another sweep is writing to {out}, so this one waits for it to end.")
        held = lock.acquire()
    with held:
        if read_record(out):  # a kill must not leave old rows to speak for new runs
            deliver(out, _AUTHOR, {}, inputs)
        seconds = dict.fromkeys(runs, notebook.seconds)
        try:
            failures = run_all(make, seconds, bool(fixed.get("quick")))
        except KeyboardInterrupt:
            summarise(dict.fromkeys(runs.keys() - plan.noted("finished"), "it was interrupted"))
            raise
        summarise(failures)
    return [f"{describe(runs[name])}: {failures[name]}" for name in runs if name in failures]
