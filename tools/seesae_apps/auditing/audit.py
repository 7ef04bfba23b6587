"""What an SAE finds and misses, among features that you know."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from seesae._messages import progress
from seesae.checks import _check_memory, as_array, check_count, check_positive
from seesae.language.floor import FOUND, predicted_floor
from seesae.probes._correlation import Correlations, best_latents, standardised
from seesae.probes.ridge import Ridge
from seesae.sae.training import _USELESS
from seesae_apps.auditing._any_sae import AnySAE
from seesae_apps.auditing._targets import targets_of
from seesae_apps.auditing.saved import load_sae
from seesae_apps.probing.inputs import LEAST_PER_CLASS, LEAST_ROWS
from seesae_apps.probing.report import split_rows

_BATCH = 2**21  # values of the latents that are held at once
_LEAST_BATCH = 64  # rows, however many the latents
_FLOOR_ROWS = 8192  # from which the floor is predicted
_CHANCE = 3  # standard errors of a correlation, under which no threshold may lie
_BYTES = 36  # that the probes take, for each value of the activations


@dataclass(frozen=True)
class Audit:
    """What `audit_sae` measured. Shares are of the activations' variance, from 0 to 1."""

    report: pd.DataFrame
    fvu: float
    n_latents: int
    n_dead: int
    """The latents that are 0 on every row."""
    l0: float
    """The mean number of latents that are not 0 on a row."""
    threshold: float
    """The correlation from which a feature counts as read."""
    predicted_floor: float
    """From the SAE alone: a rough guide, tested on distilgpt2 in `lm_02_floor`."""

    @property
    def largest_missed(self) -> float:
        """The largest share among the features that the probe reads and no latent does, or NaN."""
        return float(self._shares("missed").max())

    @property
    def smallest_found(self) -> float:
        """The smallest share among the features that both the probe and a latent read, or NaN."""
        return float(self._shares("found").min())

    def describe_floor(self) -> str:
        """What those two say about the floor, in words."""
        missed, found = self._shares("missed"), self._shares("found")
        low, high = f"{100 * missed.max():.3g}%", f"{100 * found.min():.3g}%"
        if missed.empty and found.empty:
            return "The probe reads none of these features, so they say nothing about the floor."
        counts = (
            f"Of the features that the probe reads, {len(found)} found and {len(missed)} missed"
        )
        if missed.empty:
            return f"{counts}. Any floor lies under the smallest share found, {high}."
        if found.empty:
            return (
                f"{counts}. The floor lies above the largest share missed, {low}, or they are "
                "missed for another reason."
            )
        if missed.max() < found.min():
            return f"{counts}. The floor lies between {low} and {high} of the variance."
        return (
            f"{counts}. They overlap: one is missed at {low} of the variance and one is found at "
            f"{high}, so no single floor separates them."
        )

    def _shares(self, verdict: str) -> pd.Series:
        readable = self.report[self.report.from_input >= self.threshold]
        return readable.share[readable.verdict == verdict]


