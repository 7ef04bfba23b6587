"""Text is drawn as typed, and yet the ticks that matplotlib formats are drawn as mathematics.

One setting, `text.parse_math`, governs both, and ticks are made anew whenever a figure is drawn.
So the exception is made where a text is asked how to draw itself.
"""

import re
from functools import partialmethod
from typing import Any

from matplotlib.text import Text

# What the formatters give: $\mathdefault{10^{2}}$, or $\times\mathdefault{10^{6}}\mathdefault{}$.
_FORMATTED = re.compile(r"\$(\\times)?\\mathdefault\{[^$]*\}\$")


def draw_ticks_as_math() -> None:
    # A plain function here would pass for a patch of the user's, and keep sweeps off the workers.
    Text.get_parse_math = partialmethod(_is_math)  # type: ignore[assignment]


def _is_math(text: Any) -> bool:
    return bool(text._parse_math or _FORMATTED.fullmatch(text.get_text()))
