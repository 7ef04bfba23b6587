"""A transformer's layers with their gradients written out, for arrays (units, tokens, batch).

At our sizes torch spends its time on bookkeeping, and on attention heads too small to fill a
vector. With the batch last, a linear layer is one matrix product, and all else runs along whole
rows. Each function returns a `Value`, and leaves on the tape what carries its gradient back.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray as Array
from torch import Tensor, nn

from seesae.support._compile import Kernel
from seesae.support._simd import LANES, load, spread, store


@dataclass
class Value:
    data: Array
    grad: Any = None

    def add(self, grad: Array) -> None:
        self.grad = grad if self.grad is None else self.grad + grad


@Kernel
def contract(A: Array, B: Array, out: Array) -> None:
    """out[h, i, j] = Σ over k of A[h, i, k] × B[h, k, j], along a last axis of whole vectors."""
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


class Tape:
    """`weights` and `grads` hold an array for each parameter. Gradients are added to the latter."""

    def __init__(self, weights: Mapping[Tensor, Array], grads: Mapping[Tensor, Array]) -> None:
        self.weights, self.grads, self._contract = weights, grads, contract.current()
        self.record: list[Callable[[], None]] = []

    def backward(self) -> None:
        while self.record:
            self.record.pop()()

    def embed(self, tokens: Array, table: Tensor, positions: Tensor, places: slice) -> Value:
        """`tokens` are (tokens, batch)."""
        W = self.weights[table]
        one_hot = np.equal.outer(np.arange(len(W)), tokens.ravel()).astype(W.dtype)
        data = (W.T @ one_hot).reshape(-1, *tokens.shape)
        out = Value(data + self.weights[positions][places].T[..., None])

        def back() -> None:
            self.grads[table][:] += one_hot @ _flat(out.grad).T
            self.grads[positions][places] += out.grad.sum(2).T

        self.record.append(back)
        return out

    def linear(self, x: Value, weight: Tensor, bias: Tensor, rows: slice = slice(None)) -> Value:
        W, data = self.weights[weight][rows], _flat(x.data)
        product = W @ data
        product += self.weights[bias][rows, None]
        out = Value(product.reshape(-1, *x.data.shape[1:]))

        def back() -> None:
            grad = _flat(out.grad)
            self.grads[weight][rows] += grad @ data.T
            self.grads[bias][rows] += _row_sums(grad)
            x.add((W.T @ grad).reshape(x.data.shape))

        self.record.append(back)
        return out

    def relu(self, x: Value) -> Value:
        active = (x.data > 0).astype(x.data.dtype)
        out = Value(x.data * active)
        self.record.append(lambda: x.add(out.grad * active))
        return out

    def norm(self, layer: nn.LayerNorm, x: Value, skip: Value | None) -> Value:
        """Of `x + skip`."""
        gain, n = self.weights[layer.weight], len(x.data)
        mean = np.full(n, 1 / n, gain.dtype)
        unit = _flat(x.data.copy() if skip is None else x.data + skip.data)
        unit -= mean @ unit
        scale = 1 / np.sqrt(mean @ (unit * unit) + layer.eps)
        unit *= scale
        data = unit * gain[:, None]
        data += self.weights[layer.bias][:, None]
        out = Value(data.reshape(x.data.shape))

        def back() -> None:
            grad = _flat(out.grad)
            along = grad * unit
            self.grads[layer.weight][:] += _row_sums(along)
            self.grads[layer.bias][:] += _row_sums(grad)
            inward = grad * gain[:, None]
            inward -= (gain * mean) @ grad
            inward -= unit * ((gain * mean) @ along)
            inward *= scale
            for source in filter(None, (x, skip)):
                source.add(inward.reshape(x.data.shape))

        self.record.append(back)
        return out

    def attend(self, layer: nn.MultiheadAttention, x: Value, memory: Value, causal: bool) -> Value:
        width, (_, n_asking, batch), real = len(x.data), x.data.shape, x.data.dtype
        projection, scale = (layer.in_proj_weight, layer.in_proj_bias), layer.head_dim**-0.5
        queries = self.linear(x, *projection, slice(width))
        pairs = self.linear(memory, *projection, slice(width, None))

        def heads(data: Array) -> Array:
            """(1 or 2, heads, a head's units, tokens, batch)"""
            return data.reshape(-1, layer.num_heads, layer.head_dim, *data.shape[1:])

        (q,), (k, v) = heads(queries.data), heads(pairs.data)
        p = np.empty((layer.num_heads, k.shape[2], n_asking, batch), real)  # [h, key, query]
        self._contract(_turned(k), q, p)
        if causal:
            p[:, np.tri(n_asking, k=-1, dtype=bool)] = -np.inf
        p -= p.max(1, keepdims=True)
        p *= scale
        np.exp(p, out=p)
        p /= p.sum(1, keepdims=True)
        mixed = Value(np.empty_like(x.data))
        self._contract(v, p, heads(mixed.data)[0])

        def back() -> None:
            queries.grad, pairs.grad = np.empty_like(queries.data), np.empty_like(pairs.data)
            (grad,), (grad_q,), (grad_k, grad_v) = map(
                heads, (mixed.grad, queries.grad, pairs.grad)
            )
            self._contract(grad, _turned(p), grad_v)
            self._contract(_turned(v), grad, grad_p := np.empty_like(p))
            grad_p -= (grad_p * p).sum(1, keepdims=True)
            grad_p *= p
            grad_p *= scale
            self._contract(k, grad_p, grad_q)
            self._contract(q, _turned(grad_p), grad_k)

        self.record.append(back)
        return self.linear(mixed, layer.out_proj.weight, layer.out_proj.bias)


def _flat(data: Array) -> Array:
    return data.reshape(len(data), -1)


def _turned(data: Array) -> Array:
    return data.swapaxes(1, 2)


def _row_sums(matrix: Array) -> Array:
    return matrix @ np.ones(matrix.shape[1], matrix.dtype)
