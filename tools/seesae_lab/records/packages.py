"""Whose code is whose: Python's and our dependencies', our own, or the user's."""

import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

from seesae_lab.paths import is_installed

OURS = ("seesae", "seesae_apps", "seesae_fast", "seesae_lab", "seesae_plots")
NUMERICAL = ("numpy", "pandas", "scipy", "sklearn", "torch", "transformers")
DEPENDENCIES = (
    *NUMERICAL,
    *("PIL", "filelock", "huggingface_hub", "joblib", "llvmlite", "matplotlib", "numba", "psutil"),
    *("safetensors", "seaborn", "threadpoolctl", "tokenizers", "tqdm", "IPython", "peft"),
    *("gensim", "pyarrow", "regex", "sae_lens", "sparsify"),
)
HOOKED = ("torch.nn.modules.module", "torch.optim.optimizer")  # they keep torch's global hooks
# These write, speak, cache, choose a trainer, or fetch a model whose commit a run notes.
# No result depends on how they do it.
PLUMBING = (
    *("seesae._messages", "seesae.files", "seesae.language.hub", "seesae_fast.applicability"),
    *("seesae_fast.cache", "seesae_fast.compiling", "seesae_fast.threads"),
    *("seesae_lab.records.fingerprint", "seesae_lab.paths"),
)


def package_of(module: str) -> str:
    return module.partition(".")[0]


@cache
def is_followed(module: str) -> bool:
    """Whether a fingerprint reads this module's code. The rest counts by its name."""
    top = package_of(module)
    if top in sys.stdlib_module_names and top != "__main__":  # unless a user's file hides it
        file = getattr(sys.modules.get(top), "__file__", None)
        return bool(file and not file.startswith((sysconfig.get_path("stdlib"), sys.base_prefix)))
    return top not in DEPENDENCIES and module not in PLUMBING


@cache
def is_users(module: str) -> bool:
    """Whether it is a notebook, a script, or a module that no installer put in place."""
    top = package_of(module)
    if top == "__main__" or top not in sys.modules:
        return top == "__main__"
    found = vars(sys.modules[top])
    place = found.get("__file__") or next(iter(found.get("__path__") or ()), None)
    return top not in OURS and place is not None and not is_installed(place)


def home_of(function: FunctionType) -> str:
    """The module in which it runs. A wrapper's `__module__` is that of what it wraps."""
    return function.__globals__.get("__name__") or "__main__"


def users_members(holder: type | ModuleType) -> Iterator[tuple[str, Any]]:
    """What the user has put into another package's class or module."""
    for name, member in list(vars(holder).items()):
        kind = type(member)  # asking the member itself could load a lazy one, or warn
        is_function = kind is FunctionType and is_users(member.__globals__.get("__name__", ""))
        if is_function or (issubclass(kind, type) and is_users(str(member.__module__))):
            yield name, member


def users_patches(packages: tuple[str, ...] = NUMERICAL) -> dict[str, Any]:
    """All that the user has put into these packages, however deep in them it lies."""
    found: dict[str, Any] = {}
    within = tuple(f"{package}." for package in packages)
    for name, module in sorted(sys.modules.copy().items()):
        if f"{name}.".startswith(within) and isinstance(module, ModuleType):
            classes = [v for v in list(vars(module).values()) if issubclass(type(v), type)]
            holders = {f"{name}.{c.__name__}": c for c in classes if c.__module__ == name}
            for key, hooks in list(vars(module).items()) if name in HOOKED else ():
                if key.startswith("_global_") and key.endswith("_hooks") and hooks:
                    found[f"{name}.{key}"] = list(hooks.values())
            for place, holder in (holders | {name: module}).items():
                found |= {f"{place}.{key}": member for key, member in users_members(holder)}
    return found
