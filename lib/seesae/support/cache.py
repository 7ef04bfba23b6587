"""Results that several notebooks share, kept under build/cache."""

import hashlib
import io
from collections.abc import Callable
from typing import Any

import joblib
import torch
from filelock import FileLock

from seesae.support.files import atomically
from seesae.support.paths import build_dir


def cached(key: object, compute: Callable[[], Any]) -> Any:
    """What `compute()` gave for this key before, or else a new result, which is saved.

    A result is tensors and plain values in lists, tuples and dicts. An entry starts with the
    SHA-256 of the rest, so one that is cut off or damaged is computed again. When two processes
    want the same entry, one computes it and the other waits.
    """
    path = build_dir() / "cache" / f"{joblib.hash(key, 'sha1')}.entry"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        entry = path.read_bytes() if path.exists() else b""
        if entry[:32] == hashlib.sha256(entry[32:]).digest():
            return torch.load(io.BytesIO(entry[32:]), weights_only=True)
        result, buffer = compute(), io.BytesIO()
        torch.save(result, buffer)
        with atomically(path) as partial:
            partial.write_bytes(hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())
        return result
