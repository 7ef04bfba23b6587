"""People's names for their columns and classes, in a form that a figure can show."""

import textwrap
from collections.abc import Sequence

from matplotlib import font_manager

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


def fitted(name: str, key: str) -> str:
    lines = textwrap.wrap(name, WIDTH)
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if not all(font.get_char_index(ord(character)) for character in "".join(lines)):
        return key
    return "\n".join(lines if len(lines) <= 2 else [lines[0], f"… {key}"])


def _key(position: int) -> str:
    return f"(name {position + 1})"
