"""Every layer of any text model, causal or not. Layer 0 is the embedding."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from seesae.language.activations import _first, blocks_of


@torch.no_grad()
def all_layers(model: Any, ids: Tensor) -> list[Tensor]:
    """Each layer, as (texts, tokens, units). Of an encoder-decoder, the encoder's.

    In most models the last comes after the final normalisation, unlike in `run_blocks`.
    """
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    ids, refusal = ids.to(model.device), f"{model.config.model_type} is not supported"
    calls: list[tuple[Any, Any]] = []  # the first block's inputs and output
    with ExitStack() as hooks:
        for block in blocks_of(model)[:1]:
            hooks.enter_context(block.register_forward_hook(lambda _, *call: calls.append(call)))
        try:
            mask = torch.ones_like(ids)
            output = reader(input_ids=ids, attention_mask=mask, output_hidden_states=True)
            states = list(output.hidden_states)
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"{refusal}: it gives no hidden states for text alone") from error
    if calls and states[0] is _first(calls[0][1]):
        # Mamba and RWKV leave out the embedding, and give the last block both raw and normalised.
        states = [calls[0][0][0], *states[:-2], states[-1]]
    if {tuple(state.shape) for state in states} != {(*ids.shape, states[0].shape[-1])}:
        raise ValueError(f"{refusal}: its layers differ in width, or do not keep every token")
    return [state.float() for state in states]


def is_causal(model: Any) -> bool:
    """Whether the first position ignores the later ones. No setting tells that for every model."""
    one, other = (all_layers(model, torch.tensor([[3, 4, 5, last]]))[-1][0, 0] for last in (6, 7))
    return bool((one - other).abs().max() <= 1e-5 * one.abs().max())
