"""The numbers in a table of cells, and those that are no measurements: totals and dates."""

import re
from itertools import takewhile

import numpy as np
import pandas as pd

from seesae_apps.tables._cells import MISSING, SAMPLE, Note, are_numbers, is_number, quote

_LAST = 10  # rows in which a summary may start
_SUMMED = 8  # columns in which to look for totals
_SUMMARY = re.compile(
    r"\W*((grand|sub|overall|column)[ -]?)?(totals?|totale|totaal|totaux|sums?|summe|somme|suma?"
    r"|gesamt\w*|insgesamt|mean|average|avg|mittelwert|moyenne|all|overall|итого|всего|合计|总计"
    r"|合計|平均|σ|∑)\W*(\(.*\))?",
    re.IGNORECASE,
)
# These are also names and states, so they count only in the very last rows.
_STATISTIC = re.compile(
    r"\W*(s\.?d|se|sem|std?\.? ?(dev|err)\w*|std|standard (dev|err)\w*|var|variance|cv|median|mode"
    r"|min|minimum|max|maximum|range|iqr|count|n|(total|mean|average) .{1,20})\W*(\(.*\))?",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(
    r"date|datum|day|time|when|fecha|born|birth|dob|created|updated|start|joined|_at$|_on$|日",
    re.IGNORECASE,
)
_AMOUNT_NAME = re.compile(r"salary|income|price|cost|amount|pay|wage|revenue|count", re.IGNORECASE)


def parse(table: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series]:
    """A column's values, and which of its cells are neither empty nor a finite number."""
    cells = table[column]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float), np.isinf(cells.astype(float))
    if table.attrs.get("decimal") == ",":
        cells = cells.str.translate(str.maketrans(",.", ".,"))
    text = np.array([str(cell).strip() for cell in cells.to_numpy(object)], dtype=object)
    values = pd.Series(pd.to_numeric(text, errors="coerce"), cells.index, float, column)
    unread = ~np.isfinite(values)
    unread[unread] = np.array([cell.lower() not in MISSING for cell in text[unread]], dtype=bool)
    return values, unread


def decimal_mark(table: pd.DataFrame, note: Note) -> str:
    """A comma if no number has a decimal point, and one has a comma that cannot mark thousands."""
    cells = [cell.strip() for column in _numeric(table) for cell in table[column].iloc[:SAMPLE]]
    if any(re.search(r"\.[^,]*$", cell) and is_number(cell) for cell in cells):
        return "."
    for cell in cells:
        is_thousands = re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell)
        if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", cell) and not is_thousands:
            note(f"Numbers such as {cell!r} are read with a decimal comma.")
            return ","
    return "."


def without_totals(table: pd.DataFrame, note: Note) -> pd.DataFrame:
    """Less any last rows that sum up the others. One that only may do so stays, with a note."""
    names = _numeric(table)[:_SUMMED]
    if len(table) < 3 or not names:
        return table
    values = pd.DataFrame({name: parse(table, name)[0] for name in names})
    values = values.where(np.isfinite(values))
    filled = values.index[values.notna().any(axis=1)]

    def is_statistic(row: int) -> bool:
        return _is_labelled(table, row, _STATISTIC)

    doubtful: list[int] = []
    for start in range(max(2, len(table) - _LAST), len(table)):
        (top, *rest), above = table.index[start:], values.iloc[:start]
        if not (evidence := _evidence(table, values, top, above)):
            continue
        is_end = all(
            is_statistic(row) or row not in filled or _evidence(table, values, row, above)
            for row in rest
        )
        if is_end and evidence > 1:
            for row in (top, *rest):
                note(f"Left out {_place(table, row)}: it is part of a summary of the rows above.")
            table, values = table.iloc[:start], above
            break
        if is_end or evidence > 1 or _is_labelled(table, top, _SUMMARY):
            doubtful.append(top)

    doubtful += takewhile(is_statistic, filled[filled <= table.index[-1]][::-1])
    if _evidence(table, values, table.index[0], values.iloc[1:]):
        doubtful.append(table.index[0])
    named = table.index[table.iloc[:, 0].str.fullmatch(r"(?i)\s*(grand |sub-?)?totals?:?\s*")]
    if len(named) <= len(table) / 5:  # or else it is a class
        doubtful += list(named)
    for row in sorted(set(doubtful))[:3]:
        note(f"Check {_place(table, row)}: it may sum up other rows. If so, delete all such rows.")
    return table


