"""One way to call any object that has `encode` and `decode`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from seesae.checks import as_array

_PRECISIONS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_MISFITS = (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError)


class AnySAE:
    """Takes rows in float64, and gives their latents and their reconstruction as dense arrays.

    It finds what the SAE takes, arrays or tensors of some precision, by trying a few `rows`.
    """

    def __init__(self, sae: Any, rows: np.ndarray) -> None:
        _check_design(sae)
        _check_width(sae, rows.shape[1])
        self.sae, errors = sae, []
        for self.convert in _conversions(sae):
            try:
                f, x_hat = self._run(rows)
                break
            except _MISFITS as error:
                errors.append(error)
        else:
            reason = " ".join(str(errors[0]).split())
            raise ValueError(
                f"the SAE could not encode and decode rows of {rows.shape[1]} units: {reason}"
            ) from errors[0]
        if f.ndim != 2 or len(f) != len(rows) or not f.size or x_hat.shape != rows.shape:
            raise ValueError(
                f"from rows of shape {rows.shape} the SAE made latents of shape {f.shape} and a "
                f"reconstruction of shape {x_hat.shape}: it must give each row back, at its width"
            )
        self.n_latents = f.shape[1]

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        f, x_hat = self._run(rows)
        if not (np.isfinite(f).all() and np.isfinite(x_hat).all()):
            raise ValueError(
                "the SAE gave NaN or infinity: check its weights, and if it is in half precision, "
                "convert it to float32"
            )
        return f, x_hat

    def decoder_lengths(self, n_units: int) -> np.ndarray | None:
        """Of each latent's direction, in the input's units, if the SAE shows its decoder."""
        cfg = getattr(self.sae, "cfg", None)
        if getattr(cfg, "normalize_activations", None) not in (None, False, "none"):
            return None  # they differ from row to row
        if getattr(cfg, "rescale_acts_by_decoder_norm", False):
            return np.ones(self.n_latents)
        for name in ("decoder", "W_dec"):
            weights = getattr(self.sae, name, None)
            if getattr(weights, "shape", None) == (self.n_latents, n_units):
                rows = as_array(weights)
                return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        return None

    def _run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.no_grad(), _evaluating(self.sae):
            code = self.sae.encode(self.convert(rows))
            if isinstance(code, tuple):
                return _scattered(self.sae, code), _dense(self.sae.decode(*code[:2]))
            return _dense(code), _dense(self.sae.decode(code))


def _check_design(sae: Any) -> None:
    """Some designs have both methods, which do not then make a reconstruction of the input."""
    if not all(callable(getattr(sae, name, None)) for name in ("encode", "decode")):
        raise ValueError(f"the SAE must have `encode` and `decode`; got a {type(sae).__name__}")
    cfg = getattr(sae, "cfg", None)
    architecture = getattr(cfg, "architecture", "")
    architecture = str(architecture() if callable(architecture) else architecture)
    if getattr(cfg, "transcode", False) or "transcoder" in architecture:
        raise ValueError("a transcoder is not supported: it does not reconstruct its input")
    if architecture == "temporal":
        raise ValueError("a temporal SAE is not supported: it needs sequences, and not rows")
    if getattr(cfg, "skip_connection", False):
        raise ValueError("skip_connection=True is not supported: `decode` leaves that path out")
    if getattr(sae, "hook_z_reshaping_mode", False):
        raise ValueError(
            "hook_z reshaping is not supported: flatten the heads, and call the SAE's "
            "turn_off_forward_pass_hook_z_reshaping()"
        )
    scaling = getattr(cfg, "normalize_activations", None)
    if scaling in ("expected_average_only_in", "covariance_whitening"):
        raise ValueError(
            f"normalize_activations={scaling!r} is not supported, since `encode` does not apply "
            "it: fold it into the weights first"
        )


def _check_width(sae: Any, n_units: int) -> None:
    shape: Any = getattr(getattr(sae, "b_dec", None), "shape", ())
    if len(shape) == 1 and shape[0] != n_units:
        raise ValueError(f"the activations have {n_units} units but the SAE takes {shape[0]}")


def _conversions(sae: Any) -> list[Callable[[np.ndarray], Any]]:
    """The likeliest first. Each makes a copy, which the SAE is free to change."""
    held = list(getattr(sae, "__dict__", {}).values())
    for module in [value for value in (sae, *held) if isinstance(value, torch.nn.Module)]:
        held += [*module.parameters(), *module.buffers()]
    weights = [value for value in held if torch.is_tensor(value) and value.is_floating_point()]
    kinds = dict.fromkeys((weight.dtype, weight.device) for weight in weights)
    own = [partial(torch.tensor, dtype=dtype, device=device) for dtype, device in kinds]
    return [*own, np.array, *(partial(torch.tensor, dtype=dtype) for dtype in _PRECISIONS)]


@contextmanager
def _evaluating(sae: Any) -> Iterator[None]:
    """Without dropout or running statistics, and then as it was."""
    modules = sae.modules() if isinstance(sae, torch.nn.Module) else []
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _scattered(sae: Any, code: Any) -> np.ndarray:
    """From the values and the numbers of the active latents, as sparsify gives them."""
    values, indices, *_ = code
    if np.shape(values) != np.shape(indices) or as_array(indices).dtype.kind not in "iu":
        raise ValueError("`encode` gave a tuple, which must start with values and their indices")
    if not hasattr(sae, "num_latents") and not hasattr(sae, "W_dec"):
        raise ValueError("`encode` gave values and indices, so the SAE needs `num_latents`")
    f = np.zeros((len(values), getattr(sae, "num_latents", 0) or len(sae.W_dec)))
    np.add.at(f, (np.arange(len(f))[:, None], as_array(indices)), _dense(values))
    return f


def _dense(values: Any) -> np.ndarray:
    if torch.is_tensor(values):
        values = values.to_dense()
    return as_array(values.toarray() if sparse.issparse(values) else values).astype(np.float64)
