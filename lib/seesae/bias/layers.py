"""Reading and editing a named layer of any torch module."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seesae.support.checks import check_choice, check_count


def collect_activations(
    model: nn.Module, layer: str, inputs: Tensor | Iterable[Any], batch_size: int = 256
) -> Tensor:
    """The output of `layer`, one of the names in `model.named_modules()`: (examples, ...).

    `inputs` is a tensor, or an iterable of batches such as a DataLoader. A batch is a tensor, a
    mapping of keyword arguments, or a tuple whose first item is the input. Of a layer that returns
    a tuple, the first item is kept. The model runs in eval mode without gradients, and is left as
    it was found. The result is on the CPU.
    """
    check_count("batch_size", batch_size)
    seen: list[Tensor] = []

    def keep(output: Any) -> None:
        tensor = output if isinstance(output, Tensor) else output[0]
        seen.append(tensor.to("cpu", copy=True))  # a later layer may change it in place

    with _hooked(model, layer, keep):
        for batch in inputs.split(batch_size) if isinstance(inputs, Tensor) else inputs:
            before = len(seen)
            _call(model, batch)
            if (calls := len(seen) - before) != 1:
                raise ValueError(f"layer {layer!r} runs {calls} times in a forward pass, not once")
    if not seen:
        raise ValueError("inputs holds no batches")
    return torch.cat(seen)


def run_edited(
    model: nn.Module, layer: str, inputs: Tensor, edit: Callable[[Tensor], Tensor]
) -> Tensor:
    """The model's output when the output of `layer` is replaced by `edit` of it.

    `edit` sees and returns a matrix, (examples, units), whatever the layer's own shape.
    """
    with _hooked(model, layer, lambda output: edit(output.flatten(1)).reshape(output.shape)):
        return _call(model, inputs)


@contextmanager
def _hooked(model: nn.Module, layer: str, hook: Callable[[Any], Tensor | None]) -> Iterator[None]:
    check_choice("layer", layer, [name for name, _ in model.named_modules() if name])
    modes = {module: module.training for module in model.modules()}
    handle = model.get_submodule(layer).register_forward_hook(lambda _, __, output: hook(output))
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        handle.remove()
        for module, mode in modes.items():
            module.training = mode


def _call(model: nn.Module, batch: Any) -> Tensor:
    device = next(model.parameters(), torch.empty(0)).device
    if isinstance(batch, Mapping):
        return model(**{k: v.to(device) if isinstance(v, Tensor) else v for k, v in batch.items()})
    return model((batch if isinstance(batch, Tensor) else batch[0]).to(device))
