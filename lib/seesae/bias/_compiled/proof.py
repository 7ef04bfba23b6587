"""Whether faster steps would do to a network just what the plain ones would.

They would if the network is made of the layers that they know, with nothing added, if the plain
steps run only the code in `MIRRORED`, and if a trial batch gives the gradients that autograd gives.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import Adam
from torch.optim.sgd import SGD

from seesae.bias._compiled.mlp_steps import MLPSteps
from seesae.bias._compiled.transformer_steps import TransformerSteps
from seesae.bias.transformer import Transformer
from seesae.support import _mirror

# After changing one of these functions, change the faster steps to match, and then its hash.
# tests/bias/test_fast.py prints the present ones.
MIRRORED = {
    "_plain_steps": "85bfc715",
    "_losses": "56b115b0",
    "Transformer.forward": "beac674d",
    "_LayerWithoutSkip.forward": "687b114c",
}
TOLERANCE = 1e-3  # of the gradient's length


def candidate(network: nn.Module) -> type[MLPSteps | TransformerSteps] | None:
    """The faster steps that its owner may expect, and should hear about if they do not apply."""
    if isinstance(network, Transformer):
        return TransformerSteps
    if isinstance(network, nn.Sequential) and isinstance(next(iter(network), None), nn.Linear):
        return MLPSteps
    return None


def objection(
    network: nn.Module, x: Tensor, y: Tensor, optimiser: Any, plain: Any, losses: Callable[..., Any]
) -> str | None:
    """Why the faster steps do not apply, as the end of a sentence. None if they do."""
    steps: Any = candidate(network)
    if optimiser not in (SGD, Adam):
        return "the optimiser was replaced"
    parameters = [p for _, p in network.named_parameters(remove_duplicate=False)]
    if len({p.data_ptr() for p in parameters}) < len(parameters):
        return "it has shared parameters"
    if {p.dtype for p in parameters} not in ({torch.float32}, {torch.float64}):
        return "its weights are not all float32, or all float64"
    code = [method for part in network.modules() for method in _mirror.methods(part)]
    return (
        steps.mismatch(network, x, y)
        or _mirror.tampered(network)
        or _mirror.edited(MIRRORED, *code, plain, optimiser, *steps.KINDS)
        or _other_gradients(steps, network, x, y, losses)
    )


def _other_gradients(
    steps: Any, network: nn.Module, x: Tensor, y: Tensor, losses: Callable[..., Any]
) -> str | None:
    """Rounding can put a unit on the other side of a ReLU's kink, so a batch gets a second try."""
    for first in range(0, min(len(x), 32), 16):
        reason = _trial(steps, network, x[first : first + 16], y[first : first + 16], losses)
        if reason is None:
            break
    return reason


def _trial(
    steps: Any, network: nn.Module, x: Tensor, y: Tensor, losses: Callable[..., Any]
) -> str | None:
    """Without dropout, since the two draw their masks differently."""
    shares = torch.linspace(1, 2, y.shape[1], dtype=next(network.parameters()).dtype)
    found = steps(network, x, y, SGD, 0, 0).trial_gradients(shares)
    if found.keys() != set(network.parameters()):
        return "it has extra parameters"
    with torch.enable_grad():
        loss = losses(network.eval()(x), y).mean(0) @ shares
        gradients = torch.autograd.grad(loss, list(found), materialize_grads=True)
    expected = np.concatenate([g.numpy().ravel() for g in gradients])
    error = np.linalg.norm(np.concatenate([g.ravel() for g in found.values()]) - expected)
    if not error <= TOLERANCE * np.linalg.norm(expected):
        return "the faster steps' gradients differ from autograd's"
    return None
