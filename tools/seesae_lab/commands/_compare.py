"""Comparing one saved file with that of a rerun, whose bytes differ."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from seesae_lab._spot_check import ATOL, RTOL, are_numbers, cell_faults
from seesae_lab.paper.compose import read_claims

MEAN_TOLERANCE = 0.25  # for a column's mean, in standard deviations of the committed column
THUMBNAIL = (48, 48)
LEAST_LIKENESS = 0.7  # the correlation of two thumbnails; docs/running.md has the evidence
NUMBER = re.compile(r"[-+−]?\d[\d,]*\.?\d*(e[-+]?\d+)?")
_ACCOUNT = re.compile(r"^Sweep of \S+: replayed .*\n\n?", re.MULTILINE)  # says what was trained
WORDING = ("statement", "source_value", "setting", "protocol", "notebook", "origin")


@dataclass
class Result:
    how: str
    faults: list[str] = field(default_factory=list)
    left_out: str = ""


def compare(saved: Path, rerun: Path, exact: bool) -> Result:
    """`exact` is whether both were made in one environment."""
    try:
        if saved.name == "claims.csv":
            return _claims(read_claims([saved.parent]), read_claims([rerun.parent]), exact)
        if saved.name == "models.csv":  # a commit is no matter of rounding
            return _table(pd.read_csv(saved), pd.read_csv(rerun), exact=True)
        if saved.suffix == ".csv":
            return _table(pd.read_csv(saved), pd.read_csv(rerun), exact)
        if saved.suffix == ".png":
            return _image(saved, rerun, exact)
        if saved.suffix in (".md", ".json"):
            return _page(text(saved), text(rerun), exact or saved.suffix == ".json")
    except (ValueError, OSError, AttributeError) as error:
        return Result("", [f"cannot be read ({error})"])
    if exact:
        return Result("byte for byte", ["differs from the rerun's"])
    if saved.suffix == ".pdf" and not saved.read_bytes().rstrip().endswith(b"%%EOF"):
        return Result("", ["is not a whole PDF"])
    return Result("", left_out="its contents, but for the hash")


def part_of_paper(saved: Path, composed: Path, digest: str) -> Result:
    """Its text is the same on any machine. Another Typst may set that text to other bytes."""
    if saved.suffix == ".pdf":
        content = saved.read_bytes()
        if not content.rstrip().endswith(b"%%EOF"):
            return Result("", ["it is not a whole PDF"])
        if digest.encode() not in content:
            return Result("", ["it was set from other words or figures"])
        return Result("by its digest", left_out="its layout, though it has the right contents")
    if saved.suffix == ".png":
        return compare(saved, composed, exact=False)
    return _page(text(saved), text(composed), exact=True)


def text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def first_difference(saved: str, expected: str) -> str:
    pairs = zip_longest(saved.splitlines(), expected.splitlines())
    for number, (had, wanted) in enumerate(pairs, start=1):
        if had != wanted:
            return f"line {number} is {had!r}, and should be {wanted!r}"
    return ""


def _page(saved: str, rerun: str, exact: bool) -> Result:
    saved, rerun = (_ACCOUNT.sub("", page) for page in (saved, rerun))
    if exact:
        return Result("line by line", list(filter(None, [first_difference(saved, rerun)])))
    fault = first_difference(_without_results(saved), _without_results(rerun))
    left_out = "the numbers and the tables that it shows"
    return Result("in prose and code", [f"without results, {fault}"] if fault else [], left_out)


def _without_results(page: str) -> str:
    """Code stays whole. Elsewhere numbers are masked, and so are tables and the claims' notes."""
    lines, in_code = [], False
    for line in page.splitlines():
        if line.startswith("```"):
            in_code = line.endswith("python")
        if in_code:
            lines.append(line)
        elif not line.startswith(("|", "> - Note: ", "> - Control: ")):
            lines.append(NUMBER.sub("#", line))
    return "\n".join(lines)


