"""How firmly a point belongs to its cluster: 1 - (how far its own is) / (how far the next is)."""

import numpy as np
from scipy.spatial.distance import cdist

from seesae_apps.clustering.adaptive import N_NEAREST
from seesae_apps.clustering.mixture import Blobs, quadratic_terms


def among_blobs(points: np.ndarray, blobs: Blobs) -> np.ndarray:
    """A blob is as far as the root of the log density that it lacks of the own blob's summit.

    So the strength is 1 at a blob's mean, and 0 wherever two blobs are equally likely.
    """
    logs = blobs._logs(blobs.distances(quadratic_terms(points)))
    if len(logs) == 1:
        return np.ones(len(points))
    summit = blobs.heights[logs.argmax(axis=0)]
    other, own = np.sqrt(summit - np.sort(logs, axis=0)[-2:])
    return _strength(own, other)


def among_anchors(
    points: np.ndarray, labels: np.ndarray, anchors: np.ndarray, anchor_labels: np.ndarray
) -> np.ndarray:
    """A cluster is as far as its few nearest anchors are, on average."""
    distances = cdist(points, anchors)
    own, other = np.full((2, len(points)), np.inf)
    for cluster in np.unique(anchor_labels):
        far = np.sort(distances[:, anchor_labels == cluster], axis=1)[:, :N_NEAREST].mean(axis=1)
        own = np.where(labels == cluster, far, own)
        other = np.where(labels == cluster, other, np.minimum(far, other))
    return _strength(own, other)


def _strength(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    return 1 - np.divide(own, other, out=np.ones(len(own)), where=own < other)
