"""The compiled trainer for any k, and for wide SAEs. `shared.py` has the notation.

One matrix product scores every feature. After that, only a sample's k winners matter, so there is
no dense gradient: each feature gathers its few samples into one row of gradient, which goes
through the norm and through Adam while it is in the cache. E and D are never formed; the raw
weights are scaled as they are used.

The AuxK loss gives each sample `aux_k` more winners, from the dead features, and a second row of
error. From there on they are winners like the others.

A step has five phases. Threads share a phase by samples, or by blocks of features. Sums over
features are kept for each block, so that the number of threads changes no bit.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from seesae.sae.settings import FIRING_THRESHOLD, NORM_FLOOR
from seesae_fast.compiling import Kernel, compiled, inlined
from seesae_fast.sae.shared import PER_ANCHOR, PER_FEATURE, Batch, Model, Options, weigh_errors
from seesae_fast.simd import LANES, load, spread, store
from seesae_fast.vectors import adam, adam_rates, add_row, clear_row, dot, zeros

BLOCK = 512  # features
SCORE, DECODE, SORT, BACKWARD, UPDATE, N_PHASES = range(6)
ALONG, B_DEC, POWER, ENCODER_ROW, DECODER_ROW = range(5)  # the rows of a block's `sums`


class Work(NamedTuple):
    x: Array  # (samples, inputs): the batch
    centred: Array  # x - b_dec
    scores: Array  # (features × samples,)
    winners: Array  # (samples, k + aux_k)
    a: Array  # the same shape: their activations, with 0 where fewer fire
    grad_a: Array  # as many, flat and in the order of `slots`
    slots: Array  # as many: places in `winners`, sorted by feature
    starts: Array  # (features + 1,): where each feature's slots begin
    scale_E: Array  # (features,): E[j] is W_enc[j] times this, and times `columns`
    scale_D: Array
    columns: Array  # (1, inputs)
    sums: Array  # (blocks, 5, inputs)
    outcome: Array  # (2,): the loss, and the number of dead features


def workspace(model: Model, options: Options) -> Work:
    (n_features, width), n, k = model.W_dec.shape, options.batch_size, options.k + options.aux_k
    real, n_blocks = model.W_dec.dtype, -(-n_features // BLOCK)
    return Work(
        x=zeros((n, width), real),
        centred=zeros((n, width), real),
        scores=zeros((n_features * n,), real),
        winners=np.zeros((n, k), np.uint32),
        a=zeros((n, k), real),
        grad_a=zeros((n * k,), real),
        slots=np.zeros(n * k, np.int64),
        starts=np.zeros(n_features + 1, np.int64),
        scale_E=np.ones(n_features, real),
        scale_D=np.ones(n_features, real),
        columns=zeros((1, width), real),
        sums=zeros((n_blocks, 5, width), real),
        outcome=np.zeros(2),
    )


@Kernel
def run_phases(
    first: int, last: int, part: int, n_parts: int, n: int,
    model: Model, batch: Batch, work: Work, options: Options,
) -> None:  # fmt: skip
    """One thread's part of these phases, for a batch of `n`. Phase -1 measures the first norms."""
    n_blocks = len(work.sums)
    blocks = range(n_blocks * part // n_parts, n_blocks * (part + 1) // n_parts)
    for phase in range(first, last + 1):
        if phase == -1:
            for block in blocks:
                for j in _features(block, model):
                    _measure(j, work.sums[block], model, work, options)
        elif phase == SCORE:
            _score(blocks, n, part == 0, model, work, options)
        elif phase == DECODE:
            _decode(n * part // n_parts, n * (part + 1) // n_parts, n, model, batch, work, options)
        elif phase == SORT and part == 0:
            _sort(n, model, batch, work, options)
        elif phase == BACKWARD:
            for block in blocks:
                _backward(block, n, model, batch, work, options)
        elif phase == UPDATE:
            _update(blocks, n, part == 0, model, batch, work, options)


@inlined
def _features(block: int, model: Model) -> range:
    return range(block * BLOCK, min((block + 1) * BLOCK, len(model.b_enc)))


@compiled
def _over_blocks(work: Work, row: int) -> Array:
    summed = np.zeros((1, work.x.shape[1]), work.x.dtype)
    for block in range(len(work.sums)):
        add_row(summed, 0, work.x.dtype.type(1), work.sums[block], row)
    return summed


@compiled
def _measure(j: int, sums: Array, model: Model, work: Work, options: Options) -> None:
    """The norms of a feature's raw weights."""
    real, W_enc, W_dec = sums.dtype.type, model.W_enc, model.W_dec
    work.scale_D[j] = real(1) / max(np.sqrt(dot(W_dec, j, W_dec, j)), real(NORM_FLOOR))
    if options.norm == PER_FEATURE:
        work.scale_E[j] = real(1) / max(np.sqrt(dot(W_enc, j, W_enc, j)), real(NORM_FLOOR))
    elif options.norm == PER_ANCHOR:
        for c in range(0, W_enc.shape[1], LANES):
            store(sums, POWER, c, load(sums, POWER, c) + load(W_enc, j, c) * load(W_enc, j, c))


@compiled
def _score(blocks: range, n: int, leads: bool, model: Model, work: Work, options: Options) -> None:
    """E (x - b_dec), but for `scale_E`. A norm for each input scales the batch, not the weights."""
    real, x, b_dec, columns = work.x.dtype.type, work.x, model.b_dec, _over_blocks(work, POWER)
    for c in range(x.shape[1]):
        length = max(np.sqrt(columns[0, c]), real(NORM_FLOOR))
        columns[0, c] = real(1) / length if options.norm == PER_ANCHOR else real(1)
    scaled, scores = (
        np.empty_like(x[:n]),
        work.scores[: len(model.b_enc) * n].reshape(len(model.b_enc), n),
    )
    for i in range(n):
        for c in range(0, x.shape[1], LANES):
            store(scaled, i, c, (load(x, i, c) - load(b_dec, 0, c)) * load(columns, 0, c))
    for block in blocks:
        rows = slice(block * BLOCK, (block + 1) * BLOCK)
        np.dot(model.W_enc[rows], scaled.T, scores[rows])
    if leads:
        for c in range(x.shape[1]):
            work.columns[0, c] = columns[0, c]


@compiled
def _choose(
    first: int, last: int, n: int, low: int, high: int, idle: int, model: Model, work: Work
) -> None:
    """Fill these samples' places `low` to `high`, in rising order, from features so long idle."""
    a, winners = work.a, work.winners
    scores = work.scores[: len(model.b_enc) * n].reshape(len(model.b_enc), n)
    least = np.zeros(last - first, a.dtype)
    for j in range(len(scores)):
        if model.idle[j] < idle:
            continue
        scale, bias, row = work.scale_E[j], model.b_enc[j], scores[j, first:last]
        for offset in range(len(row)):
            value = scale * row[offset] + bias
            if value > least[offset]:
                i, place = first + offset, low
                while place + 1 < high and a[i, place + 1] < value:
                    a[i, place], winners[i, place] = a[i, place + 1], winners[i, place + 1]
                    place += 1
                a[i, place], winners[i, place] = value, j
                least[offset] = a[i, low]


@compiled
def _decode(
    first: int, last: int, n: int, model: Model, batch: Batch, work: Work, options: Options
) -> None:
    """These samples' winners and errors."""
    a, winners, k = work.a, work.winners, options.k
    for i in range(first, last):
        for s in range(a.shape[1]):
            a[i, s] = 0
    _choose(first, last, n, 0, k, 0, model, work)

    x, centred, error, W_dec, b_dec = work.x, work.centred, batch.error, model.W_dec, model.b_dec
    for i in range(first, last):
        for c in range(0, x.shape[1], LANES):
            store(centred, i, c, load(x, i, c) - load(b_dec, 0, c))
            store(error, i, c, load(centred, i, c))
        for s in range(k):
            if a[i, s] > 0:
                add_row(error, i, -a[i, s] * work.scale_D[winners[i, s]], W_dec, winners[i, s])
        batch.squared[i] = dot(error, i, error, i)


@compiled
def _revive(n: int, model: Model, batch: Batch, work: Work, options: Options) -> None:
    """The AuxK loss's winners, and its gradient in what they leave of each error."""
    a, winners, error, W_dec = work.a, work.winners, batch.error, model.W_dec
    _choose(0, n, n, options.k, a.shape[1], options.dead_after, model, work)
    weight = error.dtype.type(2 * options.aux_weight / n)
    for i in range(n):
        clear_row(error, n + i)
        add_row(error, n + i, weight, error, i)
        for s in range(options.k, a.shape[1]):
            if a[i, s] > 0:
                j = winners[i, s]
                add_row(error, n + i, -weight * a[i, s] * work.scale_D[j], W_dec, j)


@compiled
def _sort(n: int, model: Model, batch: Batch, work: Work, options: Options) -> None:
    """List each feature's samples. Then turn each error into the gradient in that error."""
    a, winners, starts = work.a[:n].ravel(), work.winners[:n].ravel(), work.starts
    for j in range(len(model.idle)):
        model.idle[j] += n
        starts[j + 1] = 0
    for slot in range(len(a)):
        if a[slot] > FIRING_THRESHOLD:
            model.idle[winners[slot]] = 0
    if options.aux_k:
        _revive(n, model, batch, work, options)
    for slot in range(len(a)):
        if a[slot] > 0:
            starts[winners[slot] + 1] += 1
    for j in range(len(model.idle)):
        starts[j + 1] += starts[j]
    free = starts.copy()
    for slot in range(len(a)):
        if a[slot] > 0:
            work.slots[free[winners[slot]]] = slot
            free[winners[slot]] += 1

    model.steps[0] += 1
    work.outcome[0] = batch.squared[:n].sum() / n
    work.outcome[1] = weigh_errors(work.x, np.arange(n), model, batch, options)
    error, pull, grad_b_dec = batch.error, batch.pull, model.bias_dec
    clear_row(grad_b_dec, 0)
    for i in range(n):
        alpha, beta = spread(batch.alpha[i]), spread(batch.beta[i])
        for c in range(0, error.shape[1], LANES):
            store(error, i, c, alpha * load(error, i, c) + beta * load(pull, 1, c))
        add_row(grad_b_dec, 0, error.dtype.type(-1), error, i)


@compiled
def _backward(block: int, n: int, model: Model, batch: Batch, work: Work, options: Options) -> None:
    """The gradients in the activations, and the sums over features that `_update` will need."""
    real, k, sums, W_enc = work.x.dtype.type, work.a.shape[1], work.sums[block], model.W_enc
    W_dec, error, centred = model.W_dec, batch.error, work.centred
    clear_row(sums, ALONG)
    clear_row(sums, B_DEC)
    for j in _features(block, model):
        price = options.l1 / n / (work.scale_D[j] if options.l1_on_raw else 1)
        grad_b = real(0)
        for place in range(work.starts[j], work.starts[j + 1]):
            i, s = divmod(work.slots[place], k)
            if s < options.k:
                work.grad_a[place] = real(price) - work.scale_D[j] * dot(error, i, W_dec, j)
            else:
                work.grad_a[place] = -work.scale_D[j] * dot(error, n + i, W_dec, j)
            grad_b += work.grad_a[place]
            if options.norm == PER_ANCHOR:
                grad_a = spread(work.grad_a[place])
                for c in range(0, sums.shape[1], LANES):
                    along = grad_a * load(centred, i, c) * load(W_enc, j, c)
                    store(sums, ALONG, c, load(sums, ALONG, c) + along)
        model.bias_enc[0, j] = grad_b
        if grad_b != 0:  # b_dec is also taken off before encoding
            add_row(sums, B_DEC, -grad_b * work.scale_E[j], W_enc, j)


@compiled
def _update(
    blocks: range, n: int, leads: bool, model: Model, batch: Batch, work: Work, options: Options
) -> None:
    """The gradient g in u = w / |w| is (g - (g · u) u) / |w| in w."""
    real, k = work.x.dtype.type, work.a.shape[1]
    columns, along = work.columns, _over_blocks(work, ALONG)
    W_enc, W_dec, error, centred = model.W_enc, model.W_dec, batch.error, work.centred
    enc, dec, a, means = model.enc, model.dec, work.a.ravel(), batch.means
    rates = adam_rates(
        options.learning_rate, options.weight_decay, options.decoupled, model.steps[0]
    )
    for c in range(along.shape[1]):
        along[0, c] = along[0, c] * columns[0, c] * columns[0, c]
    for block in blocks:
        g = work.sums[block]
        clear_row(g, POWER)
        for j in _features(block, model):
            clear_row(g, ENCODER_ROW)
            clear_row(g, DECODER_ROW)
            scale_E, scale_D, summed = work.scale_E[j], work.scale_D[j], real(0)
            for place in range(work.starts[j], work.starts[j + 1]):
                slot = work.slots[place]
                i, s = divmod(slot, k)
                add_row(g, ENCODER_ROW, work.grad_a[place] * scale_E, centred, i)
                add_row(g, DECODER_ROW, -a[slot] * scale_D, error, i if s < options.k else n + i)
                if s < options.k:
                    summed += a[slot]
            has_won = work.starts[j + 1] > work.starts[j]
            if options.norm == PER_ANCHOR:
                for c in range(0, g.shape[1], LANES):
                    tangent = load(g, ENCODER_ROW, c) - load(along, 0, c) * load(W_enc, j, c)
                    store(g, ENCODER_ROW, c, tangent * load(columns, 0, c))
            elif options.norm == PER_FEATURE and has_won:
                radial = dot(g, ENCODER_ROW, W_enc, j) * scale_E * scale_E
                add_row(g, ENCODER_ROW, -radial, W_enc, j)
            if has_won:
                radial = dot(g, DECODER_ROW, W_dec, j) * scale_D * scale_D
                if options.l1_on_raw:  # the gradient of a raw row's length is D[j]
                    radial -= real(options.l1 / n) * summed * scale_D
                add_row(g, DECODER_ROW, -radial, W_dec, j)
            if model.idle[j] >= options.dead_after:
                add_row(g, ENCODER_ROW, batch.slopes[0, j], means, 0)
                add_row(g, DECODER_ROW, batch.slopes[1, j], means, 1)

            if options.tied:
                add_row(g, DECODER_ROW, real(1), g, ENCODER_ROW)
            else:
                adam(W_enc[j], g[ENCODER_ROW], enc[1, j], enc[2, j], rates)
            adam(W_dec[j], g[DECODER_ROW], dec[1, j], dec[2, j], rates)
            _measure(j, g, model, work, options)
    if leads:
        bias_enc, bias_dec, through_encoder = (
            model.bias_enc,
            model.bias_dec,
            _over_blocks(work, B_DEC),
        )
        for c in range(columns.shape[1]):
            bias_dec[0, c] += through_encoder[0, c] * columns[0, c]
        adam(model.b_enc, bias_enc[0], bias_enc[1], bias_enc[2], rates)
        adam(model.b_dec[0], bias_dec[0], bias_dec[1], bias_dec[2], rates)
