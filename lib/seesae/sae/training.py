"""Training an SAE: checks the input, draws the batches and picks the trainer."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seesae.checks import as_matrix, check_choice, check_device
from seesae.sae.fused import train_fused
from seesae.sae.model import SAE
from seesae.sae.plain import train_plain


def train(
    sae: SAE, x: Any, seed: int = 0, *, trainer: str = "auto", device: str = "cpu"
) -> pd.DataFrame:
    """Train `sae` in place on the rows of `x`, in the precision of its weights.

    `seed` sets the order of the batches. `trainer` is "plain", "fused", or "auto" for the fused
    one wherever it applies. The model ends on the CPU. Returns a row for each step, with the
    batch's reconstruction `loss` and the number of `dead` features.
    """
    check_choice("trainer", trainer, ("auto", "fused", "plain"))
    k, l1 = sae.settings.k, sae.settings.l1
    fusable = (k is None or (k == 1 and not l1)) and check_device(device).type == "cpu"
    if trainer == "fused" and not fusable:
        raise ValueError("the fused trainer needs k=1 with l1=0, or k=None, and device='cpu'")
    rows = _rows(sae, x)
    order = _batch_order(len(rows), sae.settings.n_samples, seed)
    if fusable and trainer != "plain":
        loss, dead = train_fused(sae.cpu(), rows, order)
    else:
        loss, dead = _on_device(sae, rows, order, device)
    _check_finite(sae)
    return pd.DataFrame({"loss": loss.numpy(), "dead": dead.numpy()}).rename_axis("step")


def train_stacked(
    saes: Sequence[SAE], xs: Sequence[Any], seeds: Sequence[int], *, device: str = "cpu"
) -> None:
    """Train each model on its own data, as `train` would, but all in one plain loop.

    The models share the interpreter's overhead, so this pays wherever the fused trainer does
    not apply. They need equal settings, and data of equal shape.
    """
    rows = [_rows(sae, x) for sae, x in zip(saes, xs, strict=True)]
    if len({(sae.settings, x.shape) for sae, x in zip(saes, rows, strict=True)}) != 1:
        raise ValueError("stacked models need equal settings, and data of equal shape")
    stack, n_rows = copy.deepcopy(saes[0]), len(rows[0])
    for name, parameter in stack.named_parameters():
        parameter.data = torch.stack([sae.get_parameter(name).detach() for sae in saes])
    orders = [
        _batch_order(n_rows, sae.settings.n_samples, seed) + i * n_rows
        for i, (sae, seed) in enumerate(zip(saes, seeds, strict=True))
    ]
    _on_device(stack, torch.cat(rows), torch.stack(orders, dim=1), device)
    _check_finite(stack)
    for i, sae in enumerate(saes):
        sae.load_state_dict({name: value[i] for name, value in stack.state_dict().items()})


def _on_device(sae: SAE, x: Tensor, order: Tensor, device: str) -> tuple[Tensor, Tensor]:
    target = check_device(device)
    try:
        with torch.enable_grad():
            return train_plain(sae.to(target), x.to(target), order.to(target))
    finally:
        sae.cpu().zero_grad()


def _rows(sae: SAE, x: Any) -> Tensor:
    rows = torch.tensor(np.ascontiguousarray(as_matrix("x", x)), dtype=sae.b_dec.dtype)
    if rows.shape[1] != len(sae.b_dec):
        raise ValueError(f"x has {rows.shape[1]} columns but the SAE has {len(sae.b_dec)} inputs")
    return rows


def _batch_order(n_rows: int, n_samples: int, seed: int) -> Tensor:
    """A new shuffle of the rows for each epoch: (epochs, rows)."""
    epochs = np.tile(np.arange(n_rows), (max(1, n_samples // n_rows), 1))
    rng = np.random.default_rng([seed, 1])  # apart from the stream that drew the weights
    return torch.from_numpy(rng.permuted(epochs, axis=1, out=epochs))


def _check_finite(sae: SAE) -> None:
    if not all(parameter.isfinite().all() for parameter in sae.parameters()):
        raise FloatingPointError("training diverged: lower learning_rate, or scale the input down")
