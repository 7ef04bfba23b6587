"""One way to run any SAE, ours or another library's: an object with `encode` and `decode`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from seesae.checks import as_array
from seesae.sae import _config
from seesae.sae.model import SAE

_N_TRIED = 16  # rows
_PRECISIONS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_MISFITS = (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError)


class AnySAE:
    """Takes rows, and gives their reconstruction and their latents as dense float64 arrays.

    It finds what the SAE takes, arrays or tensors of some precision, by trying a few rows of `x`.
    """

    def __init__(self, sae: Any, x: np.ndarray) -> None:
        if not all(callable(getattr(sae, name, None)) for name in ("encode", "decode")):
            raise ValueError(f"the SAE must have `encode` and `decode`; got a {type(sae).__name__}")
        rows = x[np.linspace(0, len(x) - 1, _N_TRIED).astype(int)].astype(np.float64)
        _config.check(sae, rows)
        self.sae, self.centres, errors = sae, _config.expects_centred(sae), []
        for self.convert in _conversions(sae):
            try:
                x_hat, f = self._run(rows)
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
        alone = [np.count_nonzero(self(row[None])[1]) for row in rows]
        # Rounding, too, may switch a latent, but only a few and in a few rows.
        if np.isclose(alone, np.count_nonzero(f, axis=1), rtol=0.01).mean() < 0.75:
            raise ValueError(_config.DEPENDS_ON_THE_BATCH)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x_hat, f = self._run(rows.astype(np.float64, copy=False))
        if not (np.isfinite(f).all() and np.isfinite(x_hat).all()):
            raise ValueError(
                "the SAE gave NaN or infinity: check its weights, and if it is in half precision, "
                "convert it to float32"
            )
        return x_hat, f

    def target(self, rows: np.ndarray) -> np.ndarray:
        """What it reconstructs: the rows, less each one's mean if its config asks for that."""
        return rows - rows.mean(axis=1, keepdims=True, dtype=np.float64) if self.centres else rows

    def _run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sae, given = self.sae, self.convert(self.target(rows))
        with torch.no_grad(), _evaluating(sae):
            if isinstance(sae, SAE):  # as in training, with any hook or `forward` of its own
                x_hat, f = sae(given)
                return _dense(x_hat), _dense(f)
            if isinstance(code := sae.encode(given), tuple):
                f = _scattered(sae, *code[:2])
                return _dense(sae.decode(*code[:2])), f
            f = _dense(code)  # before `decode` can change it
            return _dense(sae.decode(code)), f


def _modules(sae: Any) -> list[torch.nn.Module]:
    """Its own, or those that it wraps."""
    held = [sae, getattr(sae.encode, "__self__", None), *getattr(sae, "__dict__", {}).values()]
    return list(
        dict.fromkeys(m for h in held if isinstance(h, torch.nn.Module) for m in h.modules())
    )


def _conversions(sae: Any) -> list[Callable[[np.ndarray], Any]]:
    """The likeliest first. Each makes a copy, which the SAE is free to change."""
    held = list(getattr(sae, "__dict__", {}).values())
    held = [t for module in _modules(sae) for t in (*module.parameters(), *module.buffers())] + held
    weights = [value for value in held if torch.is_tensor(value) and value.is_floating_point()]
    kinds = dict.fromkeys((weight.dtype, weight.device) for weight in weights)
    own = [partial(torch.tensor, dtype=dtype, device=device) for dtype, device in kinds]
    return [*own, np.array, *(partial(torch.tensor, dtype=dtype) for dtype in _PRECISIONS)]


@contextmanager
def _evaluating(sae: Any) -> Iterator[None]:
    """In eval mode, on copies of its buffers. Its modes and other attributes are then put back."""
    before = [(module, module.training, dict(vars(module))) for module in _modules(sae)]
    for module, _, _ in before:
        module.eval()
        vars(module)["_buffers"] = {
            k: b if b is None else b.clone() for k, b in module._buffers.items()
        }
    try:
        yield
    finally:
        for module, was_training, attributes in before:
            module.__dict__, module.training = attributes, was_training


def _scattered(sae: Any, values: Any, indices: Any) -> np.ndarray:
    """From the values and the numbers of the active latents, as sparsify gives them."""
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
