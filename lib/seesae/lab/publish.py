"""Putting a notebook's results where they were asked for, and skipping what is up to date."""

import hashlib
import json
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from seesae.lab import paths
from seesae.lab.files import atomically, write_text
from seesae.lab.fingerprint import folder_fingerprint
from seesae.lab.notebooks import Notebook
from seesae.lab.paper import write_paper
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
    for position, notebook in enumerate(notebooks, start=1):
        label, folder = f"[{position}/{len(notebooks)}] {notebook.name}", out / notebook.name
        stamp, inputs = stamps / notebook.name, _digest([notebook.inputs(), quick])
        with FileLock(stamp.with_suffix(".lock")):  # a second run waits, then finds it current
            if stamp.exists() and stamp.read_text() == _digest(
                [inputs, folder_fingerprint(folder)]
            ):
                _report(f"{label}: up to date")
                continue
            _report(label)
            start = time.monotonic()
            with (
                execute(notebook, {"quick": True} if quick else {}) as results,
                FileLock(stamps / "paper.lock"),
            ):
                _replace_folder(results, folder)
                write_paper(out)
            write_text(stamp, _digest([inputs, folder_fingerprint(folder)]))
            _report(f"{label}: done in {time.monotonic() - start:.0f} s")
    with FileLock(stamps / "paper.lock"):
        write_paper(out)


def _replace_folder(source: Path, target: Path) -> None:
    """By renaming, so that `target` is never part old and part new."""
    new, old = (target.with_name(f".{target.name}.{age}") for age in ("new", "old"))
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        shutil.move(source, new)
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _check_folder(out: Path) -> None:
    nearest = next(path for path in (out.resolve(), *out.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"cannot write to {out}: {nearest} is a file, not a folder")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