def audit_sae(
    activations: Any,
    features: Any,
    sae: Any,
    *,
    columns: Sequence[str] | None = None,
    continuous: Sequence[str] | None = None,
    threshold: float = FOUND,
    seed: int = 0,
    n_untrained: int = 3,
) -> Audit:
    """Set an SAE's latents against known features. Half of the rows choose, and half score.

    `activations` are (rows, units). `features` is a table or a dict of columns, which are classes
    unless listed in `continuous`. `sae` has `encode` and `decode`, or is a path for `load_sae`.
    The report has a row for each feature, or for each class of one that has over two:

    share        of the variance, that a line in the feature explains
    latent       the one that correlates most with it, and `score`, its held-out correlation
    untrained    the highest such score among `n_untrained` random SAEs, as wide and as sparse
    from_input   a ridge probe's held-out correlation; also `from_reconstruction`, `from_residual`
    verdict      "found" if `score` reaches `threshold`, else "missed" if `from_input` does, else
                 "unreadable"; "too rare", with no numbers, if a half has under 5 rows of it
    """
    check_positive("threshold", threshold)
    if threshold > 1:
        raise ValueError(f"threshold is a correlation, at most 1; got {threshold!r}")
    check_count("seed", seed, least=0)
    check_count("n_untrained", n_untrained)
    x = _checked(activations)
    report, y = targets_of(features, len(x), columns, continuous)
    model = AnySAE(load_sae(sae) if isinstance(sae, str | Path) else sae, _rows(x, range(3)))

    halves = split_rows(len(x), seed)
    targets = [standardised(y[rows]) for rows in halves]
    x_hat, n_fired, sums = _run(model, x, halves, targets)
    l0, mean = n_fired.sum() / len(x), x.mean(axis=0, dtype=np.float64)
    variance = sum(np.square(x[rows] - mean).sum() for rows in _pieces(x)) / len(x)
    fvu = sum(np.square(x[rows] - x_hat[rows]).sum() for rows in _pieces(x)) / len(x) / variance
    if fvu > _USELESS:
        warnings.warn(
            f"the SAE reconstructs these activations no better than their mean (FVU {fvu:.3g}): "
            "are they from the layer that it was trained on, at the same scale?",
            stacklevel=2,
        )

    # Squaring one half's covariances would add their noise; the product of the two halves does not.
    fit, test = (t.T @ (x[rows] - mean) / len(t) for rows, t in zip(halves, targets, strict=True))
    report["share"] = ((fit * test).sum(axis=1) / variance).clip(0, 1)
    report["latent"], report["score"] = best_latents(*(half.values() for half in sums))
    controls = [
        _untrained(x, mean, halves, targets, model.n_latents, max(1, round(l0)), [seed, 2, i])
        for i in range(n_untrained)
    ]
    report["untrained"] = np.max(controls, axis=0)
    report["from_input"] = _probe([_rows(x, rows) for rows in halves], targets)
    report["from_reconstruction"] = _probe([x_hat[rows] for rows in halves], targets)
    report["from_residual"] = _probe([x[rows] - x_hat[rows] for rows in halves], targets)

    threshold = max(threshold, _CHANCE / math.sqrt(len(halves[1])))
    is_rare = np.any([_n_unusual(y[rows]) < LEAST_PER_CLASS for rows in halves], axis=0)
    sample = np.sort(np.random.default_rng([seed, 3]).permutation(len(x))[:_FLOOR_ROWS])
    return Audit(
        report=_judged(report, threshold, is_rare),
        fvu=float(fvu),
        n_latents=model.n_latents,
        n_dead=int((n_fired == 0).sum()),
        l0=float(l0),
        threshold=threshold,
        predicted_floor=predicted_floor(
            _rows(x, sample), x_hat[sample], _weakest(model, x, sample)
        ),
    )


def _checked(activations: Any) -> np.ndarray:
    """An array in the precision that it came in. A mapped file stays mapped."""
    if np.ma.is_masked(activations):
        raise ValueError("the activations have masked values: leave those rows out")
    x = as_array(activations)
    if x.ndim != 2 or len(x) < LEAST_ROWS or x.shape[1] < 2:
        raise ValueError(
            f"the activations have shape {x.shape}, but must be (examples, units) with at least "
            f"{LEAST_ROWS} examples and 2 units: pool or flatten any other axes"
        )
    if x.dtype.kind not in "biuf":
        raise ValueError(f"the activations must hold real numbers, not {x.dtype}")
    _check_memory(f"an audit of {len(x):,} rows of {x.shape[1]:,} units", _BYTES * x.size)
    for rows in _pieces(x):
        if not (finite := np.isfinite(x[rows]).all(axis=1)).all():
            row = rows.start + finite.argmin()
            raise ValueError(f"the activations have NaN or infinity in row {row} (counting from 0)")
    if all((x[rows] == x[0]).all() for rows in _pieces(x)):
        raise ValueError("the activations are the same in every row: there is no variance")
    return x


