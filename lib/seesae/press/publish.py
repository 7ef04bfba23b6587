"""Putting a notebook's results where they were asked for, and skipping what is up to date."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seesae.press._stamps import Run, lock
from seesae.press.notebooks import Notebook, all_notebooks
from seesae.press.paper import compose_paper
from seesae.press.progress import _run_all, report
from seesae.press.runner import _execute
from seesae.support import paths
from seesae.support._look import USUAL, Look
from seesae.support._record import Delivery, deliver, files_in
from seesae.support.files import write_table, write_text


def run_notebook(
    notebook: Notebook, overrides: Mapping[str, Any], out: Path, look: Look = USUAL
) -> None:
    """A trial run. Its files join whatever `out` holds, and only once it has succeeded."""
    paths.refuse_paper(out)
    _check_folder(out)
    with _execute(notebook, overrides, look) as (results, read):
        deliver([Delivery(out, notebook.name, files_in(results))], read)


def make_figures(notebooks: Sequence[Notebook], out: Path, quick: bool = False) -> dict[str, str]:
    """Bring each notebook's folder in `out` up to date, and the paper with them.

    One that lacks its extra or its model keeps its folder as it is. Returns a line for each.
    """
    if quick:
        paths.refuse_paper(out)
    _check_folder(out)
    out.mkdir(parents=True, exist_ok=True)

    def run(notebook: Notebook) -> Run:
        return Run(notebook, {"quick": True} if quick else {}, out, notebook.name)

    def update(notebook: Notebook) -> None:
        def publish(results: Path, read: list[Path]) -> None:
            with lock(out, "paper"):
                _publish(out, {notebook.name: results}, read)

        run(notebook).update(publish)

    stale = [notebook for notebook in notebooks if not run(notebook).is_current()]
    report(f"{len(notebooks) - len(stale)} of {len(notebooks)} notebooks are up to date")
    skipped = _run_all(update, stale, quick)
    with lock(out, "paper"):
        _publish(out, {}, [file for notebook in notebooks for file in notebook._files({})])
    return dict(sorted(skipped.items()))


def _publish(out: Path, results: Mapping[str, Path], inputs: Sequence[Path]) -> None:
    """Put these notebooks' results in `out`, with a paper that agrees with them."""
    page, claims = compose_paper({name: out / name for name in all_notebooks()} | dict(results))
    deliveries = [Delivery(out / name, name, files_in(folder)) for name, folder in results.items()]
    with tempfile.TemporaryDirectory() as paper:
        write_text(Path(paper, "README.md"), page)
        write_table(Path(paper, "claims.csv"), claims)
        deliver([*deliveries, Delivery(out, "the paper", files_in(Path(paper)))], inputs)


def _check_folder(out: Path) -> None:
    nearest = next(path for path in (out.resolve(), *out.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write to {out}: {nearest} is a file, not a folder")
