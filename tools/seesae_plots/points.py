"""Drawing clusters and features in the plane. Each function takes and returns matplotlib axes."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from seesae.checks import as_array, as_matrix, check_choice
from seesae.points.datasets import CUT_OFF
from seesae_plots.style import BLACK, BLUE, GREEN, ORANGE, PINK, RED, SKY, panels, reference_line

TITLES = {
    "basic_blobs": "Basic Blobs",
    "blob_grid": "Blob Grid",
    "random_blobs": "Random Blobs",
    "lollipops": "Lollipops",
    "moons": "Moons",
    "rings": "Rings",
}
# The first seven colours are safe for colour blindness. No palette of 19 is, so the marker changes
# as well. Both cycle at once, and their counts share no factor: 95 clusters in a row all differ.
COLOURS = (
    *(BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK, "#A6C221", "#882255", "#9B4DEB"),
    *("#35DCC8", "#8C510A", "#332288", "#FFA8A0", "#777777", "#EE1199", "#EDD500", "#1B5E20"),
    "#B3B3FF",
)
MARKERS = ("o", "s", "^", "D", "v")
FAINT = "#D0D0D0"


def dataset_panels(
    datasets: Sequence[str], height: float = 2.2, **options: Any
) -> tuple[Figure, dict[str, Axes]]:
    """`style.panels`, with a panel for each dataset, by name."""
    for dataset in datasets:
        check_choice("dataset", dataset, TITLES)
    figure, axes = panels([TITLES[dataset] for dataset in datasets], height, **options)
    return figure, dict(zip(datasets, axes, strict=True))


def entropy_axis(ax: Axes, wide: bool = False) -> Axes:
    """Label y as cluster entropy, and mark the post's cut-off. `wide` is a log scale above it."""
    reference_line(ax, "the post's cut-off", y=CUT_OFF)
    if wide:
        ax.set_yscale("symlog", linthresh=CUT_OFF, linscale=0.6)
        ticks = [0, 0.05, 0.1, 0.2, 0.5, 1, 2]
        ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.set_ylim(0, 3)
    ax.set_ylabel("cluster entropy (nats)")
    return ax


def match_clusters(classes: Any, labels: Any) -> np.ndarray:
    """Renumber clusters by the class that each overlaps most, one to one: (points,).

    Classes count from 0 in sorted order, and spare clusters take the numbers after the last.
    """
    classes, labels = _codes(classes), _codes(labels)
    overlap = contingency_matrix(classes, labels)
    matched, clusters = linear_sum_assignment(overlap, maximize=True)
    number = np.full(overlap.shape[1], -1)
    number[clusters] = matched
    number[number < 0] = len(overlap) + np.arange((number < 0).sum())
    return number[labels]


def plot_clusters(
    points: Any, labels: Any, classes: Any = None, *, ax: Axes | None = None, size: float = 7
) -> Axes:
    """Points (n, 2) with a colour and marker for each cluster, labelled for `ax.legend()`.

    Given the true `classes`, a cluster takes the look of the class that it matches. The label -1,
    which some clusterers give to noise, is drawn in grey.
    """
    ax, points = _plane(ax, points, labels)
    labels = as_array(labels)
    noise = labels.astype(object) == -1
    ax.scatter(*_xy(points[noise]), s=size, color=FAINT, linewidths=0)
    if noise.all():
        return ax
    points, labels = points[~noise], labels[~noise]
    looks = _codes(labels) if classes is None else match_clusters(as_array(classes)[~noise], labels)
    for look in np.unique(looks):
        members = looks == look
        ax.scatter(
            *_xy(points[members]),
            s=size,
            color=COLOURS[look % len(COLOURS)],
            marker=MARKERS[look % len(MARKERS)],
            linewidths=0,
            label=str(labels[members][0]),
        )
    return ax


def plot_activation(
    points: Any,
    activation: Any,
    *,
    ax: Axes | None = None,
    size: float = 7,
    vmax: float | None = None,
) -> Axes:
    """Points coloured by one feature's activation, and grey where it is 0.

    For a colour bar, the coloured points are `ax.collections[-1]` on return.
    """
    ax, points = _plane(ax, points, activation)
    values = as_array(activation)
    on, norm = values > 0, Normalize(0, vmax or values.max() or 1)
    ax.scatter(*_xy(points[~on]), s=size, color=FAINT, linewidths=0)
    ax.scatter(*_xy(points[on]), s=size, c=values[on], cmap="viridis_r", norm=norm, linewidths=0)
    return ax


def plot_feature(
    points: Any, activation: Any, anchors: Any, weights: Any, *, ax: Axes | None = None
) -> Axes:
    """The post's picture of a feature: its activation on the points, and its weights on anchors.

    Each anchor is a triangle, red for a positive weight and blue for a negative one, with an area
    in proportion to the weight's size. Both scales end at this feature's largest value.
    """
    ax, anchors = _plane(plot_activation(points, activation, ax=ax, size=4), anchors, weights)
    weights = as_array(weights)
    relative = weights / (np.abs(weights).max() or 1)
    ax.scatter(
        *_xy(anchors),
        s=42 * np.abs(relative),
        c=relative,
        cmap="RdBu_r",
        norm=Normalize(-1, 1),
        marker="^",
        edgecolors=BLACK,
        linewidths=0.25,
    )
    return ax


def _plane(ax: Axes | None, points: Any, values: Any) -> tuple[Axes, np.ndarray]:
    points = as_matrix("points", points)
    if points.shape[1] != 2:
        raise ValueError(f"can draw 2 coordinates, not {points.shape[1]}: project the points first")
    if len(values) != len(points):
        raise ValueError(f"there are {len(points)} points but {len(values)} values to draw")
    ax = ax or plt.gca()
    ax.set_aspect("equal", adjustable="datalim")
    return ax, points


def _xy(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return points[:, 0], points[:, 1]


def _codes(labels: Any) -> np.ndarray:
    return pd.factorize(as_array(labels), sort=True)[0]
