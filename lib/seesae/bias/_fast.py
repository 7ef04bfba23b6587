"""The compiled steps for an MLP, where they are proved to do what the plain ones would.

That is where the network is a chain of torch's own linear, ReLU and dropout layers with nothing
added, the plain steps would run only the code in `MIRRORED`, and a trial batch gives the gradients
that autograd gives.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seesae.bias._compiled import Net, run_steps
from seesae.support import _mirror
from seesae.support._simd import LANES
from seesae.support._vectors import zeros

# After changing one of these functions, change `_compiled.py` to match, and then its hash.
# tests/bias/test_fast.py prints the present ones.
MIRRORED = {
    "_plain_steps": "36369f36",
    "_losses": "56b115b0",
}
OPTIMISERS = (torch.optim.SGD, torch.optim.Adam)
KINDS = (nn.Sequential, nn.Linear, nn.LeakyReLU, nn.ReLU, nn.Dropout, nn.Identity)
TOLERANCE = 1e-3  # of the gradient's length


@dataclass
class _Layer:
    linear: nn.Linear
    slope: float = 1.0
    dropout: float = 0.0


class CompiledSteps:
    """Called as the plain steps are. The network holds the weights between calls."""

    def __init__(
        self, network: nn.Module, x: Tensor, y: Tensor, optimiser: Any, rate: float, seed: int
    ) -> None:
        self.layers, self.kernel = _layers(network), run_steps.current()
        self.x, self.y = x.contiguous().numpy(), y.to(x.dtype).contiguous().numpy()
        self.options = float(rate), optimiser is torch.optim.Adam, int(seed) % 2**63
        sizes = np.array([x.shape[1], *(layer.linear.out_features for layer in self.layers)])
        strides = sizes + -sizes % LANES
        strides[strides % 128 == 0] += LANES  # or a column's entries would evict each other
        starts = np.cumsum([0, *((sizes[:-1] + 1) * strides[1:])])
        self.net = Net(
            *(sizes, strides, starts),
            np.array([float(layer.slope) for layer in self.layers]),
            np.array([float(layer.dropout) for layer in self.layers]),
            zeros((4, starts[-1]), self.x.dtype),
            zeros((3, len(sizes), 0), self.x.dtype),
            zeros(((sizes[1:] * strides[:-1]).max(),), self.x.dtype),
            np.zeros(1, np.int64),
        )

    def __call__(self, batches: Iterable[Tensor], shares: Tensor) -> None:
        rows = [batch.numpy() for batch in batches]
        ends, room = np.cumsum([0, *map(len, rows)]), max(map(len, rows)) * self.net.strides.max()
        if self.net.units.shape[2] < room:
            self.net = self.net._replace(
                units=zeros((*self.net.units.shape[:2], room), self.x.dtype)
            )
        for parameter, ours in self.views(0):
            ours[:] = parameter.detach().numpy()
        weights = shares.double().numpy()
        self.kernel(self.net, self.x, self.y, np.concatenate(rows), ends, weights, *self.options)
        for parameter, ours in self.views(0):
            parameter.detach().numpy()[:] = ours

    def views(self, kind: int) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Each parameter, with its place among the weights (0) or the gradients (1)."""
        net = self.net
        for i, layer in enumerate(self.layers):
            flat = net.weights[kind, net.starts[i] : net.starts[i + 1]]
            matrix = flat.reshape(-1, net.strides[i + 1])[:, : net.sizes[i + 1]]
            yield layer.linear.weight, matrix[:-1].T
            yield layer.linear.bias, matrix[-1]


def is_mlp(network: nn.Module) -> bool:
    """Whether its owner may expect the compiled steps, and should hear why not."""
    return isinstance(network, nn.Sequential) and isinstance(next(iter(network), None), nn.Linear)


def objection(
    network: nn.Module, x: Tensor, y: Tensor, optimiser: Any, plain: Any, losses: Callable[..., Any]
) -> str | None:
    """Why the compiled steps do not apply, as the end of a sentence. None if they do."""
    try:
        layers = _layers(network)
    except ValueError as error:
        return str(error)
    if optimiser not in OPTIMISERS:
        return "the optimiser was replaced"
    parameters = [p for layer in layers for p in (layer.linear.weight, layer.linear.bias)]
    counts = {
        len(parameters),
        len({p.data_ptr() for p in parameters}),
        len([*network.parameters()]),
    }
    if len(counts) > 1:
        return "it has shared or extra parameters"
    if {t.dtype for t in (x, *parameters)} not in ({torch.float32}, {torch.float64}):
        return "its inputs and weights are not all float32, or all float64"
    sizes = [tuple(x.shape[1:]), *((layer.linear.out_features,) for layer in layers)]
    wanted = [s for a, b in pairwise(sizes) for s in ((*b, *a), b)]
    if [p.shape for p in parameters] != wanted or sizes[-1] != y.shape[1:] or x.requires_grad:
        return "it does not map rows of inputs to a logit for each feature"
    code = [method for part in network.modules() for method in _mirror.methods(part)]
    return (
        _mirror.tampered(network)
        or _mirror.edited(MIRRORED, *code, plain, optimiser, *KINDS)
        or _other_gradients(network, x[:16], y[:16], losses)
    )


def _layers(network: nn.Module) -> list[_Layer]:
    layers: list[_Layer] = []
    for name, part in network.named_modules(remove_duplicate=False):
        kind = next((kind for kind in type(part).__mro__ if kind in KINDS), None)
        if isinstance(part, nn.Linear) and part.bias is not None:
            layers.append(_Layer(part))
        elif kind in (nn.ReLU, nn.LeakyReLU) and layers and layers[-1].slope == 1:
            if layers[-1].dropout:
                raise ValueError(f"its layer {name!r} follows a dropout")
            layers[-1].slope = getattr(part, "negative_slope", 0.0)  # type: ignore[assignment]
        elif isinstance(part, nn.Dropout) and layers and not layers[-1].dropout and part.p < 1:
            layers[-1].dropout = part.p
        elif kind not in (nn.Sequential, nn.Identity):
            raise ValueError(f"its layer {name!r} is not one that is compiled")
    return layers


def _other_gradients(
    network: nn.Module, x: Tensor, y: Tensor, losses: Callable[..., Any]
) -> str | None:
    shares = torch.linspace(1, 2, y.shape[1], dtype=x.dtype)
    trial = CompiledSteps(network, x, y, torch.optim.SGD, 0, 0)
    trial.net.dropouts[:] = 0  # the two draw their masks differently
    trial([torch.arange(len(x))], shares)
    parameters, found = zip(*trial.views(1), strict=True)
    with torch.enable_grad():
        loss = losses(network.eval()(x), y).mean(0) @ shares
        expected = torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters)]).numpy()
    error = np.linalg.norm(np.concatenate([g.ravel() for g in found]) - expected)
    if not error <= TOLERANCE * np.linalg.norm(expected):
        return "the compiled gradients differ from autograd's"
    return None
