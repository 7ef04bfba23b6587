"""The plain trainer: autograd and torch's AdamW. It takes every option, on any device."""

from array import array
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from seesae.sae import losses
from seesae.sae.model import SAE
from seesae.sae.settings import FIRING_THRESHOLD

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]


def train_plain(
    sae: SAE, x: Any, order: Iterable[Tensor], forward: Forward | None = None
) -> tuple[Tensor, Tensor]:
    """Train in place on `x` (rows, inputs), taking its rows in `order` (epochs, rows).

    Returns the reconstruction loss and the number of dead features at each step. For a stack of
    models, `x` holds all their rows, and `order` is (epochs, models, rows).
    """
    settings, models = sae.settings, sae.b_enc.shape[:-1]
    adam = torch.optim.AdamW if settings.decoupled else torch.optim.Adam
    optimiser = adam(
        sae.parameters(),
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=len(models) > 0 or _is_sparse(sae),  # pays where Adam is much of a step
    )
    idle = torch.zeros_like(sae.b_enc, dtype=torch.long)  # samples since each feature last fired
    errors, n_dead = array("d"), array("q")  # thousands of tiny tensors would fragment the heap
    for epoch in order:
        for rows in epoch.split(settings.batch_size, dim=-1):
            batch = x[rows]
            x_hat, f = sae(batch) if forward is None else forward(batch)
            idle = torch.where((f > FIRING_THRESHOLD).any(-2), 0, idle + rows.shape[-1])
            dead = idle >= settings.dead_after

            error = losses.reconstruction_loss(batch, x_hat)
            loss = error + _penalties(sae, batch, x_hat, f, dead)
            optimiser.zero_grad()
            loss.sum().backward()
            optimiser.step()
            errors.extend(error.flatten().tolist())
            n_dead.extend(dead.sum(-1).flatten().tolist())
    history = torch.tensor(errors, dtype=torch.float64), torch.tensor(n_dead)
    return history[0].view(-1, *models), history[1].view(-1, *models)


def _penalties(sae: SAE, batch: Tensor, x_hat: Tensor, f: Tensor, dead: Tensor) -> Tensor | float:
    settings = sae.settings
    total = sae.extra_loss(batch, f)
    if settings.l1:
        decoder = sae.W_dec if settings.l1_on_raw else sae.decoder
        total = total + settings.l1 * losses.l1_loss(f, decoder)
    if settings.ghost_weight and dead.any():
        ghost = losses.ghost_loss(batch, x_hat, sae.W_enc, sae.W_dec, dead, settings.ghost_function)
        total = total + settings.ghost_weight * ghost
    if settings.aux_weight and dead.any():
        total = total + settings.aux_weight * _aux_loss(sae, batch, x_hat, dead)
    return total


def _aux_loss(sae: Any, batch: Tensor, x_hat: Tensor, dead: Tensor) -> Tensor:
    if _is_sparse(sae):
        return sae._sparse_aux_loss(batch, batch - x_hat, dead)
    z = sae.preactivate(batch)
    return losses.aux_loss(batch - x_hat, z, sae.decoder, dead, sae.settings.aux_k)


def _is_sparse(sae: SAE) -> bool:
    """Whether it has the sparse operations of `designs.py`."""
    return hasattr(sae, "_sparse_aux_loss")
