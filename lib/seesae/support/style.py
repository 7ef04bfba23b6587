"""One look for every figure."""

from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes

# Okabe and Ito's palette, which is safe for the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PINK, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#8C8C8C", "#222222"
PALETTE = [BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY, BLACK]


def use_style() -> None:
    """Start from matplotlib's defaults, so that a user's own settings cannot change a figure."""
    mpl.rcdefaults()
    sns.set_theme("paper", "ticks", PALETTE, font="DejaVu Sans", font_scale=1.1)
    mpl.rcParams.update(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "figure.constrained_layout.use": True,
            "figure.titlesize": 12,
            "figure.titleweight": "bold",
            "legend.frameon": False,
            "lines.linewidth": 1.6,
            "pdf.fonttype": 42,
            "savefig.dpi": 130,
            "text.parse_math": False,  # a column named "cost $ a_b $" is drawn as typed
        }
    )


def reference_line(ax: Axes, label: str, *, x: float | None = None, y: float = 0) -> None:
    """A source's value, as a dashed line that the legend names."""
    look: dict[str, Any] = {"color": BLACK, "ls": "--", "lw": 0.9, "label": label, "zorder": 1}
    if x is None:
        ax.axhline(y, **look)
    else:
        ax.axvline(x, **look)


def log_axis(ax: Axes, which: str, ticks: Any = None) -> None:
    """A logarithmic "x" or "y" axis, labelled with plain numbers."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    if ticks is not None:
        axis.set_ticks(list(ticks))
        axis.set_minor_locator(mpl.ticker.NullLocator())
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(mpl.ticker.NullFormatter())


def shared_legend(figure: Any, ncols: int = 6) -> None:
    """Replace the panels' legends with one under the figure."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if ax.get_legend():
            ax.get_legend().remove()
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=ncols)


def plot_seeds(
    data: Any,
    x: str,
    y: str,
    *,
    ax: Axes,
    hue: str | None = None,
    estimator: str = "mean",
    **options: Any,
) -> Axes:
    """A dot for each seed in each category of `x`, and a bar at their mean or median."""
    shared = {"x": x, "y": y, "hue": hue, "ax": ax} | options
    if data.empty:
        return ax
    if hue is None:
        shared.setdefault("color", BLUE)
    # seaborn's jitter draws from NumPy's global generator, which would change every file.
    sns.stripplot(data, jitter=False, dodge=hue not in (None, x), size=4, alpha=0.55, **shared)
    sns.barplot(data, estimator=estimator, errorbar=None, alpha=0.25, **shared | {"legend": False})
    return ax


def plot_curve(
    data: Any, x: str, y: str, *, ax: Axes, estimator: str = "median", **options: Any
) -> Axes:
    """The median (or mean) over seeds as a line, in a band that holds the middle 80% of them."""
    if data.empty:  # say, no network learned; the figure's title tells
        return ax
    band = {"alpha": 0.18, "linewidth": 0}
    return sns.lineplot(
        data, x=x, y=y, estimator=estimator, errorbar=("pi", 80), err_kws=band, ax=ax, **options
    )
