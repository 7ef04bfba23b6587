"""Loading a model from Hugging Face, or from a folder, with all of its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from safetensors import SafetensorError

from seesae.language._download import ModelUnavailable, model_folder

# What checkpoints often lack, and no hidden state depends on.
UNUSED = ("pooler", "mask_token", "num_batches_tracked")


@contextmanager
def loading(what: str, name: str) -> Iterator[tuple[Any, str]]:
    """Yields `transformers` and the model's folder, and turns failures to load into one line."""
    try:
        import transformers
    except ImportError:
        raise ModelUnavailable(
            "this needs the pretrained extra: pip install '.[pretrained]'"
        ) from None
    try:
        with _quietly(transformers.logging):
            yield transformers, str(model_folder(str(name)))
    except ModelUnavailable:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"cannot load the {what} {str(name)!r}: {cause}") from None


@contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Or transformers reports each head that is not needed. Its switch for bars sets the hub's."""
    from huggingface_hub import utils as hub

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hub_had_none = hub.are_progress_bars_disabled()
    logging.set_verbosity_error()
    if had_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
            if hub_had_none:
                hub.disable_progress_bars()


def load_model(auto_class: Any, folder: str, device: str) -> Any:
    """In float32 and eval mode. transformers fills what a checkpoint lacks with random weights."""
    model, report = auto_class.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    misfits = [key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]]
    lacking = [k for k in [*report["missing_keys"], *misfits] if not set(k.split(".")) & {*UNUSED}]
    if lacking:
        raise ValueError(
            f"its checkpoint does not fit {type(model).__name__}: {len(lacking)} of its tensors "
            f"would be left random, such as {min(lacking)}"
        )
    return model.float().to(device).eval()
