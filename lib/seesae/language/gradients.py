"""The directions of a layer to which a model's predictions are sensitive."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seesae.language._windows import batches, layer_rows
from seesae.language.splicing import _log_probabilities


def gradient_covariance(network: Any, layer: int, windows: Any, seed: int = 0) -> np.ndarray:
    """G = the mean of g gᵀ over the tokens: (units, units). It needs no labels.

    A next token is sampled from the model at each position, and g is the gradient of the sum of
    their log probabilities with respect to one token's activation. Its expectation is 0, so G is
    the Fisher information: small independent errors e cost a KL of about eᵀ G e / 2 a token.
    The arguments are those of `splice`, and `seed` draws the samples.
    """
    n_units = next(layer_rows(network, layer, windows)).shape[1]
    total, n_rows = np.zeros((n_units, n_units)), 0
    generator = torch.Generator(network.device).manual_seed(seed)
    watched: list[Tensor] = []

    def watch(x: Tensor) -> Tensor:
        watched.append(x.requires_grad_())
        return x

    for ids, has_row in batches(windows, "gradients"):
        with torch.enable_grad():
            log_p = _log_probabilities(network, layer, watch, ids, has_row)
            drawn = torch.multinomial(log_p.detach().exp(), 1, generator=generator)
            (g,) = torch.autograd.grad(log_p.gather(1, drawn).sum(), watched.pop())
        total += (g.float().T @ g.float()).cpu().numpy()
        n_rows += len(g)
    return total / n_rows
