"""A full account of what several features explain, for features that may be correlated."""

import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association

from seesae._messages import progress
from seesae.checks import as_array, as_matrix
from seesae.probes.ridge import Ridge

N_RESAMPLES = 1000
CHUNK = 4096  # rows at a time, to bound memory
_TINY_ROWS, _TINY_SHARE = 5, 0.01  # a class under either is tiny; the share is of the largest
OUTSIZED = 10  # times the median row's squared distance from the mean


def split_rows(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two random halves of the row numbers: to fit, and to test."""
    order = np.random.default_rng(seed).permutation(n_rows)
    return np.sort(order[: n_rows // 2]), np.sort(order[n_rows // 2 :])


def probe_features(
    rep: np.ndarray, features: pd.DataFrame, seed: int = 0, n_shuffles: int = 10
) -> pd.DataFrame:
    """A row for each column of `features`, whose values are classes. Half the rows fit, half test.

    variance   the pooled R² of the feature alone, with `low` and `high`, a 95% bootstrap interval
               over test rows. A class that the fitting half lacks is predicted by the mean.
    shuffled   the highest R² among `n_shuffles` shuffles of its labels
    unique     what a linear model of all the features loses without this one
    shared     variance - unique
    decodable  the accuracy of a ridge classifier, as a mean over classes, beside `chance`
    """
    _check_features(features, len(rep))
    rng, (fit_rows, test_rows) = np.random.default_rng([seed, 1]), split_rows(len(rep), seed)
    fit, test = (as_matrix("activations", rep[rows]) for rows in (fit_rows, test_rows))
    if not np.ptp(test, axis=0).any():
        raise ValueError(
            "the activations are the same in every row: there is no variance to explain"
        )
    for finding in massive_activations(as_array(rep)):
        warnings.warn(
            f"{finding} Every share is mostly about that. Counts start at 0.", stacklevel=2
        )
    mean = fit.mean(axis=0)
    fit -= mean
    test -= mean
    spread = _squared_errors(test, test.mean(axis=0)[None], np.zeros(len(test), int))
    codes = {name: pd.factorize(features[name])[0] for name in features}
    length = np.vdot(test, test)

    def explained(columns: Sequence[np.ndarray]) -> float:
        """Least squares on the one-hot columns, scored without forming the predictions."""
        X, Z = _one_hot(columns, fit_rows), _one_hot(columns, test_rows)
        W = np.linalg.pinv((X.T @ X).toarray(), hermitian=True, rtol=1e-10) @ (X.T @ fit)
        error = length - 2 * np.vdot(W, Z.T @ test) + np.vdot(W, (Z.T @ Z) @ W)
        return float(1 - error / spread.sum())

    together, ridge, rows = explained(list(codes.values())), Ridge(fit, test), []
    for name, y in progress(codes.items(), "features"):
        if not np.ptp(y[fit_rows]):
            raise ValueError(f"feature {name!r} is constant in the half of the rows that fits")
        X = _one_hot([y], fit_rows)
        error = _squared_errors(test, (X.T @ fit) / X.sum(axis=0).clip(1)[:, None], y[test_rows])
        draws = (rng.integers(0, len(test), len(test)) for _ in range(N_RESAMPLES))
        resampled = [1 - error[i].sum() / spread[i].sum() for i in draws]
        low, high = np.nanquantile(resampled, [0.025, 0.975])
        others = [column for other, column in codes.items() if other != name]
        variance = 1 - error.sum() / spread.sum()
        unique = together - explained(others) if others else variance
        rows.append(
            {"feature": name, "classes": y.max() + 1}
            | {"variance": variance, "low": low, "high": high}
            | {"shuffled": max(explained([rng.permutation(y)]) for _ in range(n_shuffles))}
            | {"unique": unique, "shared": variance - unique}
            | {"decodable": ridge.accuracy(y[fit_rows], y[test_rows])}
            | {"chance": 1 / len(np.unique(y[test_rows]))}
        )
    return pd.DataFrame(rows)


def describe_classes(features: pd.DataFrame) -> list[str]:
    """A sentence for each feature, with every class and its count of rows."""
    return [f"Classes of {name}: {_listed(features[name].value_counts())}." for name in features]


def correlated_pairs(features: pd.DataFrame) -> pd.DataFrame:
    """Pairs of features whose Cramér's V is over 0.1, and beyond chance (χ² test, p < 0.001)."""
    rows = []
    for a, b in combinations(features, 2):
        counts = pd.crosstab(features[a].to_numpy(), features[b].to_numpy()).to_numpy()
        if (v := association(counts)) > 0.1 and chi2_contingency(counts).pvalue < 0.001:
            rows.append((a, b, v))
    return pd.DataFrame(rows, columns=["feature", "other", "cramers_v"])


def massive_activations(rep: np.ndarray) -> list[str]:
    """A sentence for a unit, and one for a few rows, that hold over half of the variance."""
    chunks = [slice(i, i + CHUNK) for i in range(0, len(rep), CHUNK)]
    mean = rep.mean(axis=0, dtype=np.float64)
    by_unit, by_row = np.zeros(rep.shape[1]), np.zeros(len(rep))
    for chunk in chunks:
        squares = np.square(rep[chunk] - mean)
        by_unit += squares.sum(axis=0)
        by_row[chunk] = squares.sum(axis=1)
    total, found = by_unit.sum(), []
    if len(by_unit) > 2 and by_unit.max() > total / 2:
        found.append(f"Unit {by_unit.argmax()} holds {by_unit.max() / total:.0%} of the variance.")
    rows = np.flatnonzero(by_row > OUTSIZED * np.median(by_row))
    if 0 < len(rows) < len(rep) / 4 and by_row[rows].sum() > total / 2:
        gaps, listed = np.unique(np.diff(rows)), ", ".join(map(str, rows[:4]))
        found.append(
            f"{len(rows):,} of the rows hold {by_row[rows].sum() / total:.0%} of the variance, "
            f"starting with {listed}."
        )
        if len(rows) > 2 and len(gaps) == 1 and gaps[0] > 1:
            found[-1] += f" They are position {rows[0] % gaps[0]} of every {gaps[0]}."
    return found


def _check_count(features: pd.DataFrame, n_rows: int, advice: str = "") -> None:
    if len(features) != n_rows:
        raise ValueError(
            f"the activations have {n_rows} rows but the features have {len(features)}: they must "
            f"be the same examples in the same order{advice}"
        )


def _check_features(features: pd.DataFrame, n_rows: int) -> None:
    _check_count(features, n_rows)
    for name in features:
        if features[name].isna().any():
            raise ValueError(f"feature {name!r} is missing in row {features[name].isna().idxmax()}")
        counts = features[name].value_counts().loc[lambda counts: counts > 0]
        if len(tiny := counts[counts < max(_TINY_ROWS, _TINY_SHARE * counts.max())]):
            warnings.warn(
                f"Feature {name!r} has very few rows of {_listed(tiny)}. A tiny class can move "
                "its scores a lot: correct a mistyped label, or merge or drop a rare one.",
                stacklevel=3,
            )


def _listed(counts: pd.Series) -> str:
    names = [f"{value:.15g}" if isinstance(value, float) else repr(value) for value in counts.index]
    return ", ".join(f"{name} ({count:,})" for name, count in zip(names, counts, strict=True))


def _one_hot(columns: Sequence[np.ndarray], rows: np.ndarray) -> sparse.csr_array:
    return sparse.hstack([sparse.eye_array(y.max() + 1, format="csr")[y[rows]] for y in columns])


def _squared_errors(rep: np.ndarray, means: np.ndarray, classes: np.ndarray) -> np.ndarray:
    chunks = (slice(i, i + CHUNK) for i in range(0, len(rep), CHUNK))
    return np.concatenate([np.square(rep[c] - means[classes[c]]).sum(axis=1) for c in chunks])
