"""A table of features, as the columns of numbers that one latent could follow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seesae.checks import as_array
from seesae_apps.probing.inputs import _check_rows, feature_classes
from seesae_apps.tables.reading import find_column, numbers

MAX_TARGETS = 300  # each takes three probes


def targets_of(
    features: Any, n_rows: int, columns: Sequence[str] | None, continuous: Sequence[str] | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Each target's `feature` and `class`, and their values: (rows, targets).

    A measurement is one target. So is a feature of two classes, as 1 for the rarer. With more
    classes, each is a target, against the rest.
    """
    table = _as_table(features)
    _check_rows(table, n_rows)
    measured = _found(table, continuous)
    names, values = [], []
    for name in dict.fromkeys((_found(table, columns) or list(table.columns)) + measured):
        if name in measured:
            names.append((name, ""))
            values.append(_measurement(table, name))
        else:
            classes = feature_classes(table, n_rows, [name])[name]
            counts = classes.value_counts().sort_index()
            for value in counts.index if len(counts) > 2 else [counts.iloc[::-1].idxmin()]:
                is_given = (classes == value).to_numpy()
                names.append((name, str(table[name][is_given].iloc[0]).strip()))
                values.append(is_given)
        if len(names) > MAX_TARGETS:
            raise ValueError(
                f"with {name!r} there are {len(names)} features and classes, and the limit is "
                f"{MAX_TARGETS}: set `columns`, and list measurements in `continuous`"
            )
    return pd.DataFrame(names, columns=["feature", "class"]), np.column_stack(values).astype(float)


def _as_table(features: Any) -> pd.DataFrame:
    """As `read_table` would give it: names are text, and cells are numbers or text."""
    if isinstance(features, Mapping):
        features = {name: _unmasked(column) for name, column in features.items()}
    elif not isinstance(features, pd.DataFrame | pd.Series):
        features = _unmasked(features)
    table = pd.DataFrame(features).rename(columns=str)
    if not table.index.is_unique:
        table = table.reset_index(drop=True)
    if table.columns.empty or not table.columns.is_unique:
        raise ValueError("the features need at least one column, and a different name for each")
    for name in table.columns:
        if not pd.api.types.is_numeric_dtype(table[name]):
            table[name] = table[name].astype(object).where(table[name].notna(), "").astype(str)
    table.attrs = dict(getattr(features, "attrs", {}))  # the decimal mark
    return table


def _unmasked(values: Any) -> np.ndarray:
    """With None for each value that a masked array hides."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    return as_array(values)


def _found(table: pd.DataFrame, names: Sequence[str] | None) -> list[str]:
    listed = [names] if isinstance(names, str) else [] if names is None else names
    return [find_column(table, str(name)) for name in listed]


def _measurement(table: pd.DataFrame, name: str) -> np.ndarray:
    values = numbers(table, name)
    if values.isna().any():
        raise ValueError(
            f"feature {name!r} is missing or NaN in row {values.isna().idxmax()}: fill it in, or "
            "leave the column out"
        )
    if values.nunique() == 1:
        raise ValueError(f"feature {name!r} is constant: leave it out")
    return values.to_numpy()
