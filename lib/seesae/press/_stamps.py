"""Running a notebook only if its folder is out of date."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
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
        with lock(self.out, self.name):
            if run.is_current():  # another command made it while this one waited
                return
            stamp.unlink(missing_ok=True)
            began, saved, inputs = time.time(), notebook._save_times(), run._inputs()
            with _execute(notebook, self.overrides, self.look) as (results, read):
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
        return [self.notebook.inputs(), sorted(self.overrides.items()), astuple(self.look)]

    def _stamp(self, inputs: list[Any], others: list[str]) -> dict[str, Any]:
        """`others` are the files that the last run read, and that `inputs` does not cover."""
        record = read_record(self.folder)
        files = [file_hash(self.folder / name) for name in [*record, *others]]
        return {"others": others, "digest": _digest([inputs, record, files])}


def _stamps(out: Path) -> Path:
    folder = paths.build_dir() / "stamps" / _digest(str(out.resolve()))[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
