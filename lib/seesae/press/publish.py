"""Putting a notebook's results where they were asked for, and skipping what is up to date."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seesae.press._stamps import Run, lock
from seesae.press.notebooks import Notebook, all_notebooks
from seesae.press.paper import _Paper
from seesae.press.progress import _run_all, report
from seesae.press.provenance import FILE
from seesae.press.runner import _execute
from seesae.support import paths
from seesae.support._look import USUAL, Look
from seesae.support._record import Delivery, deliver, files_in, read_record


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
    A fault of the paper's source is raised last, once all results are in place.
    """
    if quick:
        paths.refuse_paper(out)
    _check_folder(out)
    out.mkdir(parents=True, exist_ok=True)

    def run(notebook: Notebook) -> Run:
        return Run(notebook, {"quick": True} if quick else {}, out, notebook.name)

    def update(notebook: Notebook) -> None:
        def publish(results: Path, read: list[Path]) -> None:
            with lock(out, "paper"):  # so that no paper is composed from half a folder
                deliver([Delivery(out / notebook.name, notebook.name, files_in(results))], read)

        run(notebook).update(publish)

    def records() -> list[Any]:
        return [read_record(out / notebook.name) for notebook in notebooks]

    def compose() -> None:
        # `seesae verify` compares its rerun folder by folder. A changed verdict is then a
        # difference to report, and must not stop it as a fault of the paper.
        if out.resolve() != paths.build_dir() / "verify":
            _publish(out, [file for notebook in notebooks for file in notebook._files({})])

    stale = [notebook for notebook in notebooks if not run(notebook).is_current()]
    report(f"{len(notebooks) - len(stale)} of {len(notebooks)} notebooks are up to date")
    before = records()
    try:
        skipped = _run_all(update, stale, quick)
    except BaseException:  # an interrupt too: the paper is to agree with what did finish
        try:
            if records() != before:
                compose()
        except (ValueError, OSError) as error:
            report(str(error))
        raise
    compose()
    return dict(sorted(skipped.items()))


def _make_paper(out: Path) -> None:
    """Compose the paper again from the notebooks' folders in `out`, and run nothing."""
    if not any((out / name / FILE).is_file() for name in all_notebooks()):
        raise ValueError(f"{out} holds no notebook's results: make them with `seesae figures`")
    _publish(out, [])


def _publish(out: Path, inputs: Sequence[Path]) -> None:
    """A source with faults still gives a marked draft, so that no stale verdict stays in `out`."""
    with lock(out, "paper"), tempfile.TemporaryDirectory() as folder:
        paper = _Paper({name: out / name for name in all_notebooks()})
        paper.write(Path(folder))
        deliver([Delivery(out, "the paper", files_in(Path(folder)))], inputs)
    if paper.faults:
        kept = "the results are kept, but these faults leave the paper a draft:"
        raise ValueError("\n".join([kept, *paper.faults]))


def _check_folder(out: Path) -> None:
    nearest = next(path for path in (out.resolve(), *out.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write to {out}: {nearest} is a file, not a folder")
