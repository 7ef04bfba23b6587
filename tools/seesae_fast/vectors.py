"""What the compiled trainers share: rows of matrices, and Adam.

Rows are padded with zeros to whole vectors of `simd.py`. Arrays are float32 or float64 throughout.
Scalars are cast with `real`, since a bare literal would promote a whole loop to float64.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray as Array

from seesae_fast.compiling import compiled, inlined
from seesae_fast.simd import LANES, load, spread, store, total

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Adam's defaults
TINY = 1e-30  # smaller moments are set to 0, since subnormal numbers are slow


def zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line. Pages that are never touched take no memory."""
    size = math.prod(shape)
    memory = np.zeros(size + 16, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + size].reshape(shape)


def padded(matrix: Array, dtype: Any) -> Array:
    copy = zeros((len(matrix), matrix.shape[1] + -matrix.shape[1] % LANES), dtype)
    copy[:, : matrix.shape[1]] = matrix
    return copy


@inlined
def dot(A: Array, i: int, B: Array, j: int) -> float:
    """A[i] · B[j]"""
    sums = spread(A.dtype.type(0))
    for c in range(0, A.shape[1], LANES):
        sums = sums + load(A, i, c) * load(B, j, c)
    return total(sums)


@inlined
def add_row(A: Array, i: int, factor: float, B: Array, j: int) -> None:
    """A[i] += factor × B[j]"""
    scale = spread(factor)
    for c in range(0, A.shape[1], LANES):
        store(A, i, c, load(A, i, c) + scale * load(B, j, c))


@inlined
def clear_row(A: Array, i: int) -> None:
    for c in range(0, A.shape[1], LANES):
        store(A, i, c, spread(A.dtype.type(0)))


@compiled
def adam_rates(learning_rate: float, decay: float, decoupled: bool, step: int) -> Any:
    """The four numbers that `adam` needs at this step."""
    root = np.sqrt(1 - BETA2**step)
    keep = 1 - learning_rate * decay if decoupled else 1.0
    coupled = 0.0 if decoupled else decay
    return keep, coupled, learning_rate * root / (1 - BETA1**step), EPSILON * root


@compiled
def adam(w: Array, gradient: Array, means: Array, powers: Array, rates: Any) -> None:
    """One step on the vector `w`, with its two moments."""
    real = w.dtype.type
    keep, coupled, rate, epsilon = real(rates[0]), real(rates[1]), real(rates[2]), real(rates[3])
    for i in range(len(w)):
        g = gradient[i] + coupled * w[i]
        mean = real(BETA1) * means[i] + real(1 - BETA1) * g
        power = real(BETA2) * powers[i] + real(1 - BETA2) * g * g
        means[i] = real(0) if abs(mean) < real(TINY) else mean
        powers[i] = real(0) if power < real(TINY) else power
        w[i] = keep * w[i] - rate * mean / (np.sqrt(power) + epsilon)
