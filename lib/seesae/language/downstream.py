"""The part of a model that comes after a layer, run on activations that are given to it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seesae.language.activations import blocks_of, run_blocks
from seesae.language.documents import LENGTH
from seesae.language.gradients import gradient_of, sampled_words
from seesae.language.models import load_causal

_BATCH = 8  # documents


class Downstream(nn.Module):
    """The blocks after block `layer`, and the head. The earlier blocks cost nothing.

    It maps whole documents (documents, tokens, units), or their rows (rows, units), to the next
    token's log probabilities (rows, words). `start` begins each one. Rows from `residual_stream`
    know their documents' length. Other rows have `length` tokens to a document, by default 64.
    With a `vocabulary` of token ids, the words are those alone, which is much faster.
    """

    def __init__(
        self,
        model: str,
        layer: int,
        start: int,
        vocabulary: Any = None,
        device: str = "cpu",
        length: int | None = None,
    ) -> None:
        super().__init__()
        self.network, self.tokenizer = load_causal(model, device)
        self.layer, blocks, outputs = layer, blocks_of(self.network), []
        self.length = length
        whole, states = run_blocks(self.network, torch.tensor([[start, 3, 4, 5, 6]]))
        self._first = run_blocks(self.network, torch.tensor([[start]]), layer)[1][-1]
        with blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)):
            run_blocks(self.network, torch.tensor([[start]]), 1)
        others = None if torch.is_tensor(outputs[0]) else outputs[0][1:]
        for block in blocks[:layer]:
            block.forward = partial(_skip, others)  # type: ignore[method-assign]
        self.blocks = list(blocks[layer:])
        try:
            gap = (self(states[layer - 1][:, 1:]) - whole[0, 1:].log_softmax(-1)).abs().max()
        except (KeyError, RuntimeError, TypeError):
            gap = torch.inf
        if gap > 0.01:
            raise ValueError(
                f"the later blocks of {model} read more than layer {layer}, such as the token ids, "
                "so they cannot run alone: use `splice` or `run_blocks`"
            )
        if vocabulary is not None:
            keep_words(self.network, vocabulary)

    def forward(self, x: Any) -> Tensor:
        x = _as_documents(x, self.length).to(self._first)
        stream = torch.cat([self._first.expand(len(x), -1, -1), x], dim=1)
        ids = torch.zeros(stream.shape[:2], dtype=torch.long)
        logits, _ = run_blocks(self.network, ids, changes={self.layer: lambda _: stream})
        return logits[:, 1:].flatten(0, 1).log_softmax(-1)


def _as_documents(x: Any, length: int | None) -> Tensor:
    if np.ndim(x) == 3:
        return torch.as_tensor(x)
    length = length or getattr(x, "length", None) or LENGTH
    if isinstance(x, np.memmap) or len(x) % length:  # as from `read_layer`, whose windows vary
        raise ValueError(
            f"these rows are not known to be whole documents of {length} tokens: give them as "
            "(documents, tokens, units), or for the windows of `read_layer`, use `splice`"
        )
    return torch.as_tensor(x).unflatten(0, (-1, length))


def _batches(downstream: Any, x: Any) -> list[Tensor]:
    """A few documents each. A function of one's own gets as many axes as `x` has."""
    batches = _as_documents(x, getattr(downstream, "length", None)).split(_BATCH)
    if isinstance(downstream, Downstream):
        return list(batches)
    return [batch.flatten(0, 3 - np.ndim(x)) for batch in batches]


def _skip(others: Any, hidden_states: Tensor, *_: Any, **__: Any) -> Any:
    return hidden_states if others is None else (hidden_states, *others)


def keep_words(network: Any, vocabulary: Any) -> None:
    """Give the network a head of its own that predicts these token ids alone, in their order."""
    head = network.get_output_embeddings()
    small = nn.utils.skip_init(nn.Linear, head.in_features, len(vocabulary), head.bias is not None)
    small.load_state_dict({name: value[vocabulary] for name, value in head.state_dict().items()})
    network.set_output_embeddings(small.requires_grad_(False).to(network.device))


@torch.no_grad()
def predictions(downstream: Any, x: np.ndarray) -> Tensor:
    """`downstream(x)`, a few documents at a time, on the CPU."""
    return torch.cat([downstream(batch).cpu() for batch in _batches(downstream, x)])


def token_gradients(downstream: Any, x: np.ndarray, following: Any = None, seed: int = 0) -> Tensor:
    """The gradient of a document's log probability with respect to each activation, shaped as `x`.

    `following` has, for each row, the next token's place in the vocabulary, or -1 to leave it
    out. Without it they are sampled, and the mean of g gᵀ is that of `gradient_covariance`.
    """
    generator, gradients, n_done = torch.Generator().manual_seed(seed), [], 0
    for batch in _batches(downstream, x):
        log_p = downstream(batch := batch.detach().clone().requires_grad_()).cpu()
        rows = range(n_done, n_done := n_done + len(log_p))
        words = sampled_words(log_p, generator) if following is None else np.take(following, rows)
        gradients.append(gradient_of(log_p, torch.as_tensor(words), batch))
    return torch.cat(gradients).reshape(np.shape(x))
