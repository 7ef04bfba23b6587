"""What each latent does to the model's predictions, and writing with a latent held at a value."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seesae.checks import check_count
from seesae.language.activations import run_blocks
from seesae.language.corpus import Corpus
from seesae.language.gradients import rows_and_gradients, sampled_words
from seesae.language.splicing import kl_divergence, log_probabilities
from seesae.language.tokens import length_limit, tokenize
from seesae.language.windows import batches, ordinary_layer
from seesae.outliers import FAR
from seesae.probes.sparse import rows_at_once, sparse_latents
from seesae.sae._any_sae import AnySAE, _dense
from seesae.sae._rows import pieces, sample_of

_LEAN = 20  # firings, that the mean over all tokens counts as
_MOST_ROWS = 50_000  # from which the mean f² is taken


def latent_effects(
    network: Any,
    layer: int,
    sae: Any,
    windows: Any,
    *,
    rows: Any = None,
    base: Any = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each `latent`'s `effect`: about the KL, in nats a token, that removing it would cost.

    Removing it moves each row by its activation f times its direction d. With g the gradient of
    sampled tokens' log probability, a window's KL is to second order half of (Σ f d · g)².
    That is taken for each unit of f², and scaled to the mean f² of the layer's `rows`, which may
    be of more text than the windows. A latent that seldom fires in the windows leans on the mean
    (d · g)² of all their tokens. `even` and `odd` use the gradients of every other window, and
    that same f². The arguments are those of `splice`. With a `base` network, the SAE is of the
    difference.
    """
    own_rows, kept = rows, None  # which spares a pass through the early blocks
    if rows is None or base is not None:
        own_rows, kept = ordinary_layer(network, layer, windows)
    is_near = _nearness(own_rows)
    model, generator = AnySAE(sae, own_rows), torch.Generator().manual_seed(seed)
    decoder, n_done = torch.from_numpy(directions(model)), 0
    sums = np.zeros((2, 5, model.n_latents))  # for each half, as in `effect` below
    for ids, has_row in batches(windows, "effects", kept=kept):
        x, g = rows_and_gradients(network, layer, ids, has_row, generator)
        latents = sparse_latents(model, _seen(x, base, layer, ids, has_row)).toarray()
        slopes, window = (g.cpu() @ decoder.T).numpy(), has_row.nonzero()[:, 0].numpy()
        if kept is None:
            near = is_near(x).numpy()
            latents, slopes, window = latents[near], slopes[near], window[near]
        for number in np.unique(window):
            f, slope = latents[window == number], slopes[window == number]
            parts = (f * slope).sum(0) ** 2, (f**2).sum(0), (f != 0).sum(0), (slope**2).sum(0)
            sums[(n_done + number) % 2] += np.broadcast_arrays(*parts, len(f))
        n_done += len(ids)

    _, squares, n_fired, _, n_rows = sums.sum(axis=0)
    if rows is not None:
        chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS])
        some = [sparse_latents(model, rows[part]) for part in pieces(chosen, rows_at_once(model))]
        squares, n_rows = sum(f.power(2).sum(axis=0) for f in some), len(chosen)
        n_fired = sum((f != 0).sum(axis=0) for f in some)
    lean = _LEAN * squares / n_fired.clip(1)

    def effect(moves: Any, seen: Any, _: Any, slopes: Any, n_seen: Any) -> np.ndarray:
        for_a_unit = (moves + lean * slopes / n_seen.clip(1)) / (seen + lean).clip(1e-30)
        return for_a_unit * squares / n_rows / 2

    table = pd.DataFrame({"latent": range(model.n_latents), "effect": effect(*sums.sum(axis=0))})
    return table.assign(even=effect(*sums[0]), odd=effect(*sums[1]))


@torch.no_grad()
def removal_effects(
    network: Any, layer: int, sae: Any, windows: Any, latents: Sequence[int]
) -> np.ndarray:
    """The KL that removing each of these really costs. Each takes a pass of the model."""
    rows, kept = ordinary_layer(network, layer, windows)
    model, totals = AnySAE(sae, rows), np.zeros(len(latents))
    for ids, has_row in batches(windows, "removing", kept=kept):
        clean = log_probabilities(network, layer, lambda x: x, ids, has_row)
        for i, latent in enumerate(latents):
            change = partial(_clamped, model, {latent: 0.0})
            changed = log_probabilities(network, layer, change, ids, has_row)
            totals[i] += kl_divergence(clean, changed).sum()
    return totals / kept.sum()


