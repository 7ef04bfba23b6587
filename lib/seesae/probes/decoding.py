"""How well a feature can be read from a representation, however little variance it holds."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import recall_score

from seesae.checks import as_array, as_matrix

NEGLIGIBLE = 1e-10  # a direction with less than this share of the largest variance is rounding


def whiten(fit: Any, *others: Any, damping: float = 0.0) -> list[np.ndarray]:
    """Centre and decorrelate `fit` to unit variance, and move the others in the same way.

    `damping` is added to each direction's variance first, as a share of the largest, which keeps
    the faintest directions from being blown up. Directions that never vary become 0.
    """
    fit = as_matrix("fit", fit)
    mean = fit.mean(axis=0)
    variances, axes = _varying_axes(np.atleast_2d(np.cov(fit, rowvar=False)))
    to_white = axes * (variances + damping * variances.max(initial=0)) ** -0.5
    to_white = np.pad(to_white, [(0, 0), (len(axes) - len(variances), 0)])
    return [(as_matrix("rep", rep) - mean) @ to_white for rep in (fit, *others)]


def _varying_axes(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A covariance's variances, least first, and their axes, but for those that are rounding."""
    variances, axes = np.linalg.eigh(products)
    varies = variances > NEGLIGIBLE * variances[-1]
    return variances[varies], axes[:, varies]


def decodability(white_fit: np.ndarray, y_fit: Any, white_test: np.ndarray, y_test: Any) -> float:
    """The held-out accuracy of linear discriminant analysis, as a mean over classes.

    It takes the output of `whiten`, which all features can share: there, the class means span
    every direction that helps, so only that small space is fitted. It needs several times more
    rows than units, or a damped whitening. `probe_features` regularises by itself.
    """
    y_fit, y_test = as_array(y_fit), as_array(y_test)
    classes = np.unique(y_fit)
    means = np.stack([white_fit[y_fit == value].mean(axis=0) for value in classes], axis=1)
    return _lda_accuracy(white_fit @ means, y_fit, white_test @ means, y_test, noise=1e-3)


def _lda_accuracy(
    fit: np.ndarray, y_fit: np.ndarray, test: np.ndarray, y_test: np.ndarray, noise: float
) -> float:
    """From a score for each class. Noise keeps the covariance invertible if classes are points."""
    noisy = fit + np.random.default_rng(0).normal(0, noise, fit.shape)
    equal = np.full(fit.shape[1], 1 / fit.shape[1])
    predicted = LinearDiscriminantAnalysis("lsqr", priors=equal).fit(noisy, y_fit).predict(test)
    return float(recall_score(y_test, predicted, labels=np.unique(y_test), average="macro"))


def best_unit(rep_fit: Any, y_fit: Any, rep_test: Any, y_test: Any) -> float:
    """How well one unit alone detects a class: the held-out area under its ROC curve.

    For each class, the unit and its sign are picked on the fitting set. The result is the mean
    over classes: 0.5 is chance, and 1 is perfect.
    """
    y_fit, y_test = as_array(y_fit), as_array(y_test)
    ranks_fit, ranks_test = (rankdata(as_matrix("rep", r), axis=0) for r in (rep_fit, rep_test))
    areas = []
    for value in np.unique(y_test):
        fit, test = _area(ranks_fit, y_fit == value), _area(ranks_test, y_test == value)
        unit = np.abs(fit - 0.5).argmax()
        areas.append(test[unit] if fit[unit] > 0.5 else 1 - test[unit])
    return float(np.mean(areas))


def _area(ranks: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each unit's area under the ROC curve, from the rank sum of the examples of one class."""
    return (ranks[present].mean(axis=0) - (present.sum() + 1) / 2) / (~present).sum()
