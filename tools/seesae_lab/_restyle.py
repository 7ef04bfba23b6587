"""Laying a user's matplotlib style over ours, so that it tells on what notebooks draw."""

from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.collections import Collection
from matplotlib.colors import to_rgb, to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from seaborn import desaturate

from seesae_lab._style_choice import settings_of
from seesae_plots import style as ours

# Our style gives these in points, so they would not follow font.size by themselves.
_FONT_SIZES = (
    *("axes.labelsize", "axes.titlesize", "figure.titlesize", "legend.fontsize"),
    *("legend.title_fontsize", "xtick.labelsize", "ytick.labelsize"),
)
_HUES = [colour for colour in ours.PALETTE if colour not in (ours.GREY, ours.BLACK)]
_COLOURED = {
    Line2D: ("color", "markerfacecolor", "markeredgecolor"),
    Patch: ("facecolor", "edgecolor"),
    Collection: ("facecolor", "edgecolor"),
    Text: ("color",),
}
_BAR_SATURATION = 0.75  # seaborn's


def use_style(style: str | None) -> None:
    ours.use_style()
    if not style:
        return
    rc: Any = mpl.rcParams
    theirs, usual_size, hooks = settings_of(style), rc["font.size"], rc["figure.hooks"]
    matplotlib.style.use(style)
    for key in _FONT_SIZES:
        if key not in theirs:
            rc[key] *= rc["font.size"] / usual_size
    if "font.sans-serif" in theirs and "font.family" not in theirs:
        rc["font.family"] = "sans-serif"
    # A legend under the panels has room only in this layout.
    rc.update({"figure.autolayout": False, "figure.constrained_layout.use": True})
    if style == "default":
        rc.update({"text.parse_math": False, "figure.hooks": hooks})
    if "axes.prop_cycle" in theirs and "color" in (cycle := rc["axes.prop_cycle"].by_key()):
        rc["axes.prop_cycle"] = cycler(**cycle | {"color": [*map(_settled, cycle["color"])]})


def recolour(figure: Figure, style: str | None) -> None:
    """Notebooks name our colours outright, so a finished figure's are swapped for the style's."""
    swaps = _swaps(settings_of(style)) if style else {}
    for artist in figure.findobj() if swaps else ():
        for part in next((v for kind, v in _COLOURED.items() if isinstance(artist, kind)), ()):
            old = to_rgba_array(getattr(artist, f"get_{part}")())
            new = np.array([(*swaps.get(tuple(rgba[:3]), rgba[:3]), rgba[3]) for rgba in old])
            if len(old) and not np.array_equal(old, new):
                artist.set(**{part: new if isinstance(artist, Collection) else tuple(new[0])})


def _swaps(theirs: dict[str, Any]) -> dict[Any, Any]:
    """Grey marks a control, so it stands for a hue only in a style that has nothing else."""
    cycle = (
        theirs["axes.prop_cycle"].by_key().get("color", []) if "axes.prop_cycle" in theirs else []
    )
    coloured = [colour for colour in cycle if len(set(to_rgb(colour))) > 1] or cycle
    pairs = dict(zip(_HUES, dict.fromkeys(map(to_rgb, [*coloured, *_HUES])), strict=False))
    if "text.color" in theirs:
        pairs[ours.BLACK] = to_rgb(theirs["text.color"])
    swaps = {}
    for old, new in pairs.items():
        swaps[desaturate(old, _BAR_SATURATION)] = _settled(desaturate(new, _BAR_SATURATION))[:3]
        swaps[to_rgb(old)] = _settled(new)[:3]
    return swaps


def _settled(colour: Any) -> tuple[float, ...]:
    """Too little changed to see, so that where it is also one of ours, it is not swapped again."""
    *rgb, alpha = to_rgba(colour)
    return *(abs(value - 1e-6) for value in rgb), alpha