@torch.no_grad()
def steer(
    corpus: Corpus,
    sae: Any,
    prompt: str,
    values: Mapping[int, float],
    n_tokens: int = 40,
    seed: int | None = None,
) -> str:
    """What the corpus's model writes after `prompt`, with each latent in `values` held there.

    A value of 0 removes a latent. Only those latents' parts of the layer change, so the SAE's
    error stays in place. It writes the likeliest token, or with a `seed`, samples one.
    """
    if corpus.base is not None:
        raise ValueError("this corpus is of the difference between two models, which cannot steer")
    model, network = AnySAE(sae, corpus.rows), corpus.network
    is_near = _nearness(corpus.rows)

    def change(output: Tensor) -> Tensor:
        x = output[0].clone()
        is_ordinary = is_near(x)
        is_ordinary[0] = False  # the start token
        if is_ordinary.any():
            x[is_ordinary] = _clamped(model, values, x[is_ordinary])
        return x[None]

    head, (body,), _ = tokenize(corpus.tokenizer, [prompt], causal=True)
    ids, generator = [*head, *body], torch.Generator().manual_seed(seed or 0)
    check_count("n_tokens", n_tokens, most=length_limit(network, corpus.tokenizer) - len(ids))
    for _ in range(n_tokens):
        logits, _ = run_blocks(network, torch.tensor([ids]), changes={corpus.layer: change})
        log_p = logits[:, -1].log_softmax(-1)
        ids.append(int(log_p.argmax() if seed is None else sampled_words(log_p, generator)))
        if ids[-1] == corpus.tokenizer.eos_token_id:
            break
    decode = partial(corpus.tokenizer.decode, skip_special_tokens=True)
    return decode(ids)[len(decode([*head, *body])) :]


def _nearness(rows: np.ndarray) -> Callable[[Tensor], Tensor]:
    """A test of new rows: False for one that would dwarf these."""
    sample = torch.from_numpy(sample_of(rows))
    centre = sample.mean(dim=0)
    reach = FAR * (sample - centre).norm(dim=1).median()
    return lambda x: (x.detach().cpu() - centre).norm(dim=1) <= reach


def directions(model: AnySAE) -> np.ndarray:
    """What an activation of 1 adds to the reconstruction, for each latent: (latents, units)."""
    found = []
    for some in pieces(np.arange(model.n_latents), 256):
        codes = np.zeros((1 + len(some), model.n_latents))
        codes[1 + np.arange(len(some)), some] = 1
        decoded = _decoded(model, codes)
        found.append((decoded[1:] - decoded[0]).astype(np.float32))
    return np.concatenate(found)


@torch.no_grad()
def _decoded(model: AnySAE, f: np.ndarray) -> np.ndarray:
    if sum(p.default is p.empty for p in signature(model.sae.decode).parameters.values()) < 2:
        return _dense(model.sae.decode(model.convert(f)))
    places = np.argsort(f == 0, axis=1, kind="stable")[:, : max(1, (f != 0).sum(axis=1).max())]
    values = model.convert(np.take_along_axis(f, places, axis=1))  # as sparsify takes them
    return _dense(model.sae.decode(values, torch.from_numpy(places).to(values.device)))


def _clamped(model: AnySAE, values: Mapping[int, float], x: Tensor) -> Tensor:
    for latent in values:
        check_count("a latent's number", latent, least=0, most=model.n_latents - 1)
    f = model(x.cpu().numpy())[1]
    held = f.copy()
    held[:, list(values)] = list(values.values())
    return x + torch.from_numpy(_decoded(model, held) - _decoded(model, f)).to(x)


@torch.no_grad()
def _seen(x: Tensor, base: Any, layer: int, ids: Tensor, has_row: Tensor) -> np.ndarray:
    if base is not None:
        x = x - run_blocks(base, ids.clamp(min=0), layer)[1][-1][has_row]
    return x.detach().float().cpu().numpy()
