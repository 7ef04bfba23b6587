"""Which record of a file holds the names of the columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from seesae_apps.tables._cells import ID_NAME, SAMPLE, Note, is_number, is_unit, is_word
from seesae_apps.tables._lines import Record, Shape

_COMMENT_MARK = re.compile(r"\s*(#+|//|%(?= ))\s*")
_FEW_CLASSES = 10  # with more, a value that comes only once is no surprise
_USUAL_NAME = re.compile(r"text|sentence|label|class|name|category", re.IGNORECASE)


def find_header(records: Sequence[Record], shape: Shape) -> Record:
    """Of the records above the data, the one that has a name for each column."""
    top = _above_the_data(records, shape)
    named = [r for r in top if not r.is_remark and _could_be_names(r, shape)]
    if remarks := [r for r in top if r.is_remark or r.lines[0].startswith("% ")]:
        commented = uncommented(remarks[-1], shape)
        others = [r for r in named if not _misfit(r, shape) and not is_units(r, shape)]
        if not _misfit(commented, shape) and not others:
            return remarks[-1]
    if not named:
        plain = (r for r in records if not r.is_remark)
        return next(plain, records[0])  # for `check_header` to doubt
    if len(named[0].filled) > 1:
        named[1:] = [r for r in named[1:] if not is_units(r, shape)]
    least = min(_misfit(r, shape) for r in named)
    *above, header = [r for r in named if _misfit(r, shape) == least]
    if above and is_units(header, shape):
        *above, header = above
    if above and header.row == above[-1].row + 1 and not _is_prose(above[-1]):
        raise ValueError(
            f"either {above[-1]} or {header} could hold the names of the columns: set `header_row` "
            f"to {above[-1].row} or {header.row}"
        )
    return header


def check_header(
    header: Record, rows: Sequence[Record], shape: Shape, given: bool, note: Note
) -> None:
    """Taking a row of data for the names would lose it. If the row was `given`, doubt is a note."""
    names, numbers = [cell.strip() for cell in header.cells], shape.numbers_in(header.cells)
    remedy = "set `header_row` to None if there is no header, or else to the header's row"
    doubt = f"The names are taken from {header}. If it is data, set `header_row` to None."
    if _is_numbering(header, rows, shape):
        if len(numbers) < 10 and int(numbers[0]) < 1800 and not _has_usual_name(header):
            note(doubt)
    elif numbers and len(numbers) >= len(shape.words_in(names)):
        has_fractions = any(re.search(r"[.,]\d", number) for number in numbers)
        if has_fractions or not given:
            keep = "put a letter in them" if has_fractions else f"set `header_row` to {header.row}"
            raise ValueError(
                f"{header} holds numbers, which may be names or data: if they are names, {keep}; "
                f"if not, {remedy}"
            )
        note(doubt)
    elif _recurs(header, rows, shape):
        if not given:
            raise ValueError(f"{header} looks like the rows below it, not like names: {remedy}")
        note(doubt)
    elif (header.is_remark and names[0] != "#") or not _could_be_names(header, shape):
        note(doubt)
    elif not (given or shape.numeric or _has_few_classes(shape) or _has_usual_name(header)):
        note(doubt)  # nothing tells it from the rows below
    if len(header.filled) == 1 < shape.n_filled and (shape.n_filled > 2 or not names[-1]):
        raise ValueError(f"{header} looks like a title: {remedy}")
    seen = set()
    for name in header.filled:
        if name in seen:
            raise ValueError(
                f"{header} names two columns {name!r}: rename one, or set `header_row`"
            )
        seen.add(name)


def uncommented(header: Record, shape: Shape) -> Record:
    """The names in a line such as "# x y", as `numpy.savetxt` writes it whatever the separator."""
    first, *rest = header.cells
    mark = _COMMENT_MARK.match(first) or re.fullmatch("%", first)
    if not mark or header.lines[0].startswith('"'):
        return header
    name = first[mark.end() :]
    if name.startswith("of ") or (name and first.startswith("%")):  # "# of rooms", "% fat"
        return header
    cells = [name, *rest] if name else rest
    if len(cells) == 1 < shape.width:
        parts = re.split(r"\s*[,;\t]\s*|\s+", cells[0].strip())
        cells = parts if name or len(parts) == shape.width else cells
    if not name and sum(map(bool, cells)) < shape.n_filled:  # "#" is the name of a column
        return header
    return replace(header, cells=[cell.rstrip(",") for cell in cells])


def is_units(record: Record, shape: Shape) -> bool:
    """Or a rule. A quantity without a unit has "-" or "1"."""
    words = shape.words_in(record.cells)
    is_rule = all(re.fullmatch(r"[-=_+:]+", cell) for cell in record.filled)
    has_units = bool(words) and sum(map(is_unit, words)) >= len(words) / 2
    return is_rule or (has_units and set(shape.numbers_in(record.cells)) <= {"1"})


def _above_the_data(records: Sequence[Record], shape: Shape) -> list[Record]:
    """The header, and all else before the first row that looks like the later ones."""
    if not shape.numeric:
        return _above_the_text(records, shape)

    def is_above(record: Record) -> bool:
        if record.is_remark:
            return not shape.fits(record.cells)
        numbers, words = shape.numbers_in(record.cells), shape.words_in(record.cells)
        is_sparse = len(record.filled) < shape.n_filled
        if record.filled[0].endswith(":") and (is_sparse or words):
            return True
        if len(record.cells) < min(shape.width, shape.n_filled):
            return not _is_numbering(record, records[-20:], shape)
        return not numbers or len(numbers) < len(words) + is_sparse

    top = list(takewhile(is_above, records))
    below = records[len(top) :]
    has_names = any(_could_be_names(r, shape) and not _misfit(r, shape) for r in top)
    if below and not has_names and _is_numbering(below[0], below[1:], shape):
        top.append(below[0])
    # A word that recurs in the only column of numbers is one of its values.
    later = [shape.words_in(r.cells) for r in below[:SAMPLE] if len(shape.numeric) == 1]
    return top[:1] + [r for r in top[1:] if (shape.words_in(r.cells) or None) not in later]


def _above_the_text(records: Sequence[Record], shape: Shape) -> list[Record]:
    """With no numbers to go by, the data start where the classes do."""
    top: list[Record] = []
    has_classes = _has_few_classes(shape)
    for record in records:
        is_full = not record.is_remark and not _misfit(record, shape)
        if len(record.cells) == shape.width and shape.n_classes_in(record.cells):
            break
        top.append(record)
        if is_full and (not has_classes or _has_usual_name(record)):
            break
    return top


def _could_be_names(record: Record, shape: Shape) -> bool:
    """A column of numbers has a name, unless it is an index."""
    cells = record.cells
    if not shape.numeric or len(cells) < shape.width:
        return True
    if shape.numeric == [0] and not cells[0].strip():
        return not shape.n_classes_in(cells)
    return bool(shape.words_in(cells) or shape.numbers_in(cells))


def _misfit(record: Record, shape: Shape) -> int:
    """By how many names it is out. An index has none, and a lone cell is more likely a title."""
    count = len(record.filled) + (not record.cells[0].strip())
    lone = count == 1 < shape.n_filled
    return max(shape.n_filled - count, count - shape.width, 0) + lone * shape.width


def _has_few_classes(shape: Shape) -> bool:
    return any(len(values) <= _FEW_CLASSES for values in shape.classes.values())


def _has_usual_name(record: Record) -> bool:
    return any(_USUAL_NAME.fullmatch(name) or ID_NAME.fullmatch(name) for name in record.filled)


def _is_prose(record: Record) -> bool:
    return any(re.search(r":( |$)|=|\b\d{4}\b|\.$", cell) for cell in record.filled)


def _is_numbering(header: Record, rows: Sequence[Record], shape: Shape) -> bool:
    """Names such as pandas's 0, 1, 2, or years: a run of whole numbers, unlike the values below."""
    names = shape.numbers_in(header.cells)
    if len(names) < 2 or not all(name.isascii() and name.isdigit() for name in names):
        return False
    run = [int(name) for name in names]
    if sorted(run) != list(range(min(run), min(run) + len(run))):
        return False
    is_years = 1800 < min(run) < 2200
    below = [n for row in rows[:20] for n in shape.numbers_in(row.cells)]
    has_fractions = sum(not n.lstrip("-").isdigit() for n in below) > len(below) / 2
    if min(run) != 0 and not is_years and len(run) < 4:
        return False
    return has_fractions or len(run) >= 4 or not set(names) & set(below)


def _recurs(header: Record, rows: Sequence[Record], shape: Shape) -> bool:
    """Whether the names come up again as values, and nothing shows that they are names."""
    if shape.words_in(header.cells) and shape.n_classes_in(header.cells) < 2:
        return False
    if _has_usual_name(header):
        return False
    others = [row.cells for row in rows[: 50 * SAMPLE] if row.cells != header.cells]
    others = others if len(header.cells) > 1 else [row.cells for row in rows]
    again = [
        any(i < len(cells) and cells[i].strip() == name.strip() for cells in others)
        for i, name in enumerate(header.cells)
        if is_word(name) or is_number(name)
    ]
    return sum(again) >= max(1, len(shape.classes) / 2)
