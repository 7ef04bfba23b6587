"""Whether the compiled trainers would do to a model just what the plain loop would.

They would if the plain loop runs only the code in `MIRRORED`, if the model carries nothing else,
and if, on a small batch that exercises every term, they give the gradients that autograd gives.
"""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.optim.adam import Adam
from torch.optim.adamw import AdamW

from seesae.sae import losses, model, plain, settings
from seesae.sae._compiled import top1
from seesae.sae._compiled.run import is_narrow, train_compiled
from seesae.sae.model import SAE
from seesae.support import _mirror
from seesae.support._vectors import BETA1

# After changing one of these functions, change the compiled trainers to match, and then its hash.
# tests/sae/test_edits.py prints the present ones.
MIRRORED = {
    "SAE.encoder": "1c0297bb",
    "SAE.decoder": "b17422d2",
    "SAE.preactivate": "8f8aaf01",
    "SAE.activate": "3fab462e",
    "SAE.extra_loss": "5b9ffcd3",
    "SAE.encode": "82b8e6a3",
    "SAE.decode": "6b9023ee",
    "SAE.forward": "5bd2e8f6",
    "train_plain": "5fd3c242",
    "_penalties": "bb7d0047",
    "aux_loss": "6c62c589",
    "ghost_loss": "8feb1f01",
    "<lambda>": "a682a0d6",
    "l1_loss": "c9d95778",
    "reconstruction_loss": "9a4e2b75",
}
PENALTIES = {"softplus": torch.nn.functional.softplus, "relu": torch.relu, "exp": torch.exp}
METHODS = [name.removeprefix("SAE.") for name in MIRRORED if name.startswith("SAE.")]
TOLERANCE = 1e-4  # of a gradient's length


def objection(sae: SAE) -> str | None:
    """Why the compiled trainers do not apply, as the end of a sentence. None if they do."""
    return (
        _other_parameters(sae)
        or _mirror.tampered(sae)
        or _mirror.edited(MIRRORED, *what_would_run(sae))
        or _other_constants()
        or _other_gradients(sae)
    )


def what_would_run(sae: SAE) -> list[object]:
    optimisers = torch.optim.Adam, torch.optim.AdamW
    return [*_mirror.methods(sae, METHODS), plain.train_plain, *optimisers]


def is_dense_top_k(sae: SAE) -> bool:
    """Whether most of what `decode` multiplies is zeros."""
    return sae.settings.k is not None and 16 * sae.settings.k <= len(sae.b_enc)


def sparse_forward(sae: SAE, x: Tensor) -> tuple[Tensor, Tensor]:
    """`SAE.forward` for the plain loop on a GPU, which decodes from the k winners alone."""
    f = sae.encode(x)
    values, winners = f.topk(sae.settings.k or 1, dim=-1)
    return embedding_bag(winners, sae.decoder, mode="sum", per_sample_weights=values) + sae.b_dec, f


def _other_parameters(sae: SAE) -> str | None:
    found = dict(sae.named_parameters(remove_duplicate=False))
    if others := found.keys() ^ {"W_enc", "W_dec", "b_enc", "b_dec"}:
        return f"the model's parameters differ in {min(others)}"
    if (sae.W_enc is sae.W_dec) != sae.settings.tied:
        return "its weights are not tied as its settings say"
    if len({p.data_ptr() for p in found.values()}) != (3 if sae.settings.tied else 4):
        return "its parameters share memory"
    shape = (*sae.b_enc.shape, *sae.b_dec.shape)
    if len(shape) != 2 or {sae.W_enc.shape, sae.W_dec.shape} != {shape}:
        return "its parameters have other shapes"
    if {p.dtype for p in found.values()} not in ({torch.float32}, {torch.float64}):
        return "its weights are not all float32, or all float64"
    return None


def _other_constants() -> str | None:
    if plain.FIRING_THRESHOLD != top1.FIRING_THRESHOLD or model.NORM_FLOOR != top1.NORM_FLOOR:
        return "FIRING_THRESHOLD or NORM_FLOOR was replaced"
    if any(losses.GHOST_PENALTIES.get(name) is not f for name, f in PENALTIES.items()):
        return "a ghost penalty was replaced"
    if (torch.optim.Adam, torch.optim.AdamW) != (Adam, AdamW):
        return "the optimiser was replaced"
    return None


def _other_gradients(sae: SAE) -> str | None:
    """One step of a small model with these settings, of whose features two are dead."""
    given = {field.name: getattr(sae.settings, field.name) for field in fields(settings.Settings)}
    small: dict[str, Any] = {"n_features": 7, "batch_size": 12, "dead_after": 1, "weight_decay": 0}
    small["k"] = given["k"] and min(given["k"], 3)
    small["aux_k"] = 1
    trial, rng = SAE(5, settings.Settings(**given | small)), np.random.default_rng(0)
    trial.to(sae.b_dec.dtype)
    trial.b_enc.data = torch.tensor([-30, -30, 0.3, 0.1, 0.2, 0.4, 0.5], dtype=sae.b_dec.dtype)
    if given["aux_weight"]:  # it acts on dead features that are above 0, but never win
        trial.b_enc.data += torch.tensor([35, 35, 15, 15, 15, 15, 15])
    x = torch.tensor(rng.normal(0.3, 1, (12, 5)), dtype=sae.b_dec.dtype)

    with torch.enable_grad():
        x_hat, f = trial(x)
        dead = ~(f > plain.FIRING_THRESHOLD).any(0)
        loss = losses.reconstruction_loss(x, x_hat) + plain._penalties(trial, x, x_hat, f, dead)
        expected = torch.autograd.grad(loss, [trial.W_dec, trial.b_enc, trial.b_dec, trial.W_enc])
    order = [torch.arange(len(x))[None]]
    after = train_compiled(trial, x.numpy(), order, narrow=is_narrow(sae))[2]
    moments = [after.dec, after.bias_enc, after.bias_dec, after.dec if given["tied"] else after.enc]
    for wanted, moment in zip(expected, moments, strict=True):
        found = moment[1][..., : wanted.shape[-1]] / (1 - BETA1)
        if not np.linalg.norm(found - wanted.numpy()) <= TOLERANCE * float(wanted.norm()):
            return "the fused trainer's gradients differ from autograd's"
    return None
