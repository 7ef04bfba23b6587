"""The forms in which people hold a model's inputs, and sequences of unequal lengths."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

POOLS = ("mean", "max", "first", "last", "tokens")
Batch = Tensor | dict[str, Any]


def batches(model: nn.Module, inputs: Any, batch_size: int) -> Iterator[Batch]:
    """Each as a tensor, or as keyword arguments."""
    if isinstance(inputs, Tensor | np.ndarray | pd.DataFrame | Mapping):
        whole = as_batch(model, inputs)
        for first in range(0, n_examples(whole), batch_size):
            yield take(whole, slice(first, first + batch_size))
    else:
        for batch in inputs:
            yield as_batch(model, batch)


def n_examples(batch: Batch) -> int:
    """0 if the batch holds no tensor to tell by."""
    values = batch.values() if isinstance(batch, dict) else [batch]
    for value in values:
        if isinstance(value, Tensor) and value.ndim:
            return len(value)
    return 0


def take(batch: Batch, rows: Any) -> Batch:
    if isinstance(batch, Tensor):
        return batch[rows]
    n = (n_examples(batch),)
    return {
        k: v[rows] if isinstance(v, Tensor) and v.shape[:1] == n else v for k, v in batch.items()
    }


def call(model: nn.Module, batch: Batch) -> Any:
    device = next(model.parameters(), torch.empty(0)).device
    if isinstance(batch, dict):
        return model(**{k: v.to(device) if isinstance(v, Tensor) else v for k, v in batch.items()})
    return model(batch.to(device))


def padded_on_the_right(batch: Batch) -> tuple[Batch, Tensor | None]:
    """A tokenizer's batch with its padding moved last, and each position's new place, if any moved.

    Most models of transformers count positions from the first column, padding or not.
    """
    if not isinstance(batch, dict) or {"position_ids", "decoder_input_ids"} & set(batch):
        return batch, None
    mask = batch.get("attention_mask")
    if not isinstance(mask, Tensor) or mask.ndim != 2 or (mask[:, :-1] >= mask[:, 1:]).all():
        return batch, None
    order = (mask.cpu() == 0).argsort(dim=1, stable=True)
    names = ("input_ids", "inputs_embeds", "attention_mask", "token_type_ids")
    moved = {name: reordered(batch[name], order) for name in names if batch.get(name) is not None}
    return batch | moved, order.argsort(dim=1)


def reordered(values: Tensor, order: Tensor) -> Tensor:
    """(examples, positions, ...), with each example's positions in its own order."""
    if values.shape[:2] != order.shape:
        raise ValueError(f"shape {tuple(values.shape)} has no positions second: pad on the right")
    return values[torch.arange(len(order))[:, None], order]


def real_positions(batch: Batch, output: Tensor) -> Tensor:
    """Which positions of `output` (examples, positions, units) are not padding."""
    for name, mask in batch.items() if isinstance(batch, dict) else ():
        marks_padding = name.endswith("padding_mask")  # as torch's own layers take it
        if isinstance(mask, Tensor) and (marks_padding or name in ("attention_mask", "mask")):
            if mask.shape != output.shape[:2]:
                raise ValueError(
                    f"{name} has shape {tuple(mask.shape)} and the layer {tuple(output.shape)}, "
                    "so the layer's padding cannot be told"
                )
            return mask.cpu() == 0 if marks_padding else mask.cpu() != 0
    return torch.ones(output.shape[:2], dtype=torch.bool)


def pooled(output: Tensor, real: Tensor, pool: str) -> Tensor:
    """(examples, positions, units) -> (examples, units), or with "tokens" a row for each."""
    output = output.to(torch.promote_types(output.dtype, torch.float32))  # half sums overflow
    if pool == "tokens":
        return output[real]
    if not real.any(1).all():
        raise ValueError("an example is all padding, so it has nothing to pool")
    if pool == "mean":
        return output.masked_fill(~real[..., None], 0).sum(1) / real.sum(1, keepdim=True)
    if pool == "max":
        return output.masked_fill(~real[..., None], -torch.inf).amax(1)
    counted = real.cumsum(1)  # padding may be on either side
    wanted = 1 if pool == "first" else counted[:, -1:]
    return output[real & (counted == wanted)]


def joined(outputs: list[Tensor], masks: list[Batch]) -> Tensor:
    """One tensor. If the batches differ in length, all padding becomes NaN."""
    shapes = {tuple(output.shape[1:]) for output in outputs}
    if len(shapes) == 1:
        return torch.cat(outputs)
    if any(len(shape) != 2 for shape in shapes) or len({shape[1] for shape in shapes}) != 1:
        raise ValueError(f"the batches give outputs of different shapes: {sorted(shapes)[:3]}")
    longest, parts = max(shapes)[0], []
    for output, mask in zip(outputs, masks, strict=True):
        blanked = output.masked_fill(~real_positions(mask, output)[..., None], torch.nan)
        parts.append(nn.functional.pad(blanked, (0, 0, 0, longest - output.shape[1]), value=np.nan))
    return torch.cat(parts)


def as_batch(model: nn.Module, batch: Any) -> Batch:
    if isinstance(batch, Mapping):
        return {name: _as_argument(model, name, value) for name, value in batch.items()}
    if isinstance(batch, tuple | list):
        if len(batch) > 1 and (_takes_more(model) or any(_is_matrix(b) for b in batch[1:])):
            warnings.warn(
                "only the first item of each batch reaches the model. If another is a mask, give "
                "each batch as a dict of the model's keyword arguments",
                stacklevel=4,
            )
        return as_batch(model, batch[0])
    if isinstance(batch, np.ndarray | pd.DataFrame):
        tensor = torch.from_numpy(np.array(batch, order="C"))
        weights = (p for p in model.parameters() if p.is_floating_point())
        return tensor.to(next(weights, tensor).dtype) if tensor.is_floating_point() else tensor
    if not hasattr(batch, "to"):  # a tensor, or a container of the user's own
        raise ValueError(f"a batch cannot be a {type(batch).__name__}: give a tensor or a dict")
    return batch


def _as_argument(model: nn.Module, name: str, value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], list):  # a tokenizer's default
        if len({len(row) for row in value}) > 1:
            raise ValueError(f"the rows of {name} differ in length: tokenize with padding=True")
        value = np.array(value)
    return as_batch(model, value) if isinstance(value, np.ndarray) else value


def _takes_more(model: nn.Module) -> bool:
    return len(inspect.signature(getattr(model, "_orig_mod", model).forward).parameters) > 1


def _is_matrix(item: Any) -> bool:
    return getattr(item, "ndim", 0) > 1
