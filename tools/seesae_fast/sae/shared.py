"""What the two compiled trainers share: their state, their options and the ghost loss.

For the normalised encoder E and decoder D, a sample's error is

    e = (x - b_dec) - Σ a[j] D[j],    a[j] = E[j] · (x - b_dec) + b_enc[j]

over its active features j. Both losses have a gradient in e of the form  alpha e + beta v:
reconstruction gives alpha = 2 / batch and beta = 0, and `weigh_errors` adds the ghost loss's part.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from seesae.sae.model import SAE
from seesae.sae.settings import ENCODER_NORMS, GHOST_FUNCTIONS
from seesae_fast.compiling import compiled
from seesae_fast.vectors import add_row, clear_row, dot, padded, zeros

PER_ANCHOR, PER_FEATURE = ENCODER_NORMS.index("per_anchor"), ENCODER_NORMS.index("per_feature")
SOFTPLUS, RELU, EXP = (GHOST_FUNCTIONS.index(name) for name in ("softplus", "relu", "exp"))


class Options(NamedTuple):
    """`Settings`, as numbers."""

    k: int  # 0 keeps every feature
    tied: bool
    norm: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    decoupled: bool
    l1: float  # for each feature
    l1_on_raw: bool
    ghost_weight: float
    ghost_function: int
    dead_after: int
    aux_weight: float
    aux_k: int  # 0 without that loss


class Model(NamedTuple):
    """The raw weights. For each, an array of its gradient and its two Adam moments: (3, ...)."""

    W_enc: Array  # (features, inputs); with tied weights, W_dec itself
    W_dec: Array
    b_enc: Array  # (features,)
    b_dec: Array  # (1, inputs)
    enc: Array
    dec: Array
    bias_enc: Array
    bias_dec: Array  # (3, inputs)
    idle: Array  # (features,): the samples since each last fired
    steps: Array  # (1,): how many have been taken


class Batch(NamedTuple):
    error: Array  # (samples, inputs); with the AuxK loss, as many rows again for what it leaves
    squared: Array  # (samples,)
    alpha: Array
    beta: Array
    means: Array  # (2, inputs): x̄ and ē
    pull: Array  # (2, inputs): the ghost loss's gradient in those; its second row is v
    slopes: Array  # (2, features): its gradient in a raw row is this times x̄, or times ē


def unpack(sae: SAE, n_rows: int) -> tuple[Options, Model, Batch]:
    s = sae.settings
    options = Options(
        k=int(s.k or 0),
        tied=bool(s.tied),
        norm=ENCODER_NORMS.index(s.encoder_norm),
        batch_size=int(min(s.batch_size, n_rows)),
        learning_rate=float(s.learning_rate),
        weight_decay=float(s.weight_decay),
        decoupled=bool(s.decoupled),
        l1=float(s.l1) / len(sae.b_enc),
        l1_on_raw=bool(s.l1_on_raw),
        ghost_weight=float(s.ghost_weight),
        ghost_function=GHOST_FUNCTIONS.index(s.ghost_function),
        dead_after=int(s.dead_after),
        aux_weight=float(s.aux_weight),
        aux_k=int(min(s.aux_k, len(sae.b_enc))) if s.aux_weight else 0,
    )
    b_enc = sae.b_enc.detach().numpy().copy()
    real = b_enc.dtype
    W_dec, b_dec = (padded(w.detach().numpy(), real) for w in (sae.W_dec, sae.b_dec[None]))
    W_enc = W_dec if s.tied else padded(sae.W_enc.detach().numpy(), real)
    n_features, width = W_dec.shape
    model = Model(
        W_enc,
        W_dec,
        b_enc,
        b_dec,
        enc=zeros((3, n_features, width), real),
        dec=zeros((3, n_features, width), real),
        bias_enc=zeros((3, n_features), real),
        bias_dec=zeros((3, width), real),
        idle=np.zeros(n_features, np.int64),
        steps=np.zeros(1, np.int64),
    )
    n = options.batch_size
    n_errors = 2 * n if options.aux_k else n
    sizes = (n_errors, width), (n,), (n,), (n,), (2, width), (2, width), (2, n_features)
    return options, model, Batch(*(zeros(size, real) for size in sizes))


def pack(model: Model, sae: SAE) -> None:
    n_inputs = len(sae.b_dec)
    sae.W_enc.detach().numpy()[:] = model.W_enc[:, :n_inputs]
    sae.W_dec.detach().numpy()[:] = model.W_dec[:, :n_inputs]
    sae.b_enc.detach().numpy()[:] = model.b_enc
    sae.b_dec.detach().numpy()[:] = model.b_dec[0, :n_inputs]


@compiled
def weigh_errors(x: Array, rows: Array, model: Model, batch: Batch, options: Options) -> int:
    """Set alpha, beta, v and the ghost loss's slopes. Returns the number of dead features."""
    real, n_dead = x.dtype.type, 0
    squared, alpha, beta, error = batch.squared, batch.alpha, batch.beta, batch.error
    for i in range(len(rows)):
        alpha[i], beta[i] = real(2 / len(rows)), 0
    for j in range(len(model.idle)):
        n_dead += model.idle[j] >= options.dead_after
        batch.slopes[0, j], batch.slopes[1, j] = 0, 0
    if options.ghost_weight == 0 or n_dead == 0:
        return n_dead

    means, pull, summed = batch.means, batch.pull, squared[: len(rows)].sum()
    summed = summed if summed > 0 else real(1)
    for side in range(2):
        clear_row(means, side)
        clear_row(pull, side)
    for i, row in enumerate(rows):
        beta[i] = squared[i] / summed
        add_row(means, 0, beta[i], x, row)
        add_row(means, 1, beta[i], error, i)
    for side, W in enumerate((model.W_enc, model.W_dec)):
        for j in range(len(W)):
            if model.idle[j] >= options.dead_after:
                slope = _slope(options.ghost_function, -dot(W, j, means, side))
                batch.slopes[side, j] = -options.ghost_weight * slope
                add_row(pull, side, batch.slopes[side, j], W, j)

    # A sample's squared error also sets its share of both means.
    baseline = dot(pull, 0, means, 0) + dot(pull, 1, means, 1)
    for i, row in enumerate(rows):
        alpha[i] += 2 * (dot(pull, 0, x, row) + dot(pull, 1, error, i) - baseline) / summed
    return n_dead


@compiled
def _slope(function: int, z: float) -> float:
    """The derivative of the ghost penalty."""
    if function == SOFTPLUS:
        return 1 / (1 + np.exp(-z))
    if function == RELU:
        return 1.0 if z > 0 else 0.0
    return np.exp(z) if function == EXP else 1.0
