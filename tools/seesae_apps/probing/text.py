"""What each layer of a language model holds about whole texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seesae.checks import _check_memory, as_matrix, check_choice, check_count
from seesae.probes.ridge import Ridge
from seesae_apps.probing.inputs import LEAST_ROWS
from seesae_apps.probing.report import split_rows
from seesae_apps.tables.reading import find_column

POOLINGS = ("mean", "last", "first", "max")
_BATCH_TOKENS = 2048
_ROUNDING = 1e-5  # float32 values that differ by less than this share of the largest are the same


@dataclass(frozen=True)
class PooledTexts:
    layers: np.ndarray  # (layers, texts, units), from the embedding onward
    is_causal: bool  # if so, a start token came before each text, and was left out
    n_cut: int  # texts that were longer than
    max_tokens: int  # this, which counts special tokens


def split_texts(table: pd.DataFrame, column: str) -> tuple[list[str], pd.DataFrame]:
    """The texts in a table from `read_table`, and its other columns, less the rows with no text."""
    column = find_column(table, column)
    table = table[table[column].fillna("").astype(str).str.strip() != ""]
    if len(table) < LEAST_ROWS:
        raise ValueError(f"column {column!r} has {len(table)} texts, and {LEAST_ROWS} are needed")
    if table.shape[1] == 1:
        raise ValueError(f"the table has no feature beside {column!r}: check `separator`")
    return list(table[column].astype(str)), table.drop(columns=column)


@torch.no_grad()
def pool_texts(
    model: Any,
    tokenizer: Any,
    texts: Sequence[str],
    pooling: str = "mean",
    max_tokens: int | None = None,
) -> PooledTexts:
    """Each hidden state, pooled over each text's tokens. Of an encoder-decoder, the encoder's.

    Only texts of one length share a batch, so nothing is ever padded. A causal model's first
    position is massive whatever stands there, so a start token takes it, and is left out.
    """
    check_choice("pooling", pooling, POOLINGS)
    if isinstance(texts, str) or not len(texts) or not all(isinstance(t, str) for t in texts):
        raise ValueError("texts must be a list of one or more strings")
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    one, other = (_hidden_states(reader, [[3, 4, 5, last]]) for last in (6, 7))
    is_causal = _are_same(np.stack([state[-1][0, 0].cpu() for state in (one, other)]))
    limit = _length_limit(model, tokenizer, max_tokens)
    tokens, n_cut = _tokens(tokenizer, list(texts), limit, is_causal)

    shape = (len(one), len(tokens), one[0].shape[-1])
    _check_memory(f"the activations of {len(tokens):,} texts", 4 * int(np.prod(shape)))
    layers, lengths = np.empty(shape, np.float32), np.array([len(row) for row in tokens])
    for length in np.unique(lengths):
        rows, size = np.flatnonzero(lengths == length), max(1, _BATCH_TOKENS // length)
        for batch in np.split(rows, range(size, len(rows), size)):
            states = _hidden_states(reader, [tokens[row] for row in batch])
            for layer, state in zip(layers, states, strict=True):
                layer[batch] = _pooled(state[:, 1:] if is_causal else state, pooling).cpu()
    return PooledTexts(layers, is_causal, n_cut, limit)


def probe_layers(layers: np.ndarray, features: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """A row for each layer and feature, with three of the columns of `probe_features`.

    A layer that is the same for every text, as the embedding of [CLS] is, has no rows.
    """
    fit_rows, test_rows = split_rows(len(features), seed)
    codes, rows = {name: pd.factorize(features[name])[0] for name in features}, []
    for name, y in codes.items():
        if not np.ptp(y[fit_rows]):
            raise ValueError(f"feature {name!r} is constant in the half of the rows that fits")
    for layer, rep in enumerate(layers):
        rep = as_matrix(f"layer {layer}", rep)
        fit, test = rep[fit_rows], rep[test_rows]
        if _are_same(fit) or _are_same(test):
            continue
        ridge = Ridge(fit, test)
        for name, y in codes.items():
            rows.append(
                {
                    "layer": layer,
                    "feature": name,
                    "variance": _variance(fit, y[fit_rows], test, y[test_rows]),
                    "decodable": ridge.accuracy(y[fit_rows], y[test_rows]),
                    "chance": 1 / len(np.unique(y[test_rows])),
                }
            )
    if not rows:
        raise ValueError(
            "every layer is the same for all the texts: do they all begin alike, with `pooling` "
            "set to first, or too low a `max_tokens`?"
        )
    return pd.DataFrame(rows)


def _variance(fit: np.ndarray, y_fit: np.ndarray, test: np.ndarray, y_test: np.ndarray) -> float:
    """Pooled R². A class that the fitting half lacks is predicted by the mean."""
    means = pd.DataFrame(fit).groupby(y_fit).mean().reindex(y_test).to_numpy()
    predicted = np.where(np.isnan(means), fit.mean(axis=0), means)
    return float(1 - np.square(test - predicted).sum() / np.square(test - test.mean(axis=0)).sum())


def _hidden_states(reader: Any, tokens: list[list[int]]) -> list[Tensor]:
    """(texts, tokens, units) for each layer."""
    ids = torch.tensor(tokens, device=next(reader.parameters()).device)
    refusal = f"{reader.config.model_type} is not supported"
    try:
        output = reader(
            input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True
        )
        states = list(output.hidden_states)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"{refusal}: it gives no hidden states for text alone") from error
    shapes = {tuple(state.shape) for state in states}
    if shapes != {(*ids.shape, states[0].shape[-1])}:
        raise ValueError(f"{refusal}: its layers differ in width, or do not keep every token")
    return [state.float() for state in states]


def _length_limit(model: Any, tokenizer: Any, max_tokens: int | None) -> int:
    limits = [tokenizer.model_max_length, 2**31]  # a tokenizer with no limit says 1e30
    if (positions := getattr(model.config, "max_position_embeddings", None) or 0) > 0:
        # RoBERTa and its kin count positions from after the pad token's number.
        pad = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
        limits.append(positions if pad is None else positions - pad - 1)
    if max_tokens is not None:
        check_count("max_tokens", max_tokens, least=3)  # two may be special
        limits.append(max_tokens)
    return int(min(limits))


def _tokens(
    tokenizer: Any, texts: list[str], limit: int, is_causal: bool
) -> tuple[list[list[int]], int]:
    """Each text's tokens, and how many texts were cut."""
    bare = tokenizer(texts, add_special_tokens=False).input_ids
    if [] in bare:
        raise ValueError(f"text {bare.index([])} (counting from 0) has no tokens: leave it out")
    if is_causal:
        start = _start_token(tokenizer)
        return [[start, *row][:limit] for row in bare], sum(len(row) >= limit for row in bare)
    room = limit - tokenizer.num_special_tokens_to_add()
    tokens = tokenizer(texts, truncation=True, max_length=limit).input_ids
    return tokens, sum(len(row) > room for row in bare)


def _start_token(tokenizer: Any) -> int:
    """The one that the tokenizer adds by itself, or else what separates documents or lines."""
    known = [*tokenizer("").input_ids, tokenizer.bos_token_id, tokenizer.eos_token_id]
    return next(t for t in [*known, *tokenizer("\n").input_ids, 0] if t is not None)


def _pooled(state: Tensor, pooling: str) -> Tensor:
    if pooling == "mean":
        return state.mean(1)
    if pooling == "max":
        return state.amax(1)
    return state[:, 0 if pooling == "first" else -1]


def _are_same(rows: np.ndarray) -> bool:
    return bool(np.ptp(rows, axis=0).max() <= _ROUNDING * np.abs(rows).max())