def _image(saved: Path, rerun: Path, exact: bool) -> Result:
    with Image.open(saved) as one, Image.open(rerun) as other:
        a, b = one.convert("RGB"), other.convert("RGB")
    if a.size != b.size:
        return Result("in size", [f"is {a.size} pixels, and the rerun's is {b.size}"])
    if exact:
        same = a.tobytes() == b.tobytes()
        return Result("pixel by pixel", [] if same else ["is another picture than the rerun's"])
    alike = likeness(a, b) >= LEAST_LIKENESS
    faults = [] if alike else ["does not look like the rerun's picture"]
    return Result("as thumbnails", faults, "its details")


def likeness(a: Image.Image, b: Image.Image) -> float:
    x, y = (np.asarray(image.resize(THUMBNAIL, Image.Resampling.BOX)).ravel() for image in (a, b))
    if not (np.ptp(x) and np.ptp(y)):
        return float(np.array_equal(x, y))
    return float(np.corrcoef(x, y)[0, 1])


def _claims(old: pd.DataFrame, new: pd.DataFrame, exact: bool) -> Result:
    faults = list(_claim_faults(old, new, exact))
    if exact:
        return Result("cell by cell", faults)
    how = "in wording and verdicts, and in values to the width of their intervals"
    return Result(how, faults, "the notes, the controls, and how many seeds counted")


def _claim_faults(old: pd.DataFrame, new: pd.DataFrame, exact: bool) -> Iterator[str]:
    if list(old.id) != list(new.id):
        yield f"has the claims {', '.join(old.id)}, but the rerun has {', '.join(new.id)}"
        return
    for a, b in zip(old.itertuples(), new.itertuples(), strict=True):
        if (a.verdict, a.rule) != (b.verdict, b.rule):
            yield f"{a.id} was {a.verdict} ({a.rule}), and is now {b.verdict} ({b.rule})"
        for column in (*WORDING, "note", "control", "n_seeds") if exact else WORDING:
            before, after = getattr(a, column), getattr(b, column)
            if column == "setting" and not exact:  # it may quote a value that the run chose
                before, after = NUMBER.sub("#", before), NUMBER.sub("#", after)
            if before != after:
                yield f"{a.id} had the {column} {before!r}, and now has {after!r}"
        slack = 0 if exact else np.nan_to_num(a.high - a.low)
        for column in ("measured", "low", "high"):
            before, after = getattr(a, column), getattr(b, column)
            if not np.isclose(after, before, RTOL, ATOL + slack, equal_nan=True):
                yield f"{a.id} had {column} {before:g}, and now has {after:g}"


def _table(old: pd.DataFrame, new: pd.DataFrame, exact: bool) -> Result:
    if not exact and [NUMBER.sub("#", c) for c in old] == [NUMBER.sub("#", c) for c in new]:
        new = new.set_axis(old.columns, axis=1)  # a heading may quote a result
    if list(old) != list(new):
        columns = f"has the columns {', '.join(old)}, but the rerun has {', '.join(new)}"
        return Result("in columns", [columns])
    paced = not exact and "step" in old  # such a table has as many rows as training took
    if len(old) != len(new) and not paced:
        return Result("in length", [f"has {len(old)} rows, but the rerun has {len(new)}"])
    if exact:
        return Result("cell by cell", list(cell_faults(old, new)))
    over_seeds = "seed" in old and old.seed.nunique() > 1
    faults = list(_missing_runs(old, new)) if paced else []
    if over_seeds:
        faults += _mean_faults(old, new)
    how = "in runs" if paced else "in length"
    if over_seeds:
        return Result(f"{how} and column means", faults, "single cells")
    return Result(how, faults, "its values, which come from a single run")


def _missing_runs(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[str]:
    """Training may stop at another step, but each seed of each condition must be there."""
    keys = [c for c in old if c == "seed" or not pd.api.types.is_numeric_dtype(old[c])]
    had, has = (set(table[keys].astype(str).itertuples(index=False)) for table in (old, new))
    if had != has:
        yield f"has {len(had)} runs, and differs from the rerun's in {len(had ^ has)}"


def _mean_faults(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[str]:
    for column in old.columns.drop("seed"):
        a, b = old[column], new[column]
        if are_numbers(a, b):
            slack = ATOL + MEAN_TOLERANCE * a.std()
            if not np.isclose(b.mean(), a.mean(), RTOL, slack, equal_nan=True):
                yield f"{column} had the mean {a.mean():g}, and now {b.mean():g}"
