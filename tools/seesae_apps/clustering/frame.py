"""The coordinates in which the default and the trained recipe work."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

MAX_AXES = 32
HORIZON = 1e8  # a point farther out is pulled in to here, where distances still differ in float64
_QUIET = 1e-4  # of the mean variance, added to what is dropped, so that rounding is not odd


@dataclass(frozen=True)
class Frame:
    """Centred and scaled as a whole, without constant columns, and with at most `MAX_AXES` axes."""

    centre: np.ndarray  # (columns,)
    scale: np.ndarray  # (1,) or (columns,)
    axes: np.ndarray  # (columns, axes): the varying columns, or else the principal components
    dropped: np.ndarray | None = None
    """The mean and the variance of what the axes leave of each column: (2, columns). None if they
    leave nothing, and in a version 1 file."""

    @classmethod
    def around(cls, X: np.ndarray) -> Self:
        centre = np.quantile(X, 0.5, axis=0, method="lower")  # exact for a constant column
        scale = np.abs(X - centre).max() or 1.0
        points = (X - centre) / scale
        varying = np.flatnonzero(points.std(axis=0) > 1e-100)
        if len(varying) > MAX_AXES:
            _, spread, axes = randomized_svd(points - points.mean(0), MAX_AXES, random_state=0)
            axes = axes[spread > 1e-10 * spread[0]].T
        else:
            axes = 1.0 * (np.arange(X.shape[1])[:, None] == (varying if varying.size else [0]))
        if axes.shape[1] == X.shape[1]:
            return cls(centre, np.array([scale]), axes)
        left = points - points @ axes @ axes.T
        floor = _QUIET * (points.var(axis=0).mean() or 1)
        dropped = np.array([left.mean(axis=0), left.var(axis=0) + floor])
        return cls(centre, np.array([scale]), axes, dropped)

    def enter(self, X: np.ndarray) -> np.ndarray:
        """(rows, columns) -> (rows, axes). Unlike BLAS, einsum rounds equal rows alike."""
        return np.einsum("nc,ca->na", self._scaled(X), self.axes)

    def leave(self, points: np.ndarray) -> np.ndarray:
        """(rows, axes) -> (rows, columns)"""
        return points @ self.axes.T * self.scale + self.centre

    def _oddness(self, X: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The mean squared z-score of what entering `X` as `points` dropped: (rows,)."""
        if self.dropped is None:
            return np.zeros(len(X))
        mean, variance = self.dropped
        return (np.square(self._scaled(X) - points @ self.axes.T - mean) / variance).mean(axis=1)

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        centred = X - self.centre
        horizon = np.abs(centred).max(axis=1, keepdims=True) / HORIZON
        return centred / np.maximum(self.scale, horizon)


def _spread(X: np.ndarray) -> np.ndarray:
    """Each column's standard deviation: exactly 0 if it is constant, and with no overflow."""
    offsets = X - X[0]
    size = np.abs(offsets).max(axis=0)
    return (offsets / np.where(size > 0, size, 1)).std(axis=0) * size
