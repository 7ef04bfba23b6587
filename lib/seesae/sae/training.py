"""Training an SAE: checks the input, draws the batches and picks the trainer."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from seesae.sae import plain
from seesae.sae._compiled.proof import is_dense_top_k, objection, sparse_forward
from seesae.sae._compiled.run import train_compiled
from seesae.sae._rows import PIECE, Rows, sample_of, shuffles, step_counter
from seesae.sae._units import standard_units
from seesae.sae.model import SAE
from seesae.support._devices import on_device
from seesae.support._messages import mention_edits, say_once
from seesae.support.checks import check_choice, check_count, check_device

_USELESS = 0.95  # an FVU that, given the noise of the last batches, cannot be told from 1


def train(
    sae: SAE, x: Any, seed: int = 0, *, trainer: str = "auto", device: str = "cpu"
) -> pd.DataFrame:
    """Train `sae` in place on the rows of `x`, in the precision of its weights.

    `x` may be memory-mapped. `seed` sets the order of the batches. `trainer` is "plain", "fused",
    or "auto": the fused one wherever it is proved to do what the plain one would, which is on the
    CPU, for a model and a loss that you have not changed. The model ends on the CPU. Returns a row
    for each step, with the batch's reconstruction `loss` and the number of `dead` features.
    It warns if the model ends no better than the mean of `x`.
    """
    check_choice("trainer", trainer, ("auto", "fused", "plain"))
    check_count("seed", seed, least=0, most=2**128)
    target, settings = check_device(device), sae.cpu().settings
    rows = Rows(x, len(sae.b_dec), sae.b_dec.dtype, target)
    order = shuffles(len(rows), settings.n_samples, seed)
    counter = step_counter(len(rows), settings.n_samples, settings.batch_size)
    with counter, standard_units(sae, rows) as (seen, scale):
        if _is_fused(sae, trainer, target):
            loss, dead, _ = train_compiled(sae, seen.values, order, counter.update)
        else:
            per_epoch = -(-len(rows) // settings.batch_size)
            loss, dead = _train_plain(sae, seen, _epochs(order, counter, per_epoch), target)
    loss = loss * scale**2
    _check_finite(sae)
    _warn_if_useless(loss, rows)
    return pd.DataFrame({"loss": loss.numpy(), "dead": dead.numpy()}).rename_axis("step")


def train_stacked(
    saes: Sequence[SAE], xs: Sequence[Any], seeds: Sequence[int], *, device: str = "cpu"
) -> None:
    """Train each model on its own data, as `train` would. They need equal settings and shapes.

    On a GPU they share one plain loop, and so the interpreter's overhead, unless one of them has
    been changed or they standardise. On the CPU, the fused trainer is faster one model at a time.
    """
    target = check_device(device)
    rows = [Rows(x, len(sae.b_dec), sae.b_dec.dtype) for sae, x in zip(saes, xs, strict=True)]
    if len({(sae.settings, x.values.shape) for sae, x in zip(saes, rows, strict=True)}) != 1:
        raise ValueError("stacked models need equal settings, and data of equal shape")
    can_share = target.type != "cpu" and not saes[0].settings.standardise
    if can_share and not any(objection(sae.cpu()) for sae in saes):
        _train_as_one(saes, rows, seeds, target)
        return
    for sae, x, seed in zip(saes, rows, seeds, strict=True):
        train(sae, x.values, seed, device=device)


def _is_fused(sae: SAE, trainer: str, device: torch.device) -> bool:
    mention_edits()
    if trainer == "plain" or (trainer == "auto" and device.type != "cpu"):
        return False
    reason = objection(sae) if device.type == "cpu" else "it needs device='cpu'"
    if reason and trainer == "fused":
        raise ValueError(f"the fused trainer does not apply: {reason}")
    if reason:
        say_once(f"Training the SAE with the plain loop, which is slower, because {reason}.")
    return reason is None


def _train_plain(
    sae: SAE, rows: Rows, order: Iterable[Tensor], device: torch.device
) -> tuple[Tensor, Tensor]:
    sparse = device.type != "cpu" and is_dense_top_k(sae) and not objection(sae)
    options = {"forward": partial(sparse_forward, sae)} if sparse else {}
    is_small = rows.values.size <= PIECE
    with on_device(device, sae, "batch_size or n_features"), torch.enable_grad():
        # The rows get no name here, so that a GPU's copy is freed within the block.
        return plain.train_plain(sae, rows.whole() if is_small else rows, order, **options)


def _train_as_one(
    saes: Sequence[SAE], rows: Sequence[Rows], seeds: Sequence[int], device: torch.device
) -> None:
    stack, n_rows = copy.deepcopy(saes[0]), len(rows[0])
    for name, parameter in stack.named_parameters():
        parameter.data = torch.stack([sae.get_parameter(name).detach() for sae in saes])
    streams = [shuffles(n_rows, stack.settings.n_samples, seed) for seed in seeds]
    offsets = n_rows * torch.arange(len(saes))[:, None]
    order = (e + offsets for each in zip(*streams, strict=True) for e in torch.stack(each, dim=1))
    with on_device(device, stack, "the number of models"), torch.enable_grad():
        loss, _ = plain.train_plain(stack, torch.cat([x.whole() for x in rows]).to(device), order)
    _check_finite(stack)
    for i, sae in enumerate(saes):
        sae.load_state_dict({name: value[i] for name, value in stack.state_dict().items()})
        _warn_if_useless(loss[:, i], rows[i])


def _epochs(order: Iterable[Tensor], counter: Any, n_steps: int) -> Iterator[Tensor]:
    for epochs in order:
        for epoch in epochs:
            yield epoch
            counter.update(n_steps)


def _check_finite(sae: SAE) -> None:
    if not all(parameter.isfinite().all() for parameter in sae.parameters()):
        raise FloatingPointError("training diverged: lower learning_rate, or scale the input down")


def _warn_if_useless(loss: Tensor, rows: Rows) -> None:
    last = loss[-max(1, len(loss) // 20) :].numpy()
    if last.mean() > _USELESS * sample_of(rows.values).var(axis=0).sum():
        warnings.warn(
            "the SAE ended no better than the mean of its input (an FVU of about 1, or more): "
            "train for longer, or for a network's activations use Settings.for_activations",
            stacklevel=3,
        )
