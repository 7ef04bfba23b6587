"""What the tensors of a saved `SAEClustering` must be. A letter is a size that must agree.

c columns   d axes   a anchors   i the SAE's inputs   f its features   k clusters
r the embedding's rank   b blobs   p peaks
"""

import numpy as np

_COMMON = {"labels": "n", "scale": "c"}
_FRAMED = {"frame.centre": "c", "frame.axes": "cd", "sites": "ad", "basis": "ra"}
_BLOBS = {"blobs.means": "bd", "blobs.precisions": "bdd", "blobs.heights": "b"}
_WEIGHTS = {
    "weights.W_enc": "fi",
    "weights.W_dec": "fi",
    "weights.b_enc": "f",
    "weights.b_dec": "i",
}
NEEDED = {
    "blobs": _COMMON | _FRAMED | _BLOBS | {"frame.scale": "1", "profiles": "br", "features": "kr"},
    "graph": _COMMON | _FRAMED | {"frame.scale": "1", "profiles": "ar", "features": "kr"},
    "trained": _COMMON | _FRAMED | _WEIGHTS | {"frame.scale": "c", "profiles": "ar"},
    "paper": _COMMON | _WEIGHTS | {"anchors": "ac", "clusters": "k"},
}
OPTIONAL = {
    "frame.dropped": "2c",
    **{f"evidence.{name}": "p" for name in ("prominences", "dips", "counted")},
    "evidence.jumps": "j",
    "evidence.depths": "sv",
}


def check_tensors(kind: str, arrays: dict[str, np.ndarray], n_names: int) -> None:
    """Raises a `ValueError` that names the first tensor which a fit could not have given."""
    if missing := NEEDED[kind].keys() - arrays.keys():
        raise ValueError(f"it lacks {min(missing)}")
    if ("evidence.depths" in arrays) != ("evidence.counted" in arrays):
        raise ValueError("it lacks a part of the evidence")
    sizes = {"1": 1, "2": 2} | ({"c": n_names} if n_names else {})
    for name, letters in (NEEDED[kind] | OPTIONAL).items():
        if (array := arrays.get(name)) is None:
            continue
        known = tuple(sizes.setdefault(*pair) for pair in zip(letters, array.shape, strict=False))
        if array.ndim != len(letters) or array.shape != known:
            raise ValueError(f"{name} has the shape {array.shape}, which does not fit the rest")
        _check_values(name, array)
    if "i" in sizes and sizes["i"] != sizes["a"] + (kind == "trained"):
        raise ValueError(f"the SAE has {sizes['i']} inputs for {sizes['a']} anchors")
    if np.unique(arrays["labels"]).tolist() != list(range(sizes.get("k") or sizes["f"])):
        raise ValueError("the labels do not match the clusters")
    if kind == "paper" and not np.isin(arrays["clusters"], range(sizes["f"])).all():
        raise ValueError("clusters names a feature that the SAE does not have")


def _check_values(name: str, array: np.ndarray) -> None:
    kinds = {"labels": "iu", "clusters": "iu", "evidence.counted": "b"}.get(name, "f")
    if array.dtype.kind not in kinds:
        raise ValueError(f"{name} holds {array.dtype}")
    if name.startswith("evidence."):  # may be empty, or infinitely sure
        if np.isnan(array).any():
            raise ValueError(f"{name} holds NaN")
    elif not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} is empty, or holds NaN or infinity")
    divisors = array[1] if name == "frame.dropped" else array
    if name.endswith(("scale", "dropped")) and (divisors <= 0).any():
        raise ValueError(f"{name} must be above 0")
