"""A notebook's sweep: replay the runs that are on record, and train and record the rest."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from threading import Timer
from typing import Any

import pandas as pd

from seesae._messages import progress, say, say_once
from seesae.language.hub import is_pinned
from seesae_lab import paths
from seesae_lab.records import carrying, plans, provenance, spot_check, storage, workers
from seesae_lab.records.fingerprint import fingerprint
from seesae_lab.records.grid import identity, in_words, table_of
from seesae_lab.records.inputs import Inputs
from seesae_lab.records.storage import Run
from seesae_lab.records.watch import commit_of, key_of, watched_run, what_is_unseen

_PATIENCE = 1  # seconds


class NotRecorded(ValueError):
    """A command allowed no training, and a run is not on record. It knows this by its name."""


@dataclass(frozen=True)
class Swept:
    table: pd.DataFrame
    about: list[dict[str, Any]]
    """Of each run."""
    account: str
    """What was replayed and trained, for the page."""


class Sweep:
    def __init__(
        self,
        notebook: str,
        function: Callable[..., Any],
        grid: list[dict[str, Any]],
        files: Iterable[Path],
        parallel: bool,
        seconds_a_run: Callable[[], float],
    ) -> None:
        self.seconds_a_run = seconds_a_run
        self.function, self.grid, self.parallel = function, grid, parallel
        self.plan, self.inputs = plans.current(), Inputs(files)
        name = getattr(getattr(function, "func", function), "__name__", "<lambda>")
        self.name = re.sub(r"\W", "_", name.replace("<lambda>", "runs"))
        self.notebook = re.sub(r"\W", "_", notebook)
        self.key = key_of(function, self.inputs)
        self.folder = f"{self.name}-{self.key.digest[:20]}"
        conditions = [identity(condition) for condition in grid]
        self.keys = [condition.digest[:16] for condition in conditions]
        self.wordings = [self.key.warnings + condition.warnings for condition in conditions]
        self.fault = what_is_unseen(self.key) or what_is_unseen(fingerprint(grid))
        """Why some run is not recorded."""
        self.other_model = ""  # one whose recorded runs are of another commit
        self._commit_of = cache(commit_of)

    def run(self, expected: str = "") -> Swept:
        """It passes on the runs' warnings, but for any that has the `expected` words."""
        pattern = f"*/*-{self.key.digest[:20]}"  # under any name, so that a notebook's copy replays
        folders = [f for store in self.plan.stores() for f in sorted(store.glob(pattern))]
        ours = [folder for folder in folders if folder.parent.name == self.notebook]
        runs = {} if self.fault else self._recorded(dict.fromkeys([*ours, *folders]))
        if self.plan.carry and not self.fault:
            runs |= self._carried([i for i in range(len(self.grid)) if i not in runs])
        replayed, missing = list(runs.values()), [i for i in range(len(self.grid)) if i not in runs]
        own = [paths.build_dir(), *([Path(self.plan.fresh)] if self.plan.export else [])]
        with self._saying_why(len(missing), is_known=bool(folders)):
            # The second store is what lets `make reproduce` resume.
            runs |= self._train(missing, [folder / "records" for folder in own])
        runs = dict(sorted(runs.items()))
        for warning in (warning for run in runs.values() for warning in run.about["warnings"]):
            if not (expected and expected in warning):
                say_once(warning)
        if self.plan.export and not self.fault:
            whole = {self.keys[i]: run for i, run in runs.items()}
            storage.write(Path(self.plan.export, self.folder), whole, self.key.parts)
        n_checked = self._check(runs, ours) if self.plan.sample else 0
        n_carried = sum("carried_from" in run.about for run in replayed)
        self.plan.note(replayed=len(replayed), trained=len(missing) + n_checked, carried=n_carried)
        table = table_of(self.grid, [run.rows for run in runs.values()])
        about = [run.about for run in runs.values()]
        return Swept(table, about, self._account(replayed, len(missing)))

    def _recorded(self, folders: Iterable[Path]) -> dict[int, Run]:
        wordings, found = dict(zip(self.keys, self.wordings, strict=True)), dict[str, Run]()
        for key, run in storage.read(folders):
            if key in wordings and self._has_these_models(run) and _warns_so(run, wordings[key]):
                found.setdefault(key, run)
        return {i: found[key] for i, key in enumerate(self.keys) if key in found}

    def _has_these_models(self, run: Run) -> bool:
        """A model that is pinned to the run's commit need not be downloaded to tell."""
        for name, commit in run.about["models"].items():
            if not is_pinned(name, commit) and self._commit_of(name) != commit:
                self.other_model = name
                return False
        return True

    def _train(self, numbers: Iterable[int], stores: Iterable[Path]) -> dict[int, Run]:
        """Each run is written to the stores as it finishes."""
        call = partial(watched_run, self.function, self.inputs, self.plan.fresh, os.getpid())
        wanted, runs = {i: self.grid[i] for i in numbers}, {}
        results = workers.results(call, self.function, wanted, self.parallel)
        # With a delay the bar waits for a first result, so a bad parameter gives only its error.
        shown = {"mininterval": 1, "smoothing": 0, "delay": 0.01, "disable": not wanted}
        for i, (run, fault) in progress(results, self.name, len(wanted), **shown):
            try:
                run = self._as_stored(i, run, storage.as_stored(run.rows))
            except storage.Inexact as error:
                fault = fault or f"returns {error}, which a table cannot hold exactly"
            runs[i], self.fault = run, self.fault or fault
            if self.fault:  # and a later run may use what the first one read
                continue
            try:
                for store in stores:
                    folder = store / self.notebook / self.folder
                    storage.write(folder, {self.keys[i]: run}, self.key.parts)
            except OSError as error:
                say_once(f"Runs cannot be recorded in the build folder: {error.strerror}.")
        return runs

    def _as_stored(self, i: int, run: Run, rows: list[dict[str, Any]]) -> Run:
        wording = {"wording": self.wordings[i]} if run.about["warnings"] else {}
        return replace(run, rows=rows, about=run.about | wording, condition=in_words(self.grid[i]))

    def _carried(self, missing: list[int]) -> dict[int, Run]:
        """Those that earlier code has recorded. The command decides which of them are kept."""
        folders = self._nearest_first(self.plan.records())
        known = carrying.earlier_runs(folders, self._has_these_models)
        earlier = {}
        for i in missing:
            if (old := known.get(in_words(self.grid[i]))) and _warns_so(old.run, self.wordings[i]):
                earlier[i] = old
        conditions = carrying.conditions(self.folder, self.grid, self.keys, earlier)
        store = Path(self.plan.fresh, carrying.CHECKS)
        done = self._recorded([store / self.notebook / self.folder])
        checked = {key for condition in conditions for key in condition.checked}
        wanted = [i for i in earlier if self.keys[i] in checked and i not in done]
        self._train(wanted, [store])
        if self.fault:
            raise ValueError(f"{self.name} cannot be carried over, since it {self.fault}")
        self.plan.note(conditions=[asdict(c) for c in conditions], trained=len(wanted))
        carried = {}
        for i, old in earlier.items():
            about = {"carried_from": old.folder} | old.run.about  # the code that trained it stays
            carried[i] = self._as_stored(i, replace(old.run, about=about), old.run.rows)
        return carried

    def _check(self, runs: dict[int, Run], folders: Iterable[Path]) -> int:
        """Train this call's part of the sweep's sample again. Returns how many runs that is."""
        recorded = dict(storage.read(folders)) | {self.keys[i]: run for i, run in runs.items()}
        sample = spot_check.draw(recorded, self.plan)
        again = self._train([i for i in runs if self.keys[i] in sample], stores=[])
        checker = spot_check.Checker(recorded)
        checks = [asdict(checker.check(self.keys[i], run)) for i, run in again.items()]
        self.plan.note(checked=[f"{self.notebook}: {self.name}", checks])
        if self.fault:
            raise NotRecorded(f"{self.name} cannot be compared, because it {self.fault}")
        return len(again)

    @contextmanager
    def _saying_why(self, n_missing: int, is_known: bool) -> Iterator[None]:
        """At once if the code is new. A few more runs, or a mistyped condition, need no reason."""
        why = self._why(is_known) if n_missing else ""
        if why and self.plan.sample is not None:
            raise NotRecorded(f"{self.name} cannot be replayed, because {why}")
        notice = f"Training {plans.runs(n_missing)} of {self.name}, because {why}."
        minutes = n_missing and round(n_missing * self.seconds_a_run() / workers.n_jobs() / 60)
        if minutes:
            notice += f" At the paper's size, that takes about {minutes} min here."
        timer = Timer(_PATIENCE, say, [notice])
        if why and is_known and not self.other_model and not minutes:
            timer.start()
        elif why and (self.plan.keep or not self.plan.fresh):
            say(notice)
        try:
            yield
        finally:
            timer.cancel()

    def _why(self, is_known: bool) -> str:
        if self.fault:
            return f"it {self.fault}"
        if self.other_model:
            return f"its record is of another commit of {self.other_model}"
        if is_known:
            return "its record lacks these conditions or seeds"
        for store in (self.plan.records(), paths.build_dir() / "records"):
            for folder in self._nearest_first(store):
                if names := self.key.differing(storage.read_parts(folder)):
                    listed = ", ".join(names[:3]) + (" and more" if names[3:] else "")
                    return f"its record was made with another {listed}"
        return "it has no record"

    def _nearest_first(self, store: Path) -> list[Path]:
        """The folders of this sweep, for any code."""
        folders = sorted(store.glob(f"{self.notebook}/{self.name}-*"))
        return sorted(folders, key=lambda f: len(self.key.differing(storage.read_parts(f))))

    def _account(self, replayed: Iterable[Run], n_missing: int) -> str:
        """It is the same on every machine, and so are the pages."""
        environments = [run.about["environment"] for run in replayed]
        for made in {repr(environment): environment for environment in environments}.values():
            if not provenance.is_this(made):
                self.plan.remark(
                    f"Replayed runs were made in another environment ({made['machine']}, Python "
                    f"{made['python']}, torch {made['torch']}), and would round differently here."
                )
        account = f"Sweep of {self.name}: {plans.tally(len(environments), n_missing)}."
        if not self.fault:
            return account
        remark = f"{self.name} is trained each time, since it {self.fault}."
        self.plan.note(remark=remark)
        return f"{account} {remark}"


def _warns_so(run: Run, wording: str) -> bool:
    """A run that gave a warning did use its text."""
    return run.about.get("wording", wording) == wording
