"""The fused trainer: the plain trainer's algorithm for top-1 and ReLU SAEs, as one compiled loop.

A step is so small that the plain loop spends nearly all its time in the interpreter. Here the
gradients are written out. With one active feature j of activation a, a sample's error is

    e = (x - b_dec) - a D[j],    a = E[j] · (x - b_dec) + b_enc[j]

for the normalised encoder E and decoder D, so it touches only row j of each. Both losses have a
gradient in e of the form  alpha e + beta v:  reconstruction gives alpha = 2 / batch and beta = 0,
and `_ghost` adds the rest. A ReLU SAE sums over its active features instead, in `_decode_all` and
`_backward_all`. The tests hold all this to autograd.

Rows are padded with zeros to whole vectors of `simd`, and b_dec and v are matrices of one row.
Arrays are float32 or float64 throughout. Scalars are cast with `real`, since a bare
literal would promote a whole loop to float64.
"""

import numba
import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from seesae.sae.model import SAE
from seesae.sae.settings import (
    ENCODER_NORMS,
    FIRING_THRESHOLD,
    GHOST_FUNCTIONS,
    NORM_FLOOR,
)
from seesae.sae.simd import LANES, load, spread, store, total

PER_ANCHOR, PER_FEATURE = ENCODER_NORMS.index("per_anchor"), ENCODER_NORMS.index("per_feature")
SOFTPLUS, RELU, EXP = (GHOST_FUNCTIONS.index(name) for name in ("softplus", "relu", "exp"))
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # AdamW's defaults
TINY = 1e-30  # smaller moments are set to 0, since subnormal numbers are slow

compiled = numba.njit(cache=True, error_model="numpy")
inlined = numba.njit(inline="always")


