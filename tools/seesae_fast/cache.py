"""Trained weights and activations that several runs share, kept in the build folder."""

import hashlib
import io
from collections.abc import Callable
from typing import Any

import joblib
import torch
from filelock import FileLock

from seesae._messages import say_once
from seesae.files import atomically
from seesae_lab._packages import users_patches
from seesae_lab.fingerprint import _fingerprint
from seesae_lab.paths import _cache_dir
from seesae_lab.provenance import _environment


def cached(key: object, compute: Callable[[], Any]) -> Any:
    """What `compute()` gave for this key before, or else a new result, which is saved.

    A result is tensors and plain values in lists, tuples and dicts. An entry starts with the
    SHA-256 of the rest, so one that is cut off or damaged is computed again. When two processes
    want the same entry, one computes it and the other waits.
    """
    path = _cache_dir() / f"{joblib.hash(key, 'sha1')}.entry"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        entry = path.read_bytes() if path.exists() else b""
        if entry[:32] == hashlib.sha256(entry[32:]).digest():
            return torch.load(io.BytesIO(entry[32:]), weights_only=True)
        result, buffer = compute(), io.BytesIO()
        torch.save(result, buffer)
        with atomically(path) as written:
            written.write_bytes(hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())
        return result


def remembered(compute: Callable[[], Any], *also: object) -> Any:
    """`cached`, by the fingerprint of `compute` and `also`, and by all that decides rounding."""
    rounding = _environment(), torch.get_num_threads(), str(torch.get_default_dtype())
    key = _fingerprint(compute, also, rounding, users_patches(("torch.nn", "torch.optim")))
    if key.unreadable:
        say_once(f"This is not cached, since it holds {key.unreadable[0]}, which cannot be read.")
        return compute()
    return cached(key.digest, compute)