def note_dates(table: pd.DataFrame, note: Note) -> None:
    """Such numbers are so large and spread so widely that they would decide any clustering."""
    for name in table.columns:
        first = next((cell for cell in table[name].iloc[:SAMPLE] if is_number(cell)), "")
        if not re.match(r"\s*\d{5}", first):
            continue
        values, is_named = parse(table, name)[0].dropna(), bool(_DATE_NAME.search(name))
        is_recent = values.between(32_874, 51_136).all() and (values % 1 == 0).all()  # 1990 to 2039
        if is_named and values.between(10_000, 73_051).all():  # up to 2099
            kind = "a spreadsheet's serial numbers"
        elif is_named and values.between(1.9e7, 2.1e7).all():
            kind = "year, month and day run together"
        elif is_named and values.between(5e8, 4e12).all():
            kind = "Unix times"
        elif is_recent and not _AMOUNT_NAME.search(name):
            kind = "a spreadsheet's serial numbers"
        else:
            continue
        if len(values):
            note(
                f"Column {name!r} may hold dates, as {kind} such as {first.strip()}. They count as "
                "plain numbers, unless you leave the column out of `columns`."
            )


def _numeric(table: pd.DataFrame) -> list[str]:
    sample = table.iloc[:: 1 + len(table) // SAMPLE].to_numpy(object).T
    return [name for name, cells in zip(table, sample, strict=True) if are_numbers(cells)]


def _evidence(table: pd.DataFrame, values: pd.DataFrame, row: int, above: pd.DataFrame) -> int:
    """That a row sums up those `above`: 0 for none, 1 for some, and 2 for enough."""
    cells, mine = table.loc[row], values.loc[row].dropna()
    is_labelled = _is_labelled(table, row, _SUMMARY)
    if mine.empty:
        return int(is_labelled)
    above = above[mine.index]
    digits = np.array([len(re.findall(r"[.,](\d*)|$", cells[name])[0]) for name in mine.index])
    rounding = 0.51 * 10.0**-digits + 1e-5 * mine.abs()
    summed_rounding = rounding * np.where(digits > 0, 1 + np.sqrt(len(above)), 1)
    from_sum = (mine - above.sum()).abs()
    is_sum, is_mean = from_sum <= summed_rounding, (mine - above.mean()).abs() <= rounding
    if is_labelled:
        return 2 if (is_sum | is_mean).mean() >= 0.5 else 1
    n_plain = int((is_sum & (mine.abs() > 1.5 * above.abs().max())).sum())  # far beyond any row
    if len(above) >= 5 and n_plain:
        return 2 if is_sum.sum() > 1 else 1
    is_exact = (from_sum <= rounding) & (mine.abs() > 4 * rounding)
    is_centre = is_mean & (rounding < above.std() / 500) & (mine != 0)  # too near for chance
    return int(len(above) >= 5 and len(mine) > 1 and (is_exact.all() or is_centre.all()))


def _is_labelled(table: pd.DataFrame, row: int, label: re.Pattern[str]) -> bool:
    """A label that recurs in its column is a class."""
    cells = table.loc[row].items()
    return any(label.fullmatch(cell) and (table[name] == cell).sum() == 1 for name, cell in cells)


def _place(table: pd.DataFrame, row: int) -> str:
    return f"row {row} ({quote(', '.join(table.loc[row]))})"
