"""Steering, principal components and representational similarity, on any layer's activations.

A representation is a matrix, (examples, units). A readout is the rest of the network: a function
from a representation to logits, such as `Run.readout` gives.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from seesae.checks import as_array, as_matrix, check_count

Readout = Callable[[np.ndarray], Any]


def mean_difference(rep: Any, labels: Any) -> np.ndarray:
    """The mean where a binary feature is present, minus the mean where it is absent: (units,)."""
    rep, labels = as_matrix("rep", rep), as_array(labels)
    if labels.shape != (len(rep),):
        raise ValueError(f"rep has {len(rep)} rows but labels has shape {labels.shape}")
    if set(labels.tolist()) != {0, 1}:
        raise ValueError("labels must hold both 0 and 1, and nothing else")
    return rep[labels == 1].mean(axis=0) - rep[labels == 0].mean(axis=0)


def flip_rates(readout: Readout, rep: Any, labels: Any, push: Any) -> np.ndarray:
    """For each binary output, the share of answers that steering changes: (outputs,).

    `push` (units,) is added to examples whose label is 0, and taken from those whose label is 1.
    """
    rep = as_matrix("rep", rep)
    steered = rep + np.outer(np.where(as_array(labels), -1, 1), as_array(push))
    before, after = (as_array(readout(r)) > 0 for r in (rep, steered))
    return (before != after).mean(axis=0)


def flip_length(readout: Readout, rep: Any, labels: Any, push: Any, output: int) -> float:
    """The length of a push along `push` that flips half the answers of one output.

    It looks as far as four times `push`, and is infinite if that is not enough.
    """
    multiples, before = np.linspace(0, 4, 81), 0.0
    for low, high in pairwise(multiples):
        rate = flip_rates(readout, rep, labels, high * as_array(push))[output]
        if rate >= 0.5:
            return float(np.interp(0.5, [before, rate], [low, high]) * np.linalg.norm(push))
        before = rate
    return np.inf


def principal_components(rep_fit: Any) -> PCA:
    """All the principal components, by an exact and repeatable method."""
    return PCA(svd_solver="full").fit(as_matrix("rep_fit", rep_fit))


def keep_top(pca: PCA, rep: Any, k: int) -> np.ndarray:
    """`rep` rebuilt from its top `k` components alone. With none, every row is the mean."""
    check_count("k", k, least=0)
    top = pca.components_[:k]
    return pca.mean_ + (as_matrix("rep", rep) - pca.mean_) @ top.T @ top


def rsa(rep_a: Any, rep_b: Any) -> float:
    """Representational similarity: the correlation between two sets of pairwise distances.

    The rows are the same examples. It ignores the units' number, rotation, shift and scale.
    """
    a, b = as_matrix("rep_a", rep_a), as_matrix("rep_b", rep_b)
    if len(a) != len(b):
        raise ValueError(f"rep_a has {len(a)} rows but rep_b has {len(b)}")
    distances = pdist(a), pdist(b)
    if len(a) < 3 or not all(np.ptp(d) for d in distances):
        raise ValueError("RSA needs examples whose distances differ, in both representations")
    return float(np.corrcoef(*distances)[0, 1])