def train_fused(sae: SAE, x: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """The same contract as `train_plain`, for one model on the CPU: ReLU, or top-1 without L1."""
    settings, n_inputs = sae.settings, x.shape[1]

    def padded(tensor: Tensor) -> Array:
        return torch.nn.functional.pad(tensor.detach(), (0, -n_inputs % LANES)).contiguous().numpy()

    W_enc, W_dec, b_dec = padded(sae.W_enc), padded(sae.W_dec), padded(sae.b_dec[None])
    loss, n_dead = _train(
        padded(x),
        order.numpy().astype(np.uint32),
        W_dec if settings.tied else W_enc,
        W_dec,
        sae.b_enc.detach().numpy(),
        b_dec,
        settings.tied,
        ENCODER_NORMS.index(settings.encoder_norm),
        min(settings.batch_size, len(x)),
        float(settings.learning_rate),
        float(settings.weight_decay),
        settings.decoupled,
        float(settings.ghost_weight),
        GHOST_FUNCTIONS.index(settings.ghost_function),
        settings.dead_after,
        settings.k is None,
        settings.l1 / settings.n_features,
        settings.l1_on_raw,
    )
    for parameter, trained in ((sae.W_enc, W_enc), (sae.W_dec, W_dec), (sae.b_dec, b_dec)):
        parameter.detach().copy_(torch.from_numpy(trained[:, :n_inputs]).view_as(parameter))
    return torch.from_numpy(loss), torch.from_numpy(n_dead)


@compiled
def _train(
    x: Array, order: Array, W_enc: Array, W_dec: Array, b_enc: Array, b_dec: Array,
    tied: bool, norm: int, batch_size: int, learning_rate: float, weight_decay: float,
    decoupled: bool, ghost_weight: float, ghost_function: int, dead_after: int,
    keep_all: bool, l1: float, l1_on_raw: bool,
) -> tuple[Array, Array]:  # fmt: skip
    real, (n_features, n_inputs) = x.dtype.type, W_dec.shape
    n_steps = len(order) * -(-len(x) // batch_size)
    loss, n_dead = np.zeros(n_steps), np.zeros(n_steps, np.int64)
    idle = np.zeros(n_features, np.int64)

    # Each parameter's gradient and its two Adam moments.
    enc, dec = [_matrix(3 * n_features, x).reshape(3, n_features, n_inputs) for _ in range(2)]
    bias_enc, bias_dec = np.zeros((3, n_features), x.dtype), _matrix(3, x)
    # The normalised weights, and what each row or column was multiplied by.
    E, D = _matrix(n_features, x), _matrix(n_features, x)
    scale_E, scale_D = np.zeros(max(n_features, n_inputs), x.dtype), np.zeros(n_features, x.dtype)
    # For each sample of a batch. `_encode` works on four at a time.
    n_slots = batch_size + 3
    scores, error = np.zeros((n_features, n_slots), x.dtype), _matrix(n_slots, x)
    winner = np.zeros(n_slots, np.uint32)  # unsigned indices skip the check for negative ones
    a, squared, along, alpha, beta = [np.zeros(n_slots, x.dtype) for _ in range(5)]
    v, ghost = _matrix(1, x), np.zeros((2, *W_dec.shape), x.dtype)
    price = np.full(n_features, l1, x.dtype)  # the L1 penalty on each feature's mean activation

    step = 0
    for epoch in order:
        for first in range(0, len(x), batch_size):
            rows = epoch[first : first + batch_size]
            n = len(rows)
            _normalise(W_enc, norm, E, scale_E)
            _normalise(W_dec, PER_FEATURE, D, scale_D)
            _encode(x, rows, E, b_enc, b_dec, scores, winner, a)
            for j in range(n_features):
                idle[j] += n
            if keep_all:
                _decode_all(x, rows, scores, D, b_dec, error, squared, idle)
            else:
                _decode(x, rows, winner, a, D, b_dec, error, squared, along, idle)
            loss[step] = squared[:n].sum() / n

            for i in range(n):
                alpha[i], beta[i] = real(2 / n), 0
            for j in range(n_features):
                n_dead[step] += idle[j] >= dead_after
            haunted = ghost_weight > 0 and n_dead[step] > 0
            if haunted:
                _ghost(
                    x, rows, error, squared, W_enc, W_dec, idle >= dead_after,
                    ghost_weight, ghost_function, ghost, alpha, beta, v,
                )  # fmt: skip

            grads = (enc[0], dec[0], bias_enc[0], bias_dec[:1])
            if keep_all:
                if l1_on_raw:
                    price[:] = l1 / scale_D
                _backward_all(x, rows, error, scores, price, alpha, beta, v, E, D, b_dec, *grads)
            else:
                _backward(error[:n], along, winner, a, alpha, beta, v, E, D, *grads)
            _through_norm(enc[0], norm, E, scale_E)
            _through_norm(dec[0], PER_FEATURE, D, scale_D)
            if keep_all and l1_on_raw:  # the gradient of a raw row's length is D[j]
                for j in range(n_features):
                    _add_row(dec[0], j, real(l1 * scores[j, :n].sum() / n), D, j)
            if haunted:
                _add(enc[0], ghost[0])
                _add(dec[0], ghost[1])

            step += 1
            schedule = (learning_rate, weight_decay, decoupled, step)
            if tied:
                _add(dec[0], enc[0])
            else:
                _adamw(W_enc.ravel(), enc.reshape(3, -1), schedule)
            _adamw(W_dec.ravel(), dec.reshape(3, -1), schedule)
            _adamw(b_enc, bias_enc, schedule)
            _adamw(b_dec.ravel(), bias_dec, schedule)
    return loss, n_dead


@compiled
def _normalise(W: Array, norm: int, out: Array, scale: Array) -> None:
    real, (n_features, n_inputs) = W.dtype.type, W.shape
    if norm == PER_ANCHOR:
        scale[:] = 0
        for j in range(n_features):
            for c in range(n_inputs):
                scale[c] += W[j, c] * W[j, c]
        for c in range(n_inputs):
            scale[c] = real(1) / max(np.sqrt(scale[c]), real(NORM_FLOOR))
        for j in range(n_features):
            for c in range(n_inputs):
                out[j, c] = W[j, c] * scale[c]
    else:
        for j in range(n_features):
            factor = real(1)
            if norm == PER_FEATURE:
                factor /= max(np.sqrt(_dot(W, j, W, j)), real(NORM_FLOOR))
            scale[j] = factor
            for c in range(n_inputs):
                out[j, c] = W[j, c] * factor


@compiled
def _through_norm(grad: Array, norm: int, unit: Array, scale: Array) -> None:
    """From the gradient g in u = w / |w| to the gradient in w: (g - (g · u) u) / |w|."""
    n_features, n_inputs = grad.shape
    if norm == PER_ANCHOR:
        along = np.zeros(n_inputs, grad.dtype)
        for j in range(n_features):
            for c in range(n_inputs):
                along[c] += grad[j, c] * unit[j, c]
        for j in range(n_features):
            for c in range(n_inputs):
                grad[j, c] = (grad[j, c] - along[c] * unit[j, c]) * scale[c]
    elif norm == PER_FEATURE:
        for j in range(n_features):
            radial, factor = _dot(grad, j, unit, j), scale[j]
            for c in range(n_inputs):
                grad[j, c] = (grad[j, c] - radial * unit[j, c]) * factor


@compiled
def _encode(
    x: Array, rows: Array, E: Array, b_enc: Array, b_dec: Array,
    scores: Array, winner: Array, a: Array,
) -> None:  # fmt: skip
    """Every activation, in `scores`. Then each sample's winner, with 0 in `a` where none fires."""
    (n_features, n_inputs), last = E.shape, len(rows) - 1
    # Blocks of four samples by two features stay in registers. A ragged block repeats its end.
    for i in range(0, len(rows), 4):
        p, q = rows[i], rows[min(i + 1, last)]
        r, s = rows[min(i + 2, last)], rows[min(i + 3, last)]
        for j in range(0, n_features, 2):
            k = min(j + 1, n_features - 1)
            jp = jq = jr = js = kp = kq = kr = ks = spread(x.dtype.type(0))
            for c in range(0, n_inputs, LANES):
                Ej, Ek = load(E, j, c), load(E, k, c)
                jp, kp = jp + Ej * load(x, p, c), kp + Ek * load(x, p, c)
                jq, kq = jq + Ej * load(x, q, c), kq + Ek * load(x, q, c)
                jr, kr = jr + Ej * load(x, r, c), kr + Ek * load(x, r, c)
                js, ks = js + Ej * load(x, s, c), ks + Ek * load(x, s, c)
            scores[j, i], scores[k, i] = total(jp), total(kp)
            scores[j, i + 1], scores[k, i + 1] = total(jq), total(kq)
            scores[j, i + 2], scores[k, i + 2] = total(jr), total(kr)
            scores[j, i + 3], scores[k, i + 3] = total(js), total(ks)
    a[:], winner[:] = 0, 0
    for j in range(n_features):
        bias = b_enc[j] - _dot(E, j, b_dec, 0)
        for i in range(len(rows)):
            value, best, leader = scores[j, i] + bias, a[i], winner[i]
            scores[j, i] = value if value > 0 else 0
            winner[i] = j if value > best else leader
            a[i] = value if value > best else best


@compiled
def _decode(
    x: Array, rows: Array, winner: Array, a: Array, D: Array, b_dec: Array,
    error: Array, squared: Array, along: Array, idle: Array,
) -> None:  # fmt: skip
    """Each sample's error e, with e · e and e · D[j]. A feature that fires is no longer idle."""
    for i, row in enumerate(rows):
        j, activation = winner[i], spread(a[i])
        ee = eD = spread(x.dtype.type(0))
        for c in range(0, x.shape[1], LANES):
            e = load(x, row, c) - load(b_dec, 0, c) - activation * load(D, j, c)
            ee, eD = ee + e * e, eD + e * load(D, j, c)
            store(error, i, c, e)
        squared[i], along[i] = total(ee), total(eD)
        if a[i] > FIRING_THRESHOLD:
            idle[j] = 0


@compiled
def _decode_all(
    x: Array, rows: Array, f: Array, D: Array, b_dec: Array,
    error: Array, squared: Array, idle: Array,
) -> None:  # fmt: skip
    """`_decode`, from all the activations `f`: (features, samples)."""
    for i, row in enumerate(rows):
        for c in range(0, x.shape[1], LANES):
            store(error, i, c, load(x, row, c) - load(b_dec, 0, c))
        for j in range(len(D)):
            if f[j, i] > 0:
                _add_row(error, i, -f[j, i], D, j)
            if f[j, i] > FIRING_THRESHOLD:
                idle[j] = 0
        squared[i] = _dot(error, i, error, i)


@compiled
def _ghost(
    x: Array, rows: Array, error: Array, squared: Array, W_enc: Array, W_dec: Array, dead: Array,
    weight: float, function: int, grad: Array, alpha: Array, beta: Array, v: Array,
) -> None:  # fmt: skip
    """The ghost loss's gradient in the raw weights, and its part of alpha, beta and v."""
    real, n_inputs = x.dtype.type, x.shape[1]
    summed = squared[: len(rows)].sum()
    summed = summed if summed > 0 else real(1)
    means = _matrix(2, x)  # x̄ and ē
    for i, row in enumerate(rows):
        beta[i] = squared[i] / summed
        _add_row(means, 0, beta[i], x, row)
        _add_row(means, 1, beta[i], error, i)

    pull = _matrix(2, x)  # the gradient in x̄ and ē
    grad[:] = 0
    for j in range(len(dead)):
        for side, W in enumerate((W_enc, W_dec)):
            if dead[j]:
                slope = real(-weight * _slope(function, -_dot(W, j, means, side)))
                _add_row(grad[side], j, slope, means, side)
                _add_row(pull, side, slope, W, j)

    # A sample's squared error also sets its share of both means.
    baseline = _dot(pull, 0, means, 0) + _dot(pull, 1, means, 1)
    for i, row in enumerate(rows):
        alpha[i] += 2 * (_dot(pull, 0, x, row) + _dot(pull, 1, error, i) - baseline) / summed
    for c in range(n_inputs):
        v[0, c] = pull[1, c]


@compiled
def _slope(function: int, z: float) -> float:
    """The derivative of the ghost penalty."""
    if function == SOFTPLUS:
        return 1 / (1 + np.exp(-z))
    if function == RELU:
        return 1.0 if z > 0 else 0.0
    return np.exp(z) if function == EXP else 1.0


@compiled
def _backward(
    error: Array, along: Array, winner: Array, a: Array,
    alpha: Array, beta: Array, v: Array, E: Array, D: Array,
    grad_E: Array, grad_D: Array, grad_b_enc: Array, grad_b_dec: Array,
) -> None:  # fmt: skip
    """From each sample's gradient in its error to the gradients in E, D and the biases.

    Since x - b_dec = e + a D[j], every gradient is a weighted sum of errors, plus a multiple of
    v or of D[j] that is added once for each feature.
    """
    real, (n_features, n_inputs) = E.dtype.type, E.shape
    for grad in (grad_E.ravel(), grad_D.ravel(), grad_b_enc, grad_b_dec.ravel()):
        for c in range(len(grad)):
            grad[c] = 0
    v_along, times_D, times_v = [np.zeros(n_features, E.dtype) for _ in range(3)]
    for j in range(n_features):
        v_along[j] = _dot(v, 0, D, j)
    for i in range(len(error)):
        j, activation, weight = winner[i], a[i], alpha[i]
        grad_a = -(weight * along[i] + beta[i] * v_along[j]) if activation > 0 else real(0)
        grad_b_enc[j] += grad_a
        times_D[j] += grad_a * activation
        times_v[j] += beta[i] * activation
        to_E, to_D, to_b = spread(grad_a), spread(activation * weight), spread(weight)
        for c in range(0, n_inputs, LANES):
            e = load(error, i, c)
            store(grad_E, j, c, load(grad_E, j, c) + to_E * e)
            store(grad_D, j, c, load(grad_D, j, c) - to_D * e)
            store(grad_b_dec, 0, c, load(grad_b_dec, 0, c) - to_b * e)
    for j in range(n_features):
        _add_row(grad_E, j, times_D[j], D, j)
        _add_row(grad_D, j, -times_v[j], v, 0)
        _add_row(grad_b_dec, 0, -grad_b_enc[j], E, j)  # b_dec is also taken off before encoding
    _add_row(grad_b_dec, 0, -beta[: len(error)].sum(), v, 0)


@compiled
def _backward_all(
    x: Array, rows: Array, error: Array, f: Array, price: Array,
    alpha: Array, beta: Array, v: Array, E: Array, D: Array, b_dec: Array,
    grad_E: Array, grad_D: Array, grad_b_enc: Array, grad_b_dec: Array,
) -> None:  # fmt: skip
    """`_backward`, through all the activations `f`, each of which also pays its L1 `price`."""
    real, g = x.dtype.type, _matrix(1, x)  # g is the gradient in one sample's error
    grad_E[:], grad_D[:], grad_b_enc[:], grad_b_dec[:] = 0, 0, 0, 0
    for i, row in enumerate(rows):
        for c in range(0, x.shape[1], LANES):
            store(g, 0, c, spread(alpha[i]) * load(error, i, c) + spread(beta[i]) * load(v, 0, c))
        _add_row(grad_b_dec, 0, real(-1), g, 0)
        for j in range(len(D)):
            if f[j, i] > 0:
                grad_f = price[j] / real(len(rows)) - _dot(g, 0, D, j)
                grad_b_enc[j] += grad_f
                _add_row(grad_E, j, grad_f, x, row)
                _add_row(grad_D, j, -f[j, i], g, 0)
    for j in range(len(D)):  # b_dec is also taken off before encoding
        _add_row(grad_E, j, -grad_b_enc[j], b_dec, 0)
        _add_row(grad_b_dec, 0, -grad_b_enc[j], E, j)


@compiled
def _adamw(w: Array, state: Array, schedule: tuple[float, float, bool, int]) -> None:
    real, (learning_rate, decay, decoupled, step) = w.dtype.type, schedule
    keep, coupled = real(1 - learning_rate * decay * decoupled), real(decay * (not decoupled))
    root = np.sqrt(1 - BETA2**step)
    rate, epsilon = real(learning_rate * root / (1 - BETA1**step)), real(EPSILON * root)
    for i in range(len(w)):
        g = state[0, i] + coupled * w[i]
        mean = real(BETA1) * state[1, i] + real(1 - BETA1) * g
        power = real(BETA2) * state[2, i] + real(1 - BETA2) * g * g
        state[1, i] = real(0) if abs(mean) < real(TINY) else mean
        state[2, i] = real(0) if power < real(TINY) else power
        w[i] = keep * w[i] - rate * mean / (np.sqrt(power) + epsilon)


@inlined
def _dot(A: Array, i: int, B: Array, j: int) -> float:
    """A[i] · B[j]"""
    sums = spread(A.dtype.type(0))
    for c in range(0, A.shape[1], LANES):
        sums = sums + load(A, i, c) * load(B, j, c)
    return total(sums)


@inlined
def _add_row(A: Array, i: int, factor: float, B: Array, j: int) -> None:
    """A[i] += factor × B[j]"""
    scale = spread(factor)
    for c in range(0, A.shape[1], LANES):
        store(A, i, c, load(A, i, c) + scale * load(B, j, c))


@compiled
def _matrix(n_rows: int, like: Array) -> Array:
    """Zeros, with rows like those of `like`, that start on a cache line."""
    size = n_rows * like.shape[1]
    memory = np.zeros(size + LANES, like.dtype)
    start = (64 - np.int64(memory.ctypes.data) % 64) % 64 // memory.itemsize
    return memory[start : start + size].reshape(n_rows, like.shape[1])


@inlined
def _add(target: Array, source: Array) -> None:
    for j in range(target.shape[0]):
        for c in range(target.shape[1]):
            target[j, c] += source[j, c]
