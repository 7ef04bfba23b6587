"""What every task is: three splits of inputs, each with a label for each feature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from seesae.checks import check_count

T = TypeVar("T")


@dataclass(frozen=True)
class Split:
    x: Tensor
    """The inputs: (examples, ...)."""
    labels: dict[str, Tensor]
    """Each feature's class (examples,), in the order of the network's outputs."""
    parts: dict[str, Tensor] = field(default_factory=dict)
    """Other properties of the input (examples,), which can be probed but are not trained."""
    weights: Tensor | None = None
    """How often training draws each example, against the others (examples,). None is evenly."""

    def __getitem__(self, name: str) -> Tensor:
        return (self.labels | self.parts)[name]

    def subset(self, rows: Any) -> Self:
        """Just these examples, given as row numbers or as a mask."""
        rows = torch.as_tensor(rows)
        if rows.ndim != 1 or rows.numel() == 0 or len(self.x[rows]) == 0:
            raise ValueError("a subset needs a list of one or more rows")
        labels = {name: values[rows] for name, values in self.labels.items()}
        parts = {name: values[rows] for name, values in self.parts.items()}
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, x=self.x[rows], labels=labels, parts=parts, weights=weights)

    def weighted(self, weights: Any) -> Self:
        """The same examples, which training draws in proportion to `weights`, with replacement."""
        weights = torch.as_tensor(weights, dtype=torch.float64)
        if weights.shape != (len(self.x),):
            raise ValueError(f"{len(self.x)} examples need as many weights, not {weights.shape}")
        if not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError("weights must be finite and not negative, and not all zero")
        return replace(self, weights=weights)


@dataclass(frozen=True)
class Task:
    train: Split
    fit: Split
    """Fits the probes, and decides when training stops."""
    test: Split
    """Scores the network and the probes."""

    @property
    def features(self) -> list[str]:
        return list(self.train.labels)


def draw_task(
    draw: Callable[[int, Generator], Split], seed: int, n_train: int, n_test: int
) -> Task:
    """Three independent calls of `draw(n, rng)`. The fit and test splits have `n_test` rows."""
    check_count("n_train", n_train, most=100_000_000)
    check_count("n_test", n_test, most=100_000_000)
    rngs = np.random.default_rng([seed, 4]).spawn(3)
    return Task(*map(draw, (n_train, n_test, n_test), rngs))


def rotated(items: Mapping[str, T], turns: int) -> dict[str, T]:
    """The same items, starting `turns` places along. Over seeds, each takes every position."""
    names = list(items)
    start = turns % len(names)
    return {name: items[name] for name in names[start:] + names[:start]}
