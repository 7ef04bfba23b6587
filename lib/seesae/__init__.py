"""SAEs you can see, and the features that networks hide. The core is `sae/` and `metrics.py`."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from seesae._aliases import ALIASES, AliasFinder
from seesae.support._loaded import LoadWatcher

sys.meta_path[:0] = [AliasFinder(), LoadWatcher()]

from seesae.metrics import cluster_entropy, variance_explained  # noqa: E402

if TYPE_CHECKING:
    from seesae.clustering.estimator import SAEClustering
    from seesae.sae import SAE, Settings, train

__all__ = ["SAE", "SAEClustering", "Settings", "cluster_entropy", "train", "variance_explained"]


def __getattr__(name: str) -> Any:
    """What needs torch is imported on first use, so that the measures load without it."""
    if name in ("SAE", "Settings", "train"):
        return getattr(import_module("seesae.sae"), name)
    if name == "SAEClustering":
        return import_module("seesae.clustering.estimator").SAEClustering
    if f"seesae.{name}" in ALIASES:
        return import_module(f"seesae.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
