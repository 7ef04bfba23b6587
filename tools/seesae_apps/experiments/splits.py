"""A layer on whole documents, split three ways."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from seesae.language.documents import residual_stream
from seesae.outliers import ordinary_rows


class Splits(NamedTuple):
    """Names for the parts that `split_documents` gives."""

    train: Any  # trains the SAE
    fit: Any  # picks each feature's latent, or fits its probe
    test: Any  # scores them

    def map(self, function: Callable[[Any], Any]) -> "Splits":
        return Splits(*map(function, self))


def ordinary_stream(model: str, tokens: Tensor, layer: int, device: str = "cpu") -> np.ndarray:
    """`residual_stream`, for an experiment, which can leave no row out of a document."""
    stream = np.asarray(residual_stream(model, tokens, layer, device))
    if not ordinary_rows(stream.reshape(-1, stream.shape[-1]), quietly=True).all():
        raise ValueError(
            f"in layer {layer} of {model}, a few tokens dwarf the rest, and would decide every "
            "share. Choose another layer, or use sae_on_your_text, which leaves them out"
        )
    return stream


def split_documents(values: np.ndarray, seed: int, independent: bool = False) -> Splits:
    """The tokens of 5/8 of the documents to train on, 3/16 to fit readers, and 3/16 to test them.

    `values` is (documents, tokens, ...), and each part is (tokens, ...). Documents move in 32
    stretches, unless they are `independent`, as those that the model wrote are.
    """
    stretches = np.array_split(np.arange(len(values)), len(values) if independent else 32)
    shuffled = np.random.default_rng(seed).permutation(len(stretches))
    order = np.concatenate([stretches[i] for i in shuffled])
    parts = np.split(order, [len(order) * 10 // 16, len(order) * 13 // 16])
    return Splits(*(values[part].reshape(-1, *values.shape[2:]) for part in parts))
