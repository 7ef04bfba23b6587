"""SAEs you can see, and the features that networks hide."""

from typing import TYPE_CHECKING, Any

from seesae.metrics import cluster_entropy, variance_explained

if TYPE_CHECKING:
    from seesae.clustering.estimator import SAEClustering

__all__ = ["SAEClustering", "cluster_entropy", "variance_explained"]


def __getattr__(name: str) -> Any:
    if name == "SAEClustering":  # on first use, so that the measures load without torch
        from seesae.clustering.estimator import SAEClustering

        return SAEClustering
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
