"""The floor: the share of the variance under which an SAE gives a feature no latent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from seesae.checks import as_array
from seesae.language._mapped import mapped
from seesae.language.own import own_floor as own_floor
from seesae.language.planting import add_features, planting_stream, random_directions
from seesae.outliers import ordinary_rows
from seesae.probes._correlation import FOUND, best_latents
from seesae.probes.sparse import LinearReader, rows_at_once, sparse_correlations, sparse_latents
from seesae.sae._any_sae import AnySAE
from seesae.sae._rows import Rows, pieces

RAREST = 0.0005  # the lowest frequency that the tools plant
_RAMP = 0.5  # the width, around FOUND, over which a feature goes from missed to found
_TOP = 0.05  # the largest share that is planted. A fine ladder up to it holds 43% of the variance
_N_TESTED = 20_000  # rows, unless a feature is rare. More would not change a score's second digit
_N_SEEN = 40  # times that the held-out rows must have a feature


@dataclass(frozen=True, eq=False)
class Floor:
    """Shares of the variance. A `low` of 0 or a `high` of infinity makes `floor` only a bound."""

    floor: float
    low: float  # a 95% interval
    high: float
    frequency: float  # the first that was asked for, to which those three belong
    frequencies: pd.DataFrame  # those four for each, with `is_bound`
    table: pd.DataFrame  # each rung's `frequency`, `share`, and `correlation` with its best latent


def measure_floor(
    fit: Callable[[np.ndarray], Any],
    x_train: Any,
    x_test: Any,
    *,
    frequency: float | Sequence[float] = 0.1,
    seed: int = 0,
    folder: str | Path | None = None,
) -> Floor:
    """The floor of the recipe `fit`, which takes rows and returns an SAE trained on them.

    It is called twice, on a mapped copy of `x_train` in `folder` with features planted in
    `frequency` of the rows: a coarse ladder to locate the floor, then 25 rungs around it, 12%
    apart. Several frequencies share those two trainings. Half of `x_test` picks each feature's
    latent, and the other half scores it. Rows that dwarf the rest are left out.
    """
    return _planted(lambda rows, _: fit(rows), x_train, x_test, frequency, seed, folder)


def reader_floor(
    x_train: Any, x_test: Any, *, frequency: float | Sequence[float] = 0.1, seed: int = 0
) -> Floor:
    """As `measure_floor`, of a `LinearReader` that is given the planted features' labels."""
    return _planted(LinearReader, x_train, x_test, frequency, seed, None)


def rarest_frequency(n_held_out: int) -> float:
    """The lowest round one at which so many held-out rows can measure a floor, or else 0.1."""
    round_ones = (RAREST, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
    return next((each for each in round_ones if each * n_held_out > 1.05 * _N_SEEN), 0.1)


def _planted(
    fit: Callable[..., Any], x_train: Any, x_test: Any, frequency: Any, seed: int, folder: Any
) -> Floor:
    frequencies = pd.unique(np.array(frequency, float).ravel())
    if not 0 < len(frequencies) <= 6 or not ((frequencies > 0) & (frequencies < 1)).all():
        raise ValueError(f"frequency must be up to six numbers between 0 and 1; got {frequency!r}")
    x_train = Rows(x_train, None, torch.float32).values
    x_test = Rows(x_test, x_train.shape[1], torch.float32).values
    n_needed, tested = round(_N_SEEN / frequencies.min()), np.flatnonzero(ordinary_rows(x_test))
    if len(tested) < n_needed:
        raise ValueError(
            f"{len(tested):,} held-out rows are too few to measure the floor: it takes "
            f"{n_needed:,}, at a frequency of {frequencies.min():g}"
        )
    tested = np.random.default_rng([seed, 6]).permutation(tested)[: max(_N_TESTED, n_needed)]
    if not (kept := ordinary_rows(x_train)).all():
        ordinary = (x[some] for x, some in zip(pieces(x_train), pieces(kept), strict=True))
        x_train = mapped(ordinary, (int(kept.sum()), x_train.shape[1]), folder)

    def scores(ladders: np.ndarray) -> np.ndarray:
        """Of a ladder for each frequency, with the draws of `plant`."""
        rng, rates = planting_stream(seed), np.repeat(frequencies, ladders.shape[1])
        directions, labels = random_directions(x_train, ladders.ravel(), rates, rng), []

        def training_rows() -> Iterator[np.ndarray]:
            for piece in pieces(x_train):
                x, present = add_features(piece.astype(np.float32), directions, rates, rng)
                labels.append(sparse.csr_array(present))
                yield x

        def batches(half: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
            for rows in pieces(half, rows_at_once(sae)):
                x, present = add_features(x_test[rows].astype(np.float32), directions, rates, rng)
                yield sparse_latents(sae, x), present

        planted = mapped(training_rows(), x_train.shape, folder)
        sae = AnySAE(fit(planted, sparse.vstack(labels, format="csr")), x_test[tested[:256]])
        halves = [sparse_correlations(batches(half)) for half in np.array_split(np.sort(tested), 2)]
        return best_latents(*halves)[1].reshape(ladders.shape)

    most = min(_TOP, 1.5 * _TOP / len(frequencies))  # so that all hold under 2/3 of the variance
    coarse = np.geomspace(1e-5, most, 12)
    rough = [measured_floor(coarse, r) for r in scores(np.tile(coarse, (len(frequencies), 1)))]
    fine = np.minimum(4 * np.array(rough), most)[:, None] * np.geomspace(1 / 16, 1, 25)
    found = scores(fine)
    each = pd.DataFrame(map(_with_interval, fine, found), columns=["floor", "low", "high"])
    each = each.assign(frequency=frequencies, is_bound=(each.low == 0) | (each.high == np.inf))
    rungs = {"frequency": frequencies.repeat(25), "share": fine.ravel()}
    table = pd.DataFrame(rungs | {"correlation": found.ravel()})
    floor, low, high, first, _ = each.iloc[0]
    return Floor(floor, low, high, first, each, table)


def _with_interval(shares: np.ndarray, correlations: np.ndarray) -> tuple[float, float, float]:
    """Neighbouring rungs are nearly alike, so their differences estimate the variance of each."""
    floor = measured_floor(shares, correlations)
    variance = np.square(np.diff([1, *_missed(correlations), 0])).sum() / 2
    factor = float((shares[1] / shares[0]) ** (1.96 * np.sqrt(variance)))
    low = floor / factor if floor / factor > shares[0] else 0.0
    return floor, low, floor * factor if floor * factor < shares[-1] else np.inf


def _missed(correlations: Any) -> np.ndarray:
    return np.clip(0.5 + (FOUND - as_array(correlations)) / _RAMP, 0, 1)


def measured_floor(shares: Any, correlations: Any) -> float:
    """Where the found features begin, on a ladder of `shares` that rise by a constant factor.

    It counts the missed rungs (Spearman and Kärber's estimate), so one stray rung moves it by one
    step. If none is found, or all are, it is half a step past the ladder's end: only a bound.
    """
    steps = np.diff(np.log(as_array(shares)))
    if len(steps) == 0 or steps[0] <= 0 or not np.allclose(steps, steps[0]):
        raise ValueError("shares must be two or more, and rise by a constant factor")
    missed = _missed(correlations).sum()
    return float(as_array(shares)[0] * np.exp(steps[0] * (missed - 0.5)))
