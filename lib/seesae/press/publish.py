"""Putting a notebook's results where they were asked for, and skipping what is up to date."""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from seesae.press.notebooks import Notebook, all_notebooks
from seesae.press.paper import compose_paper
from seesae.press.progress import _run_all, report
from seesae.press.provenance import write_environment
from seesae.press.runner import execute
from seesae.support import paths
from seesae.support._record import Delivery, deliver, file_hash, files_in, read_record
from seesae.support.files import write_table, write_text


def run_notebook(notebook: Notebook, overrides: Mapping[str, Any], out: Path) -> None:
    """A trial run. Its files join whatever `out` holds, and only once it has succeeded."""
    paths.refuse_paper(out)
    _check_folder(out)
    with execute(notebook, overrides) as results:
        deliver([Delivery(out, notebook.name, files_in(results))], notebook._files(overrides))


def make_figures(notebooks: Sequence[Notebook], out: Path, quick: bool = False) -> None:
    """Bring each notebook's folder in `out` up to date, and the paper with them."""
    if quick:
        paths.refuse_paper(out)
    _check_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    stamps = paths.build_dir() / "stamps" / _digest(str(out.resolve()))[:16]
    stamps.mkdir(parents=True, exist_ok=True)

    def stamp(notebook: Notebook, inputs: list[str]) -> bytes:
        folder = out / notebook.name
        record = read_record(folder)
        outputs = {name: file_hash(folder / name) for name in record}
        return _digest([inputs, quick, record, outputs]).encode()

    def is_current(notebook: Notebook) -> bool:
        path = stamps / notebook.name
        return path.is_file() and path.read_bytes() == stamp(notebook, notebook.inputs())

    def update(notebook: Notebook) -> None:
        notebook = Notebook(notebook.path)  # as it is now, and not when the command began
        with FileLock(stamps / f"{notebook.name}.lock"):
            if is_current(notebook):  # another run made it while this one waited
                return
            (stamps / notebook.name).unlink(missing_ok=True)
            saved, inputs = notebook._save_times(), notebook.inputs()
            with execute(notebook, {"quick": True} if quick else {}) as results:
                write_environment(results)
                with FileLock(stamps / "paper.lock"):
                    _publish(out, {notebook.name: results}, notebook._files({}))
            after = Notebook(notebook.path)
            if (after._save_times(), after.inputs()) == (saved, inputs):
                write_text(stamps / notebook.name, stamp(notebook, inputs).decode())
            else:
                report(f"{notebook.name} or its code was saved while it ran: run it again")

    stale = [notebook for notebook in notebooks if not is_current(notebook)]
    report(f"{len(notebooks) - len(stale)} of {len(notebooks)} notebooks are up to date")
    _run_all(update, stale, quick)
    with FileLock(stamps / "paper.lock"):
        _publish(out, {}, [file for notebook in notebooks for file in notebook._files({})])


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


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
