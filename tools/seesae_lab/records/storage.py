"""Recorded runs on disk. docs/records.md describes the format.

A store has a folder NOTEBOOK/FUNCTION-FINGERPRINT for each sweep. That holds CSV files of runs,
each named by its own hash, so that one which was damaged or edited is known and ignored.
"""

import ast
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seesae._messages import say_once
from seesae.files import read_json, write_text

VERSION = 1
PARTS = "parts.json"
_HEADING = ["run", "condition", "rows", "about"]
_WORDS = {"None": None, "True": True, "False": False}
_NATIVE = (bool, int, float, np.bool_, np.int64, np.float64)
_LONGEST = 10_000  # characters of text in a cell


@dataclass(frozen=True)
class Run:
    rows: list[dict[str, Any]]
    about: dict[str, Any]
    """Its `environment`, the commits of its `models`, and its `warnings` with their `wording`.

    One that other code trained has `carried_from`.
    """
    condition: str = ""
    """In words, for whoever opens the file."""


class Inexact(ValueError):
    """A run returned what a table cannot hold exactly."""


def as_stored(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows as a replay will give them, in which NumPy's usual scalars are Python's."""
    if not all(type(name) is str for row in rows for name in row):
        raise Inexact("a column whose name is not text")
    return [{name: _value(_cell(value)) for name, value in row.items()} for row in rows]


def write(folder: Path, runs: Mapping[str, Run], parts: Mapping[str, str]) -> None:
    """A file for each set of columns, so that every run keeps the order of its own."""
    tables: dict[tuple[str, ...], dict[str, Run]] = {}
    for key, run in runs.items():
        columns = tuple(dict.fromkeys(name for row in run.rows for name in row))
        tables.setdefault(columns, {})[key] = run
    if not (folder / PARTS).exists():
        write_text(folder / PARTS, json.dumps(parts, indent=0) + "\n")
    for columns, some in tables.items():
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(_lines(columns, some))
        write_text(folder / f"{_hash(text.getvalue().encode())}.csv", text.getvalue())


def read(folders: Iterable[Path]) -> Iterator[tuple[str, Run]]:
    """Each run with its key. Within a folder, the newest come first."""
    for folder in folders:
        for file in sorted(folder.glob("*.csv"), key=lambda file: -file.stat().st_mtime_ns):
            if _hash(content := file.read_bytes()) == file.stem:
                yield from _runs(content.decode())
            else:
                say_once(f"The record {file} is not as it was written, so it is ignored.")


def read_parts(folder: Path) -> dict[str, str]:
    return read_json(folder / PARTS)


def _lines(columns: tuple[str, ...], runs: Mapping[str, Run]) -> Iterator[list[Any]]:
    names = (n if re.match(r"\w", n) and n.isprintable() else repr(n) for n in columns)
    yield [*_HEADING, *names]
    last = None
    for key, run in runs.items():
        about = ""
        if run.about != last:
            about = json.dumps({"version": VERSION} | run.about, ensure_ascii=False)
        first, last = [key, run.condition, len(run.rows), about], run.about
        for row in run.rows or [{}]:
            yield [*first, *(_cell(row[name]) if name in row else "" for name in columns)]
            first = [""] * len(_HEADING)


def _runs(text: str) -> Iterator[tuple[str, Run]]:
    heading, *lines = csv.reader(io.StringIO(text))
    columns = [ast.literal_eval(n) if n[0] in "'\"" else n for n in heading[len(_HEADING) :]]
    about: dict[str, Any] = {}
    for i, (key, condition, n_rows, new_about, *_) in enumerate(lines):
        if new_about:
            about = json.loads(new_about)
            if about.pop("version") > VERSION:
                say_once("Some records are of a newer seesae, so they are ignored.")
                return
        if key:
            own = lines[i : i + int(n_rows)]
            cells = (zip(columns, line[len(_HEADING) :], strict=True) for line in own)
            rows = [{name: _value(cell) for name, cell in row if cell} for row in cells]
            yield key, Run(rows, about, condition)


def _cell(value: Any) -> str:
    """A Python literal, so text stands in quotes. A rarer kind of number is as `float32(0.5)`."""
    kind = type(value)
    if value is None or kind in _NATIVE:
        return repr(value.item() if isinstance(value, np.generic) else value)
    if kind in (str, np.str_) and len(value) <= _LONGEST:
        return repr(str(value))
    if issubclass(kind, np.generic) and value.dtype.kind in "iuf" and value.itemsize <= 8:
        return f"{value.dtype}({value.item()!r})"
    raise Inexact(f"a {kind.__name__}")


def _value(cell: str) -> Any:
    if cell in _WORDS:
        return _WORDS[cell]
    if cell[0] in "'\"":
        return ast.literal_eval(cell)
    if cell[-1] == ")":
        kind, _, number = cell[:-1].partition("(")
        return np.dtype(kind).type(_value(number))
    return int(cell) if cell.lstrip("-").isdecimal() else float(cell)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
