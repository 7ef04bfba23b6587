"""Putting outputs into a folder without losing anything of the user's.

Each folder has a record of what was written there, with a hash of each file. Only a file that
still has its hash is replaced or removed. Anything else in the way is moved aside, and an input
stays where it is, so that the output takes another name.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from seesae._messages import say
from seesae.files import file_hash, is_protected, partial_beside, put_in_place, user_lock

RECORD = ".written.json"


def deliver(
    folder: Path,
    author: str,
    files: Mapping[str, Path],
    inputs: Collection[Path] = (),
    whole: bool = True,
) -> None:
    """Copy files into a folder under these names. If `whole`, the author's other files there go.

    A full disk or an interrupt leaves all old, or all new.
    """
    with user_lock("writing"), ThreadPoolExecutor(1) as pool:  # no interrupt reaches that thread
        pool.submit(_deliver, folder, author, files, inputs, whole).result()


def _deliver(
    folder: Path, author: str, files: Mapping[str, Path], inputs: Collection[Path], whole: bool
) -> None:
    old = {n: e for n, e in read_record(folder).items() if not _is_input(folder, n, inputs)}
    sources = {name_for(folder, wanted, inputs): source for wanted, source in files.items()}
    new = {name: {"author": author, "sha256": file_hash(path)} for name, path in sources.items()}
    may_remove = whole and not _any_same([folder], inputs)
    ended = [name for name in old if may_remove and old[name]["author"] == author]

    def is_ours(name: str) -> bool:
        is_unchanged = name in old and file_hash(folder / name) == old[name]["sha256"]
        return is_unchanged and not is_protected(folder / name)

    in_the_way: list[Path] = []
    copies: dict[Path, Path] = {}  # by the path that each is to have
    try:
        for name, source in sources.items():
            path = folder / name
            if file_hash(path) == new[name]["sha256"]:
                continue
            blocking = [p for p in path.parents if os.path.lexists(p) and not p.is_dir()]
            if _any_same(blocking, inputs):
                raise ValueError(f"cannot write to {path}: {blocking[0]} is an input, not a folder")
            if path.exists() and not is_ours(name):
                blocking.append(path)
            in_the_way += blocking
            target = path if blocking else Path(os.path.realpath(path))
            copies[target] = partial_beside(target)
            shutil.copyfile(source, copies[target])
        record = {name: entry for name, entry in old.items() if name not in ended} | new
        copies[folder / RECORD] = partial = partial_beside(folder / RECORD)
        partial.write_bytes(json.dumps(record, indent=1, sort_keys=True).encode() + b"\n")

        for path in dict.fromkeys(in_the_way):  # from here on, nothing needs room on the disk
            aside = next(p for p in _other_names(path, "kept") if not os.path.lexists(p))
            path.rename(aside)
            say(f"{path} is not as seesae wrote it, so it is kept as {aside.name}.")
        for name in ended:
            if name not in new and is_ours(name) and not (folder / name).is_symlink():
                (folder / name).unlink()
        for target, partial in copies.items():
            put_in_place(partial, target)
    finally:
        for partial in copies.values():
            partial.unlink(missing_ok=True)
    for wanted, name in zip(files, sources, strict=True):
        if name != wanted:
            say(f"{folder / wanted} is an input, so the output of that name is {name}.")


def name_for(folder: Path, wanted: str, inputs: Collection[Path]) -> str:
    """An output's own name, unless an input has that."""
    if not _is_input(folder, wanted, inputs):
        return wanted
    others = (path.as_posix() for path in _other_names(Path(wanted), "output"))
    return next(name for name in others if not _is_input(folder, name, inputs))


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
    names = (name for name, entry in read_record(folder).items() if entry["author"] in authors)
    return [name for name in names if (folder / name).exists()]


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


def _is_input(folder: Path, name: str, inputs: Collection[Path]) -> bool:
    """Or holds one, or lies in one, by any path or link."""
    if not (folder / name).exists():
        return False
    holders = [place for given in inputs for place in (given, *given.resolve().parents)]
    around = [folder / parent for parent in Path(name).parents[:-1]]
    return _any_same([folder / name], holders) or _any_same(around, inputs)


def _any_same(paths: Iterable[Path], others: Collection[Path]) -> bool:
    return any(a.exists() and b.exists() and a.samefile(b) for a in paths for b in others)


def _other_names(path: Path, word: str) -> Iterator[Path]:
    yield path.with_name(f"{path.stem}.{word}{path.suffix}")
    for number in count(2):
        yield path.with_name(f"{path.stem}.{word}-{number}{path.suffix}")
