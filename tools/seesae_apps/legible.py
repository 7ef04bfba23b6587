"""People's names for their columns and classes, in a form that a figure can show."""

import re
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes

WIDTH = 24  # characters, on each of two lines


def legible(names: Sequence[str]) -> dict[str, str]:
    """What to draw for each name: itself on one or two lines, or else a key such as "(name 3)".

    The key counts `names` from 1. It follows the start of a name that is too long, and stands alone
    for one with letters that the font lacks. `explain_keys` says what each key stands for.
    """
    return {name: fitted(str(name), _key(i)) for i, name in enumerate(names)}


def explain_keys(names: Sequence[str]) -> str:
    """A sentence for a caption, which is empty if `legible` draws every name in full."""
    drawn = legible(names)
    keys = [f"{_key(i)} is “{name}”" for i, name in enumerate(names) if _key(i) in drawn[name]]
    return f" Key: {'; '.join(keys)}." if keys else ""


def class_legend(ax: Axes, feature: str) -> str:
    """A legend beside `plot_clusters`'s points. Returns its key, as a sentence for the caption."""
    dots = [dots for dots in ax.collections if np.size(dots.get_offsets())]
    keyed = {str(each.get_label()): f"(class {i + 1})" for i, each in enumerate(dots)}
    # A legend leaves out a label that starts with "_".
    drawn = [re.sub("^_", " _", fitted(name, key)) for name, key in keyed.items()]
    ax.legend(dots, drawn, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2, handletextpad=0)
    keys = [f"{key} is “{name}”" for name, key in keyed.items() if key in fitted(name, key)]
    return f" In {feature}, {'; '.join(keys)}." if keys else ""


def fitted(name: str, key: str) -> str:
    """The name on up to two lines, with the key for what does not fit or cannot be drawn."""
    lines = textwrap.wrap(name, WIDTH)
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if not all(font.get_char_index(ord(character)) for character in "".join(lines)):
        return key
    return "\n".join(lines if len(lines) <= 2 else [lines[0], f"… {key}"])


def _key(position: int) -> str:
    return f"(name {position + 1})"
