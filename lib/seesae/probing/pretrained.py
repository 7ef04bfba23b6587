"""Layer-by-layer activations of a pretrained vision model from Hugging Face."""

from typing import Any

import torch
from torch import Tensor

BATCH_SIZE = 32


def load_pretrained(name: str, device: str = "cpu") -> tuple[Any, Any]:
    """A model and its image processor, by its name on the hub or from a folder."""
    try:
        from transformers import AutoImageProcessor, AutoModel, logging
    except ImportError:
        raise ValueError("this needs the pretrained extra: pip install '.[pretrained]'") from None
    logging.set_verbosity_error()  # or it reports the classifier head, which is not needed
    logging.disable_progress_bar()
    try:
        model = AutoModel.from_pretrained(name, use_safetensors=True)
        return model.to(device).eval(), AutoImageProcessor.from_pretrained(name)
    except OSError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"cannot load the vision model {name!r}: {cause}") from None


@torch.no_grad()
def pooled_layers(model: Any, processor: Any, images: Tensor) -> list[Tensor]:
    """Each hidden state, averaged over positions: (examples, units), from the input onward.

    `images` are (examples, 3, side, side) in [0, 1]. They are normalised as the model expects,
    and not resized.
    """
    mean, std = (
        torch.tensor(v).view(-1, 1, 1) for v in (processor.image_mean, processor.image_std)
    )
    batches = []
    for batch in images.split(BATCH_SIZE):
        output = model(((batch - mean) / std).to(model.device), output_hidden_states=True)
        # A CNN gives (examples, units, height, width), a transformer (examples, tokens, units).
        batches.append([h.mean((2, 3) if h.ndim == 4 else 1).cpu() for h in output.hidden_states])
    return [torch.cat(layer) for layer in zip(*batches, strict=True)]
