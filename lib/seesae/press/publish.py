"""Putting a notebook's results where they were asked for, and skipping what is up to date."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from seesae.press.notebooks import Notebook, all_notebooks
from seesae.press.paper import compose_paper
from seesae.press.progress import _run_all, report
from seesae.press.provenance import write_environment
from seesae.press.runner import _execute
from seesae.support import paths
from seesae.support._record import Delivery, deliver, file_hash, files_in, read_record
from seesae.support.files import write_table, write_text


def run_notebook(notebook: Notebook, overrides: Mapping[str, Any], out: Path) -> None:
    """A trial run. Its files join whatever `out` holds, and only once it has succeeded."""
    paths.refuse_paper(out)
    _check_folder(out)
    with _execute(notebook, overrides) as (results, read):
        deliver([Delivery(out, notebook.name, files_in(results))], read)


def make_figures(notebooks: Sequence[Notebook], out: Path, quick: bool = False) -> dict[str, str]:
    """Bring each notebook's folder in `out` up to date, and the paper with them.

    One that lacks its extra or its model keeps its folder as it is. Returns a line for each.
    """
    if quick:
        paths.refuse_paper(out)
    _check_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    stamps = paths.build_dir() / "stamps" / _digest(str(out.resolve()))[:16]
    stamps.mkdir(parents=True, exist_ok=True)

    def stamp(notebook: Notebook, inputs: list[str], others: list[str]) -> dict[str, Any]:
        """`others` are the files that the last run read, and that `inputs` does not cover."""
        folder = out / notebook.name
        record = read_record(folder)
        files = [file_hash(folder / name) for name in [*record, *others]]
        return {"others": others, "digest": _digest([inputs, quick, record, files])}

    def is_current(notebook: Notebook) -> bool:
        try:
            found = json.loads((stamps / notebook.name).read_bytes())
            return found == stamp(notebook, notebook.inputs(), found["others"])
        except (OSError, ValueError, KeyError, TypeError):  # there is none, or it is damaged
            return False

    def update(notebook: Notebook) -> None:
        notebook = Notebook(notebook.path)  # as it is now, and not when the command began
        with FileLock(stamps / f"{notebook.name}.lock"):
            if is_current(notebook):  # another run made it while this one waited
                return
            (stamps / notebook.name).unlink(missing_ok=True)
            began, saved, inputs = time.time(), notebook._save_times(), notebook.inputs()
            with _execute(notebook, {"quick": True} if quick else {}) as (results, read):
                write_environment(results, notebook._packages)
                with FileLock(stamps / "paper.lock"):
                    _publish(out, {notebook.name: results}, read)
            known = {path.resolve() for path in (*saved, notebook.path)}
            others = sorted({str(path) for path in read if path.resolve() not in known})
            touched = any(os.path.exists(f) and os.path.getmtime(f) > began for f in others)
            after = Notebook(notebook.path)
            if touched or (after._save_times(), after.inputs()) != (saved, inputs):
                report(f"{notebook.name} or its code was saved while it ran: run it again")
            else:
                write_text(stamps / notebook.name, json.dumps(stamp(notebook, inputs, others)))

    stale = [notebook for notebook in notebooks if not is_current(notebook)]
    report(f"{len(notebooks) - len(stale)} of {len(notebooks)} notebooks are up to date")
    skipped = _run_all(update, stale, quick)
    with FileLock(stamps / "paper.lock"):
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


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
