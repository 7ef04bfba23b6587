"""What every task is: three splits of inputs, each with a label for each feature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from torch import Tensor

from seesae.support.checks import check_count

T = TypeVar("T")


@dataclass(frozen=True)
class Split:
    x: Tensor
    """The inputs: (examples, ...)."""
    labels: dict[str, Tensor]
    """Each feature's class (examples,), in the order of the network's outputs."""
    parts: dict[str, Tensor] = field(default_factory=dict)
    """Other properties of the input (examples,), which can be probed but are not trained."""

    def __getitem__(self, name: str) -> Tensor:
        return (self.labels | self.parts)[name]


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
