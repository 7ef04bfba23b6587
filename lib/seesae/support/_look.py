"""What a user has asked of the figures: a matplotlib style of their own, and SVG."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Look:
    style: str | None = None
    """The name of a matplotlib style, or the path of an .mplstyle file."""
    svg: bool = False
    fixed: bool = False
    """The paper's figures have one look, whatever a notebook asks for."""


USUAL, PAPER = Look(), Look(fixed=True)
