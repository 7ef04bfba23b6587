"""A notebook's sweep: replay the runs that are on record, and train and record the rest."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from seesae._messages import say, say_once
from seesae.files import _file_hash
from seesae_lab import _plan, _records, _spot_check, paths, provenance
from seesae_lab._delivery import RECORD
from seesae_lab._packages import users_patches
from seesae_lab._portable import default_precision
from seesae_lab._records import Run
from seesae_lab._running_parameters import is_plain, plain
from seesae_lab._watch import commit_of, state_of, watched_run, what_is_unseen
from seesae_lab.fingerprint import _fingerprint, _Named
from seesae_lab.sweep import _arguments, _labels, _name_of, _run, _table

_MOST_FILES = 100_000  # of a folder that a parameter names; it may be a whole disk


class NotRecorded(ValueError):
    """A command allowed no training, and a run is not on record. It knows this by its name."""


@dataclass(frozen=True)
class Swept:
    table: pd.DataFrame
    environments: list[dict[str, str]]
    """In which each run was made."""
    account: str
    """What was replayed and trained, for the page."""


class Sweep:
    def __init__(self, notebook: str, function: Callable[..., Any], files: Iterable[Path]) -> None:
        self.function, self.plan = function, _plan.current()
        self.notebook, self.name = (re.sub(r"\W", "_", n) for n in (notebook, _name_of(function)))
        self.inputs: dict[str, Any] = {}  # the files and folders that its runs may read
        data = [_Named(f"the file {path.name}", self._admit(path)) for path in dict.fromkeys(files)]
        precision = _Named("torch's default dtype", default_precision())
        self.key = _fingerprint(function, data, users_patches(), precision)
        self.folder = f"{self.name}-{self.key.digest[:20]}"
        self.stores = [
            Path(self.plan.paper or paths._paper_records()),
            paths.build_dir() / "records",
        ]
        self.other_model = ""  # one whose recorded runs are of another commit
        self.fault = ""  # why some run is not recorded

    def run(self, grid: list[dict[str, Any]], parallel: bool) -> Swept:
        everything = _fingerprint(grid)
        self.fault = unseen = what_is_unseen(self.key) or what_is_unseen(everything)
        keys = [_fingerprint(dict(sorted(_arguments(c).items()))).digest[:16] for c in grid]
        recorded = {} if unseen else self._recorded()
        runs = {i: recorded[key] for i, key in enumerate(keys) if key in recorded}
        replayed, missing = list(runs.values()), {i: c for i, c in enumerate(grid) if i not in runs}
        why = self._why(len(missing), bool(recorded)) if missing else ""
        if missing and self.plan.sample is not None:
            raise NotRecorded(f"{self.name} cannot be replayed, because {why}")
        notice = f"Training {_plan.runs(len(missing))} of {self.name}, because {why}."
        if missing and not (recorded or self.plan.fresh):  # else a bad condition's error is first
            say_once(notice)

        call = partial(watched_run, self.function, self.inputs, self.plan.fresh)
        kept = {keys[i]: run for i, run in runs.items()}
        for i, (run, fault) in _run(call, self.function, missing, parallel):
            if recorded and len(runs) == len(replayed):
                say(notice)
            runs[i] = run
            if not unseen and (stored := self._record(keys[i], grid[i], run, fault)):
                runs[i] = kept[keys[i]] = stored
        for warning in (warning for run in runs.values() for warning in run.about["warnings"]):
            say_once(warning)
        if self.plan.export and kept:
            in_order = {key: kept[key] for key in keys if key in kept}
            _records.write(Path(self.plan.export, self.folder), in_order, self.key.parts)
        n_trained = len(missing)
        if self.plan.sample:
            sample = _spot_check.draw(grid, self.plan.sample)
            n_trained = len(sample)
            for i, (again, _) in _run(call, self.function, sample, parallel):
                outcome = _spot_check.compare(grid, runs, i, again)
                self.plan.note(
                    checked=[f"{self.notebook}: {self.name}({_words(grid[i])})", *outcome]
                )
        table = _table(grid, {i: run.rows for i, run in runs.items()})
        environments = [runs[i].about["environment"] for i in sorted(runs)]
        return Swept(table, environments, self._account(replayed, len(missing), n_trained))

    def _admit(self, path: Path) -> Any:
        """Lets the runs read a file or a folder. Returns what stands for its contents."""
        found = {os.path.realpath(inner): state_of(str(inner)) for inner in _within(path)}
        self.inputs |= found
        return _file_hash(path) or found

    def _recorded(self) -> dict[str, Run]:
        stores = self.stores
        if self.plan.sample is not None:
            stores = stores[:1]
        elif self.plan.fresh:
            stores = [Path(self.plan.fresh, "records")]
        pattern = f"*/*-{self.key.digest[:20]}"  # under any name, so that a notebook's copy replays
        folders = [folder for store in stores for folder in sorted(store.glob(pattern))]
        found: dict[str, Run] = {}
        commit = cache(commit_of)
        for key, run in _records.read(folders):
            if others := [name for name, was in run.about["models"].items() if commit(name) != was]:
                self.other_model = others[0]
            else:
                found.setdefault(key, run)
        return found

    def _record(self, key: str, condition: dict[str, Any], run: Run, fault: str) -> Run | None:
        try:
            stored = replace(run, rows=_records.as_stored(run.rows), condition=_words(condition))
        except _records.Inexact as error:
            fault = fault or f"returns {error}, which a table cannot hold exactly"
        if fault:
            self.fault = self.fault or fault
            return None
        stores = [paths.build_dir(), *([Path(self.plan.fresh)] if self.plan.export else [])]
        try:
            for store in stores:  # the second is what lets `make reproduce` resume
                folder = store / "records" / self.notebook / self.folder
                _records.write(folder, {key: stored}, self.key.parts)
        except OSError as error:
            say_once(f"Runs cannot be recorded in the build folder: {error.strerror}.")
        return stored

    def _why(self, n_missing: int, is_known: bool) -> str:
        if self.fault:
            return f"it {self.fault}"
        if self.other_model:
            return f"its record is of another commit of {self.other_model}"
        if is_known:
            return "its record lacks these conditions or seeds"
        for store in self.stores:
            differences = []
            for file in store.glob(f"{self.notebook}/{self.name}-*/{_records.PARTS}"):
                with suppress(OSError, ValueError):
                    differences.append(self.key.differing(json.loads(file.read_bytes())))
            if names := min(filter(None, differences), key=len, default=None):
                listed = ", ".join(names[:3]) + (" and more" if names[3:] else "")
                return f"its record was made with another {listed}"
        return "it has no record"

    def _account(self, replayed: Sequence[Run], n_missing: int, n_trained: int) -> str:
        sentences = [f"Sweep of {self.name}: {_plan.tally(len(replayed), n_missing)}."]
        for made in (run.about["environment"] for run in replayed):
            if not provenance._is_this(made):
                sentences.append(
                    f"Replayed runs were made in another environment ({made['machine']}, Python "
                    f"{made['python']}, torch {made['torch']}), and would round differently here."
                )
        if self.fault:
            sentences.append(f"{self.name} is trained each time, since it {self.fault}.")
        self.plan.note(replayed=len(replayed), trained=n_trained)
        sentences = list(dict.fromkeys(sentences))
        for remark in sentences[1:]:
            self.plan.note(remark=remark)
        return " ".join(sentences)


def _within(path: Path) -> Iterator[Path]:
    """Itself, and what a folder holds, but for hidden files and seesae's own outputs."""

    def is_data(folder: Path) -> bool:
        is_ours = folder == paths.build_dir() or (folder / RECORD).exists()
        return not (is_ours or folder.name.startswith((".", "__pycache__")))

    yield path
    count = 0
    for place, folders, files in os.walk(path):
        folders[:] = [name for name in sorted(folders) if is_data(Path(place, name))]
        for name in chain(folders, sorted(name for name in files if name[0] != ".")):
            yield Path(place, name)
        if (count := count + len(files)) > _MOST_FILES:
            return


def _words(condition: dict[str, Any]) -> str:
    shown = {
        k: repr(plain(v)) if is_plain(plain(v)) else type(v).__name__
        for k, v in _labels(condition).items()
    }
    return ", ".join(f"{name}={text[:60]}" for name, text in shown.items())
