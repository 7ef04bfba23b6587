"""From the lines of a file to a table of cells. What is not data is left out, and never unsaid."""

import re
from collections.abc import Sequence
from itertools import pairwise

import pandas as pd

from seesae_apps.tables._cells import ID_NAME, SAMPLE, Note, is_word, quote
from seesae_apps.tables._header import check_header, find_header, is_units, uncommented
from seesae_apps.tables._lines import Record, Shape, check_quotes, choose_separator, split

_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)  # a first line, for Excel


def lay_out(
    lines: list[str],
    separator: str | None,
    decimal: str | None,
    header_row: int | str | None,
    quotes: bool | None,
    note: Note,
) -> pd.DataFrame:
    """The rows of data under their names, with the row's number in the file as the index."""
    if lines and (declared := _DECLARATION.fullmatch(lines[0])):
        lines, separator = ["\n", *lines[1:]], separator or declared[1]
    first = header_row if isinstance(header_row, int) else 1
    lines = ["\n"] * (first - 1) + lines[_start_of(lines, first) :]
    chosen = choose_separator(lines, separator, decimal, note) or ("\t" if decimal == "," else ",")
    records = split(lines, chosen, quotes)
    if not records:
        raise ValueError(f"the file is empty from row {first} on: check the file and `header_row`")
    shape = Shape(records)
    if quotes is not False:
        check_quotes(records, shape, chosen, bool(quotes), note)
    if separator and len(records[0].cells) == 1 < shape.width:  # though it cuts numbers in two
        other = choose_separator(lines, None, decimal, lambda _: None)
        if other and other != chosen and other in records[0].cells[0]:
            raise ValueError(f"{records[0]} has {other!r} inside a cell: set `separator` to that")
    if shape.width == 1:
        _check_one_column(records, note)

    if header_row is None:
        header, rows = None, _without_title(records, shape, note)
    else:
        found = find_header(records, shape) if header_row == "auto" else records[0]
        _leave_out([r for r in records if r.row < found.row], "above the header", note)
        header, rows = uncommented(found, shape), [r for r in records if r.row > found.row]
        check_header(header, rows, shape, header_row != "auto", note)
        rows = _without_headings(found, rows, shape, note)
    rows = _without_remarks(rows, shape, note)
    if not rows:
        return pd.DataFrame()

    names = _names(header, rows, shape, note)
    _check_widths(rows, len(names), shape, note)
    if any(names[shape.width :]):
        note(
            f"The header is wider than most rows, such as {rows[-1]}. Their last cells are taken "
            "to be empty: if a name is spare, or holds the separator, correct the header."
        )
    cells = [
        row.cells if len(row.cells) == len(names) else (row.cells + [""] * len(names))[: len(names)]
        for row in rows
    ]
    table = pd.DataFrame(cells, index=[row.row for row in rows], dtype=object)
    kept = [i for i, name in enumerate(names) if name or any(map(str.strip, table[i]))]
    titles = [names[i] or (f"Unnamed: {i + 1}" if header else str(i + 1)) for i in kept]
    return table[kept].set_axis(titles, axis=1).astype(str)


def _start_of(lines: Sequence[str], row: int) -> int:
    """The line on which a row starts, counting from 0. A title may be a cell of several lines."""
    start = 0
    for _ in range(min(row - 1, len(lines))):
        ends = [i for i in range(start + 1, min(start + 10, len(lines))) if '"' in lines[i]]
        opens = start < len(lines) and lines[start][:1] == '"' and lines[start].count('"') % 2
        start = ends[0] + 1 if opens and ends and lines[ends[0]].count('"') % 2 else start + 1
    return start


def _check_one_column(records: Sequence[Record], note: Note) -> None:
    sample = records[-SAMPLE:]
    for mark in ";\t|,:~^":
        counts = {record.cells[0].count(mark) for record in sample if not record.is_remark}
        if len(counts) == 1 and counts != {0} and len(sample) > 1:
            record, name = records[0], "tab" if mark == "\t" else repr(mark)
            raise ValueError(
                f"every row is one cell with {name} inside, such as {record}: set `separator` to "
                "that, and remove any quotes around whole lines"
            )
    gaps = [a.row + 1 for a, b in pairwise(records) if b.row > a.row + 1]
    if gaps:
        note(f"Left out {len(gaps)} empty stretches of the one column, the first at row {gaps[0]}.")


def _leave_out(records: Sequence[Record], why: str, note: Note) -> None:
    if records:
        more = f" and {len(records) - 3} more" if len(records) > 3 else ""
        note(f"Left out {', '.join(map(str, records[:3]))}{more}: {why}.")


def _without_title(records: list[Record], shape: Shape, note: Note) -> list[Record]:
    start = 0
    for record in records[:-1]:
        is_narrow = len(record.cells) < shape.width and not shape.numbers_in(record.cells)
        is_lone = len(record.filled) == 1 < shape.n_filled and shape.words_in(record.cells)
        if not (is_narrow or is_lone):
            break
        start += 1
    _leave_out(records[:start], "above the data", note)
    return records[start:]


