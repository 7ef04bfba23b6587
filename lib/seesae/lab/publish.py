"""Putting a notebook's results where they were asked for, and skipping what is up to date."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from seesae.lab import paths
from seesae.lab.files import atomically, write_table, write_text
from seesae.lab.fingerprint import folder_fingerprint
from seesae.lab.notebooks import Notebook, all_notebooks
from seesae.lab.paper import compose_paper
from seesae.lab.progress import in_turn, report, side_by_side
from seesae.lab.provenance import write_environment
from seesae.lab.runner import execute


def run_notebook(notebook: Notebook, overrides: Mapping[str, Any], out: Path) -> None:
    """A trial run. Its files join whatever `out` holds, and only once it has succeeded."""
    paths.refuse_paper(out)
    _check_folder(out)
    with execute(notebook, overrides) as results:
        for file in results.iterdir():
            with atomically(out / file.name) as partial:
                shutil.move(file, partial)


def make_figures(notebooks: Sequence[Notebook], out: Path, quick: bool = False) -> None:
    """Bring each notebook's folder in `out` up to date, and the paper with them."""
    if quick:
        paths.refuse_paper(out)
    _check_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    stamps = paths.build_dir() / "stamps" / _digest(str(out.resolve()))[:16]
    stamps.mkdir(parents=True, exist_ok=True)

    def stamp(notebook: Notebook) -> str:
        return _digest([notebook.inputs(), quick, folder_fingerprint(out / notebook.name)])

    def is_current(notebook: Notebook) -> bool:
        path = stamps / notebook.name
        return path.exists() and path.read_text() == stamp(notebook)

    def update(notebook: Notebook) -> None:
        with FileLock(stamps / f"{notebook.name}.lock"):
            if is_current(notebook):  # another run made it while this one waited
                return
            with execute(notebook, {"quick": True} if quick else {}) as results:
                write_environment(results)
                with FileLock(stamps / "paper.lock"):
                    _publish(out, {notebook.name: results})
            write_text(stamps / notebook.name, stamp(notebook))

    stale = [notebook for notebook in notebooks if not is_current(notebook)]
    report(f"{len(notebooks) - len(stale)} of {len(notebooks)} notebooks are up to date")
    (side_by_side if quick else in_turn)(update, stale)
    with FileLock(stamps / "paper.lock"):
        _publish(out, {})


def _publish(out: Path, results: Mapping[str, Path]) -> None:
    """Put these notebooks' results in `out`, with a paper that agrees with them.

    Everything is first written to a hidden folder there, and then only renamed, so a full disk or
    an interrupt cannot leave a result half written, or part old and part new.
    """
    staging = out / ".staging"
    shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
    try:
        staging.mkdir()
        folders = {name: out / name for name in all_notebooks()}
        for name, folder in results.items():
            folders[name] = staging / name
            folders[name].mkdir()
            for file in folder.iterdir():
                shutil.move(file, folders[name] / file.name)
        page, claims = compose_paper(folders)
        write_text(staging / "README.md", page)
        write_table(staging / "claims.csv", claims)
        for name in [*results, "claims.csv", "README.md"]:
            if (out / name).is_dir():
                (out / name).rename(staging / f"{name}.old")
            (staging / name).replace(out / name)
    finally:
        for old in staging.glob("*.old"):
            if not (out / old.stem).exists():
                old.rename(out / old.stem)
        shutil.rmtree(staging, ignore_errors=True)


def _check_folder(out: Path) -> None:
    nearest = next(path for path in (out.resolve(), *out.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write to {out}: {nearest} is a file, not a folder")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
