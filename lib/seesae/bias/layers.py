"""Reading and editing a named layer of any torch module."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seesae._messages import progress
from seesae.bias import _batches
from seesae.checks import check_choice, check_count


def collect_activations(
    model: nn.Module,
    layer: str,
    inputs: Any,
    batch_size: int = 256,
    *,
    pool: str | None = None,
    pick: Callable[[Any], Tensor] | None = None,
) -> Tensor:
    """The output of `layer`, one of the names in `model.named_modules()`: (examples, ...).

    `inputs` is a tensor, an array or a tokenizer's output, with examples along its first axis; or
    an iterable of batches, such as a DataLoader. A batch is one of those three, or a tuple whose
    first item is the input. Of a layer that returns a tuple, the first item is kept; `pick` takes
    the tensor from any other output. The model runs in eval mode without gradients, and is left as
    it was found. The result is on the CPU.

    `pool` reduces a layer of (examples, positions, units), leaving out the padding that a batch's
    mask marks: "mean", "max", "first", "last", or "tokens" for a row for each position. Without
    it, batches of different lengths are joined with NaN for padding. In a model of
    transformers, each example comes out as if it ran alone, whichever side it is padded on.
    """
    check_count("batch_size", batch_size)
    if pool is not None:
        check_choice("pool", pool, _batches.POOLS)
    seen: list[Tensor] = []

    def keep(output: Any) -> None:
        tensor = _tensor_in(pick(output) if pick else output, layer)
        seen.append(tensor.to("cpu", copy=True))  # a later layer may change it in place

    def read(batch: _batches.Batch) -> Tensor:
        seen.clear()
        _batches.call(model, batch)
        if len(seen) != 1:
            raise ValueError(f"layer {layer!r} runs {len(seen)} times in a forward pass, not once")
        return seen[0]

    outputs, masks, axis = [], [], None
    owners = [name for name, module in model.named_modules() if hasattr(module, "main_input_name")]
    in_transformers = any(not name or f"{layer}.".startswith(f"{name}.") for name in owners)
    with _hooked(model, layer, keep):
        stream = _batches.batches(model, inputs, batch_size)
        for batch in progress(stream, "batches", delay=10, leave=False):
            given, places = batch, None
            if in_transformers:
                given, places = _batches.padded_on_the_right(batch)
            output = read(given)
            axis = _example_axis(model, layer, batch, output, read) if axis is None else axis
            output = output.movedim(axis, 0)
            if places is not None and output.ndim > 2:
                output = _batches.reordered(output, places)
            if pool and output.ndim != 3:
                raise ValueError(
                    f"pool needs (examples, positions, units), and layer {layer!r} gives "
                    f"{tuple(output.shape)}"
                )
            if pool:
                output = _batches.pooled(output, _batches.real_positions(batch, output), pool)
            outputs.append(output)
            named = batch.items() if isinstance(batch, dict) else ()
            masks.append({name: value for name, value in named if name.endswith("mask")})
    if not outputs:
        raise ValueError("inputs holds no batches")
    return _batches.joined(outputs, [*masks])


def run_edited(
    model: nn.Module, layer: str, inputs: Tensor, edit: Callable[[Tensor], Tensor]
) -> Tensor:
    """The model's output when the output of `layer` is replaced by `edit` of it.

    `edit` sees and returns a matrix, (examples, units), whatever the layer's own shape.
    """
    with _hooked(model, layer, lambda output: edit(output.flatten(1)).reshape(output.shape)):
        return _batches.call(model, _batches.as_batch(model, inputs))


def _tensor_in(output: Any, layer: str) -> Tensor:
    if isinstance(output, Mapping) and (len(output) == 1 or hasattr(output, "to_tuple")):
        output = next(iter(output.values()))  # `to_tuple` marks an output of transformers
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor):
        keys = f" of {', '.join(map(str, output))}" if isinstance(output, Mapping) else ""
        raise ValueError(
            f"layer {layer!r} returns a {type(output).__name__}{keys}: pass `pick`, a function "
            "that takes the layer's output and returns the tensor that you want"
        )
    return output.to_padded_tensor(0.0) if output.is_nested else output.to_dense()


def _example_axis(
    model: nn.Module, layer: str, batch: _batches.Batch, output: Tensor, read: Callable
) -> int:
    """In doubt, it is the axis that follows when the batch changes its size."""
    n = _batches.n_examples(batch)
    if n == 0:
        return 0
    time_first = [m for m in model.modules() if getattr(m, "batch_first", True) is False]
    if output.shape[:1] == (n,) and not time_first and (output.ndim < 3 or output.shape[1] != n):
        return 0
    size = 3 if n == 2 else 2
    lengths: list[int] = []

    def note_length(_: nn.Module, given: tuple) -> None:
        lengths.extend(len(x) for x in given[:1] if isinstance(x, Tensor) and x.ndim == 3)

    with ExitStack() as hooks:
        for module in time_first:
            hooks.enter_context(module.register_forward_pre_hook(note_length))
        other = read(_batches.take(batch, [0] * size))
        if size in lengths:  # by chance, unless it follows again
            lengths.clear()
            read(_batches.take(batch, [0] * (size + 2)))
            if size + 2 in lengths:
                raise ValueError(
                    "the model reads the first axis of its input as time (batch_first=False), "
                    "and not as examples: wrap it in a module that takes examples first"
                )
    for axis, sizes in enumerate(zip(output.shape, other.shape, strict=False)):
        if sizes == (n, size):
            return axis
    raise ValueError(
        f"layer {layer!r} gives shape {tuple(output.shape)} for {n} examples, with no axis for "
        "them: choose another layer, or reshape its output with `pick`"
    )


@contextmanager
def _hooked(model: nn.Module, layer: str, hook: Callable[[Any], Tensor | None]) -> Iterator[None]:
    found = dict(model.named_modules())
    plain = {  # `torch.compile` wraps a module, and keeps it as `_orig_mod`
        ".".join(part for part in name.split(".") if part != "_orig_mod"): module
        for name, module in found.items()
    }
    if not layer or layer not in found:
        check_choice("layer", layer, [name for name in plain if name])
    modes = {module: module.training for module in model.modules()}
    with ExitStack() as stack:
        module = (found | plain)[layer]
        stack.enter_context(module.register_forward_hook(lambda _, __, output: hook(output)))
        if "torch._dynamo" in sys.modules:  # compiled code would not call a new hook
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        try:
            model.eval()
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode
