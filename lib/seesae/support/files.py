"""Writing files so that a reader never finds half of one."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from seesae.support._record import partial_beside, replace

NUMBER = re.compile(r"\s*[-+][\d.,]*([eE][-+]?\d+)?\s*")

# The output folder of a running notebook, with what puts a finished file there under a name.
_guarded: dict[Path, Callable[[str, Path], None]] = {}


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. It becomes `path` only if the block succeeds.

    A link is followed, and a file that is replaced keeps its mode.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    place = _guarded.get(path.parent.resolve())
    target = path if place else Path(os.path.realpath(path))
    partial = partial_beside(target)
    try:
        yield partial
        if place:
            place(path.name, partial)
        else:
            replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_table(path: Path, table: pd.DataFrame, float_format: str | None = "%.6g") -> None:
    """A CSV file. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=_inert)
    for i, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(i, table.iloc[:, i].map(_inert))
    options = {"index": False, "float_format": float_format, "lineterminator": "\n"}
    text = table.to_csv(**options)
    if "\r" in text:  # `csv` quotes only the line ending that it writes, and readers know both
        text = table.to_csv(**options, quoting=csv.QUOTE_NONNUMERIC)
    write_text(path, text)


def _inert(cell: object) -> object:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not NUMBER.fullmatch(str(cell)) else cell
