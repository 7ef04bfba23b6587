"""The tokens that each latent's direction makes more and less likely: the logit lens."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from seesae._messages import progress
from seesae.language.activations import blocks_of
from seesae.language.effects import directions
from seesae.language.splicing import log_probabilities
from seesae.language.tokens import token_texts
from seesae.sae._any_sae import AnySAE
from seesae_apps.latents.contexts import N_TOKENS, rounded

_BATCH = 256  # latents, each with a logit for the whole vocabulary
# Byte-level tokenizers spell a byte as its own letter if that prints, and else from 256 on.
_PRINTING = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*_PRINTING}))}
_BYTES |= {chr(byte): byte for byte in _PRINTING}


@torch.no_grad()
def promoted(model: AnySAE, network: Any, tokenizer: Any) -> Iterator[dict[str, Any]]:
    """For each latent, the tokens that it `promotes` and `suppresses`, each with its logit.

    Its direction stands in for the last block's output, so the model's own final normalisation and
    head apply, whatever they are called. The head's bias and the mean logit are taken off.
    """

    @cache
    def text_of(token: int) -> str:
        (text,) = token_texts(tokenizer, [token, token])  # the first may lose its space
        if "\ufffd" not in tokenizer.decode([token]):
            return text
        spelling = tokenizer.convert_ids_to_tokens(token)  # it has part of a character
        if spelling.startswith("<0x") or not set(spelling) <= set(_BYTES):
            return spelling
        return bytes(_BYTES[letter] for letter in spelling).decode(errors="backslashreplace")

    def end(effect: torch.Tensor, largest: bool) -> list[Any]:
        ids = effect.topk(N_TOKENS, largest=largest).indices.tolist()
        return [[text_of(i), rounded(effect[i])] for i in ids]

    decoder = torch.nn.functional.normalize(torch.from_numpy(directions(model)), dim=1)
    for some in progress(decoder.split(_BATCH), "logits", delay=5, leave=False):
        stream = torch.cat([0 * some[:1], some])
        ids, last = torch.zeros(len(stream), 1, dtype=torch.long), len(blocks_of(network))
        logits = log_probabilities(network, last, stream.view_as, ids, ids == 0).cpu()
        for effect in (logits[1:] - logits[0])[:, : len(tokenizer)]:
            effect -= effect.mean()
            yield {"promotes": end(effect, True), "suppresses": end(effect, False)}
