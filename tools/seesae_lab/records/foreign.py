"""Other packages' objects, for a fingerprint: in forms that do not vary with their versions."""

import hashlib
import sys
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from seesae.files import file_hash
from seesae_lab.paths import PACKAGE
from seesae_lab.records.packages import home_of, is_followed, users_members

# What Python, named tuples and scikit-learn add to a class.
_ADDED_NAMES = ("_abc_impl", "_backward_cls", "_field_defaults", "_asdict", "_make", "_replace")
_ADDED_TYPES = ("RequestMethod", "_tuplegetter", "member_descriptor")
_LONG = ("ndarray", "memmap", "Tensor", "DataFrame", "Series")
_ADDING_MODULES = ("namedtuple_", "dataclasses", "collections")


def contents_of(thing: Any) -> tuple[Any, ...] | None:
    """Of a container, a path, an array, a table or a tensor. None for anything else."""
    kind = type(thing)
    if kind is list:
        return "list", *thing
    if kind in (dict, SimpleNamespace):
        return kind.__name__, *(thing if kind is dict else vars(thing)).items()
    if kind in (set, frozenset):
        return "set", *sorted(thing, key=repr)
    if isinstance(thing, Path):  # the library's own data counts as its code does
        return "path", file_hash(thing) if thing.is_relative_to(PACKAGE) else str(thing)
    if kind in (np.ndarray, np.memmap) or isinstance(thing, np.generic):
        array = np.asarray(thing, order="C")
        if array.dtype.hasobject:
            return "objects", array.shape, array.tolist()
        digest = hashlib.sha256(array.ravel().view("u1").data).hexdigest()
        return str(array.dtype), array.shape, digest
    if kind is pd.DataFrame:
        columns = (_cells(column) for _, column in thing.items())
        return "table", thing.attrs, thing.index, thing.columns, *columns
    if kind is pd.Series:
        return "column", thing.name, thing.index, _cells(thing)
    if isinstance(thing, pd.Index):
        return "index", *thing.names, _cells(thing)
    if (torch := sys.modules.get("torch")) and isinstance(thing, torch.Tensor):
        plain = thing.detach().cpu().resolve_conj().flatten()
        values = plain.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
        hooks = {**(thing._backward_hooks or {}), **(thing._post_accumulate_grad_hooks or {})}
        form = str(thing.dtype), tuple(thing.shape), str(thing.device), thing.requires_grad
        gradient = thing.grad if thing.is_leaf or thing.retains_grad else None
        return kind, form, values, thing.is_leaf, gradient, vars(thing) or None, *hooks.values()
    return None


def thinned(thing: Any) -> Any:
    """A thousand or so rows of a long array, tensor or table. Anything else is as it is."""
    shape = thing.shape if type(thing).__name__ in _LONG else ()
    if not shape or shape[0] < 2000:
        return thing
    return getattr(thing, "iloc", thing)[:: shape[0] // 1000]


def _cells(column: Any) -> Any:
    return column.array if column.dtype == "category" else column.to_numpy()


def is_written(name: str, member: Any) -> bool:
    """Whether a class's author gave it this member."""
    if not name.startswith("__"):
        return name not in _ADDED_NAMES and type(member).__name__ not in _ADDED_TYPES
    inner = getattr(member, "__wrapped__", member)
    if not isinstance(inner, FunctionType):
        return callable(inner)
    is_generated = any(word in inner.__code__.co_qualname for word in ("__create_fn", "__annotate"))
    return not is_generated and not home_of(inner).startswith(_ADDING_MODULES)


def is_compiled(thing: Any) -> bool:
    """Whether it is a function in C or the like, and not a method that holds an object."""
    if isinstance(thing, BuiltinFunctionType):
        return isinstance(thing.__self__, ModuleType | type | None)
    return isinstance(thing, np.ufunc) or type(thing).__name__ == "cython_function_or_method"


def if_replaced(name: str, value: Any) -> Any:
    """A dependency's attribute. The source names it, so only a stand-in for it need be read."""
    if isinstance(value, type):
        return value if is_followed(value.__module__) else (value.__name__, *users_members(value))
    if isinstance(value, partial) or (type(value) is FunctionType and is_followed(home_of(value))):
        return value
    return getattr(value, "__name__", name) if callable(value) else name


def public_name(thing: Any) -> str:
    """By the shortest path that gives it, since packages move things among their inner modules."""
    module, name = getattr(thing, "__module__", None) or "", getattr(thing, "__name__", "")
    steps = module.split(".")
    paths = [".".join(steps[: i + 1]) for i in range(len(steps))]
    for path in (*paths, "numpy", "scipy.special"):  # their ufuncs may name no module
        if vars(sys.modules.get(path, sys)).get(name) is thing:
            return f"{path}.{name}"
    return f"{module}.{getattr(thing, '__qualname__', name)}"


def torch_settings() -> dict[str, Any]:
    """The switches that change what torch computes, where they are not as torch starts."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    casting = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    now_and_usual = {
        "default dtype": (str(torch.get_default_dtype()), "torch.float32"),
        "default device": (str(torch.get_default_device()), "cpu"),
        "grad mode": (torch.is_grad_enabled(), True),
        "inference mode": (torch.is_inference_mode_enabled(), False),
        "autocast": ([(device, str(torch.get_autocast_dtype(device))) for device in casting], []),
        "matmul precision": (_matmul_precision(torch), "highest"),
        "deterministic algorithms": (torch.are_deterministic_algorithms_enabled(), False),
        "mkldnn": (torch.backends.mkldnn.enabled, True),
        "flush denormal": (sys.float_info.min / 2 == 0, False),  # a mode of the processor
    }
    return {name: now for name, (now, usual) in now_and_usual.items() if now != usual}


def _matmul_precision(torch: Any) -> Any:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for each backend apart
        backends = torch.backends.cuda, torch.backends.mkldnn
        return [backend.matmul.fp32_precision for backend in backends]
