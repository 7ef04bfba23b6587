"""Fitting a tied top-1 SAE without biases, by alternation in place of gradient descent.

With unit rows in `W`, the feature that fires on `x` is argmax(W x), and the squared error is
|x|² - max(W x)². Each round assigns the inputs to features, then moves each feature one step of
power iteration toward the direction that best reconstructs its inputs. Neither raises the loss.
This is k-means with lines through the origin in place of centres.
"""

import numpy as np
from sklearn.cluster import kmeans_plusplus

N_STARTS = 8
MAX_ROUNDS = 50


def unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.maximum(lengths, 1e-300)[:, None]


def alternate(x: np.ndarray, weights: np.ndarray, W: np.ndarray) -> np.ndarray:
    """From the start `W` (features, inputs) to a local minimum on `x` (rows, inputs)."""
    previous = np.full(len(x), -1)
    for _ in range(MAX_ROUNDS):
        scores = x @ W.T
        winners = scores.argmax(axis=1)
        if (winners == previous).all():
            break
        won = winners[:, None] == np.arange(len(W))
        f = np.where(won, np.maximum(scores, 0), 0)
        W = np.where(np.reshape(f.any(axis=0), (-1, 1)), unit((f.T * weights) @ x), W)
        previous = winners
    return W


def fit_features(x: np.ndarray, weights: np.ndarray, n_features: int, seed: int) -> np.ndarray:
    """The features with the least weighted loss, among several k-means++ starts."""
    state = np.random.RandomState(seed)
    starts = (
        kmeans_plusplus(x, n_features, sample_weight=weights, random_state=state)[0]
        for _ in range(N_STARTS)
    )
    fits = [alternate(x, weights, unit(start)) for start in starts]
    return max(fits, key=lambda W: weights @ (x @ W.T).max(axis=1) ** 2)
