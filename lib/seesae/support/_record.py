"""Putting outputs into a folder without losing anything of the user's.

Each folder has a record of what was written there, with a hash of each file. Only a file that
still has its hash is replaced or removed. Anything else in the way is moved aside, and an input
stays where it is, so that the output takes another name.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock

from seesae.support import paths
from seesae.support._messages import say

RECORD = ".written.json"
PARTIAL = ".seesae-partial"  # the ending of a file that is still being written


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
    with _lock(), ThreadPoolExecutor(1) as pool:  # no interrupt reaches that thread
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


def file_hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> dict[str, Path]:
    """The files of a finished run, by their names within its folder."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path for path in found}


def files_named_by(values: Iterable[object]) -> list[Path]:
    """The files that these values of parameters name, which are a run's inputs."""
    found = []
    for value in values:
        if isinstance(value, list | tuple | dict):
            found += files_named_by(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str | os.PathLike) and os.path.isfile(os.path.expanduser(value)):
            found.append(Path(value).expanduser().absolute())
    return found


def partial_beside(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")


def replace(partial: Path, target: Path) -> None:
    if target.is_file():
        shutil.copymode(target, partial)
    partial.replace(target)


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
            name, new = self._name_for(wanted), str(file_hash(source))
            written[name] = {"author": self.delivery.author, "sha256": new}
            path = self.folder / name
            blocked = [p for p in (path, *path.parents) if self._blocks(p, path, name, new)]
            self.in_the_way |= dict.fromkeys(blocked)
            if blocked or file_hash(path) != new:
                shutil.copyfile(source, self._copy_for(path, follow=not blocked))
        for name, entry in list(self.record.items()):
            path = self.folder / name
            if self._holds_input(path):  # it is the user's from now on
                del self.record[name]
            elif self.delivery.complete and entry["author"] == self.delivery.author:
                del self.record[name]
                if name not in written and file_hash(path) == entry["sha256"]:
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
            replace(partial, target)

    def _name_for(self, wanted: str) -> str:
        path = self.folder / wanted
        if not self._holds_input(path):
            return wanted
        other = next(p for p in _other_names(path, "output") if not self._holds_input(p))
        self.messages.append(f"{path} is an input, so the output of that name is {other.name}.")
        return other.relative_to(self.folder).as_posix()

    def _holds_input(self, path: Path) -> bool:
        """By any path or link."""
        places = [p for given in self.inputs for p in (given, *given.resolve().parents)]
        return path.exists() and any(place.exists() and path.samefile(place) for place in places)

    def _blocks(self, path: Path, target: Path, name: str, new: str) -> bool:
        if path != target:
            if os.path.lexists(path) and not path.is_dir() and self._holds_input(path):
                raise ValueError(f"cannot write to {target}: {path} is an input, not a folder")
            return os.path.lexists(path) and not path.is_dir()
        ours = new, self.record.get(name, {}).get("sha256", new)
        return path.exists() and file_hash(path) not in ours

    def _copy_for(self, path: Path, follow: bool) -> Path:
        """A temporary file on the disk where `path` will lie."""
        target = Path(os.path.realpath(path)) if follow else path
        nearest = next(p for p in (target, *target.parents) if p.parent.is_dir())
        self.copies[target] = partial_beside(nearest)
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


def _other_names(path: Path, word: str) -> Iterable[Path]:
    yield path.with_name(f"{path.stem}.{word}{path.suffix}")
    for number in count(2):
        yield path.with_name(f"{path.stem}.{word}-{number}{path.suffix}")


def _lock() -> AbstractContextManager[object]:
    """Two runs may write to one folder. Without a build folder, there is nowhere to tell that."""
    with suppress(OSError):
        paths.build_dir().mkdir(parents=True, exist_ok=True)
    writable = os.access(paths.build_dir(), os.W_OK)
    return FileLock(paths.build_dir() / "writing.lock") if writable else nullcontext()
