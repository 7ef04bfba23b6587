"""What each layer of a language model holds about whole texts."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seesae._messages import progress
from seesae.checks import as_matrix, check_choice, check_memory
from seesae.language.tokens import length_limit, tokenize
from seesae.outliers import ordinary_rows
from seesae.probes.ridge import Ridge
from seesae_apps.probing.inputs import LEAST_ROWS
from seesae_apps.probing.layers import all_layers, is_causal
from seesae_apps.probing.report import _check_features, _one_hot, split_rows
from seesae_apps.tables.reading import find_column

POOLINGS = ("mean", "last", "first", "max")
_BATCH_TOKENS = 2048
_N_SHUFFLES = 20
_ROUNDING = 1e-5  # float32 values that differ by less than this share of the largest are the same


@dataclass(frozen=True)
class PooledTexts:
    layers: np.ndarray  # (layers, texts, units), from the embedding onward
    is_causal: bool  # if so, a start token came before each text, and was left out
    n_cut: int  # texts that were longer than
    max_tokens: int  # this, which counts special tokens


def split_texts(table: pd.DataFrame, column: str) -> tuple[list[str], pd.DataFrame]:
    """The texts in a table from `read_table`, and its other columns, less rows with no new text.

    Spaces round a text are dropped, as they are round a class.
    """
    column = find_column(table, column)
    texts = table[column].fillna("").astype(str).str.strip()
    empty, repeats = table.index[texts == ""], texts.duplicated() & (texts != "")
    table, texts = table[(texts != "") & ~repeats], texts[(texts != "") & ~repeats]
    if len(table) < LEAST_ROWS:
        raise ValueError(
            f"column {column!r} has {len(table)} distinct texts, and needs {LEAST_ROWS}"
        )
    if table.shape[1] == 1:
        raise ValueError(f"the table has no feature beside {column!r}: check `separator`")
    if len(empty):
        message = f"Rows left out for having no text: {len(empty):,}, starting with row {empty[0]}."
        warnings.warn(message, stacklevel=2)
    if repeats.any():
        warnings.warn(f"Rows left out for repeating a text: {repeats.sum():,}.", stacklevel=2)
    return list(texts), table.drop(columns=column)


def pool_texts(
    model: Any,
    tokenizer: Any,
    texts: Sequence[str],
    pooling: str = "mean",
    max_tokens: int | None = None,
) -> PooledTexts:
    """Each layer, pooled over each text's tokens. Of an encoder-decoder, the encoder's.

    Only texts of one length share a batch, so nothing is ever padded. A causal model's first
    position is massive whatever stands there, so a start token takes it, and is left out.
    A text that is too long loses its end, or its start if that is the tokenizer's side to cut.
    """
    check_choice("pooling", pooling, POOLINGS)
    causal, limit = is_causal(model), length_limit(model, tokenizer, max_tokens)
    head, bodies, tail = tokenize(tokenizer, texts, causal)
    if (room := limit - len(head) - len(tail)) < 1:
        raise ValueError(f"the special tokens leave no room for text in {limit} tokens")
    lost = "start" if tokenizer.truncation_side == "left" else "end"
    tokens = [head + (body[-room:] if lost == "start" else body[:room]) + tail for body in bodies]
    if n_cut := sum(len(body) > room for body in bodies):
        message = f"{n_cut:,} of the texts were cut to {limit:,} tokens, and lost their {lost}."
        warnings.warn(message, stacklevel=2)

    first = all_layers(model, torch.tensor(tokens[:1]))
    shape = (len(first), len(tokens), first[0].shape[-1])
    check_memory(f"the activations of {len(tokens):,} texts", 4 * int(np.prod(shape)))
    layers, lengths = np.empty(shape, np.float32), np.array([len(row) for row in tokens])
    batches = []
    for length in np.unique(lengths):
        rows, size = np.flatnonzero(lengths == length), max(1, _BATCH_TOKENS // length)
        batches += np.split(rows, range(size, len(rows), size))
    for batch in progress(batches, "texts", delay=10, leave=False):
        states = all_layers(model, torch.tensor([tokens[row] for row in batch]))
        for layer, state in zip(layers, states, strict=True):
            layer[batch] = _pooled(state[:, 1:] if causal else state, pooling).cpu()
    return PooledTexts(layers, causal, n_cut, limit)


def probe_layers(layers: np.ndarray, features: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """A row for each layer and feature, for `layers` of shape (layers, texts, units).

    share      of the layer's variance that the feature explains alone, over all the texts. It is
               the adjusted R², which is 0 on average for a feature with no effect
    shuffled   the highest share among shuffles of its labels: the level of no effect
    variance   the same
    decodable, chance    as in `probe_features`

    A layer that is the same for every text, as the embedding of [CLS] is, has no rows.
    """
    for n_rows in {len(rep) for rep in layers}:
        _check_features(features, n_rows)
    halves = split_rows(features, seed)
    codes, rows = {name: pd.factorize(features[name])[0] for name in features}, []
    for name, y in codes.items():
        if not np.ptp(y[halves[0]]):
            raise ValueError(f"feature {name!r} is constant in the half of the rows that fits")
    for layer, rep in enumerate(layers):
        rep = as_matrix(f"layer {layer}", rep)
        kept = ordinary_rows(rep)
        fit_rows, test_rows = (half[kept[half]] for half in halves)
        fit, test = rep[fit_rows], rep[test_rows]
        if _are_same(fit) or _are_same(test):
            continue
        ridge, rng = Ridge(fit, test), np.random.default_rng([seed, 1])
        centred = rep[kept] - rep[kept].mean(axis=0)
        for name, y in codes.items():
            shuffles = (rng.permutation(y[kept]) for _ in range(_N_SHUFFLES))
            rows.append(
                {
                    "layer": layer,
                    "feature": name,
                    "variance": (share := _share(centred, y[kept])),
                    "decodable": ridge.accuracy(y[fit_rows], y[test_rows]),
                    "chance": 1 / len(np.unique(y[test_rows])),
                    "share": share,
                    "shuffled": max(_share(centred, shuffle) for shuffle in shuffles),
                }
            )
    if not rows:
        raise ValueError(
            "every layer is the same for all the texts: do they all begin alike, with `pooling` "
            "set to first, or too low a `max_tokens`?"
        )
    return pd.DataFrame(rows)


def _share(centred: np.ndarray, y: np.ndarray) -> float:
    """1 - (variance within classes) / (variance), each with its own degrees of freedom."""
    y = pd.factorize(y)[0]
    sums, counts = _one_hot([y], np.arange(len(y))).T @ centred, np.bincount(y)
    within = 1 - (np.square(sums).sum(axis=1) / counts).sum() / np.vdot(centred, centred)
    return float(1 - within * (len(y) - 1) / (len(y) - len(counts)))


def _pooled(state: Tensor, pooling: str) -> Tensor:
    if pooling == "mean":
        return state.mean(1)
    if pooling == "max":
        return state.amax(1)
    return state[:, 0 if pooling == "first" else -1]


def _are_same(rows: np.ndarray) -> bool:
    return bool(np.ptp(rows, axis=0).max() <= _ROUNDING * np.abs(rows).max())
