"""Steps of SGD or Adam on an MLP, as one compiled loop.

A layer is  h = gain × (x W + b),  where a unit's gain is 1 or the leaky slope, times its dropout
mask. The same gain carries the gradient back. Matrices are stored (inputs, outputs), with the bias
as one more row, in flat arrays. The three products of a layer are so small that BLAS loses
time in copying them, so `_product` works on them where they lie.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from seesae_fast.compiling import Kernel, compiled, inlined
from seesae_fast.simd import LANES, load, spread, store
from seesae_fast.vectors import TINY, adam, adam_rates, add_row, clear_row


class Net(NamedTuple):
    sizes: Array  # (layers + 1,): the units of the input and of each layer
    strides: Array  # (layers + 1,): the length of their rows in memory
    starts: Array  # (layers + 1,): where each layer's matrix begins in a row of `weights`
    slopes: Array  # (layers,)
    dropouts: Array  # (layers,)
    weights: Array  # (4, all): the weights, their gradient, and Adam's two moments
    units: Array  # (3, layers + 1, batch × the longest stride): activations, gains, gradients
    turned: Array  # room for one matrix, transposed
    steps: Array  # (1,): how many have been taken


@Kernel
def run_steps(
    net: Net, x: Array, y: Array, rows: Array, ends: Array, shares: Array,
    learning_rate: float, use_adam: bool, seed: int,
) -> None:  # fmt: skip
    """A step for each batch, `rows[ends[i] : ends[i + 1]]`. `shares` weighs the losses."""
    real, n_layers, (w, gradient, means, powers) = x.dtype.type, len(net.slopes), net.weights
    for batch in range(len(ends) - 1):
        chosen = rows[ends[batch] : ends[batch + 1]]
        n, inputs = len(chosen), _units(net, 0, 0, len(chosen))
        net.steps[0] += 1
        for i in range(n):
            for c in range(x.shape[1]):
                inputs[i, c] = x[chosen[i], c]
        for layer in range(n_layers):
            _forward(net, layer, n, seed)

        logits, slope = _units(net, 0, n_layers, n), _units(net, 2, n_layers, n)
        for i in range(n):
            for c in range(y.shape[1]):
                g = (1 / (1 + np.exp(-np.float64(logits[i, c]))) - y[chosen[i], c]) * shares[c] / n
                slope[i, c] = 0 if abs(g) < TINY else g
        for layer in range(n_layers - 1, -1, -1):
            _backward(net, layer, n)

        if use_adam:
            adam(w, gradient, means, powers, adam_rates(learning_rate, 0.0, False, net.steps[0]))
        else:
            for i in range(len(w)):
                w[i] -= real(learning_rate) * gradient[i]


@compiled
def _forward(net: Net, layer: int, n: int, seed: int) -> None:
    real, W = net.weights.dtype.type, _matrix(net, 0, layer)
    h, gain = _units(net, 0, layer + 1, n), _units(net, 1, layer + 1, n)
    n_in, n_out = net.sizes[layer], net.sizes[layer + 1]
    _product(_units(net, 0, layer, n), W, h, n, n_in, n_out)
    slope, rate = real(net.slopes[layer]), net.dropouts[layer]
    kept, least = real(1 / (1 - rate)), np.uint32(rate * 2**32)
    key = mask_key(seed, net.steps[0], layer)
    for i in range(n):
        if rate > 0:
            for c in range(n_out):
                z = h[i, c] + W[n_in, c]
                factor = kept if mask_bits(key, i * n_out + c) >= least else real(0)
                factor = factor if z > 0 else factor * slope
                gain[i, c], h[i, c] = factor, z * factor
        else:
            for c in range(n_out):
                z = h[i, c] + W[n_in, c]
                factor = real(1) if z > 0 else slope
                gain[i, c], h[i, c] = factor, z * factor


@compiled
def _backward(net: Net, layer: int, n: int) -> None:
    W, gradient = _matrix(net, 0, layer), _matrix(net, 1, layer)
    gain, slope = _units(net, 1, layer + 1, n), _units(net, 2, layer + 1, n)
    n_in, n_out = net.sizes[layer], net.sizes[layer + 1]
    clear_row(gradient, n_in)
    for i in range(n):
        for c in range(0, n_out, LANES):
            store(slope, i, c, load(slope, i, c) * load(gain, i, c))
        add_row(gradient, n_in, W.dtype.type(1), slope, i)
    _product(_units(net, 0, layer, n).T, slope, gradient, n_in, n, n_out)
    if layer > 0:
        turned = net.turned[: n_out * net.strides[layer]].reshape(n_out, net.strides[layer])
        for j in range(n_out):
            for i in range(n_in):
                turned[j, i] = W[i, j]
            for i in range(n_in, turned.shape[1]):
                turned[j, i] = 0
        _product(slope, turned, _units(net, 2, layer, n), n, n_out, n_in)


@compiled
def _product(A: Array, B: Array, C: Array, n_rows: int, n_inner: int, n_columns: int) -> None:
    """C = A B, by tiles of six rows that stay in registers. A ragged tile repeats its last row."""
    last = n_rows - 1
    for c in range(0, n_columns, LANES):
        for i in range(0, n_rows, 6):
            p, q, r = np.uint64(i), np.uint64(min(i + 1, last)), np.uint64(min(i + 2, last))
            s, t = np.uint64(min(i + 3, last)), np.uint64(min(i + 4, last))
            u = np.uint64(min(i + 5, last))
            Cp = Cq = Cr = Cs = Ct = Cu = spread(B.dtype.type(0))
            for j in range(n_inner):
                b = load(B, j, c)
                Cp, Cq = Cp + spread(A[p, j]) * b, Cq + spread(A[q, j]) * b
                Cr, Cs = Cr + spread(A[r, j]) * b, Cs + spread(A[s, j]) * b
                Ct, Cu = Ct + spread(A[t, j]) * b, Cu + spread(A[u, j]) * b
            store(C, p, c, Cp)
            store(C, q, c, Cq)
            store(C, r, c, Cr)
            store(C, s, c, Cs)
            store(C, t, c, Ct)
            store(C, u, c, Cu)


@compiled
def mask_key(seed: int, step: int, layer: int) -> int:
    """The dropout masks are a hash of where and when, which is far quicker than torch's draws."""
    key = mask_bits(np.uint32(seed >> 32), seed)
    return mask_bits(mask_bits(key, step), layer)


@inlined
def mask_bits(key: Any, number: int) -> Any:
    """32 random bits: two rounds of xor-shift and multiply, with the key before and between."""
    bits = np.uint32(np.uint32(number) + key)
    bits = np.uint32(np.uint32(bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B))
    bits = np.uint32(np.uint32(bits ^ (bits >> 13) ^ key) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> 16))


@inlined
def _matrix(net: Net, kind: int, layer: int) -> Array:
    flat = net.weights[kind, net.starts[layer] : net.starts[layer + 1]]
    return flat.reshape(net.sizes[layer] + 1, net.strides[layer + 1])


@inlined
def _units(net: Net, kind: int, level: int, n: int) -> Array:
    return net.units[kind, level, : n * net.strides[level]].reshape(n, net.strides[level])
