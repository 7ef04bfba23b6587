"""Cutting documents into windows of token ids, and giving those to a model in batches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seesae._messages import progress
from seesae.language._mapped import mapped
from seesae.language.activations import run_blocks
from seesae.language.tokens import token_texts, tokenize
from seesae.outliers import ordinary_rows
from seesae.sae._rows import pieces

BATCH = 512  # tokens that the whole model takes at once. Each has a logit for every word
READ = 1040  # tokens whose layer is read at once
_MARGIN = 256  # tokens. No text that comes further on than that changes a token


class Window(NamedTuple):
    ids: Tensor  # a start token, and then the text's
    document: int
    spans: np.ndarray  # (tokens - 1, 2): each one's characters in its document


def cut_windows(
    tokenizer: Any, documents: Iterable[Iterator[str]], window: int, max_tokens: int | None
) -> tuple[list[Window], list[str]]:
    """The windows, and each document's text, as far as it was read."""
    start = tokenize(tokenizer, ["a"], True)[0][0]
    windows, texts, left = [], [], max_tokens or 2**62
    with progress(None, "tokenising", max_tokens, delay=5, leave=False) as bar:
        for number, document in enumerate(documents):
            read: list[str] = []
            tokens = (_tokens if tokenizer.is_fast else _decoded_tokens)(
                tokenizer, document, read, start
            )
            while body := list(islice(tokens, min(window - 1, left))):
                ids, spans = [token for token, _ in body], [span for _, span in body]
                windows.append(Window(torch.tensor([start, *ids]), number, np.array(spans, "i4")))
                left -= len(body)
                bar.update(len(body))
            texts.append("".join(read))
            if not left:
                break
    return windows, texts


def _tokens(
    tokenizer: Any, document: Iterator[str], read: list[str], start: int
) -> Iterator[tuple[int, tuple[int, int]]]:
    """The ids that the whole document would get, less a start token, with their spans.

    Only its latest stretch is tokenised. The text before that is dropped once the stretch is seen
    to end in the same tokens without it. A span takes in any space that the tokenizer trims.
    """
    text, origin, n_done, last_end = "", 0, 0, 0
    following = next(document, "")
    while piece := following:
        read.append(piece)
        text, following = text + piece, next(document, "")
        if not (origin or text.strip()):
            continue
        ids, spans = _encode(tokenizer, text)
        n_sure = max(n_done, len(ids) - _MARGIN) if following else len(ids)
        for token, (first, end) in zip(ids[n_done:n_sure], spans[n_done:n_sure], strict=True):
            if last_end or token != start:
                yield token, (min(origin + first, last_end), origin + end)
            last_end = origin + end
        n_done = n_sure
        if following and n_sure > 2 * _MARGIN:
            cut = spans[n_sure - 2 * _MARGIN][0]
            again = _encode(tokenizer, text[cut:])[0]
            if again[-2 * _MARGIN :] == ids[-2 * _MARGIN :]:
                text, origin, n_done = text[cut:], origin + cut, len(again) - _MARGIN


def _encode(tokenizer: Any, text: str) -> tuple[list[int], list[Any]]:
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return encoded.input_ids, encoded.offset_mapping


def _decoded_tokens(
    tokenizer: Any, document: Iterator[str], read: list[str], start: int
) -> Iterator[tuple[int, tuple[int, int]]]:
    """A tokenizer that is written in Python has no offsets, so its own spelling is the text."""
    text, end = "".join(document), 0
    ids = [start, *tokenize(tokenizer, [text], True)[1][0]] if text.strip() else []
    for first in range(0, len(ids) - 1, _MARGIN):
        some = ids[first : first + _MARGIN + 1]
        for token, word in zip(some[1:], token_texts(tokenizer, some), strict=True):
            read.append(word)
            yield token, (end, end := end + len(word))


def batches(
    windows: Any, label: str, size: int = BATCH, kept: np.ndarray | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Ids (windows, tokens), and which of them have a row: not the first, nor any not `kept`.

    Padding, which is -1, has none either. It comes last, where a causal model cannot see it.
    """
    if not len(windows) or any(np.ndim(ids) != 1 or len(ids) < 2 for ids in windows):
        raise ValueError("windows must be rows of token ids, each a start token and one or more")
    step, n_rows = max(1, size // max(map(len, windows))), 0
    for first in progress(range(0, len(windows), step), label, delay=5, mininterval=2):
        some = [torch.as_tensor(ids).long().cpu() for ids in windows[first : first + step]]
        ids = pad_sequence(some, batch_first=True, padding_value=-1)
        has_row = (ids >= 0) & (torch.arange(ids.shape[1]) > 0)
        if kept is not None:
            own = kept[n_rows : n_rows + int(has_row.sum())]
            has_row[has_row.clone()], n_rows = torch.from_numpy(own), n_rows + len(own)
        if has_row.any():
            yield ids, has_row


@torch.no_grad()
def layer_rows(network: Any, layer: int, windows: Any) -> Iterator[np.ndarray]:
    """What block `layer` puts out, a batch at a time: (rows, units)."""
    for ids, has_row in batches(windows, f"layer {layer}", READ):
        yield run_blocks(network, ids.clamp(min=0), layer)[1][-1].float().cpu()[has_row].numpy()


def ordinary_layer(
    network: Any, layer: int, windows: Any, folder: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The layer's rows in a mapped file, less any that dwarf the rest, and which were kept."""
    n_units = next(layer_rows(network, layer, windows[:1])).shape[1]
    shape = sum(len(ids) - 1 for ids in windows), n_units
    rows = mapped(layer_rows(network, layer, windows), shape, folder)
    kept, n_kept = ordinary_rows(rows), 0
    for some, is_kept in () if kept.all() else zip(pieces(rows), pieces(kept), strict=True):
        rows[n_kept : n_kept + is_kept.sum()] = some[is_kept]
        n_kept += is_kept.sum()
    rows.flags.writeable = False
    return rows[: kept.sum()], kept
