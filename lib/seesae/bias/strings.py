"""The transformer's task: each feature is a property of its own stretch of a string."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.random import Generator

from seesae.bias.task import Split, Task, draw_task, rotated
from seesae.support.checks import check_count

ALPHABET = "ABCD"
START = 2  # the decoder's first token; 0 and 1 are "no" and "yes"

# From the labels (n,) to letters that give them, as numbers: (n, length).
StringFeature = Callable[[np.ndarray, Generator], np.ndarray]


def word(length: int, near: bool = False) -> StringFeature:
    """Present where the letters spell one fixed word, ABCDAB..., and absent for any others.

    With `near`, those others are wrong in just one letter, so the whole word must be read.
    """
    check_count("length", length)
    target = np.arange(length) % len(ALPHABET)

    def draw(labels: np.ndarray, rng: Generator) -> np.ndarray:
        if near:
            wrong = np.eye(length, dtype=int)[rng.integers(0, length, len(labels))]
            return (target + wrong * _offsets(labels, 1, rng)) % len(ALPHABET)
        return (target + _offsets(labels, length, rng)) % len(ALPHABET)

    return draw


def repeat(length: int = 1) -> StringFeature:
    """Present where `length` random letters are followed by the same ones.

    No single letter says anything about the label, so the network must compare two of them.
    """
    check_count("length", length)

    def draw(labels: np.ndarray, rng: Generator) -> np.ndarray:
        first = rng.integers(0, len(ALPHABET), (len(labels), length))
        return np.hstack([first, (first + _offsets(labels, length, rng)) % len(ALPHABET)])

    return draw


def string_task(
    features: Mapping[str, StringFeature],
    seed: int,
    n_noise: int = 4,
    n_train: int = 8192,
    n_test: int = 1024,
) -> Task:
    """Balanced, independent features. Their input and output positions rotate with the seed.

    A row of `x` is the string, then what the decoder reads: START and every answer but the last.
    The features are independent, so an earlier answer gives away nothing about a later one.
    """

    def draw(n: int, rng: Generator) -> Split:
        labels = {name: rng.integers(0, 2, n) for name in features}
        letters = {name: feature(labels[name], rng) for name, feature in features.items()}
        noise = rng.integers(0, len(ALPHABET), (n, n_noise))
        # The two rotations differ, so that where a feature is read is apart from where it is told.
        string = [*rotated(letters, -(seed // len(features)) - seed).values(), noise]
        labels = rotated(labels, seed)
        x = np.column_stack([*string, np.full(n, START), *list(labels.values())[:-1]])
        return Split(torch.from_numpy(x), {k: torch.from_numpy(v) for k, v in labels.items()})

    return draw_task(draw, seed, n_train, n_test)


def _offsets(labels: np.ndarray, length: int, rng: Generator) -> np.ndarray:
    """All zeros where the label is 1, and any other sequence where it is 0: (n, length)."""
    number = rng.integers(1, len(ALPHABET) ** length, len(labels)) * (1 - labels)
    return number[:, None] // len(ALPHABET) ** np.arange(length) % len(ALPHABET)
