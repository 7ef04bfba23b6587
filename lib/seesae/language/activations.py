"""From token ids to what the blocks of a model put out.

`ids` is (texts, tokens), with no padding: run texts of one length together.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from seesae.checks import check_count


def text_config(model: Any) -> Any:
    """A model of images too keeps it apart."""
    return getattr(model.config, "text_config", None) or model.config


def blocks_of(model: Any) -> nn.ModuleList:
    """The model's blocks in order. Empty if it has no list of them, as ALBERT has not."""
    config = text_config(model)
    count = getattr(config, "num_hidden_layers", None)
    text = next(
        (m for m in model.modules() if type(getattr(m, "config", 0)) is type(config)), model
    )
    lists = (m for m in text.modules() if isinstance(m, nn.ModuleList) and len(m) == count)
    return next(lists, nn.ModuleList())


class _Enough(Exception):
    """Ends a forward pass at the block that is wanted."""


def run_blocks(
    network: Any,
    ids: Tensor,
    last: int | None = None,
    changes: Mapping[int, Callable[[Tensor], Tensor]] | None = None,
) -> tuple[Any, list[Tensor]]:
    """The logits, and what each block puts out: (texts, tokens, units). Blocks count from 1.

    With `last`, no later block runs, and the logits are None. `changes` replace blocks' outputs.
    """
    if not (blocks := blocks_of(network)):
        raise ValueError(f"{network.config.model_type} is not supported: it has no list of blocks")
    for layer in [*(changes or ()), *([] if last is None else [last])]:
        check_count("layer", layer, most=len(blocks))
    outputs: list[Tensor] = []

    def keep(block: nn.Module, inputs: Any, output: Any) -> Any:
        if _first(output).shape[:-1] != ids.shape:
            kind = network.config.model_type
            raise ValueError(f"{kind} is not supported: a block gives no single row for a token")
        change = (changes or {}).get(len(outputs) + 1)
        outputs.append(change(_first(output)) if change else _first(output))
        if len(outputs) == last:
            raise _Enough
        return outputs[-1] if torch.is_tensor(output) else (outputs[-1], *output[1:])

    with ExitStack() as hooks, suppress(_Enough):
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(keep))
        return network(ids.to(network.device), use_cache=False).logits, outputs
    return None, outputs


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple | list) else output
