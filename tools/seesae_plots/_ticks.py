"""Text is drawn as typed, and yet the ticks that matplotlib formats are drawn as mathematics.

One setting, `text.parse_math`, governs both. Our style turns it off, and a figure's layout turns
it on again for just those ticks.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

# What the formatters give: $\mathdefault{10^{2}}$, or $\times\mathdefault{10^{6}}\mathdefault{}$.
_FORMATTED = re.compile(r"\$(\\times)?\\mathdefault\{[^$]*\}\$")


@contextmanager
def ticks_as_math(figure: Figure) -> Iterator[None]:
    """To lay out or draw a figure within. Only numbered ticks are added while that is done."""
    _mark(figure)
    with mpl.rc_context({"text.parse_math": True}):
        yield
    _mark(figure)


def use_layout(figure: Figure) -> None:
    """pyplot calls this for each new figure, since our style names it in `figure.hooks`."""
    engine: Any = figure.get_layout_engine()
    if type(engine) is ConstrainedLayoutEngine:
        figure.set_layout_engine(_Layout(**engine.get(), compress=vars(engine)["_compress"]))


class _Layout(ConstrainedLayoutEngine):
    def execute(self, fig: Figure) -> Any:
        with ticks_as_math(fig):
            return super().execute(fig)


def _mark(figure: Figure) -> None:
    for axis in figure.findobj(Axis):
        axis.get_offset_text().set_parse_math(True)
        for label in axis.get_ticklabels(which="both"):
            if _FORMATTED.fullmatch(label.get_text()):
                label.set_parse_math(True)
