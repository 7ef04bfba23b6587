"""A number for how well a feature's weights gather on its own cluster."""

import numpy as np

LEAST_POINTS = 3  # a feature that fires on fewer has no class to speak of


def main_classes(activations: np.ndarray, classes: np.ndarray) -> dict[int, int]:
    """For each feature in use, the most common class among the points on which it fires."""
    return {
        j: int(np.bincount(classes[fires]).argmax())
        for j, fires in enumerate(activations.T > 0)
        if fires.sum() >= LEAST_POINTS
    }


def locality(
    weights: np.ndarray, anchor_classes: np.ndarray, activations: np.ndarray, classes: np.ndarray
) -> float:
    """The share of a feature's squared weights on anchors of its main class, mean over features.

    `weights` is (features, anchors), and `activations` (points, features).
    """
    power = np.square(weights, dtype=np.float64)
    shares = [
        power[j, anchor_classes == main].sum() / (power[j].sum() or 1)
        for j, main in main_classes(activations, classes).items()
    ]
    return float(np.mean(shares))
