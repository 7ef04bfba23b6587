"""The coordinates in which the default recipe works."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

MAX_AXES = 32
HORIZON = 1e8  # a point farther out is pulled in to here, where distances still differ in float64


@dataclass(frozen=True)
class Frame:
    """Centred and scaled as a whole, without constant columns, and with at most `MAX_AXES` axes."""

    centre: np.ndarray  # (columns,)
    scale: np.ndarray  # (1,)
    axes: np.ndarray  # (columns, axes): the varying columns, or else the principal components

    @classmethod
    def around(cls, X: np.ndarray) -> Self:
        centre = np.quantile(X, 0.5, axis=0, method="lower")  # exact for a constant column
        scale = np.abs(X - centre).max() or 1.0
        points = (X - centre) / scale
        varying = np.flatnonzero(points.std(axis=0) > 1e-100)
        if len(varying) > MAX_AXES:
            _, spread, axes = randomized_svd(points - points.mean(0), MAX_AXES, random_state=0)
            return cls(centre, np.array([scale]), axes[spread > 1e-10 * spread[0]].T)
        chosen = np.arange(X.shape[1])[:, None] == (varying if varying.size else [0])
        return cls(centre, np.array([scale]), chosen.astype(float))

    def enter(self, X: np.ndarray) -> np.ndarray:
        """(rows, columns) -> (rows, axes). Unlike BLAS, einsum rounds equal rows alike."""
        centred = X - self.centre
        scale = np.maximum(self.scale, np.abs(centred).max(axis=1, keepdims=True) / HORIZON)
        return np.einsum("nc,ca->na", centred / scale, self.axes)

    def leave(self, points: np.ndarray) -> np.ndarray:
        """(rows, axes) -> (rows, columns)"""
        return points @ self.axes.T * self.scale + self.centre
