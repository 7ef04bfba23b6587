"""Loading a model from Hugging Face, or from a folder, with all of its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# What checkpoints often lack, and no hidden state depends on.
UNUSED = ("pooler", "mask_token", "num_batches_tracked")


@contextmanager
def loading(what: str, name: str) -> Iterator[Any]:
    """Yields `transformers`, and turns its failures to load into one line."""
    try:
        import transformers
    except ImportError:
        raise ValueError("this needs the pretrained extra: pip install '.[pretrained]'") from None
    transformers.logging.set_verbosity_error()  # or it reports each head that is not needed
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except OSError as error:
        raise ValueError(f"cannot load the {what} {name!r}: {str(error).splitlines()[0]}") from None


def load_model(transformers: Any, name: str, device: str) -> Any:
    """In float32 and eval mode. transformers fills what a checkpoint lacks with random weights."""
    model, report = transformers.AutoModel.from_pretrained(
        name, use_safetensors=True, output_loading_info=True, ignore_mismatched_sizes=True
    )
    misfits = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    lacking = [k for k in [*report["missing_keys"], *misfits] if not set(k.split(".")) & {*UNUSED}]
    if lacking:
        raise ValueError(
            f"the checkpoint of {name!r} does not fit {type(model).__name__}: {len(lacking)} of "
            f"its tensors would be left random, such as {min(lacking)}"
        )
    return model.float().to(device).eval()
