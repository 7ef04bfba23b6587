"""A transformer's layers with their gradients written out, for arrays (units, tokens, batch).

At our sizes torch spends its time on bookkeeping, and on attention heads too small to fill a
vector. With the batch last, a linear layer is one matrix product, and all else runs along whole
rows. Each function returns a `Value`, and leaves on the tape what carries its gradient back.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray as Array
from torch import Tensor, nn

from seesae_fast.networks import tape_kernels


@dataclass
class Value:
    data: Array
    grad: Any = None

    def add(self, grad: Array) -> None:
        self.grad = grad if self.grad is None else self.grad + grad


class Tape:
    """`weights` and `grads` hold an array for each parameter. Each may be used once in a pass."""

    def __init__(self, weights: Mapping[Tensor, Array], grads: Mapping[Tensor, Array]) -> None:
        self.weights, self.grads = weights, grads
        self._contract = tape_kernels.contract.current()
        self._add_bias = tape_kernels.add_bias.current()
        self._normalise = tape_kernels.normalise.current()
        self._normalise_back = tape_kernels.normalise_back.current()
        self.record: deque[Callable[[], None]] = deque()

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
            self.grads[table][:] = one_hot @ _flat(out.grad).T
            by_token, rows = out.grad.sum(2).T, self.grads[positions][places]
            rows[:] = by_token if len(rows) > 1 else by_token.sum(0)  # one row may serve all

        self.record.append(back)
        return out

    def linear(
        self, x: Value, weight: Tensor, bias: Tensor, rows: slice = slice(None), relu: bool = False
    ) -> Value:
        W, data = self.weights[weight][rows], _flat(x.data)
        product = W @ data
        self._add_bias(product, self.weights[bias][rows], 0.0 if relu else -np.inf)
        out = Value(product.reshape(-1, *x.data.shape[1:]))

        def back() -> None:
            grad = _flat(out.grad) * (product > 0) if relu else _flat(out.grad)
            np.matmul(grad, data.T, out=self.grads[weight][rows])
            np.matmul(grad, _ones(grad.shape[1], grad.dtype), out=self.grads[bias][rows])
            x.add((W.T @ grad).reshape(x.data.shape))

        self.record.append(back)
        return out

    def norm(self, layer: nn.LayerNorm, x: Value, skip: Value | None) -> Value:
        """Of `x + skip`. It takes over the data of `x`."""
        weight, bias, unit = layer.weight, layer.bias, _flat(x.data)
        if skip is not None:
            unit += _flat(skip.data)
        data, scale = np.empty_like(unit), np.zeros(unit.shape[1], unit.dtype)
        self._normalise(unit, self.weights[weight], self.weights[bias], layer.eps, data, scale)
        out = Value(data.reshape(x.data.shape))

        def back() -> None:
            grads = self.grads[weight], self.grads[bias], (inward := np.empty_like(unit))
            self._normalise_back(_flat(out.grad), unit, scale, self.weights[weight], *grads)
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


@cache
def _ones(n: int, dtype: np.dtype) -> Array:
    return np.ones(n, dtype)
