"""The plain trainer: autograd and torch's AdamW. It takes every option, on any device."""

import torch
from torch import Tensor

from seesae.sae.losses import ghost_loss, l1_loss, reconstruction_loss
from seesae.sae.model import SAE
from seesae.sae.settings import FIRING_THRESHOLD


def train_plain(sae: SAE, x: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """Train in place on `x` (rows, inputs), taking its rows in `order` (epochs, rows).

    Returns the reconstruction loss and the number of dead features at each step. For a stack of
    models, `x` holds all their rows, and `order` is (epochs, models, rows).
    """
    settings = sae.settings
    optimiser = (torch.optim.AdamW if settings.decoupled else torch.optim.Adam)(
        sae.parameters(),
        settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=order.ndim == 3,  # pays for a stack's larger tensors
    )
    idle = torch.zeros_like(sae.b_enc, dtype=torch.long)  # samples since each feature last fired
    losses, n_dead = [], []
    for epoch in order:
        for rows in epoch.split(settings.batch_size, dim=-1):
            batch = x[rows]
            x_hat, f = sae(batch)
            idle = torch.where((f > FIRING_THRESHOLD).any(-2), 0, idle + rows.shape[-1])
            dead = idle >= settings.dead_after

            loss = error = reconstruction_loss(batch, x_hat)
            if settings.l1:
                decoder = sae.W_dec if settings.l1_on_raw else sae.decoder
                loss = loss + settings.l1 * l1_loss(f, decoder)
            if settings.ghost_weight and dead.any():
                loss = loss + settings.ghost_weight * ghost_loss(
                    batch, x_hat, sae.W_enc, sae.W_dec, dead, settings.ghost_function
                )
            optimiser.zero_grad()
            loss.sum().backward()
            optimiser.step()
            # As numbers: thousands of tiny tensors kept alive would fragment the heap.
            losses.append(error.tolist())
            n_dead.append(dead.sum(-1).tolist())
    return torch.tensor(losses, dtype=torch.float64), torch.tensor(n_dead)
