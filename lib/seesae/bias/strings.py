"""The transformer's task: each feature is a property of its own stretch of a string."""

from collections.abc import Callable, Mapping
from zlib import crc32

import numpy as np
import torch
from numpy.random import Generator

from seesae.bias.task import Split, Task, draw_task, rotated
from seesae.checks import check_count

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
    reverse: bool = False,
) -> Task:
    """Balanced, independent features. Their input and output positions rotate with the seed.

    A row of `x` is the string, then what the decoder reads: START and every answer but the last.
    The features are independent, so an earlier answer gives away nothing about a later one.
    `reverse` keeps the strings, and asks for the answers in the opposite order.

    No string is in two splits. The noise letters see to that, so there is always at least one.
    A feature's own few letters do recur, since it has too few patterns to share out. And a frequent
    string keeps its endings apart, so an ending that hints at a label in training misleads in test.
    """
    check_count("n_noise", n_noise, least=0)
    endings = _Endings(max(n_noise, 1), seed)
    splits = iter(range(3))

    def draw(n: int, rng: Generator) -> Split:
        labels = {name: rng.integers(0, 2, n) for name in features}
        letters = {name: feature(labels[name], rng) for name, feature in features.items()}
        # The two rotations differ, so that where a feature is read is apart from where it is told.
        string = np.hstack(list(rotated(letters, -(seed // len(features)) - seed).values()))
        noise = endings.draw(string, next(splits), rng)
        labels = rotated(labels, seed)
        if reverse:
            labels = dict(reversed(labels.items()))
        x = np.column_stack([string, noise, np.full(n, START), *list(labels.values())[:-1]])
        return Split(torch.from_numpy(x), {k: torch.from_numpy(v) for k, v in labels.items()})

    return draw_task(draw, seed, n_train, n_test)


class _Endings:
    """Noise letters that keep the splits apart.

    The endings that may follow a string are dealt out: half to training, and a quarter to each
    other split. The deal shifts with the string, so that every split sees every ending.
    """

    def __init__(self, length: int, seed: int) -> None:
        self.length, self.n_dealt = length, min(length, 6)
        count = len(ALPHABET) ** self.n_dealt
        deck = np.random.default_rng([seed, 5]).permutation(count)
        self.hands, self.count = np.split(deck, [count // 2, 3 * count // 4]), count

    def draw(self, strings: np.ndarray, split: int, rng: Generator) -> np.ndarray:
        shifts = [crc32(row.tobytes()) >> 8 for row in strings.astype(np.uint8)]
        numbers = (rng.choice(self.hands[split], len(strings)) + shifts) % self.count
        free = rng.integers(0, len(ALPHABET), (len(strings), self.length - self.n_dealt))
        return np.hstack([free, _letters(numbers, self.n_dealt)])


def _offsets(labels: np.ndarray, length: int, rng: Generator) -> np.ndarray:
    """All zeros where the label is 1, and any other sequence where it is 0: (n, length)."""
    number = rng.integers(1, len(ALPHABET) ** length, len(labels)) * (1 - labels)
    return _letters(number, length)


def _letters(numbers: np.ndarray, length: int) -> np.ndarray:
    return numbers[:, None] // len(ALPHABET) ** np.arange(length) % len(ALPHABET)
