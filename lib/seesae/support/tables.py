"""Reading the tables that people bring: CSV, TSV and .npy files.

Nothing is guessed. A file is read one way, and what does not look like a table is refused with
the cause and the option that settles it.
"""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from seesae.support.checks import check_choice, check_count

MAX_BYTES = 2 * 1024**3
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")  # in a column of numbers
ID_NAME = re.compile(r"(.*[\s_.-])?id|index|row|unnamed: \d+", re.IGNORECASE)
# A number in anyone's spelling, but not a date such as 01.02.2024.
ANY_NUMBER = r"(?!.*\.\d\d?\.)[-+−(]?[$€£]?\s?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[-%$€£)]?"


def read_table(
    path: str | Path,
    *,
    separator: str | None = None,
    decimal: str = ".",
    header_row: int | None = 1,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Every row of a file that holds anything, in order, with each cell as it was typed.

    The index is the row's number as a spreadsheet shows it. `separator` defaults to a tab for
    .tsv and to a comma otherwise; "tab" and "space" name those two. `header_row` counts from 1,
    and None means that there is no header: the columns are then named "1", "2" and so on.
    `numbers` and `numeric_columns` turn cells into numbers, with the `decimal` mark given here.
    """
    path = Path(path).expanduser()
    check_choice("decimal", decimal, (".", ","))
    if not path.is_file():
        raise ValueError(f"there is no file {str(path)!r}")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path.name} has {size:,} bytes, and the limit is {MAX_BYTES:,}")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".npz"):
        raise ValueError(f"cannot read {path.suffix} files: save {path.name} as CSV, TSV or .npy")
    if path.suffix.lower() == ".npy":
        table = _read_array(path)
    else:
        separator = separator or ("\t" if path.suffix.lower() == ".tsv" else ",")
        separator = {"tab": "\t", r"\t": "\t", "space": r"\s+"}.get(separator, separator)
        table = _read_text(path, separator, header_row, encoding)
    if table.empty:
        raise ValueError(f"{path.name} has no rows of data")
    table.attrs["decimal"] = decimal
    return table


def find_column(table: pd.DataFrame, name: str) -> str:
    """The table's own name for a column, whatever the letter case and the spaces in `name`."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if _key(column) == _key(name)]
    if len(matches) == 1:
        return matches[0]
    near = matches or difflib.get_close_matches(name, table.columns) or list(table.columns[:20])
    raise ValueError(f"there is no column {name!r}; choose from {', '.join(map(repr, near))}")


def numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """A column as floats, with NaN for an empty cell. Any other cell must be a finite number."""
    values, unread = _parse(table, column)
    if unread.any():
        row = unread.idxmax()
        raise ValueError(
            f"row {row} of column {column!r} holds {str(table.at[row, column])!r}, which is not a "
            f"finite number with the decimal mark {table.attrs.get('decimal', '.')!r}: correct "
            "the cell, set `decimal`, or leave the column out of `columns`"
        )
    return values


def numeric_columns(table: pd.DataFrame, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """The named columns as `numbers`, or else all that hold measurements, not text or ids."""
    if columns is None:
        names = [name for name in table.columns if _is_measurement(table, name)]
    else:
        names = list(dict.fromkeys(find_column(table, name) for name in columns))
    if not names:
        raise ValueError(
            f"none of the columns {', '.join(map(repr, table.columns[:20]))} holds measurements: "
            "check `separator` and `header_row`, or name some in `columns`"
        )
    return pd.DataFrame({name: numbers(table, name) for name in names})


def _read_array(path: Path) -> pd.DataFrame:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # never unpickles
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path.name} is not a whole .npy file of numbers: {error}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ValueError(f"{path.name} must be a matrix of numbers: {array.shape}, {array.dtype}")
    table = pd.DataFrame(np.array(array, dtype=array.dtype.newbyteorder("=")))
    return table.rename(index=lambda row: row + 1, columns=lambda column: str(column + 1))


def _read_text(path: Path, separator: str, header_row: int | None, encoding: str) -> pd.DataFrame:
    if header_row is not None:
        check_count("header_row", header_row)
    first = header_row or 1
    try:
        # The header is read as a row of cells, or pandas would take spare cells for an index.
        cells = pd.read_csv(
            path,
            sep=separator,
            encoding=encoding,
            skiprows=first - 1,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
        )
    except (UnicodeError, LookupError):
        raise ValueError(
            f"cannot read {path.name} as {encoding}: set `encoding`, say to cp1252 or utf-16"
        ) from None
    except pd.errors.EmptyDataError:
        raise ValueError(f"row {first} of {path.name} is empty: check `header_row`") from None
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path.name} is not a table ({str(error).rpartition('error: ')[2].strip()}): check "
            "that line, `separator`, and `header_row` if there is a title above the header"
        ) from None
    cells.index += first
    filled = cells.apply(lambda column: column.str.strip() != "")
    cells = cells.loc[filled.any(axis=1), filled.any()]
    if cells.empty:
        return cells
    names = cells.iloc[0].str.strip()
    if len(names) == 1 or header_row is None:
        _check_separator(names)
    if header_row is None:
        return cells.rename(columns=lambda column: str(column + 1))
    _check_header(names)
    names = [name or f"Unnamed: {column + 1}" for column, name in names.items()]
    return cells.iloc[1:].set_axis(names, axis=1)


def _check_separator(cells: pd.Series) -> None:
    for mark, name in {";": "';'", "\t": "tab"}.items():
        if any(mark in cell for cell in cells):
            raise ValueError(f"row {cells.name} has {name} inside a cell: set `separator` to that")


def _check_header(names: pd.Series) -> None:
    given, row = names[names != ""], names.name
    numeric = given.str.fullmatch(ANY_NUMBER)
    counts_up = len(given) > 1 and list(given) == [str(i) for i in range(len(given))]  # pandas's
    if (numeric.mean() >= 0.5 and not counts_up) or given.str.fullmatch(r"-?\d*\.\d+").any():
        raise ValueError(
            f"row {row} holds numbers, not names: set `header_row` to the header's row, or to None "
            "if there is no header; if these are the names, put a letter in them"
        )
    if len(given) == 1 and (len(names) > 2 or names.iloc[-1] == ""):
        raise ValueError(f"row {row} looks like a title: set `header_row` to the header's row")
    if given.duplicated().any():
        twice = given[given.duplicated()].iloc[0]
        raise ValueError(f"row {row} names two columns {twice!r}: rename one, or set `header_row`")


def _parse(table: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series]:
    """A column's values, and which of its cells are neither empty nor a finite number."""
    cells = table[column]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float), np.isinf(cells.astype(float))
    text = cells.str.strip()
    if table.attrs.get("decimal") == ",":
        text = text.str.translate(str.maketrans(",.", ".,"))
    values = pd.to_numeric(text, errors="coerce").astype(float)
    unread = ~np.isfinite(values)
    unread[unread] = ~text[unread].str.lower().isin(MISSING).to_numpy()
    return values, unread


def _is_measurement(table: pd.DataFrame, column: str) -> bool:
    """Mostly numbers, however spelled: a stray word is an error, not a reason to drop a column."""
    if ID_NAME.fullmatch(column) or re.search(r"[a-z](Id|ID)$", column):
        return False
    values, unread = _parse(table, column)
    misspelled = table[column][unread].astype(str).str.strip().str.fullmatch(ANY_NUMBER).sum()
    count = values.notna().sum() + misspelled
    numbers_rows = len(values) > 20 and table.shape[1] > 1 and (values.diff()[1:] == 1).all()
    return count > 0 and count >= unread.sum() - misspelled and not numbers_rows


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()
