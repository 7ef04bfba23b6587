"""Training in standard units, for `Settings(standardise=True)`.

If x becomes (x - centre) / scale and the biases move with it, an SAE's activations and errors are
divided by the scale, and nothing else changes. So the biases are moved before training and moved
back after it, and the trained model is an ordinary one in the user's units. One scale serves all
inputs, which keeps the loss the squared error, and keeps angles.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from seesae.sae._rows import Rows, sample_of
from seesae.sae.model import SAE


@dataclass(frozen=True)
class Standard:
    """A matrix whose rows are centred and scaled as they are read."""

    values: np.ndarray
    centre: np.ndarray  # (inputs,)
    scale: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def size(self) -> int:
        return self.values.size

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return (self.values[rows] - self.centre) / self.scale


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
    standard = copy.copy(rows)
    standard.values = Standard(rows.values, centre, scale)
    _check_that_it_scales(sae, sample[:256] - centre, scale)

    frozen = [(b, b.detach().clone()) for b in (sae.b_enc, sae.b_dec) if not b.requires_grad]
    is_new = sae.b_dec.requires_grad and not sae.b_dec.any()  # and then starts at the centre
    _move(sae, 1 / scale, 0.0 if is_new else -centre / scale)
    try:
        yield standard, scale
    finally:
        _move(sae, scale, centre)
        for bias, before in frozen:
            bias.data.copy_(before)


def _move(sae: SAE, factor: float, shift: Any) -> None:
    sae.b_enc.data.mul_(factor)
    sae.b_dec.data.copy_(sae.b_dec.data.double() * factor + torch.as_tensor(shift))


@torch.no_grad()
def _check_that_it_scales(sae: SAE, centred: np.ndarray, scale: float) -> None:
    """A design with a threshold or a cap of its own would mean something else in other units."""
    own = set(sae.state_dict()) - {"W_enc", "W_dec", "b_enc", "b_dec"}
    trial = copy.deepcopy(sae).double().eval()
    _move(trial, 0.0, 0.0)
    x = torch.from_numpy(centred / scale)
    wanted = trial(x)[0]
    # Powers of two, so that rounding cannot change the winners.
    if own or not all(torch.allclose(trial(x * c)[0] / c, wanted) for c in (2.0**-10, 2.0**10)):
        raise ValueError(
            f"{type(sae).__name__} has a scale or parameters of its own, so `standardise` cannot "
            "move it between units: set standardise=False, and centre and scale x yourself"
        )
