"""The comparison of recipes, as a table and a figure."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seesae_apps.comparing.recipes import READER, UNTRAINED
from seesae_apps.legible import legible
from seesae_plots import style

_COSTS = {"fvu": "FVU", "l0": "L0", "kl": "KL", "seconds": "seconds"}


def floors_of(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each kind of floor, each run's `recipe` and `percent`, and a `sign` if it is a bound."""
    planted = runs.groupby("frequency", sort=False)
    kinds = {f"planted on {100 * each:g}%": (some, "floor") for each, some in planted}
    kinds = {"own features": (runs.drop_duplicates(["recipe", "seed"]), "own_floor")} | kinds
    tables = {}
    for name, (some, floor) in kinds.items():
        low, high = some[f"{floor}_low"], some[f"{floor}_high"]
        sign = np.select(
            [(low == 0) & (high == np.inf), high == np.inf, low == 0], ["? ", "≥ ", "≤ "], ""
        )
        percent = 100 * np.select([sign == "≥ ", sign == "≤ "], [low, high], some[floor])
        tables[name] = pd.DataFrame({"recipe": some.recipe, "percent": percent, "sign": sign})
    return tables


def summary_of(runs: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds, geometric for the floors, which are bounds if any seed's is."""
    columns = {}
    for name, table in floors_of(runs).items():
        signs = table.groupby("recipe", sort=False).sign.agg(lambda s: "".join(sorted(set(s))))
        means = np.exp(np.log(table.percent).groupby(table.recipe, sort=False).mean())
        is_settled = signs.isin(["", "≥ ", "≤ "])
        cells = signs + means.map("{:.2g}".format)
        columns[f"floor, {name} (%)"] = cells.where(is_settled, "not settled")
    means = runs.groupby("recipe", sort=False).mean(numeric_only=True)
    columns["own features found (%)"] = 100 * means.own_found
    return pd.DataFrame(columns).join(means[list(_COSTS)].rename(columns=_COSTS))


def draw_comparison(runs: pd.DataFrame) -> Figure:
    floors, names = floors_of(runs), list(runs.recipe.unique())
    titles = [*(f"Floor: {name}" for name in floors), "FVU", "KL", "Training"]
    figure, axes = style.panels(titles, 1 + 0.25 * len(names), sharey=True)
    colours = {UNTRAINED: style.GREY, READER: style.BLACK}
    for y, name in enumerate(names):
        look: dict[str, Any] = {"color": colours.get(name, style.BLUE), "ms": 5, "alpha": 0.7}
        for ax, table in zip(axes, floors.values(), strict=False):
            for sign, some in table[table.recipe == name].groupby("sign"):
                marker = {"≥ ": ">", "≤ ": "<", "? ": "x"}.get(sign, "o")
                ax.plot(some.percent, [y] * len(some), marker, **look)
        own = runs[runs.recipe == name].drop_duplicates("seed")
        for ax, cost in zip(axes[-3:], ["fvu", "kl", "seconds"], strict=True):
            ax.plot(own[cost], [y] * len(own), "o", **look)
    for ax in axes[:-3]:
        style.log_axis(ax, "x")
    labels = [*["% of the variance"] * len(floors), "unexplained", "nats a token", "seconds"]
    for ax, label in zip(axes, labels, strict=True):
        ax.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        ax.set_yticks(range(len(names)), legible(names).values())
        ax.grid(axis="y", color="0.92")
    return style.finish(figure, "How faint a feature each recipe finds, and at what cost")
