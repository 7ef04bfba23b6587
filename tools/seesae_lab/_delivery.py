"""Putting outputs into a folder without losing anything of the user's.

Each folder has a record of what was written there, with a hash of each file. Only a file that
still has its hash is replaced or removed. Anything else in the way is moved aside, and an input
stays where it is, so that the output takes another name.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from seesae._messages import say
from seesae.files import _file_hash, _is_protected, _lock, _partial_beside, _replace

RECORD = ".written.json"


@dataclass(frozen=True)
class Delivery:
    folder: Path
    author: str
    """The notebook whose outputs these are."""
    files: Mapping[str, Path]
    """Where each output is now, by the name that it is to have in the folder."""
    complete: bool = True
    """Whether the author's other outputs in the folder are stale, and are to go."""


def deliver(deliveries: Sequence[Delivery], inputs: Collection[Path] = ()) -> None:
    """Copy the files into their folders. A full disk or an interrupt leaves all old, or all new."""
    with _lock("writing"), ThreadPoolExecutor(1) as pool:  # no interrupt reaches that thread
        messages = pool.submit(_deliver, deliveries, inputs).result()
    for message in messages:
        say(message)


def read_record(folder: Path) -> dict[str, dict[str, str]]:
    """The `author` and the `sha256` of each file. A record that cannot be read claims nothing."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return {
            name: {"author": str(entry["author"]), "sha256": str(entry["sha256"])}
            for name, entry in record.items()
            if not Path(name).is_absolute() and ".." not in Path(name).parts
        }
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}


def names_written(folder: Path, *authors: str) -> list[str]:
    """The files that these authors have in the folder, under the names that they got."""
    record = read_record(folder)
    return [
        name for name in record if record[name]["author"] in authors and (folder / name).exists()
    ]


def names_to_be(delivery: Delivery, inputs: Collection[Path]) -> dict[str, str]:
    """The name that each file will get, which is another than its own where an input has that."""
    plan = _Plan(delivery, inputs)
    return {wanted: plan._name_for(wanted) for wanted in delivery.files}


def files_in(folder: Path) -> dict[str, Path]:
    """The files of a finished run, by their names within its folder."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path for path in found}


def files_named_by(values: Iterable[object]) -> list[Path]:
    """The files and folders that these values of parameters name: a run's inputs."""
    found = []
    for value in values:
        if isinstance(value, list | tuple | dict):
            found += files_named_by(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and not value.strip("./\\"):  # a separator, say
            continue
        elif isinstance(value, str | os.PathLike) and os.path.exists(os.path.expanduser(value)):
            found.append(Path(value).expanduser().absolute())
    return found


class _Plan:
    """One delivery: first what is to be done and the copying, then only renames."""

    def __init__(self, delivery: Delivery, inputs: Collection[Path]) -> None:
        self.delivery, self.folder, self.inputs = delivery, delivery.folder, inputs
        self.record = read_record(self.folder)
        self.messages: list[str] = []
        self.in_the_way: dict[Path, None] = {}
        self.copies: dict[Path, Path] = {}  # by the real path that each is to replace
        self.stale: list[Path] = []

    def prepare(self) -> None:
        written = {}
        for wanted, source in self.delivery.files.items():
            name, new = self._name_for(wanted), str(_file_hash(source))
            written[name] = {"author": self.delivery.author, "sha256": new}
            path = self.folder / name
            blocked = [p for p in (path, *path.parents) if self._blocks(p, path, name, new)]
            self.in_the_way |= dict.fromkeys(blocked)
            if blocked or _file_hash(path) != new:
                shutil.copyfile(source, self._copy_for(path, follow=not blocked))
        for name, entry in list(self.record.items()):
            path = self.folder / name
            if self._holds_input(path):  # it is the user's from now on
                del self.record[name]
            elif self._ends_others() and entry["author"] == self.delivery.author:
                del self.record[name]
                is_ours = _file_hash(path) == entry["sha256"] and not _is_protected(path)
                if name not in written and is_ours:
                    self.stale.append(path)
        text = json.dumps(self.record | written, indent=1, sort_keys=True) + "\n"
        self._copy_for(self.folder / RECORD, follow=False).write_bytes(text.encode())

    def commit(self) -> None:
        for path in self.in_the_way:
            aside = next(p for p in _other_names(path, "kept") if not os.path.lexists(p))
            path.rename(aside)
            self.messages.append(
                f"{path} is not as seesae wrote it, so it is kept as {aside.name}."
            )
        for path in self.stale:
            if not path.is_symlink():  # only the user makes links
                path.unlink()
        for target, partial in self.copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            _replace(partial, target)

    def _name_for(self, wanted: str) -> str:
        path = self.folder / wanted
        if not self._holds_input(path):
            return wanted
        other = next(p for p in _other_names(path, "output") if not self._holds_input(p))
        self.messages.append(f"{path} is an input, so the output of that name is {other.name}.")
        return other.relative_to(self.folder).as_posix()

    def _holds_input(self, path: Path) -> bool:
        """Or lies in one, by any path or link."""
        around = [p for p in path.parents if self.folder in p.parents]
        places = [p for given in self.inputs for p in (given, *given.resolve().parents)]
        return path.exists() and (_any_same([path], places) or _any_same(around, self.inputs))

    def _ends_others(self) -> bool:
        """Nothing is removed from a folder that is itself an input."""
        return self.delivery.complete and not _any_same([self.folder], self.inputs)

    def _blocks(self, path: Path, target: Path, name: str, new: str) -> bool:
        if path != target:
            if os.path.lexists(path) and not path.is_dir() and self._holds_input(path):
                raise ValueError(f"cannot write to {target}: {path} is an input, not a folder")
            return os.path.lexists(path) and not path.is_dir()
        written = None if _is_protected(path) else self.record.get(name, {}).get("sha256")
        return path.exists() and _file_hash(path) not in (new, written or new)

    def _copy_for(self, path: Path, follow: bool) -> Path:
        """A temporary file on the disk where `path` will lie."""
        target = Path(os.path.realpath(path)) if follow else path
        nearest = next(p for p in (target, *target.parents) if p.parent.is_dir())
        self.copies[target] = _partial_beside(nearest)
        return self.copies[target]


def _deliver(deliveries: Sequence[Delivery], inputs: Collection[Path]) -> list[str]:
    plans = [_Plan(delivery, inputs) for delivery in deliveries]
    try:
        for plan in plans:
            plan.prepare()
        for plan in plans:
            plan.commit()
    finally:
        for plan in plans:
            for partial in plan.copies.values():
                with suppress(OSError):
                    partial.unlink()
    return [message for plan in plans for message in plan.messages]


def _any_same(paths: Iterable[Path], others: Collection[Path]) -> bool:
    return any(a.exists() and b.exists() and a.samefile(b) for a in paths for b in others)


def _other_names(path: Path, word: str) -> Iterable[Path]:
    yield path.with_name(f"{path.stem}.{word}{path.suffix}")
    for number in count(2):
        yield path.with_name(f"{path.stem}.{word}-{number}{path.suffix}")
