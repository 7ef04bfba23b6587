"""Running a notebook only if its folder is out of date."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from seesae.press.notebooks import Notebook
from seesae.press.progress import report
from seesae.press.provenance import write_environment
from seesae.press.runner import _execute
from seesae.support import paths
from seesae.support._look import PAPER, Look
from seesae.support._record import file_hash, read_record
from seesae.support.files import write_text

_MOST_FILES = 100_000  # of a folder that a parameter names; it may be a whole disk


def lock(out: Path, name: str) -> FileLock:
    """Commands that write to `out` at the same time take turns at `name`."""
    return FileLock(_stamps(out) / f"{name}.lock")


@dataclass(frozen=True)
class Run:
    """A notebook with its parameters, whose results belong in the folder `name` of `out`."""

    notebook: Notebook
    overrides: Mapping[str, Any]
    out: Path
    name: str
    look: Look = PAPER

    @property
    def folder(self) -> Path:
        return self.out / self.name

    @property
    def seconds(self) -> float:
        return self.notebook.seconds

    def is_current(self) -> bool:
        try:
            found = json.loads((_stamps(self.out) / self.name).read_bytes())
            return found == self._stamp(self._inputs(), found["others"])
        except (OSError, ValueError, KeyError, TypeError):  # there is none, or it is damaged
            return False

    def update(self, publish: Callable[[Path, list[Path]], None]) -> None:
        """`publish` gets the results and the files that were read, and is to fill the folder."""
        run, stamp = self._as_it_is_now(), _stamps(self.out) / self.name
        notebook = run.notebook
        kept_as = "" if self.name == notebook.name else f"{notebook.name}.{self.name}"
        with lock(self.out, self.name):
            if run.is_current():  # another command made it while this one waited
                return
            stamp.unlink(missing_ok=True)
            began, saved, inputs = time.time(), notebook._save_times(), run._inputs()
            with _execute(notebook, self.overrides, self.look, kept_as) as (results, read):
                write_environment(results, notebook._packages)
                publish(results, read)
            known = {path.resolve() for path in (*saved, notebook.path)}
            others = sorted({str(path) for path in read if path.resolve() not in known})
            touched = any(os.path.exists(f) and os.path.getmtime(f) > began for f in others)
            after = self._as_it_is_now()
            if touched or (after.notebook._save_times(), after._inputs()) != (saved, inputs):
                report(f"{notebook.name} or its code was saved while it ran: run it again")
            else:
                write_text(stamp, json.dumps(run._stamp(inputs, others)))

    def _as_it_is_now(self) -> "Run":
        """And not as it was when the command began."""
        return replace(self, notebook=Notebook(self.notebook.path))

    def _inputs(self) -> list[Any]:
        """With the files that the parameters name, which depend on the working folder."""
        named = [str(path) for path in self.notebook._files(self.overrides)]
        values = (self.notebook._defaults() | dict(self.overrides)).values()
        listed = [file for data in _folders_named_by(values) for file in _listing(data, self.out)]
        asked = [sorted(self.overrides.items()), astuple(self.look)]
        return [self.notebook.inputs(), named, listed, asked]

    def _stamp(self, inputs: list[Any], others: list[str]) -> dict[str, Any]:
        """`others` are the files that the last run read, and that `inputs` does not cover."""
        record = read_record(self.folder)
        files = [file_hash(self.folder / name) for name in [*record, *others]]
        return {"others": others, "digest": _digest([inputs, record, files])}


def _folders_named_by(values: Iterable[Any]) -> list[Path]:
    """Such as a model's. A lone slash is a separator."""
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    texts = [os.path.expanduser(item) for item in items if isinstance(item, str)]
    return [Path(text).resolve() for text in texts if text.strip("/\\") and os.path.isdir(text)]


def _listing(folder: Path, out: Path) -> list[tuple[str, int, int]]:
    """The size and the time of each visible file, but for seesae's own outputs within it."""
    found, out = [], out.resolve()
    ours = {paths.build_dir(), *(out / name for name in read_record(out))}
    if out != folder:
        ours.add(out)
    for place, folders, files in os.walk(folder):
        folders[:] = [name for name in sorted(folders) if _is_data(Path(place, name), ours)]
        for path in (Path(place, name) for name in sorted(files)):
            if _is_data(path, ours) and path.exists():
                found.append((str(path), path.stat().st_size, path.stat().st_mtime_ns))
        if len(found) > _MOST_FILES:
            break
    return found


def _is_data(path: Path, ours: set[Path]) -> bool:
    return not (path.name.startswith((".", "__pycache__")) or path in ours or read_record(path))


def _stamps(out: Path) -> Path:
    folder = paths.build_dir() / "stamps" / _digest(str(out.resolve()))[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
