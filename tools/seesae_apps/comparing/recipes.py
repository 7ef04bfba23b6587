"""Recipes: functions that take rows, and perhaps a seed, and return a trained SAE."""

import runpy
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from seesae.sae import SAE, BatchTopK, JumpReLU, Matryoshka, ResidualPair, Settings, Whitened, train

UNTRAINED, READER = "untrained SAE", "supervised reader"
DESIGNS = {"TopK": SAE} | {
    kind.__name__: kind for kind in (BatchTopK, JumpReLU, Matryoshka, ResidualPair, Whitened)
}


def read_recipes(path: str | Path) -> dict[str, Callable[..., Any]]:
    """`RECIPES`, from running a Python file."""
    path = Path(path).expanduser().resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        recipes = runpy.run_path(str(path), run_name="__recipes__").get("RECIPES")
    except Exception as error:
        raise ValueError(f"{path} cannot be run: {type(error).__name__}: {error}") from error
    if not (isinstance(recipes, Mapping) and recipes and all(map(callable, recipes.values()))):
        raise ValueError(f"{path} must define RECIPES, a dict from each name to a function")
    if taken := {UNTRAINED, READER} & set(recipes):
        raise ValueError(f"in {path}, rename the recipe {min(taken)!r}: a control has that name")
    return {str(name): recipe for name, recipe in recipes.items()}


def peer_versions() -> str:
    """A fingerprint knows these libraries by their names alone, so a run notes their versions."""
    found = (each for name in ("sae-lens", "eai-sparsify") for each in distributions(name=name))
    return ", ".join(f"{each.name} {each.version}" for each in found)


@dataclass(frozen=True)
class Design:
    """A recipe for one of our designs."""

    kind: Any
    settings: Settings

    def __call__(self, rows: np.ndarray, seed: int) -> Any:
        sae = self.kind(rows.shape[1], self.settings, seed)
        train(sae, rows, seed)
        return sae.eval()


def untrained(design: Design, rows: np.ndarray, seed: int) -> Any:
    """The design's control: it centres or whitens the rows as it would, and takes no real step."""
    still = replace(design.settings, learning_rate=1e-20, n_samples=1)
    with warnings.catch_warnings(action="ignore"):  # that it has learned nothing
        return Design(design.kind, still)(rows[:: 1 + len(rows) // 30_000], seed)
