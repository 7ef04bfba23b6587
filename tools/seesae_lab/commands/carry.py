"""`seesae carry`: keep the paper's records through a change of code that moves no result.

Each notebook runs with its old records standing in, and trains a few runs of each condition whose
code changed. A condition is carried over if those give the recorded rows exactly, or else the rows
that the recorded code, from git's history, gives on this machine.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from seesae._messages import say
from seesae_lab.commands.notebooks import Notebook
from seesae_lab.commands.progress import run_all
from seesae_lab.commands.publish import deliver_records
from seesae_lab.commands.runner import execute
from seesae_lab.records import carrying, storage
from seesae_lab.records.carrying import Condition
from seesae_lab.records.plans import Plan
from seesae_lab.records.storage import Run

Place = tuple[str, str]  # a sweep's folder, and a run's key


def carry(notebooks: Sequence[Notebook], plan: Plan) -> list[str]:
    """`plan.fresh` is the command's own folder. Returns a line for each thing not carried over."""
    named = {notebook.name: notebook for notebook in notebooks}

    def carry_one(name: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            made, log = Path(scratch, "records"), Path(scratch, "log")
            log.touch()
            own = replace(plan, log=str(log), export=str(made), keep=True, carry=True)
            with execute(named[name], {}, own) as (_, read):
                conditions = [Condition(**c) for some in own.noted("conditions") for c in some]
            refused = _refused(name, conditions, plan)
            _put_back([condition for condition, _ in refused], made, plan.records() / name)
            deliver_records(made, plan.records() / name, read)
            n_trained = sum(own.noted("trained"))
        kept = [c for c in conditions if c not in [condition for condition, _ in refused]]
        n_kept = len({(c.folder, key) for c in kept for key in c.earlier_keys})
        plan.note(outcome=[n_kept, n_trained])
        for condition, why in refused:
            sweep, n = condition.folder.rpartition("-")[0], len(condition.earlier_keys)
            plan.note(refused=f"{name}: {sweep}({condition.words}), {n} runs: {why}")

    skipped = run_all(carry_one, {n.name: n.seconds for n in notebooks}, quick=False)
    n_kept, n_trained = (sum(outcome[i] for outcome in plan.noted("outcome")) for i in (0, 1))
    print(f"Carried over {n_kept} runs, and trained {n_trained}.", flush=True)
    return sorted([*plan.noted("refused"), *skipped.values()])


def _refused(name: str, conditions: Sequence[Condition], plan: Plan) -> list[tuple[Condition, str]]:
    """Those that must train again, each with why."""
    recorded = _runs_in(plan.records() / name)
    trained = _runs_in(Path(plan.fresh, carrying.CHECKS, name))

    def unequal(condition: Condition, expected: dict[Place, Run]) -> list[Place]:
        places = []
        for key in condition.checked:
            place = condition.earlier_folder, condition.earlier_keys[key]
            if not _have_equal_rows(expected.get(place), trained[condition.folder, key]):
                places.append(place)
        return places

    doubted = {place: recorded[place] for c in conditions for place in unequal(c, recorded)}
    rerun = _by_the_recorded_code(name, doubted, plan) if doubted else {}
    refused = []
    for condition in conditions:
        if places := unequal(condition, recorded | rerun):
            why = "its rows moved"
            if not any(place in rerun for place in places):
                why = "its rows differ, and the code that made them could not be run from git"
            refused.append((condition, why))
    return refused


def _have_equal_rows(one: Run | None, other: Run) -> bool:
    return one is not None and repr(one.rows) == repr(other.rows)  # in which NaN equals itself


def _by_the_recorded_code(name: str, doubted: dict[Place, Run], plan: Plan) -> dict[Place, Run]:
    """These runs, as the last commit that changed the notebook's records trains them here.

    That commit runs its own notebook with these runs taken out of its records. A run counts only
    if it comes out under its recorded fingerprint, which shows that this is the code that made it.
    """
    root, home = plan.records().parent, Path(plan.fresh, "history", name)
    records = f"{plan.records().name}/{name}"
    commit = _git(root, "log", "-1", "--format=%H", "--", records).decode().strip()
    if not commit:
        return {}
    archive = _git(root, "archive", commit, ".", ":!figures")
    tree, build = home / commit, Path(plan.fresh, "history", "build")
    rerun: dict[Place, Run] = {}
    # New rows can change a later sweep's conditions, and its runs then need another pass.
    while True:
        shutil.rmtree(tree, ignore_errors=True)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(tree, filter="data")
        committed = {_identity(p, run): p for p, run in _runs_in(tree / records).items()}
        wanted = {
            p: committed.get(_identity(p, run)) for p, run in doubted.items() if p not in rerun
        }
        places = {place for place in wanted.values() if place}
        if not places:
            return rerun
        say(f"{name}: training {len(places)} runs with the code of {commit[:7]} too")
        _remove(tree / records, places)
        _run_notebook(tree, name, build)
        made = _runs_in(build / "records" / name)
        found = {place: made[theirs] for place, theirs in wanted.items() if theirs in made}
        if not found:
            return rerun
        rerun |= found


def _identity(place: Place, run: Run) -> tuple[str, ...]:
    """What a run keeps when it is carried over."""
    return place[0].rpartition("-")[0], run.condition, repr(run.rows)


def _run_notebook(tree: Path, name: str, build: Path) -> None:
    """If it fails, it says why, and the runs that it finished still count."""
    code = os.pathsep.join([str(tree / "lib"), str(tree / "tools")])
    env = os.environ | {"PYTHONPATH": code, "SEESAE_BUILD": str(build), "SEESAE_FRESH": ""}
    notebook = tree / "notebooks" / f"{name}.ipynb"
    command = [sys.executable, "-m", "seesae", "run", str(notebook), "--out", str(tree / "out")]
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL)


def _git(root: Path, *arguments: str) -> bytes:
    """Nothing, where there is no git or no history."""
    if not shutil.which("git"):
        return b""
    return subprocess.run(["git", "-C", root, *arguments], capture_output=True).stdout


def _put_back(refused: Sequence[Condition], made: Path, records: Path) -> None:
    """They keep their old fingerprints, so that undoing the edit brings them back."""
    _remove(made, {(c.folder, key) for c in refused for key in c.earlier_keys})
    recorded = _runs_in(records)
    for condition in refused:
        folder = condition.earlier_folder
        runs = {key: recorded[folder, key] for key in condition.earlier_keys.values()}
        storage.write(made / folder, runs, storage.read_parts(records / folder))


def _runs_in(records: Path) -> dict[Place, Run]:
    folders = sorted(records.glob("*-*"))
    return {(f.name, key): run for f in folders for key, run in storage.read([f])}


def _remove(records: Path, places: Collection[Place]) -> None:
    for name in {folder for folder, _ in places}:
        folder = records / name
        runs = {key: run for key, run in storage.read([folder]) if (name, key) not in places}
        parts = storage.read_parts(folder)
        shutil.rmtree(folder)
        if runs:
            storage.write(folder, runs, parts)
