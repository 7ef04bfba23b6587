"""A text file as records of cells, each with its place in the file. `csv` does the reading."""

import csv
import gc
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pandas.io.common import get_handle

from seesae_apps.tables._cells import SAMPLE, Note, are_numbers, is_number, is_word, quote

SPACE = r"\s+"
_NAMED = {"tab": "\t", r"\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_JOINT = "\x1f"  # stands in for a separator of several characters, which `csv` does not take


@dataclass(slots=True)
class Record:
    row: int  # as a spreadsheet counts, from 1
    line: int  # where it starts; a quoted cell can hold more lines
    lines: Sequence[str]
    cells: list[str]

    def __str__(self) -> str:
        return f"row {self.row} ({quote(self.lines[0])})"

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def is_remark(self) -> bool:
        """It starts as a comment does. So may a row of data: a colour, a tag."""
        if not self.lines[0].lstrip().startswith(("#", "//")):
            return False
        return is_word(self.cells[0])  # and not #N/A or #DIV/0!


class Shape:
    """What most rows are like. It goes by the second half, since the first may be no table yet."""

    def __init__(self, records: Sequence[Record]) -> None:
        plain = [record for record in records if not record.is_remark]
        records = plain if len(plain) > 1 else records
        half = records[len(records) // 2 :]
        rows = [record.cells for record in half[:: 1 + len(half) // SAMPLE]]
        widths = Counter(map(len, rows))
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        columns = list(zip(*(row for row in rows if len(row) == self.width), strict=True))
        self.n_filled = sum(any(map(str.strip, column)) for column in columns)
        self.numeric: list[int] = []
        self.classes: dict[int, set[str]] = {}  # the values of each column that repeats a few
        for i, column in enumerate(columns):
            if are_numbers(column):
                self.numeric.append(i)
            elif values := _classes(records, i):
                self.classes[i] = values

    def numbers_in(self, cells: Sequence[str]) -> list[str]:
        return [cells[i].strip() for i in self.numeric if i < len(cells) and is_number(cells[i])]

    def words_in(self, cells: Sequence[str]) -> list[str]:
        """Those that stand where numbers should."""
        return [cells[i].strip() for i in self.numeric if i < len(cells) and is_word(cells[i])]

    def n_classes_in(self, cells: Sequence[str]) -> int:
        return sum(cells[i].strip() in seen for i, seen in self.classes.items() if i < len(cells))

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether something shows these cells to be a row of the table, and nothing denies it."""
        if len(cells) != self.width or self.words_in(cells):
            return False
        return bool(self.numbers_in(cells) if self.numeric else self.n_classes_in(cells))


def _classes(records: Sequence[Record], column: int) -> set[str]:
    """The values that recur, if most do. Joined files repeat their header, which is no class."""
    first = records[0].cells
    rows = [r.cells for r in records if len(r.cells) > column]
    others = [cells for cells in rows if cells != first]
    rows = others if len(others) > 0.85 * len(rows) else rows
    counts = Counter(cells[column].strip() for cells in rows)
    values = {value for value, count in counts.items() if value and count > 1}
    return values if sum(counts[value] for value in values) > len(rows) / 2 else set()


def read_lines(path: Path, encoding: str) -> list[str]:
    advice = f"cannot read {path.name} as {encoding}: set `encoding`, say to cp1252 or utf-16"
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as file:
            lines: list[str] = list(file.handle)
    except (UnicodeError, LookupError):
        raise ValueError(advice) from None
    if lines and "\0" in lines[0]:
        raise ValueError(advice)
    return [line.removeprefix("\ufeff") for line in lines]  # joined files have several marks


def split(lines: Sequence[str], separator: str, quotes: bool | None = None) -> list[Record]:
    """The records that hold anything."""
    records, start = [], 0
    limit = csv.field_size_limit(2**31 - 1)
    was_collecting = gc.isenabled()
    gc.disable()  # records hold no cycles, and the search for some would double the time
    try:
        reader = _reader(lines, separator, quotes)
        for row, cells in enumerate(reader, 1):
            end = reader.line_num
            if any(map(str.strip, cells)):
                records.append(Record(row, start + 1, lines[start:end], cells))
            start = end
        return records
    finally:
        csv.field_size_limit(limit)
        if was_collecting:
            gc.enable()


def choose_separator(
    lines: Sequence[str], given: str | None, decimal: str | None, note: Note
) -> str | None:
    """The one given, or else the one of `csv.Sniffer`'s answers that gives the most even table.

    None means that nothing splits the rows.
    """
    if given:
        return SPACE if given == " " else _NAMED.get(given, given)
    plain = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
    sample = (plain if len(plain) > 1 else list(lines))[: 2 * SAMPLE]
    uneven: dict[str, int] = {}
    for mark in dict.fromkeys(_sniffed(sample)):
        shape = Shape(records := split(sample, mark))
        count = sum(len(record.cells) != shape.width for record in records)
        if mark == SPACE:  # words are separated by spaces too, so it takes more to show a table
            is_table = not uneven and len(shape.numeric) >= (2 if count else 1)
        else:  # with decimal commas, "x" over "1,5" is one column
            is_table = not (mark == decimal and shape.width == 2 and len(records[0].cells) == 1)
        if is_table and max(shape.width, len(records[0].cells) * (len(records) < 4)) > 1:
            uneven[mark] = count
    best = [mark for mark in uneven if uneven[mark] == min(uneven.values())]
    if len(best) > 1:
        note(f"Cells are split at {best[0]!r}. If {best[1]!r} separates them, set `separator`.")
    return best[0] if best else None


def check_quotes(
    records: Sequence[Record], shape: Shape, separator: str, trusted: bool, note: Note
) -> None:
    """A quote that was meant as a character opens a cell, which then swallows the rows below."""
    spanning = [record for record in records if len(record.lines) > 1]
    for record in [*spanning, records[-1]]:
        place = f"a quote opens on line {record.line} ({quote(record.lines[0])})"
        last = record.line + len(record.lines) - 1
        remedy = "remove it, or set `quotes` to false to read quotes as ordinary characters"
        tidy = [re.sub(r'" +(?=[,;|\t\r\n])', '"', line) for line in record.lines]
        try:
            list(_reader(tidy, separator, True, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                raise ValueError(f"{place} and never closes: {remedy}") from None
            if "expected after" in str(error) and last > record.line:
                raise ValueError(
                    f"{place} and does not close at the end of a cell, so lines {record.line} to "
                    f"{last} would become one row: {remedy}"
                ) from None
        inner = split([line.replace('"', "") for line in record.lines], separator, False)
        if shape.numeric or shape.classes:
            n_rows = sum(shape.fits(row.cells) for row in inner)
        else:  # only the width can tell, and two lines of prose often have it by chance
            n_rows = sum(len(row.cells) == shape.width > 1 for row in inner) * (len(inner) > 2)
        if not trusted and n_rows >= max(2, 0.8 * len(inner)):
            raise ValueError(
                f"{place} and closes on line {last}, but the lines look like rows of their own: "
                f"{remedy}, or to true if they are one cell"
            )
    if spanning and not trusted:
        first = spanning[0]
        count = sum("\n" in cell or "\r" in cell for record in spanning for cell in record.cells)
        note(
            f"Quotes join lines {first.line} to {first.line + len(first.lines) - 1} into {first}. "
            f"Cells that span lines: {count}. Set `quotes` to false if the lines are rows of their "
            "own, or to true if they are not."
        )


def _sniffed(sample: Sequence[str]) -> Iterator[str]:
    """The comma comes late, as it also stands inside numbers and text.

    Quoted text misleads the sniffer, and so does one odd line. So it sees no quotes, and several
    parts of the sample.
    """
    bare = re.sub(r'"[^"]*"', "q", "".join(sample))
    lines = re.sub(" +", " ", re.sub("[\"']", "", bare)).splitlines()
    lines = [line.strip(" ")[:500] for line in lines]
    middle = len(lines) // 2
    for marks in ("\t;|", ",", " "):
        for part in (lines[:10], lines[:1], lines[middle : middle + 1], lines[-2:-1]):
            with suppress(csv.Error):
                mark = csv.Sniffer().sniff("\n".join(part), marks).delimiter
                yield SPACE if mark == " " else mark


def _reader(lines: Sequence[str], separator: str, quotes: bool | None, strict: bool = False) -> Any:
    spaced = {f"{separator} " in line for line in lines[1:SAMPLE] if separator in line}
    padded = spaced == {True} or any(f'{separator} "' in line for line in lines[:SAMPLE])
    if separator == SPACE:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
        separator, padded = " ", True
    elif len(separator) > 1:
        lines, separator = [re.sub(separator, _JOINT, line) for line in lines], _JOINT
    quoting: Any = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    return csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=padded, strict=strict
    )
