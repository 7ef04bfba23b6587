"""One claim, plotted against the parameters of a sweep."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seesae_lab.claims import describe_rule
from seesae_lab.commands._grid import as_text, describe
from seesae_plots import style

_COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.RED)
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")  # 42 series in a row all differ
_LOG_SPAN = 30  # the ratio of the largest value to the least, from which the axis is logarithmic
_FONT_SIZE = 10.56  # of our style
_TALLEST = 30  # inches


def plot_claim(rows: pd.DataFrame, points: Sequence[Mapping[str, Any]]) -> Figure:
    """`rows` is indexed by run. The first parameter that varies is the axis, the others series.

    Numbers run from left to right. Other values get a line each, where there is room to read them.
    """
    levels = {
        name: list({as_text(p[name]): p[name] for p in points}.values()) for name in points[0]
    }
    axis, *others = [name for name in levels if len(levels[name]) > 1] or [next(iter(levels))]
    values = levels[axis]
    is_numeric = all(type(value) in (int, float) for value in values)
    series = [describe({name: point[name] for name in others}) for point in points]
    labels = list(dict.fromkeys(series))
    places = _places([point[axis] for point in points], values, is_numeric, series, labels)
    rows = rows.assign(place=places[rows.index])
    runs = pd.DataFrame({"place": places, "series": series}).sort_values("place")
    runs = runs.join(rows[["measured", "low", "high"]])  # a line breaks at a run that failed

    n_columns = int(np.clip(_room(90) // max(26, max(map(len, labels)) + 8), 1, 3))
    legend = [_wrap(label, 80) for label in labels]
    height = 3.3 if is_numeric else 1.4 + len(values) * max(0.5, 0.14 * len(labels))
    height += 0.6 + 0.2 * sum(len(label.splitlines()) for label in legend) / n_columns
    figure = Figure(figsize=style.page_size(min(height, _TALLEST)))
    ax = figure.subplots()
    for i, label in enumerate(labels):
        _draw_series(ax, runs[runs.series == label], i, legend[i], is_numeric)
    if is_numeric:
        _number_axis(ax, values)
        ax.set(xlabel=axis, ylabel=_wrap(_measure(rows), 36))
    else:
        ax.set_yticks(range(len(values)), [_wrap(as_text(value), 32) for value in values])
        ax.set(ylim=(len(values) - 0.5, -0.5), ylabel=axis, xlabel=_wrap(_measure(rows), 60))
    _draw_rule(ax, rows, is_numeric)
    verdicts = ", ".join(f"{n} {v}" for v, n in rows.verdict.value_counts(sort=False).items())
    ax.set_title(_wrap(f"Runs: {verdicts}", 60), fontsize="medium")
    claim = rows.statement.iloc[0] if rows.statement.nunique() == 1 else rows.id.iloc[0]
    return style.finish(figure, _wrap(f"Claim: {claim}", 72), n_columns)


def _places(
    given: list[Any], values: list[Any], is_numeric: bool, series: list[str], labels: list[str]
) -> np.ndarray:
    """Of each run on the axis. Series stand a little apart, or their bars would hide each other."""
    apart = (np.array([labels.index(label) for label in series]) + 0.5) / len(labels) - 0.5
    if not is_numeric:
        return np.array([values.index(value) for value in given]) + 0.7 * apart
    along = _along(values)
    apart *= min(0.5 * min(np.diff(along), default=0), 0.012 * np.ptp(along) * len(labels))
    places = np.array(given, dtype=float)
    return places * np.exp(apart) if _is_log(values) else places + apart


def _along(values: list[Any]) -> np.ndarray:
    """In order, and on the axis's scale."""
    ordered = np.sort(np.array(values, dtype=float))
    return np.log(ordered) if _is_log(values) else ordered


def _is_log(values: list[Any]) -> bool:
    return len(values) > 2 and min(values) > 0 and max(values) >= _LOG_SPAN * min(values)


def _number_axis(ax: Axes, values: list[Any]) -> None:
    """It takes in every value, so that a failed run leaves a gap. Ticks are at them if they fit."""
    ax.update_datalim([(value, 0) for value in values], updatey=False)
    if _is_log(values):
        style.log_axis(ax, "x")
    ax.autoscale_view()
    ordered, along = sorted(values), _along(values)
    texts = [f"{value:g}" for value in ordered]
    needed = (max(map(len, texts)) + 1) / _room(80) * np.ptp(along)
    if len(set(texts)) == len(texts) and all(np.diff(along) >= needed):
        ax.set_xticks(ordered, texts)
        ax.set_xticks([], minor=True)


def _draw_series(ax: Axes, rows: pd.DataFrame, i: int, label: str, is_numeric: bool) -> None:
    colour = _COLOURS[i % len(_COLOURS)]
    look: dict[str, Any] = {"color": colour, "marker": _MARKERS[i % len(_MARKERS)]}
    look["label"] = f" {label}" if label.startswith("_") else label  # or the legend would omit it
    if is_numeric:
        ax.plot(rows.place, rows.measured, lw=0.8, **look)
        ax.vlines(rows.place, rows.low, rows.high, color=colour)
    else:
        ax.plot(rows.measured, rows.place, ls="", **look)
        ax.hlines(rows.place, rows.low, rows.high, color=colour)


def _draw_rule(ax: Axes, rows: pd.DataFrame, is_numeric: bool) -> None:
    """Across the panel, or behind each run where the rule depends on the parameters."""
    rules = rows[["above", "below"]]
    ends = rules.to_numpy()[rules.notna().to_numpy()]
    if not len(ends):
        return
    side = "y" if is_numeric else "x"
    ax.update_datalim(np.c_[ends, ends], updatex=not is_numeric, updatey=is_numeric)
    ax.set(**{f"{side}margin": 0.12})
    least, most = ax.get_ylim() if is_numeric else ax.get_xlim()
    ax.set(**{f"{side}lim": (least, most)})
    ruled = rows[rules.notna().any(axis=1).to_numpy()]
    floors, ceilings = ruled.above.fillna(least), ruled.below.fillna(most)
    shade: dict[str, Any] = {"color": style.GREY, "alpha": 0.2, "zorder": 0}
    if len(rules.drop_duplicates()) == 1:
        span = ax.axhspan if is_numeric else ax.axvspan
        label = describe_rule("the rule", *_ends(rows.iloc[0]))
        span(floors.iloc[0], ceilings.iloc[0], lw=0, label=label, **shade)
        for end in set(ends):
            style.reference_line(ax, "", **{side: end})
    else:
        bars = ax.vlines if is_numeric else ax.hlines
        bars(ruled.place, floors, ceilings, lw=9, label="each run's rule", **shade)


def _ends(row: Any) -> list[Any]:
    return [None if math.isnan(end) else end for end in (row.above, row.below)]


def _measure(rows: pd.DataFrame) -> str:
    """A claim's row names its measure only at the start of its rule."""
    found = set()
    for row in rows.itertuples():
        measure = str(row.rule).partition(" (“")[0]
        found.add(measure.removesuffix(describe_rule("", *_ends(row))))
    return found.pop() if len(found) == 1 else "measured"


def _room(characters: int) -> int:
    """How many fit in the present style, where this many fit in ours."""
    width = style.page_size(1)[0] / style.PAGE_WIDTH
    return max(8, round(characters * width * _FONT_SIZE / mpl.rcParams["font.size"]))


def _wrap(text: str, characters: int) -> str:
    """On three lines at most. The page has the whole text."""
    lines = textwrap.wrap(text, _room(characters))
    return "\n".join([*lines[:2], f"…{lines[-1]}"] if len(lines) > 3 else lines)
