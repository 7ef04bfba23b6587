"""What the figures of the bias paper share: colours, words, and the count of learned networks."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.transforms import offset_copy

from seesae_plots.style import BLUE, GREY, ORANGE, finish, plot_seeds

# The simpler feature of a task is always blue, and the harder one orange.
COLOURS = {"easy": BLUE, "hard": ORANGE, "colour": BLUE, "shape": ORANGE, "random": GREY}
VARIANCE = "variance explained (pooled R²)"


def learned_note(runs: pd.DataFrame, by: str | Sequence[str] = (), unit: str = "networks") -> str:
    """How many networks failed to learn, in a table with `seed`, `learned` and the columns `by`."""
    by = [by] if isinstance(by, str) else list(by)
    networks = runs.groupby([*by, "seed"], sort=False).learned.all()
    failed = networks[~networks].reset_index()
    if failed.empty:
        return f"{len(networks)} of {len(networks)} {unit} learned every feature."
    counts = failed[by].astype(str).agg(" ".join, axis=1).value_counts(sort=False) if by else {}
    where = "; ".join(f"{name}: {count}" for name, count in counts.items())
    ending = f" ({where})." if 0 < len(where) < 70 else "."
    return f"{len(failed)} of {len(networks)} {unit} did not learn, and are left out{ending}"


def title(figure: Figure, text: str, runs: pd.DataFrame, **counting: Any) -> Figure:
    """The figure's title, over its `learned_note`, and one legend if it has none yet."""
    finish(figure, f"{text}\n")
    scale = FontProperties(size=rcParams["figure.titlesize"]).get_size_in_points() / 12
    below = offset_copy(figure.transFigure, figure, y=-21 * scale, units="points")
    look: dict[str, Any] = {"ha": "center", "va": "top", "in_layout": False}
    look["fontsize"] = 8.5 * scale
    figure.text(0.5, 1, learned_note(runs, **counting), transform=below, **look)
    return figure


def plot_variance(
    runs: pd.DataFrame, x: str, *, ax: Axes, y: str = "pooled", **options: Any
) -> Axes:
    """Each feature's variance explained in each condition `x`, over the networks that learned.

    A column `untrained`, such as `Run.compare` gives, is drawn as a grey mark on each bar.
    """
    options.setdefault("order", list(runs[x].unique()))
    options.setdefault("hue_order", sorted(runs.feature.unique()))
    if set(runs.feature) <= set(COLOURS):
        options.setdefault("palette", COLOURS)
    plot_seeds(runs[runs.learned], x, y, hue="feature", ax=ax, **options)
    if y == "pooled" and "untrained" in runs:
        _mark_untrained(runs[runs.learned], x, options["order"], options["hue_order"], ax)
    ax.set(ylabel=VARIANCE if y == "pooled" else y)
    return ax


def _mark_untrained(runs: pd.DataFrame, x: str, order: Any, features: Any, ax: Axes) -> None:
    places, heights = [], []
    for (condition, feature), group in runs.groupby([x, "feature"] if x != "feature" else [x, x]):
        if condition in order:
            offset = 0.8 * ((features.index(feature) + 0.5) / len(features) - 0.5)
            places.append(list(order).index(condition) + (0 if x == "feature" else offset))
            heights.append(group.untrained.mean())
    ax.plot(places, heights, "_", color="#555555", ms=15, mew=2.2, zorder=5, label="untrained")