def _without_headings(header: Record, rows: list[Record], shape: Shape, note: Note) -> list[Record]:
    """A row of units under the header, and the header again where files were joined."""
    if (len(header.cells) > 1 or shape.numeric) and not shape.fits(header.cells):
        _leave_out([r for r in rows if r.cells == header.cells], "the header again", note)
        rows = [r for r in rows if r.cells != header.cells]
    while len(rows) > 1 and not rows[0].is_remark:
        words = shape.words_in(rows[0].cells)
        later = {word for row in rows[1:SAMPLE] for word in shape.words_in(row.cells)}
        has_numbers = bool(shape.numbers_in(rows[0].cells))
        is_heading = is_units(rows[0], shape) or (len(words) > 1 and not has_numbers)
        if not (is_heading and shape.numeric) or (words and later.issuperset(words)):
            break
        _leave_out(rows[:1], "it has units or other words where the rows below have numbers", note)
        rows = rows[1:]
    return rows


def _without_remarks(rows: list[Record], shape: Shape, note: Note) -> list[Record]:
    """Comments anywhere, and lines of text under the table."""

    def is_comment(row: Record) -> bool:
        if not row.is_remark:
            return False
        unlike = len(row.cells) < shape.width or bool(shape.words_in(row.cells))
        is_spaced = row.cells[0].startswith("# ") and not shape.fits(row.cells)
        return unlike or is_spaced

    comments = {row.row: row for row in rows if is_comment(row)}
    _leave_out(list(comments.values()), "a comment", note)
    rows = [row for row in rows if row.row not in comments]
    end = len(rows)
    while end > 1 and len((last := rows[end - 1]).filled) == 1 < shape.n_filled:
        is_sentence = len(last.cells) == 1 and is_word(last.cells[0]) and " " in last.filled[0]
        is_footer = (is_sentence and shape.numeric) or not any(map(str.isalnum, last.filled[0]))
        if not (shape.words_in(last.cells[:1]) or is_footer):
            break
        end -= 1
    _leave_out(rows[end:], "text under the table", note)
    return rows[:end]


def _names(header: Record | None, rows: Sequence[Record], shape: Shape, note: Note) -> list[str]:
    """One for each cell of a row, which is empty if it has none."""
    if header is None:
        return [""] * max(shape.width, len(rows[0].cells))
    names = [cell.strip() for cell in header.cells]
    if shape.width != len(names) + 1:
        return names
    spare = [row for row in rows if any(map(str.strip, row.cells[len(names) :]))]
    firsts = [row.cells[0].strip() for row in rows]
    counts_up = firsts in ([str(i + start) for i in range(len(rows))] for start in (0, 1))
    is_quoted = all(row.lines[0].startswith('"') for row in rows) and len(set(firsts)) == len(rows)
    has_row_names = (counts_up or is_quoted) and not ID_NAME.fullmatch(names[0])
    if has_row_names and not spare:
        note(
            f"The rows end in a separator, and the header does not, so {firsts[0]!r} in {rows[0]} "
            f"is read as {names[0]!r}. If it is the row's name, as R writes them, the columns are "
            "shifted: add a name at the start of the header."
        )
    if not spare or any(len(row.cells) < shape.width for row in rows):
        return names
    if has_row_names and len(spare) == len(rows):
        note(
            f"The header, {header}, has one name fewer than the rows have cells, so the first "
            "cell of each is taken for the row's name, as R writes them."
        )
        return ["", *names]
    row = spare[0]
    if len(names) == 1 and re.fullmatch(r"\s*-?\d+,\d+\s*", row.lines[0]):
        remedy = "if that is a decimal comma, set `decimal` to ','; or else name both columns"
    else:
        remedy = (
            "if the rows start with their own names, as R writes them, add a name at the start of "
            "the header; or else add the name that is missing, or set `header_row` to None"
        )
    raise ValueError(
        f"the header, {header}, has one name fewer than the rows have cells, as on line {row.line} "
        f"({quote(row.lines[0])}): {remedy}"
    )


def _check_widths(rows: Sequence[Record], width: int, shape: Shape, note: Note) -> None:
    for row in rows:
        if len(row.cells) > width and any(map(str.strip, row.cells[width:])):
            if shape.width > width + 1:
                remedy = "so do most rows, so set `header_row` to the row of the names, or to None"
            elif width == 1:
                remedy = "if the file is one column of text, set `separator` to tab"
            else:
                remedy = "put quotes around a cell that holds the separator, or set `separator`"
            raise ValueError(
                f"line {row.line} ({quote(row.lines[0])}) has {len(row.cells)} cells, and the "
                f"table has {width}: {remedy}"
            )
    if short := [row for row in rows if len(row.cells) < min(width, shape.width)]:
        more = f", as do {len(short) - 1} more" if len(short) > 1 else ""
        note(
            f"Too few cells: {short[0]} has {len(short[0].cells)} of {width}{more}. The last ones "
            "are taken to be empty: if another is missing, the cells are in the wrong columns."
        )
