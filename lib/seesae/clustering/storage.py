"""The saved model: one safetensors file. docs/clustering.md describes the format."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from seesae.clustering.adaptive import Adaptive
from seesae.clustering.count import Evidence
from seesae.clustering.frame import Frame
from seesae.clustering.mixture import Blobs
from seesae.clustering.post_recipe import Paper
from seesae.support.files import atomically

VERSION = 1


def write_model(path: Path, settings: dict[str, Any], fitted: dict[str, Any]) -> None:
    """`fitted` holds the estimator's attributes, by name."""
    model, evidence, labels = fitted["model_"], fitted["evidence_"], fitted["labels_"]
    header = {"version": VERSION, "settings": settings, "embedding": model.kind}
    header["columns"] = list(fitted.get("feature_names_in_", []))
    arrays = {"labels": labels.astype(np.min_scalar_type(labels.max())), "scale": fitted["scale_"]}
    for name, value in (asdict(model) | {"evidence": evidence and asdict(evidence)}).items():
        if isinstance(value, dict):
            arrays |= {f"{name}.{part}": array for part, array in value.items()}
        elif isinstance(value, np.ndarray):
            arrays[name] = value
        elif value is not None:
            header[name] = value
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {"seesae": json.dumps(header, default=lambda number: number.item())}
    with atomically(path) as partial:
        partial.write_bytes(save(arrays, metadata))


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the fitted attributes."""
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["seesae"])
            if header["version"] <= VERSION:
                names = file.keys()
                return header["settings"], _fitted(header, {n: file.get_tensor(n) for n in names})
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is cut off, damaged or not a saved SAEClustering model ({error})"
        ) from None
    raise ValueError(
        f"{path} has format version {header['version']}, and this seesae reads up to {VERSION}: "
        "upgrade seesae"
    )


def _fitted(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    def group(name: str) -> dict[str, np.ndarray]:
        return {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{name}.")}

    model: Paper | Adaptive
    if header["embedding"] == "paper":
        rule = header["sigma"], header["assign"]
        model = Paper(arrays["anchors"], group("weights"), arrays["clusters"], *rule)
    else:
        model = Adaptive(
            Frame(**group("frame")),
            arrays["sites"],
            arrays["profiles"],
            arrays["basis"],
            arrays["features"],
            Blobs(**group("blobs")) if header["embedding"] == "blobs" else None,
        )
    fitted = {
        "model_": model,
        "labels_": arrays["labels"].astype(np.int64),
        "n_clusters_": int(arrays["labels"].max()) + 1,
        "n_features_in_": len(arrays["scale"]),
        "scale_": arrays["scale"],
        "evidence_": Evidence(**group("evidence")) if group("evidence") else None,
    }
    if header["columns"]:
        fitted["feature_names_in_"] = np.array(header["columns"], dtype=object)
    return fitted
