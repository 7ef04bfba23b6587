"""Pictures of a fitted `SAEClustering`, in any number of dimensions."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from seesae.clustering.count import DIP, PROMINENCE
from seesae.clustering.estimator import SAEClustering
from seesae.points.plots import plot_feature
from seesae.support.checks import as_matrix
from seesae.support.style import BLUE, ORANGE, log_axis, panels, reference_line, shared_legend


def to_plane(model: SAEClustering, X: Any) -> pd.DataFrame:
    """Rows as two named coordinates: their own, or else the anchors' principal components."""
    rows, anchors = as_matrix("X", X), model.anchors_
    names = list(getattr(model, "feature_names_in_", ["x", "y"]))
    if rows.shape[1] == 1:
        return pd.DataFrame(np.c_[rows, np.zeros(len(rows))], columns=[names[0], " "])
    if rows.shape[1] == 2:
        return pd.DataFrame(rows, columns=names)
    rows, anchors = rows / model.scale_, anchors / model.scale_
    pca = PCA(2, random_state=0).fit(anchors if len(anchors) > 1 else np.eye(rows.shape[1]))
    return pd.DataFrame(pca.transform(rows), columns=[f"principal component {i}" for i in (1, 2)])


def plot_features(model: SAEClustering, X: Any, most: int = 20) -> tuple[Figure, pd.DataFrame]:
    """The post's picture of each of the first `most` features, and the weights that it shows."""
    f, points, anchors = model.transform(X), to_plane(model, X), to_plane(model, model.anchors_)
    weights = model.components_[:most]
    n_rows = math.ceil(len(weights) / 5)
    n_columns = math.ceil(len(weights) / n_rows)
    size = (max(2.4 * n_columns, 6.5), 2.3 * n_rows + 0.8)
    figure, axes = plt.subplots(n_rows, n_columns, figsize=size, squeeze=False)
    room = np.clip(len(points) // 8, 5 * len(weights), 150)  # more anchors would hide the points
    shown = slice(None, None, math.ceil(len(anchors) / room))
    for i, ax in enumerate(axes.flat[: len(weights)]):
        plot_feature(points, f[:, i], anchors[shown], weights[i, shown], ax=ax)
        ax.set(title=f"cluster {i}", aspect="auto")
    for ax in axes.flat[len(weights) :]:
        ax.remove()
    figure.supxlabel(points.columns[0], fontsize="medium", parse_math=False)
    figure.supylabel(points.columns[1], fontsize="medium", parse_math=False)
    figure.suptitle("Where each feature fires, and its weights on the anchors")
    return figure, pd.concat([anchors, pd.DataFrame(weights.T).add_prefix("weight_")], axis=1)


def plot_evidence(model: SAEClustering) -> tuple[Figure, pd.DataFrame]:
    """Why `n_clusters="auto"` chose its count, and the numbers that the figure shows."""
    evidence = model.evidence_
    if evidence is None:
        raise ValueError("the count was given: fit with n_clusters='auto' to get evidence")
    table = pd.DataFrame({name: pd.Series(values) for name, values in vars(evidence).items()})
    table = table.set_axis(table.index + 2).rename_axis("clusters")
    drawn = table.loc[: max(2 * evidence.by_peaks, 2 * evidence.by_jump, 10)]
    titles = [
        f"1. A mixture of blobs has {evidence.by_peaks} prominent peaks",
        f"2. The points {'do' if evidence.trusts_peaks else 'do not'} thin out between them",
        f"3. The neighbour graph comes apart most clearly into {evidence.by_jump}",
    ]
    figure, (peaks, dips, jumps) = panels(titles, 1.7, columns=1, sharex=True)
    peaks.plot(drawn.prominences.clip(lower=0.1), "o-", color=BLUE)
    reference_line(peaks, "threshold", y=PROMINENCE)
    log_axis(peaks, "y")
    peaks.set(ylabel="prominence of\nthe last peak")
    dips.plot(drawn.dips, "o", color=BLUE)
    reference_line(dips, "threshold", y=DIP)
    dips.set(ylabel="dip before it\n(standard errors)")
    jumps.plot(drawn.jumps, "o-", color=BLUE)
    jumps.set(xlabel="number of clusters", ylabel="jump in the rate\nof mixing (ratio)")
    for ax in (peaks, dips, jumps):
        ax.axvline(evidence.count, color=ORANGE, label="the chosen count", zorder=0)
        ax.set(xlim=(0.5, drawn.index.to_numpy().max(initial=2) + 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    shared_legend(figure)
    judge = "the peaks" if evidence.trusts_peaks else "the graph"
    figure.suptitle(f"The count of clusters is {evidence.count}, going by {judge}")
    return figure, table
