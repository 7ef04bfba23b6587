"""Comparing a notebook's committed tables and verdicts with those of a rerun.

In the environment that made them, every cell must agree to within rounding. Elsewhere, sums round
differently and training amplifies that, so single runs part ways: there, verdicts must agree, and
claims and column means must stay within the spread that the committed tables show.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from seesae.lab.paper import read_claims
from seesae.lab.provenance import read_environment

RTOL, ATOL = 1e-4, 1e-9  # for a cell
MEAN_TOLERANCE = 0.25  # for a column's mean, in standard deviations of the committed column


def differences(committed: Path, rerun: Path) -> Iterator[str]:
    """A line for each thing that differs between two folders of one notebook."""
    exact = read_environment(committed) == read_environment(rerun)
    for name in sorted({path.name for f in (committed, rerun) for path in f.glob("*.csv")}):
        if not (committed / name).exists():
            found = ["is not committed"]
        elif not (rerun / name).exists():
            found = ["is no longer made"]
        elif name == "claims.csv":
            found = list(_claims(read_claims([committed]), read_claims([rerun]), exact))
        else:
            found = list(_table(pd.read_csv(committed / name), pd.read_csv(rerun / name), exact))
        yield from (f"{committed.name}/{name}: {line}" for line in found)


def _claims(old: pd.DataFrame, new: pd.DataFrame, exact: bool) -> Iterator[str]:
    if list(old.id) != list(new.id):
        yield f"has the claims {', '.join(old.id)}, but the rerun has {', '.join(new.id)}"
        return
    for a, b in zip(old.itertuples(), new.itertuples(), strict=True):
        if (a.verdict, a.rule) != (b.verdict, b.rule):
            yield f"{a.id} was {a.verdict} ({a.rule}), and is now {b.verdict} ({b.rule})"
        slack = 0 if exact else np.nan_to_num(a.high - a.low)
        for column in ("measured", "low", "high"):
            before, after = getattr(a, column), getattr(b, column)
            if not np.isclose(after, before, RTOL, ATOL + slack, equal_nan=True):
                yield f"{a.id} had {column} {before:g}, and now has {after:g}"


def _table(old: pd.DataFrame, new: pd.DataFrame, exact: bool) -> Iterator[str]:
    if list(old) != list(new):
        yield f"has the columns {', '.join(old)}, but the rerun has {', '.join(new)}"
        return
    if exact and len(old) != len(new):
        yield f"has {len(old)} rows, but the rerun has {len(new)}"
        return
    for column in old:
        a, b = old[column], new[column]
        numeric = all(map(pd.api.types.is_numeric_dtype, (a, b)))
        if exact:
            same = (a == b) | (a.isna() & b.isna())
            same |= numeric and np.isclose(b, a, RTOL, ATOL)
            if not same.all():
                i, count = same.idxmin(), (~same).sum()
                yield f"{column} differs in {count} rows; line {i + 2} had {a[i]}, and now {b[i]}"
        elif numeric and column != "seed" and "seed" in old and old.seed.nunique() > 1:
            slack = ATOL + MEAN_TOLERANCE * a.std()
            if not np.isclose(b.mean(), a.mean(), RTOL, slack, equal_nan=True):
                yield f"{column} had the mean {a.mean():g}, and now {b.mean():g}"
