"""Training in standard units, for `Settings(standardise=True)`.

If x becomes (x - centre) / scale and the biases move with it, an SAE's activations and errors are
divided by the scale, and nothing else changes. So the biases are moved before training and moved
back after it, and the trained model is an ordinary one in the user's units. One scale serves all
inputs, which keeps the loss the squared error, and keeps angles. A design's own tensors move as
its `scale_powers` say.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from seesae._devices import seeded
from seesae.sae._any_sae import _evaluating
from seesae.sae._rows import Rows, sample_of
from seesae.sae.model import SAE

_N_TRIED = 32  # rows


@contextmanager
def standard_units(sae: SAE, rows: Rows) -> Iterator[tuple[Rows, float]]:
    """Within it, the model is in standard units. Yields the rows in those, and the scale."""
    if not sae.settings.standardise:
        yield rows, 1.0
        return
    sample = sample_of(rows.values)
    # Medians, since a few rows, such as a transformer's first position, can be huge.
    centre = np.median(sample, axis=0)
    scale = float(np.median(np.sqrt(np.square(sample - centre).mean(axis=1)))) or 1.0
    few = torch.from_numpy((sample[:_N_TRIED] - centre) / scale)
    _check_that_it_scales(_rehearsed(sae, few), few)

    frozen = [(b, b.detach().clone()) for b in (sae.b_enc, sae.b_dec) if not b.requires_grad]
    is_new = sae.b_dec.requires_grad and not sae.b_dec.any()  # and then starts at the centre
    _move(sae, 1 / scale, 0.0 if is_new else -centre / scale)
    try:
        yield rows.through(lambda x: (x - centre) / scale), scale
        _check_that_it_scales(sae, few)  # it may have taken a scale from the rows since
    finally:
        _move(sae, scale, centre)
        for bias, before in frozen:
            bias.data.copy_(before)


def _powers(sae: SAE) -> dict[str, float]:
    """The tensors that scale with the input, each with its power of that scale."""
    return {"W_enc": 0, "W_dec": 0, "b_enc": 1, "b_dec": 1} | getattr(sae, "scale_powers", {})


def _move(sae: SAE, factor: float, shift: Any) -> None:
    tensors = sae.state_dict()
    for name, power in _powers(sae).items():
        if power and name != "b_dec":
            tensors[name].mul_(factor**power)
    sae.b_dec.data.copy_(sae.b_dec.data.double() * factor + torch.as_tensor(shift))


@torch.no_grad()
def _rehearsed(sae: SAE, x: Tensor) -> SAE:
    """A copy that has seen a batch in training mode, so that a running threshold has moved."""
    trial = copy.deepcopy(sae).double().train()
    with seeded(0, x.device):
        trial(x)
    return trial


@torch.no_grad()
def _check_that_it_scales(sae: SAE, x: Tensor) -> None:
    """A design with a threshold or a cap of its own would mean something else in other units."""
    powers = _powers(sae)
    held = dict(sae.named_parameters(remove_duplicate=False)) | dict(sae.named_buffers())
    held = {name: tensor for name, tensor in held.items() if tensor.is_floating_point()}

    def output(c: float) -> Tensor:
        moved = {name: t.double() * c ** powers.get(name, 0) for name, t in held.items()}
        with _evaluating(sae):
            return functional_call(sae, moved, x * c, tie_weights=False)[0] / c

    # Powers of two, so that rounding cannot change the winners.
    if sae.state_dict().keys() != powers.keys() or not torch.allclose(
        torch.stack([output(2.0**-10), output(2.0**10)]), output(1), equal_nan=True
    ):
        raise ValueError(
            f"{type(sae).__name__} has a scale or parameters of its own, so `standardise` cannot "
            "move it between units. Make each a parameter or a buffer, and name it in the class's "
            "`scale_powers`, as in {'threshold': 1, 'gain': 0}. Or set standardise=False, and "
            "centre and scale x yourself"
        )
