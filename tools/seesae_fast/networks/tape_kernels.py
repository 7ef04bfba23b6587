"""The loops of `tape.py` that NumPy would take several passes over. Rows are whole vectors long."""

import numpy as np
from numpy import ndarray as Array

from seesae_fast.compiling import Kernel
from seesae_fast.simd import LANES, load, spread, store, total


@Kernel
def contract(A: Array, B: Array, out: Array) -> None:
    """out[h, i, j] = Σ over k of A[h, i, k] × B[h, k, j], for each place on a last axis."""
    for h in range(out.shape[0]):
        for i in range(out.shape[1]):
            a, row = A[h, i], out[h, i]
            for j in range(out.shape[2]):
                b = B[h, :, j]
                for c in range(0, out.shape[3], LANES):
                    sums = spread(out.dtype.type(0))
                    for k in range(len(a)):
                        sums = sums + load(a, k, c) * load(b, k, c)
                    store(row, j, c, sums)


@Kernel
def add_bias(z: Array, bias: Array, floor: float) -> None:
    """z = max(z + bias, floor), with a bias for each row."""
    for i in range(len(z)):
        offset, least = bias[i], z.dtype.type(floor)
        for c in range(z.shape[1]):
            value = z[i, c] + offset
            z[i, c] = least if value < least else value


@Kernel
def normalise(
    unit: Array, gain: Array, bias: Array, epsilon: float, out: Array, scale: Array
) -> None:
    """Standardise the columns in place. `out` gets gain × that + bias, and `scale` the factors."""
    real, (n, n_columns) = unit.dtype.type, unit.shape
    mean = np.zeros_like(scale)
    for i in range(n):
        for c in range(n_columns):
            mean[c] += unit[i, c] * real(1 / n)
    for i in range(n):
        for c in range(n_columns):
            unit[i, c] -= mean[c]
            scale[c] += unit[i, c] * unit[i, c]
    for c in range(n_columns):
        scale[c] = real(1) / np.sqrt(scale[c] * real(1 / n) + real(epsilon))
    for i in range(n):
        factor, offset = gain[i], bias[i]
        for c in range(n_columns):
            unit[i, c] *= scale[c]
            out[i, c] = unit[i, c] * factor + offset


@Kernel
def normalise_back(
    grad: Array, unit: Array, scale: Array, gain: Array,
    grad_gain: Array, grad_bias: Array, inward: Array,
) -> None:  # fmt: skip
    """Sets the last three. `inward` is the gradient in the input of `normalise`."""
    real, (n, n_columns) = unit.dtype.type, unit.shape
    means = np.zeros((2, n_columns), unit.dtype)
    for i in range(n):
        share, summed, along = spread(real(gain[i] / n)), spread(real(0)), spread(real(0))
        for c in range(0, n_columns, LANES):
            g, u = load(grad, i, c), load(unit, i, c)
            summed, along = summed + g, along + g * u
            store(means, 0, c, load(means, 0, c) + share * g)
            store(means, 1, c, load(means, 1, c) + share * g * u)
        grad_gain[i], grad_bias[i] = total(along), total(summed)
    for i in range(n):
        factor = gain[i]
        for c in range(n_columns):
            inward[i, c] = (grad[i, c] * factor - means[0, c] - unit[i, c] * means[1, c]) * scale[c]
