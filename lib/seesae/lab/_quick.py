"""Quick sizes give way to the parameters that the user set."""

from collections.abc import Collection
from typing import Any


def quick_size(full: Any, quick: Any, explicit: Collection[Any]) -> Any:
    """`quick`, but for each part of `full` that comes from one of the `explicit` values."""
    if any(_comes_from(full, value) for value in explicit):
        return full
    if isinstance(full, tuple) and isinstance(quick, tuple) and len(full) == len(quick):
        return tuple(quick_size(*pair, explicit) for pair in zip(full, quick, strict=True))
    if isinstance(full, dict) and isinstance(quick, dict):
        return {key: quick_size(full.get(key), value, explicit) for key, value in quick.items()}
    return quick


def _comes_from(size: Any, value: Any) -> bool:
    """It is the parameter itself, a list that takes in all of it, or a range of that length."""
    if isinstance(size, list) and isinstance(value, list):
        return all(any(item is other for other in size) for item in value)
    if isinstance(size, range) and type(value) is int:
        return len(size) == value
    return size is value and value is not None
