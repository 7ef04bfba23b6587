"""SAEs that hold other SAEs, which `train` trains in turn."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seesae.checks import as_array, as_matrix, check_count, check_positive
from seesae.sae import _storage
from seesae.sae._rows import Rows, sample_of
from seesae.sae.designs import BatchTopK, JumpReLU, Matryoshka
from seesae.sae.model import SAE
from seesae.sae.settings import NORM_FLOOR, Settings

_ROUNDING = 1e-3  # of a metric's largest value: a smaller asymmetry or negative part is ignored
_N_WHITENING = 30_000  # rows, at most, from which a covariance is taken


class ResidualPair(nn.Module):
    """Two top-k SAEs that share the latents and k between them. `second` takes `first`'s error.

    f = [first.encode(x), second.encode(x - first's x̂)]
    x̂ = first's x̂ + second's x̂
    """

    def __init__(self, n_inputs: int, settings: Settings, seed: int = 0) -> None:
        super().__init__()
        n, k = settings.n_features, settings.k or 0
        check_count("the k of a pair", settings.k, least=2)
        self.settings = settings
        self.first = SAE(n_inputs, replace(settings, n_features=n - n // 2, k=k - k // 2), seed)
        # A child stream, since NumPy reads a sum such as seed + 2**32 as the list [seed, 1].
        (apart,) = np.random.SeedSequence(seed).spawn(1)
        self.second = SAE(n_inputs, replace(settings, n_features=n // 2, k=k // 2), apart)

    @property
    def decoder(self) -> Tensor:
        return torch.cat([self.first.decoder, self.second.decoder])

    @property
    def b_dec(self) -> Tensor:
        return self.first.b_dec + self.second.b_dec

    def encode(self, x: Any) -> Tensor:
        x_hat, f = self.first(x := _tensor(x, self.b_dec))
        return torch.cat([f, self.second.encode(x - x_hat)], dim=-1)

    def decode(self, f: Tensor) -> Tensor:
        n = self.first.settings.n_features
        return self.first.decode(f[..., :n]) + self.second.decode(f[..., n:])

    def forward(self, x: Any) -> tuple[Tensor, Tensor]:
        return self.decode(f := self.encode(x)), f

    def save(self, path: str | Path) -> None:
        _storage.write_sae(self, path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return _storage.read_sae(cls, path).eval()

    def _stages(self, rows: Rows) -> Iterator[tuple[SAE, Rows]]:
        yield self.first, rows
        first = copy.deepcopy(self.first).eval().requires_grad_(False).to(rows.device)
        yield self.second, rows.through(lambda x: x - as_array(first(x)[0]))


class InMetric(nn.Module):
    """An SAE that works on x · root, inside, and takes and gives the units of x.

        root = (metric / its mean eigenvalue + damping · I)^½

    So the error e that it minimises counts as e · root² · e. The rows of `decoder` are in the units
    of x, and their lengths are not 1.
    """

    root: Tensor  # (inputs, inputs)
    inverse: Tensor

    def __init__(self, sae: SAE | ResidualPair, metric: Any, damping: float = 0.01) -> None:
        super().__init__()
        check_positive("damping", damping)
        metric, n = as_matrix("metric", metric), len(sae.b_dec)
        if metric.shape != (n, n):
            raise ValueError(f"the metric has shape {metric.shape}, but the SAE has {n} inputs")
        values, vectors = np.linalg.eigh(metric)
        if max(np.abs(metric - metric.T).max(), -values[0]) >= _ROUNDING * values[-1]:
            raise ValueError("the metric must be symmetric, positive semi-definite and not all 0")
        weights = np.sqrt(values.clip(0) / values.clip(0).mean() + damping)
        self.inner, self.settings = sae, sae.settings
        for name, scaled in {"root": vectors * weights, "inverse": vectors / weights}.items():
            self.register_buffer(name, _tensor(scaled @ vectors.T, sae.b_dec))

    @property
    def decoder(self) -> Tensor:
        return self.inner.decoder @ self.inverse

    @property
    def b_dec(self) -> Tensor:
        return self.inner.b_dec @ self.inverse

    def encode(self, x: Any) -> Tensor:
        return self.inner.encode(_tensor(x, self.root) @ self.root)

    def decode(self, f: Tensor) -> Tensor:
        return self.inner.decode(f) @ self.inverse

    def forward(self, x: Any) -> tuple[Tensor, Tensor]:
        return self.decode(f := self.encode(x)), f

    def save(self, path: str | Path) -> None:
        _storage.write_sae(self, path, inner=type(self.inner).__name__)

    @classmethod
    def load(cls, path: str | Path, design: Any = None) -> Self:
        """`design` is the class of the SAE inside, if that is one of your own."""
        header, settings, tensors = _storage.read_file(path)
        _storage.check_class(cls, header["class"], path)
        design = design or _DESIGNS.get(str(header.get("inner")), SAE)
        _storage.check_class(design, header.get("inner"), path, "pass it to InMetric.load")
        inner = design(n := _storage.n_inputs(tensors), settings)
        return _storage.filled(cls(inner, np.eye(n)), tensors, path).eval()

    def _stages(self, rows: Rows) -> Iterator[tuple[SAE | ResidualPair, Rows]]:
        root = self.root.to(rows.device)
        yield self.inner, rows.through(lambda x: as_array(_tensor(x, root) @ root))


class Whitened(InMetric):
    """A top-k SAE with tied weights, for faint features that are independent of the rest.

        root = (the rows' covariance / its mean eigenvalue + 0.01 · I)^-½

    So every direction counts alike. `train` sets that, gives every whitened row the same length,
    and takes the first half of the epochs at ten times the learning rate.
    """

    def __init__(self, n_inputs: int, settings: Settings, seed: int = 0) -> None:
        super().__init__(SAE(n_inputs, replace(settings, tied=True), seed), np.eye(n_inputs))

    @classmethod
    def load(cls, path: str | Path, design: Any = None) -> Self:
        return _storage.read_sae(cls, path).eval()

    def whiten(self, x: np.ndarray) -> None:
        """Set the root from the rows of `x`. The first training calls it."""
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x, rowvar=False)))
        scales = np.sqrt(variances.clip(0) / (variances.mean() or 1) + 0.01)
        self.root.copy_(torch.from_numpy(axes / scales @ axes.T))
        self.inverse.copy_(torch.from_numpy(axes * scales @ axes.T))

    def _stages(self, rows: Rows) -> Iterator[tuple[SAE | ResidualPair, Rows]]:
        some = rows.values[:: 1 + len(rows) // _N_WHITENING]
        if not self.inner.b_dec.any():
            self.whiten(some)
        root, mean = as_array(self.root), some.mean(axis=0, dtype=float)
        length = np.median(np.linalg.norm((sample_of(some) - mean) @ root, axis=1))

        def evened(x: np.ndarray) -> np.ndarray:
            white = (x - mean).astype(root.dtype) @ root
            lengths = np.linalg.norm(white, axis=1, keepdims=True).clip(NORM_FLOOR)
            return white * (length / lengths) + mean @ root

        n_epochs = max(1, self.settings.n_samples // len(rows))
        for epochs, pace in [(n_epochs - n_epochs // 2, 10), (n_epochs // 2, 1)][:n_epochs]:
            rate = pace * self.settings.learning_rate
            self.inner.settings = replace(
                self.settings, n_samples=epochs * len(rows), learning_rate=rate
            )
            yield self.inner, rows.through(evened)
        self.inner.settings = self.settings


_DESIGNS: dict[str, Any] = {
    kind.__name__: kind for kind in (BatchTopK, JumpReLU, Matryoshka, ResidualPair, InMetric)
}


def load_any(path: str | Path) -> Any:
    """A file that the `save` of any of the library's classes wrote."""
    designs = _DESIGNS | {"Whitened": Whitened}
    return designs.get(_storage.read_file(path)[0]["class"], SAE).load(path)


def _tensor(x: Any, like: Tensor) -> Tensor:
    return x if isinstance(x, Tensor) else torch.tensor(np.ascontiguousarray(x)).to(like)
