"""Laying a user's matplotlib style over ours, so that it tells on what notebooks draw."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.colors import get_named_colors_mapping, to_hex, to_rgb
from matplotlib.rcsetup import cycler

from seesae.support._look import settings_of

# Our style gives these in points, so they would not follow font.size by themselves.
_FONT_SIZES = (
    *("axes.labelsize", "axes.titlesize", "figure.titlesize", "legend.fontsize"),
    *("legend.title_fontsize", "xtick.labelsize", "ytick.labelsize"),
)


def forget_colours(colours: Sequence[str]) -> None:
    names = get_named_colors_mapping()
    for colour in set(colours) & set(names):
        del names[colour]


def lay_over(style: str, hues: Sequence[str], ink: str) -> None:
    """Notebooks name our `hues` and our `ink` outright, so those names get the style's colours."""
    rc: Any = mpl.rcParams
    theirs, usual_size = settings_of(style), rc["font.size"]
    matplotlib.style.use(style)
    for key in _FONT_SIZES:
        if key not in theirs:
            rc[key] *= rc["font.size"] / usual_size
    if "font.sans-serif" in theirs and "font.family" not in theirs:
        rc["font.family"] = "sans-serif"
    # A legend under the panels has room only in this layout.
    rc.update({"figure.autolayout": False, "figure.constrained_layout.use": True})
    if style == "default":
        rc["text.parse_math"] = False
    swaps = _swap_hues(hues) if "axes.prop_cycle" in theirs else {}
    if "text.color" in theirs:
        swaps[ink] = to_hex(rc["text.color"], keep_alpha=True)
    for ours, colour in swaps.items():
        get_named_colors_mapping()[ours] = colour


def _swap_hues(hues: Sequence[str]) -> dict[str, str]:
    """Grey marks a control, so it stands for a hue only in a style that has nothing else."""
    cycle = mpl.rcParams["axes.prop_cycle"].by_key()
    if "color" not in cycle:
        return {}
    # With eight digits, a colour that is also one of ours is not taken for our name for it.
    cycle["color"] = [to_hex(colour, keep_alpha=True) for colour in cycle["color"]]
    mpl.rcParams["axes.prop_cycle"] = cycler(**cycle)
    coloured = [colour for colour in cycle["color"] if len(set(to_rgb(colour))) > 1]
    spare = [to_hex(hue, keep_alpha=True) for hue in hues]  # for a short cycle
    return dict(zip(hues, dict.fromkeys([*(coloured or cycle["color"]), *spare]), strict=False))
