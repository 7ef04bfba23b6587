"""Matrix products that skip zeros, for a batch in which few latents are active."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def sparse_product(f: Tensor, weights: Tensor, ends: list[int]) -> Tensor:
    """f @ weights, for each group of latents up to the next of `ends`: (batch, groups, inputs).

    Where `f` is 0 it gets no gradient, as it would pass on none through a ReLU.
    """
    rows, latents = f[:, : ends[-1]].nonzero(as_tuple=True)
    bags = rows * len(ends) + torch.bucketize(latents, latents.new_tensor(ends), right=True)
    sums = _sums(f[rows, latents], weights, latents, bags, len(f) * len(ends))
    return sums.view(len(f), len(ends), -1)


class Scores(torch.autograd.Function):
    """x @ weightsᵀ + bias, whose backward pass skips the scores that have no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights)
        return torch.addmm(bias, x, weights.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weights = ctx.saved_tensors
        rows, latents = gradient.nonzero(as_tuple=True)
        values, order = gradient[rows, latents], latents.argsort(stable=True)
        of_x = _sums(values, weights, latents, rows, len(x))
        of_weights = _sums(values[order], x, rows[order], latents[order], len(weights))
        return of_x, of_weights, gradient.sum(0)


def _sums(values: Tensor, table: Tensor, picked: Tensor, bags: Tensor, n_bags: int) -> Tensor:
    """Row b is the sum of values[i] * table[picked[i]] where bags[i] is b. `bags` is sorted."""
    starts = torch.searchsorted(bags, torch.arange(n_bags, device=bags.device))
    return embedding_bag(picked, table, starts, mode="sum", per_sample_weights=values)
