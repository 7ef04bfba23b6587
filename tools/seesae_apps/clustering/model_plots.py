"""Pictures of a fitted `SAEClustering`, in any number of dimensions."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA

from seesae.checks import as_matrix
from seesae_apps.clustering._valleys import DEEP, SCALES
from seesae_apps.clustering.count import LONE_JUMP, PROMINENCE, Evidence
from seesae_apps.clustering.estimator import SAEClustering
from seesae_apps.legible import legible
from seesae_plots import style
from seesae_plots.points import plot_feature
from seesae_plots.style import log_axis, panels, reference_line, shared_legend


def to_plane(model: SAEClustering, X: Any) -> pd.DataFrame:
    """Rows as two named coordinates: their own, or else the anchors' principal components."""
    rows, anchors = as_matrix("X", X), model.anchors_
    names = list(getattr(model, "feature_names_in_", model._other_columns or ["x", "y"]))
    if rows.shape[1] == 1:
        return pd.DataFrame(np.c_[rows, np.zeros(len(rows))], columns=[names[0], " "])
    if rows.shape[1] == 2:
        return pd.DataFrame(rows, columns=names)
    rows, anchors = rows / model.scale_, anchors / model.scale_
    pca = PCA(2, random_state=0).fit(anchors if len(anchors) > 1 else np.eye(rows.shape[1]))
    return pd.DataFrame(pca.transform(rows), columns=[f"principal component {i}" for i in (1, 2)])


def plot_features(model: SAEClustering, X: Any, most: int = 20) -> tuple[Figure, pd.DataFrame]:
    """The post's picture of each of the first `most` features, and the weights that it shows."""
    f = np.asarray(model.transform(X))  # a DataFrame, after `set_output`
    points, anchors = to_plane(model, X), to_plane(model, model.anchors_)
    weights = model.components_[:most]
    n_rows = math.ceil(len(weights) / 5)
    n_columns = math.ceil(len(weights) / n_rows)
    size = style.page_size(min(style.PAGE_WIDTH / n_columns, 3) * n_rows + 0.9)
    figure, axes = plt.subplots(n_rows, n_columns, figsize=size, squeeze=False)
    room = np.clip(len(points) // 8, 5 * len(weights), 150)  # more anchors would hide the points
    shown = slice(None, None, math.ceil(len(anchors) / room))
    for i, ax in enumerate(axes.flat[: len(weights)]):
        plot_feature(points, f[:, i], anchors[shown], weights[i, shown], ax=ax)
        ax.set(title=f"cluster {i}", aspect="auto")
    for ax in axes.flat[len(weights) :]:
        ax.remove()
    across, up = map(legible(list(points)).get, points)
    figure.supxlabel(across or "", fontsize="medium", parse_math=False)
    figure.supylabel(up or "", fontsize="medium", parse_math=False)
    figure.suptitle("Where each feature fires, and its weights on the anchors")
    return figure, pd.concat([anchors, pd.DataFrame(weights.T).add_prefix("weight_")], axis=1)


def plot_evidence(model: SAEClustering) -> tuple[Figure, pd.DataFrame]:
    """Why `n_clusters="auto"` chose its count, and the numbers that the figure shows."""
    evidence = model.evidence_
    if evidence is None:
        raise ValueError("the count was given: fit with n_clusters='auto' to get evidence")
    table, votes = _evidence_table(evidence), evidence.votes
    drawn = table.loc[: max(2 * evidence.count, evidence.by_peaks, 10)]
    titles = {
        "valleys": "Valleys of low density",
        "peaks": "Peaks in a mixture of blobs",
        "graph": "Jumps in the neighbour graph's rates of mixing",
    }
    if evidence.depths is None:
        del titles["valleys"]
    said = [f"{title}: {votes[w]}" if w in votes else title for w, title in titles.items()]
    figure, axes = panels(said, 1.7, columns=1, sharex=True)
    *valleys, peaks, jumps = axes
    for ax in valleys:
        for k, colour in zip(SCALES, (style.SKY, style.BLUE, style.GREEN, style.PINK), strict=True):
            if f"depth_{k}" in drawn:
                ax.plot(drawn[f"depth_{k}"], ".-", color=colour, label=f"{k} neighbours")
        reference_line(ax, "threshold", y=DEEP)
        ax.set(ylabel="depth\n(standard errors)")
    heights = drawn.prominences.clip(0.1, 1e4)
    peaks.plot(heights, "o", color=style.GREY, label="a peak")
    if evidence.counted is not None:
        peaks.plot(heights[drawn.counted == 1], "o", color=style.BLACK, label="a peak that counts")
    reference_line(peaks, "threshold", y=PROMINENCE)
    log_axis(peaks, "y")
    peaks.set(ylabel="prominence")
    jumps.plot(drawn.jumps, "o-", color=style.BLACK)
    reference_line(jumps, "threshold", y=LONE_JUMP)
    jumps.set(xlabel="number of clusters", ylabel="ratio to the\nrate before")
    for ax in axes:
        ax.axvline(evidence.count, color=style.ORANGE, label="the chosen count", zorder=0)
        ax.set(xlim=(0.5, drawn.index.to_numpy().max(initial=2) + 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    shared_legend(figure, 4)
    judges = " and the ".join(witness for witness in votes if votes[witness] == evidence.count)
    figure.suptitle(f"The count of clusters is {evidence.count}, going by the {judges}")
    return figure, table


def _evidence_table(evidence: Evidence) -> pd.DataFrame:
    columns = {name: getattr(evidence, name) for name in ("prominences", "dips", "jumps")}
    if evidence.depths is not None:
        columns["counted"] = evidence.counted
        columns |= {f"depth_{k}": row for k, row in zip(SCALES, evidence.depths, strict=False)}
    table = pd.DataFrame({name: pd.Series(row, dtype=float) for name, row in columns.items()})
    return table.set_axis(table.index + 2).rename_axis("clusters")
