"""The post's four datasets: mixtures of classes in the plane."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import pdist

from seesae.checks import check_choice, check_count

DATASETS = ("basic_blobs", "blob_grid", "random_blobs", "lollipops")
CUT_OFF = 0.1  # the entropy under which the post calls a clustering of them correct

Shape = Callable[[Generator, int], np.ndarray]  # draws n points of one class: (n, 2)


@dataclass(frozen=True)
class Mixture:
    """The classes of one dataset, and how frequent each is."""

    shapes: tuple[Shape, ...]
    weights: np.ndarray

    @property
    def n_classes(self) -> int:
        return len(self.shapes)

    def sample(self, n: int, rng: Generator, fair: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`n` points (n, 2) and their classes (n,), in order of class.

        As in the post's code, each class gets its share rounded down, and class 0 the remainder,
        which for a small `n` is most of the points. With `fair`, each point draws its own class.
        """
        check_count("the number of points", n)
        if fair:
            counts = rng.multinomial(n, self.weights / self.weights.sum())
        else:
            counts = n * self.weights // self.weights.sum()
            counts[0] += n - counts.sum()
        points = [shape(rng, count) for shape, count in zip(self.shapes, counts, strict=True)]
        return np.concatenate(points), np.repeat(np.arange(self.n_classes), counts)


@dataclass(frozen=True)
class Sample:
    points: np.ndarray
    """(n, 2)"""
    classes: np.ndarray
    """(n,)"""
    n_classes: int
    """Of the dataset. A small sample may lack some."""


def draw(
    dataset: str,
    seed: int,
    n_anchors: int = 100,
    n_train: int = 1000,
    n_test: int = 1000,
    fair: bool = False,
) -> tuple[Sample, Sample, Sample]:
    """The anchors, the training points and the test points, at the post's sizes.

    Each has its own random stream, so changing the size of one leaves the others as they were.
    `fair` draws the training points' classes at random.
    """
    for name, count in {"n_anchors": n_anchors, "n_train": n_train, "n_test": n_test}.items():
        check_count(name, count, most=100_000_000)
    mixture = make_mixture(dataset, seed)
    anchor_rng, train_rng, test_rng = np.random.default_rng([seed, 3]).spawn(3)
    return (
        Sample(*mixture.sample(n_anchors, anchor_rng), mixture.n_classes),
        Sample(*mixture.sample(n_train, train_rng, fair), mixture.n_classes),
        Sample(*mixture.sample(n_test, test_rng), mixture.n_classes),
    )


def make_mixture(dataset: str, seed: int) -> Mixture:
    """One of `DATASETS`. The seed draws the class weights, and the shapes of Random Blobs."""
    check_choice("dataset", dataset, DATASETS)
    rng = np.random.default_rng([seed, 2])
    if dataset == "basic_blobs":
        shapes = _round_blobs([(0, 0), (10, 0), (0, 10), (10, 10), (5, 7)])
    elif dataset == "blob_grid":
        shapes = _round_blobs([(5 * (i % 5), 5 * (i // 5)) for i in range(18)])
    elif dataset == "random_blobs":
        shapes = _random_blobs(rng)
    else:
        stems = [partial(_box, (-0.2, -10), (0.2, -2)), partial(_box, (7, -0.2), (15, 0.2))]
        shapes = [*_round_blobs([(0, 0), (5, 0), (0, 10)]), *stems]
    return Mixture(tuple(shapes), weights=rng.integers(1, 5, len(shapes)))


def _round_blobs(centres: list[tuple[int, int]]) -> list[Shape]:
    return [partial(_gaussian, np.array(centre), np.eye(2)) for centre in centres]


def _random_blobs(rng: Generator, n_blobs: int = 10) -> list[Shape]:
    centres = np.empty((0, 2))
    while len(centres) < n_blobs:
        proposal = np.vstack([centres, rng.normal(0, 3 * np.sqrt(n_blobs), 2)])
        if (pdist(proposal) > 8).all():
            centres = proposal
    return [
        partial(_gaussian, centre, M.T @ M + 0.5 * np.eye(2))
        for centre, M in zip(centres, rng.uniform(-2, 2, (n_blobs, 2, 2)), strict=True)
    ]


def _gaussian(centre: np.ndarray, covariance: np.ndarray, rng: Generator, n: int) -> np.ndarray:
    return centre + rng.standard_normal((n, 2)) @ np.linalg.cholesky(covariance).T


def _box(low: tuple[float, float], high: tuple[float, float], rng: Generator, n: int) -> np.ndarray:
    return rng.uniform(low, high, (n, 2))
