"""Feeding the compiled trainers: a piece of the data at a time, so that they can be interrupted."""

from array import array
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (numba multiplies with its BLAS, which `one_thread` must find)
import torch
from numpy import ndarray as Array
from torch import Tensor

from seesae.sae._rows import PIECE
from seesae.sae.model import SAE
from seesae_fast.sae import top1, topk, trial
from seesae_fast.sae.shared import Batch, Model, Options, pack, unpack
from seesae_fast.threads import one_thread
from seesae_fast.vectors import padded

WIDE = 512  # features, from which a matrix product beats the top-1 trainer's own scoring
THREADED = 2e7  # multiplications in a step, from which threads pay
WORK = 2e9  # multiplications in one call of the top-1 trainer, which is a fraction of a second

Steps = Generator[tuple[list[float], list[int]], None, None]  # losses, and dead features


def trainer_for(sae: SAE) -> tuple[Any, str | None]:
    """`train_compiled`, or else None and why it does not apply."""
    compiled = partial(train_compiled, narrow=is_narrow(sae))
    reason = trial.objection(sae, compiled)
    return (None, reason) if reason else (compiled, None)


def train_compiled(
    sae: SAE,
    x: Any,
    order: Iterable[Tensor],
    advance: Callable[[int], object] = int,
    narrow: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """As `train_plain`, for one model on the CPU. Each item of `order` is (epochs, rows)."""
    options, model, batch = unpack(sae, len(x))
    narrow = is_narrow(sae) if narrow is None else narrow
    steps = (_narrow_steps if narrow else _top_k_steps)(x, order, model, batch, options)
    losses, n_dead = array("d"), array("q")
    try:
        for more_losses, more_dead in steps:
            before = len(losses)
            losses.extend(more_losses)
            n_dead.extend(more_dead)
            advance(len(losses) - before)
    finally:
        steps.close()
        pack(model, sae)
    return torch.from_numpy(np.array(losses)), torch.from_numpy(np.array(n_dead))


def is_narrow(sae: SAE) -> bool:
    """Whether it is for the trainer in `top1.py`."""
    s = sae.settings
    return s.k is None or (s.k == 1 and not s.l1 and not s.aux_weight and len(sae.b_enc) < WIDE)


def _narrow_steps(
    x: Array, order: Iterable[Tensor], model: Model, batch: Batch, options: Options
) -> Steps:
    kernel, real, size = top1.run_epochs.current(), model.W_dec.dtype, options.batch_size

    def steps(rows: Array, epochs: Array) -> tuple[list[float], list[int]]:
        n_steps = len(epochs) * -(-epochs.shape[1] // size)
        loss, n_dead = np.zeros(n_steps), np.zeros(n_steps, np.int64)
        kernel(rows, epochs, model, batch, options, loss, n_dead)
        return loss.tolist(), n_dead.tolist()

    whole = padded(x[:], real) if x.size <= PIECE else None
    n_rows = min(int(WORK / model.W_dec.size), PIECE // x.shape[1])  # for one call
    n_rows = max(1, n_rows // size) * size
    for several in order:
        epochs = several.numpy().astype(np.uint32)
        if whole is not None and len(x) <= n_rows:
            for first in range(0, len(epochs), n_rows // len(x)):
                yield steps(whole, epochs[first : first + n_rows // len(x)])
            continue
        for epoch in epochs:
            for first in range(0, len(epoch), n_rows):
                piece = padded(x[epoch[first : first + n_rows]], real)
                yield steps(piece, np.arange(len(piece), dtype=np.uint32)[None])


def _top_k_steps(
    x: Array, order: Iterable[Tensor], model: Model, batch: Batch, options: Options
) -> Steps:
    kernel, work = topk.run_phases.current(), topk.workspace(model, options)
    state, size = (model, batch, work, options), options.batch_size
    is_large = size * model.W_dec.size >= THREADED
    n_threads = min(torch.get_num_threads(), len(work.sums)) if is_large else 1

    def step(n: int) -> None:
        if n_threads == 1:
            kernel(0, topk.N_PHASES - 1, 0, 1, n, *state)
            return
        for phase in range(topk.N_PHASES):
            parts = [] if phase == topk.SORT else range(1, n_threads)
            others = [pool.submit(kernel, phase, phase, i, n_threads, n, *state) for i in parts]
            kernel(phase, phase, 0, n_threads, n, *state)
            for other in others:
                other.result()

    with one_thread(), ThreadPoolExecutor(n_threads) as pool:
        kernel(-1, -1, 0, 1, 0, *state)
        for several in order:
            for epoch in several.numpy():
                for first in range(0, len(epoch), size):
                    rows = epoch[first : first + size]
                    work.x[: len(rows), : x.shape[1]] = x[rows]
                    step(len(rows))
                    yield [work.outcome[0]], [int(work.outcome[1])]