def _run(
    model: AnySAE, x: np.ndarray, halves: Sequence[np.ndarray], targets: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, list[Correlations]]:
    """The reconstruction, on how many rows each latent fires, and each half's correlations."""
    x_hat, n_fired = np.empty(x.shape), np.zeros(model.n_latents, int)
    sums = [Correlations(model.n_latents, t.shape[1]) for t in targets]
    for half, rows, y in _batches(halves, targets, max(model.n_latents, x.shape[1]), "encoding"):
        f, x_hat[rows] = model(_rows(x, rows))
        n_fired += np.count_nonzero(f, axis=0)
        sums[half].add(f, y)
    return x_hat, n_fired, sums


def _weakest(model: AnySAE, x: np.ndarray, sample: np.ndarray) -> np.ndarray | None:
    """The length of each row's weakest active latent, which is all that the floor needs of them."""
    if (decoder := model.decoder_lengths(x.shape[1])) is None:
        return None
    step, weakest = max(_LEAST_BATCH, _BATCH // model.n_latents), []
    for i in range(0, len(sample), step):
        lengths = np.abs(model(_rows(x, sample[i : i + step]))[0]) * decoder
        weakest.append(lengths.min(axis=1, where=lengths > 0, initial=np.inf))
    return np.nan_to_num(np.concatenate(weakest), posinf=0)[:, None]


def _untrained(
    x: np.ndarray,
    mean: np.ndarray,
    halves: Sequence[np.ndarray],
    targets: list[np.ndarray],
    n_latents: int,
    k: int,
    seed: list[int],
) -> np.ndarray:
    """The best latents' scores in top_k(relu(W (x - mean))), for random rows W of length 1."""
    W = np.random.default_rng(seed).standard_normal((n_latents, x.shape[1]), dtype=np.float32)
    encoder = torch.nn.functional.normalize(torch.from_numpy(W), dim=1).T
    sums = [Correlations(n_latents, t.shape[1]) for t in targets]
    for half, rows, y in _batches(halves, targets, max(W.shape), "control"):
        z = torch.from_numpy(x[rows] - mean).float() @ encoder
        values, winners = z.topk(k, dim=1, sorted=False)
        sums[half].add(torch.zeros_like(z).scatter(1, winners, values.relu()).double().numpy(), y)
    return best_latents(*(half.values() for half in sums))[1]


def _probe(halves: list[np.ndarray], targets: list[np.ndarray]) -> list[float]:
    """For each target, how a ridge regression's predictions correlate with it on the test half."""
    ridge, scores = Ridge(*halves), []
    for fit, test in progress(zip(*(t.T for t in targets), strict=True), "probing", delay=10):
        predicted = standardised(ridge.predict(fit[:, None])[1])[:, 0]
        scores.append(float(predicted @ test / len(test)))
    return scores


def _judged(report: pd.DataFrame, threshold: float, is_rare: np.ndarray) -> pd.DataFrame:
    report = report.astype({"latent": "Int64"})
    report.loc[report.score == 0, "latent"] = pd.NA  # none varies in both halves
    cases = [is_rare, report.score >= threshold, report.from_input >= threshold]
    verdicts = np.select(cases, ["too rare", "found", "missed"], "unreadable")
    report.loc[is_rare, report.columns.drop(["feature", "class"])] = np.nan
    return report.assign(verdict=verdicts)


def _n_unusual(y: np.ndarray) -> np.ndarray:
    """For each column, the rows that differ from its median."""
    return (y != np.median(y, axis=0)).sum(axis=0)


def _batches(
    halves: Sequence[np.ndarray], targets: list[np.ndarray], width: int, label: str
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Which half, the numbers of some of its rows, and their targets."""
    step = max(_LEAST_BATCH, _BATCH // width)
    starts = [(half, i) for half, rows in enumerate(halves) for i in range(0, len(rows), step)]
    for half, i in progress(starts, label, delay=10, leave=False):
        yield half, halves[half][i : i + step], targets[half][i : i + step]


def _pieces(x: np.ndarray) -> list[slice]:
    step = max(1, _BATCH // x.shape[1])
    return [slice(i, i + step) for i in range(0, len(x), step)]


def _rows(x: np.ndarray, numbers: Any) -> np.ndarray:
    return x[numbers].astype(np.float64, copy=False)
