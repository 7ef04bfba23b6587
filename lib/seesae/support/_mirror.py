"""Whether a compiled trainer still stands for the plain code that it was written to mirror.

A trial on a small batch cannot see an edit that acts only at step 1,000, or on large values. So
each compiled trainer lists the functions that it mirrors, with a hash of each one's source, and
the tests hold it to that code. It runs only while the plain loop would run nothing else.
"""

import ast
import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from types import FunctionType
from typing import Any

from torch import nn
from torch.optim import optimizer

from seesae.support._live import UnreadableError, functions_reached
from seesae.support._loaded import loaded_source
from seesae.support.fingerprint import without_docstrings

HARMLESS = ("__init__", "__repr__", "extra_repr")  # methods that training does not call
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def source_hashes(*things: object) -> dict[str, str]:
    """For each editable function that the things reach, a hash of its source without comments."""
    found: dict[str, str] = {}
    for function in functions_reached(*things):
        name = function.__code__.co_qualname
        found[name] = found.get(name, "") + _source_hash(function)
    return found


def edited(mirrored: Mapping[str, str], *things: object) -> str | None:
    """The first difference between the code that would run and the code that is mirrored."""
    try:
        found = source_hashes(*things)
    except UnreadableError as error:
        return f"the code that would run holds {error}"
    for name, source in found.items():
        if source != mirrored.get(name):
            return f"{name} is new, edited or replaced"
    return None


def methods(module: nn.Module, own: Iterable[str] = ()) -> list[Any]:
    """What stands in for torch's methods, and for the `own` ones, on a module or its classes."""
    names = (set(dir(nn.Module)) | set(own)) - set(HARMLESS)
    return [
        member
        for holder in (module, *type(module).__mro__)
        if holder not in (nn.Module, object)
        for name, member in vars(holder).items()
        if name in names and (callable(member) or hasattr(member, "__get__"))
        if name not in ("__dict__", "__weakref__")
    ]


def tampered(module: nn.Module) -> str | None:
    """What a module carries, apart from its code, that changes how it trains."""
    hooks = [getattr(part, kind) for part in module.modules() for kind in HOOKS]
    hooks += [getattr(nn.modules.module, f"_global{kind}") for kind in HOOKS]
    hooks += [optimizer._global_optimizer_pre_hooks, optimizer._global_optimizer_post_hooks]
    for name, parameter in module.named_parameters():
        if not parameter.requires_grad:
            return f"{name} is frozen"
        if type(parameter) is not nn.Parameter:
            return f"{name} is a {type(parameter).__name__}"
        hooks += [parameter._backward_hooks, parameter._post_accumulate_grad_hooks]
    return "a hook is registered" if any(hooks) else None


def _source_hash(function: FunctionType) -> str:
    source = loaded_source(function.__globals__.get("__name__", ""))
    hashes = _definitions(source) if source else {}
    return hashes.get(function.__code__, "unknown")


@cache
def _definitions(source: bytes) -> dict[Any, str]:
    """By compiled code, so that a function which was patched in place matches no source."""
    by_line: dict[int, str] = {}
    for node in ast.walk(without_docstrings(ast.parse(source))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            by_line.setdefault(line, hashlib.sha256(ast.unparse(node).encode()).hexdigest()[:8])
    found, codes = {}, [compile(source, "", "exec", dont_inherit=True)]
    for code in codes:
        codes += [inner for inner in code.co_consts if hasattr(inner, "co_consts")]
        found[code] = by_line.get(code.co_firstlineno, "unknown")
    return found
