"""The post: its datasets, the anchor embedding and labels."""

from seesae.points.datasets import CUT_OFF, draw
from seesae.points.embedding import embed

__all__ = ["CUT_OFF", "draw", "embed"]
