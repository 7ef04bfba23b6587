"""Documents that a language model wrote, and its residual stream on each of their tokens.

`python -m seesae.language.documents` samples the committed documents again.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from seesae._messages import progress
from seesae._speedups import remembered
from seesae.checks import check_count, check_memory
from seesae.files import write_bytes
from seesae.language.models import load_causal, load_tokenizer
from seesae.language.texts import Text, documents_in, sources_of
from seesae.language.windows import cut_windows, layer_rows

LENGTH = 64  # tokens in a document, after the one that starts it
_AUTHOR, _N_COMMITTED = "distilbert/distilgpt2", 10_624
_COMMITTED = Path(__file__).with_name("distilgpt2_tokens.safetensors")


class Stream(np.ndarray):
    """(documents, tokens, units). Rows that are made from it keep the documents' `length`."""

    def __array_finalize__(self, made_from: Any) -> None:
        is_whole = np.ndim(made_from) == 3
        self.length = made_from.shape[1] if is_whole else getattr(made_from, "length", None)


def documents(
    model: str,
    n_documents: int,
    device: str = "cpu",
    text: Text | None = None,
    field: str | None = None,
) -> Tensor:
    """Token ids that the model sampled, each row after a start token: (documents, 1 + LENGTH).

    Sampling is slow, and differs between processors, so distilgpt2's first 10,624 are committed.
    With a `text`, which is as `read_layer` takes it, they are its first whole windows instead.
    """
    check_count("n_documents", n_documents)
    if text is not None:
        return _cut(model, n_documents, text, field)
    if model == _AUTHOR and n_documents <= _N_COMMITTED:
        return load_file(_COMMITTED)["tokens"][:n_documents].long()
    return remembered(partial(_sample, model, n_documents, device))


def residual_stream(model: str, tokens: Tensor, layer: int, device: str = "cpu") -> np.ndarray:
    """What block `layer`, counted from 1, puts out: (documents, tokens - 1, units). It is cached.

    The first position is left out. A causal model parks its attention there, and in distilgpt2
    it is some 25 times as long as the others.
    """
    return remembered(partial(_read, model, tokens, layer, device)).numpy().view(Stream)


def _cut(model: str, n_documents: int, text: Text, field: str | None) -> Tensor:
    sources, tokenizer = sources_of(text), load_tokenizer(model)
    whole: list[Tensor] = []
    for document in documents_in(sources, tokenizer, field):
        if len(whole) == n_documents:
            break
        most = (n_documents - len(whole)) * LENGTH
        windows, _ = cut_windows(tokenizer, [document], 1 + LENGTH, most)
        whole += [window.ids for window in windows if len(window.ids) > LENGTH]
    if len(whole) < n_documents:
        raise ValueError(
            f"the text is too short: it makes {len(whole):,} documents of {LENGTH} tokens, and "
            f"{n_documents:,} are needed. Give more text, or a smaller n_documents"
        )
    return torch.stack(whole)


@torch.no_grad()
def _sample(model: str, n_documents: int, device: str) -> Tensor:
    """At temperature 1. No text ends, and no line is empty: distilgpt2 would write scores."""
    network, tokenizer = load_causal(model, device)
    if tokenizer.eos_token_id is None:
        raise ValueError(f"{model!r} has no end-of-text token: it must be a causal language model")
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    draws = torch.rand(n_documents, LENGTH, generator=torch.Generator().manual_seed(0))
    network.generation_config = type(network.generation_config)()  # with no penalties of its own
    vocabulary = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    breaks = torch.tensor(["\n" in text for text in vocabulary], device=device).nonzero()[:, 0]
    batches = []
    for batch in progress(draws.to(device).split(128), "sampling"):
        first = torch.full((len(batch), 1), start, device=device)
        tokens = network.generate(
            first,
            attention_mask=torch.ones_like(first),
            max_new_tokens=LENGTH,
            logits_processor=[partial(_only_the_drawn, batch, tokenizer.eos_token_id, breaks)],
        )
        batches.append(tokens.cpu())
    return torch.cat(batches)


def _only_the_drawn(
    draws: Tensor, end: int, breaks: Tensor, so_far: Tensor, logits: Tensor
) -> Tensor:
    """Leaves greedy decoding one token: that on which each document's next uniform draw falls."""
    logits[:, end] = -torch.inf
    begins_line = torch.isin(so_far[:, -1], breaks) | (so_far.shape[1] == 1)
    logits[begins_line.nonzero(), breaks] = -torch.inf
    totals = logits.softmax(-1).cumsum(-1)
    drawn = torch.searchsorted(totals, draws[:, so_far.shape[1] - 1, None] * totals[:, -1:])
    return torch.full_like(logits, -torch.inf).scatter(1, drawn, 0.0)


def _read(model: str, tokens: Tensor, layer: int, device: str) -> Tensor:
    network, _ = load_causal(model, device)
    n_units = next(layer_rows(network, layer, tokens[:1])).shape[1]
    check_memory(f"a layer on {tokens.numel():,} tokens", 16 * tokens.numel() * n_units)
    rows = np.concatenate(list(layer_rows(network, layer, tokens)))
    return torch.from_numpy(rows).unflatten(0, (len(tokens), -1))


if __name__ == "__main__":
    sampled = _sample(_AUTHOR, _N_COMMITTED, "cpu").to(torch.uint16)
    write_bytes(_COMMITTED, save({"tokens": sampled}))
