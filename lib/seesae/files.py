"""Files: writing them so that a reader never finds half of one, and hashing them."""

import csv
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from safetensors import safe_open

NUMBER = re.compile(r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*")

# The output folder of a running notebook, with what puts a finished file there under a name.
guarded: dict[Path, Callable[[str, Path], None]] = {}


def write_bytes(path: Path, content: bytes) -> None:
    """A link is followed, a file that is replaced keeps its mode, and a protected one stays."""
    path = Path(path)
    place = guarded.get(path.parent.resolve())
    target = path if place else Path(os.path.realpath(path))
    if not place and is_protected(target):
        raise PermissionError(f"{target} is write-protected, so nothing was written")
    partial = partial_beside(target)
    try:
        partial.write_bytes(content)
        if place:
            place(path.name, partial)
        else:
            put_in_place(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def read_json(path: Path) -> Any:
    """Of a file that we wrote, and can do without. It is empty if that is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


def write_table(path: Path, table: pd.DataFrame, float_format: str | None = "%.6g") -> None:
    """A CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=inert)
    for i, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(i, table.iloc[:, i].map(inert))
    options = {"index": False, "float_format": float_format, "lineterminator": "\n"}
    text = table.to_csv(**options)
    if "\r" in text:  # `csv` quotes only the line ending that it writes, and readers know both
        text = table.to_csv(**options, quoting=csv.QUOTE_NONNUMERIC)
    write_text(path, text)


def inert(cell: object) -> object:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(str(cell)) else cell


def partial_beside(target: Path) -> Path:
    """A temporary file's path, on the disk where `target` will lie."""
    nearest = next(folder for folder in target.absolute().parents if folder.is_dir())
    return nearest / f".{uuid.uuid4().hex}.seesae-partial"


def put_in_place(partial: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_file():
        shutil.copymode(target, partial)
    partial.replace(target)


def is_protected(path: Path) -> bool:
    """Renaming onto a file takes no permission to write it, so that is asked here."""
    return path.is_file() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def file_hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_lock(name: str) -> FileLock:
    """Shared by all of this user's processes on this machine."""
    digest = hashlib.sha256(os.fsencode(f"{os.path.expanduser('~')} {name}")).hexdigest()
    return FileLock(Path(tempfile.gettempdir(), f"seesae-{digest[:16]}.lock"))


@contextmanager
def open_tensors(path: str | Path, framework: str) -> Iterator[Any]:
    """`safe_open`. Python opens the file too, or a recorded run could read it unnoticed."""
    with open(path, "rb"), safe_open(path, framework) as file:
        yield file
