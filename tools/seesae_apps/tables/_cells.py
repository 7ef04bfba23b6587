"""What a cell of a table looks like: a number, a gap, a word, a unit."""

import re
from collections.abc import Callable, Iterable

Note = Callable[[str], None]

SAMPLE = 200  # rows that show what a table is like
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")  # in a column of numbers
ID_NAME = re.compile(r"(.*[\s_.-])?id|index|row|#|unnamed: \d+", re.IGNORECASE)
# A number in anyone's spelling, but not a date such as 01.02.2024, nor a code such as 555 0100,
# whose spaces do not mark thousands.
ANY_NUMBER = (
    r"(?!.*(\.\d\d?\.|\d{4}\s+\d|\d\s+(?!\d{3}(?!\d))\d))"
    r"[-+−(]?[$€£]?\s?\.?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[-%$€£)]?"
)

_NUMBER = re.compile(ANY_NUMBER)
# What a calculation leaves in place of a number: #DIV/0! and its kin in any language, or infinity.
_FAILED = re.compile(r"#[^\sa-z]+[!?]|#N/?[DV]|Err:\d+|[-+]?[iI]nf(inity)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|in \w+|\S{0,8}[/°%µμ²³^$€£¥]\S{0,8}|[kcdmn]?(m|g|l|s|v|w|j|hz|pa|mol)[23]?"
    r"|h|hrs?|min|sec|yrs?|in|ft|lbs?|oz|deg ?[cf]?|rad|ppm|bpm|rpm|mph|kwh|kcal|hpa|mmhg|db|bar"
    r"|usd|eur|gbp|(milli|centi|kilo)?(met(er|re)|gram|lit(er|re)|second)s?|inches|percent"
    r"|(year|month|day|hour|minute|degree|pound|dollar|euro)s|units?",
    re.IGNORECASE,
)


def is_number(cell: str) -> bool:
    """Or a failed one, which marks a row of data as well."""
    return bool(_NUMBER.fullmatch(cell.strip()) or _FAILED.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Neither a number nor a mark for a missing one."""
    return cell.strip().lower() not in MISSING and not is_number(cell)


def are_numbers(column: Iterable[str]) -> bool:
    """Whether numbers outnumber words, in a sample of the cells that are not empty."""
    cells = list(filter(None, column))
    cells = cells[:: 1 + len(cells) // 30]
    return sum(map(is_number, cells)) > sum(map(is_word, cells))


def is_unit(cell: str) -> bool:
    return bool(_UNIT.fullmatch(cell.strip()))


def quote(text: str, most: int = 70) -> str:
    """The start of a line, for a message."""
    line = text.strip("\r\n")
    return repr(line if len(line) <= most else f"{line[:most]}…")
