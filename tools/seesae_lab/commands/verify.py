"""Comparing a saved paper with a rerun.

Three things are checked. Each file must be as it was written, which its folder's record tells on
any machine. The paper must be the one that its source and the notebooks' folders give. And each
folder must agree with the rerun: in the environment that made it, to within rounding. Elsewhere,
sums round differently and training amplifies that, so there only what does not hang on single runs
must agree.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from seesae.files import _file_hash
from seesae_lab._delivery import RECORD, files_in, read_record
from seesae_lab._spot_check import ATOL, RTOL
from seesae_lab.commands import _compare
from seesae_lab.commands._compare import MEAN_TOLERANCE
from seesae_lab.commands.notebooks import all_notebooks
from seesae_lab.paper.compose import _Paper
from seesae_lab.provenance import FILE, read_environment

__all__ = ["ATOL", "MEAN_TOLERANCE", "RTOL", "differences"]


def differences(committed: Path, rerun: Path) -> Iterator[str]:
    """A line for each thing that differs between two folders of one notebook."""
    yield from _Comparison(committed, rerun).faults


def _verify(saved: Path, rerun: Path, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """What differs, and an account of what was and was not compared."""
    faults, account = _compare_paper(saved)
    faults = [*_changed_since_written(saved), *faults]
    for name in names:
        comparison = _Comparison(saved / name, rerun / name)
        faults += comparison.faults
        if read_record(saved) and (saved / name).is_dir() and not comparison.has_record:
            faults.append(f"{name}/{RECORD}: is missing, so remake the folder or restore that file")
        account += comparison.account()
    others = [name for name in all_notebooks() if name not in names and (saved / name).is_dir()]
    for name in others:
        faults += [f"{name}/{line}" for line in _changed_since_written(saved / name)]
    if others:
        account.append(f"Not rerun, so compared only with any record: {', '.join(others)}.")
    return faults, account


class _Comparison:
    def __init__(self, saved: Path, rerun: Path) -> None:
        self.name, self.has_record = saved.name, bool(read_record(saved))
        self.exact = _environment(saved) == _environment(rerun)
        self.compared: dict[str, list[str]] = {}  # the files, by how they were compared
        self.left_out: list[str] = []
        self.faults = [f"{saved.name}/{line}" for line in _changed_since_written(saved)]
        made = set(read_record(rerun) or files_in(rerun)) - {FILE}
        there = set(files_in(saved)) - {FILE}
        for name in sorted(made | there):
            if name in made and name in there:
                faults = self._compare(saved / name, rerun / name)
            elif name == "parameters.json" and name not in read_record(saved):
                faults = []
                self.left_out.append("the parameters, which this folder does not hold")
            elif name in made:
                faults = ["is not committed"]
            elif name in read_record(saved) or (not self.has_record and name.endswith(".csv")):
                faults = ["is no longer made"]
            else:
                faults = []
                self.left_out.append(f"{name}, which seesae did not write")
            self.faults += [f"{saved.name}/{name}: {line}" for line in faults]

    def account(self) -> list[str]:
        where = "the same environment" if self.exact else "another environment"
        lines = [f"{self.name}, made in {where}:"]
        lines += [f"  compared {how}: {', '.join(files)}" for how, files in self.compared.items()]
        if self.has_record:
            lines.append("  compared with the hashes in its record: every file")
        else:
            lines.append("  not compared: hashes, since the folder has no record of them")
        return lines + [f"  not compared: {what}" for what in dict.fromkeys(self.left_out)]

    def _compare(self, saved: Path, rerun: Path) -> list[str]:
        if _file_hash(saved) == _file_hash(rerun):
            result = _compare.Result("byte for byte")
        else:
            result = _compare.compare(saved, rerun, self.exact)
        if result.how:
            self.compared.setdefault(result.how, []).append(saved.name)
        if result.left_out:
            self.left_out.append(f"{saved.name}: {result.left_out}")
        return result.faults


def _environment(folder: Path) -> dict[str, str]:
    try:
        return read_environment(folder)
    except ValueError:  # its record names the damage
        return {}


def _changed_since_written(folder: Path) -> Iterator[str]:
    record = read_record(folder)
    if (folder / RECORD).exists() and not record:
        yield f"{RECORD}: cannot be read"
    for name, entry in record.items():
        if not (folder / name).exists():
            yield f"{name}: was written, and is gone"
        elif _file_hash(folder / name) != entry["sha256"]:
            yield f"{name}: was changed after it was written"


def _compare_paper(saved: Path) -> tuple[list[str], list[str]]:
    """The faults and the account, against the paper that the saved folders give here."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            paper = _Paper({name: saved / name for name in all_notebooks()})
            paper.write(Path(folder))
        except (ValueError, KeyError, AttributeError, OSError) as error:
            return [f"README.md: cannot be composed from the notebooks' folders ({error})"], []
        faults, made = list(paper.faults), files_in(Path(folder))
        account = [f"Compared with what the notebooks' folders give: {', '.join(made)}."]
        for name, expected in made.items():
            if not (saved / name).is_file():
                faults.append(f"{name}: is missing")
            elif _file_hash(saved / name) != _file_hash(expected):
                result = _compare.part_of_paper(saved / name, expected, paper.digest)
                lead = f"{name}: is not what the notebooks' folders give"
                faults += [f"{lead}; {fault}" for fault in result.faults]
                if result.left_out:
                    account.append(f"  not compared: {name}: {result.left_out}")
    return faults, account
