"""Hashes of what will really run: the functions, classes and values that are in memory now.

Files do not tell that. A class may stand in a cell, a method may have been replaced, and a file
may have changed since it was loaded. So this reads the objects themselves, and all that they
reach. Code of installed packages counts by its name and version. Comments, docstrings and line
numbers do not count.
"""

import copyreg
import dis
import hashlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from seesae.support.paths import _is_installed

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
# The library's variables that differ between two processes which would compute the same.
BOOKKEEPING = {"_generations", "_guarded", "_histories", "_holders", "_holding", "_lock"}
BOOKKEEPING |= {"_matching", "_said", "_sources", "_usual", "_ONE_AT_A_TIME"}
BOOKKEEPING |= {"CHECKOUT", "NOTEBOOKS", "PACKAGE", "THREADS"}


class UnreadableError(Exception):
    """Something that matters is hidden, say in an open file or a generator."""


def live_hash(*things: object) -> str:
    """Equal only where the things would behave alike. A module stands for all that it holds."""
    reader = _Reader(deep=True, strict=True)
    for thing in things:
        reader.read(_contents(thing) if isinstance(thing, ModuleType) else thing)
    return reader.hash.hexdigest()


def module_hash(name: str) -> str:
    """A quick hash of a loaded module's own definitions, to compare between two processes."""
    reader = _Reader(deep=False, strict=False)
    reader.read(_contents(sys.modules[name]))
    return reader.hash.hexdigest()


def functions_reached(*things: object) -> list[FunctionType]:
    """Every editable function that the things hold or can call by name."""
    reader = _Reader(deep=True, strict=True)
    reader.read(things)
    return reader.functions


def patches_reached(*things: object) -> list[str]:
    """What the things may call in installed packages, and the user has replaced there."""
    reader = _Reader(deep=True, strict=False)
    reader.read(things)
    return reader.patches


def editable_modules() -> list[str]:
    """The loaded modules of the library and of the user."""
    tops = {name.partition(".")[0] for name in list(sys.modules)}
    tops = {top for top in tops if not top.startswith("__") and is_editable(top)}
    return [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in tops
        and getattr(getattr(module, "__spec__", None), "name", None) == name  # not an alias
    ]


@cache
def is_editable(module: str) -> bool:
    """Whether this is the library's or the user's code, and not Python's or a package's."""
    top = module.partition(".")[0]
    if top in ("seesae", "__main__") or top not in sys.modules:
        return top not in sys.stdlib_module_names
    found = vars(sys.modules[top])
    place = found.get("__file__") or next(iter(found.get("__path__") or ()), None)
    return place is not None and not _is_installed(place)


class _Reader:
    """A `deep` one follows the names that functions use. A `strict` one may pass over nothing."""

    def __init__(self, deep: bool, strict: bool) -> None:
        self.deep, self.strict, self.hash = deep, strict, hashlib.sha256()
        self.patches: list[str] = []
        self.functions: list[FunctionType] = []
        self._seen: dict[int, tuple[int, object]] = {}  # held, so that no id is used twice

    def read(self, first: Any) -> None:
        pending = [first]
        while pending:
            thing = pending.pop()
            if type(thing) in PLAIN:
                self._note(repr(thing))
            elif type(thing) is tuple:
                self._note(f"tuple of {len(thing)}")
                pending += reversed(thing)
            elif id(thing) in self._seen:
                self._note(f"again {self._seen[id(thing)][0]}")
            else:
                self._seen[id(thing)] = len(self._seen), thing
                pending.append((type(thing).__name__, *self._parts(thing)))

    def _note(self, text: str) -> None:
        self.hash.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def _parts(self, thing: Any) -> tuple[Any, ...]:
        if type(thing) is list:
            return tuple(thing)
        if type(thing) is dict:
            return tuple(thing.items())
        if isinstance(thing, set | frozenset):
            return tuple(sorted(thing, key=repr))
        if isinstance(thing, ModuleType):
            return (thing.__name__,)  # its attributes are read where a function names them
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, staticmethod | classmethod):
            return (thing.__func__,)
        if isinstance(thing, property):
            return thing.fget, thing.fset
        if isinstance(thing, cached_property):
            return (thing.func,)
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            return str(thing.dtype), thing.shape, hashlib.sha256(thing.tobytes()).hexdigest()
        if "torch" in sys.modules and isinstance(thing, sys.modules["torch"].Tensor):
            return _tensor(thing)
        if "__wrapped__" in getattr(thing, "__dict__", ()):  # a cached or compiled function
            return thing.__wrapped__, getattr(thing, "targetoptions", None)
        return self._instance(thing)

    def _class(self, kind: type) -> tuple[Any, ...]:
        if is_editable(kind.__module__):
            members = [(n, m) for n, m in vars(kind).items() if _is_behaviour(n, m)]
        else:
            members = [(n, m) for n, m in vars(kind).items() if _is_editable_code(m)]
            self.patches += [
                f"{kind.__name__}.{n}" for n, m in members if isinstance(m, FunctionType)
            ]
        return _name(kind.__module__, kind.__qualname__), kind.__bases__, *members

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        code, home = function.__code__, function.__globals__.get("__name__") or "__main__"
        if not is_editable(home):
            held = _closure(function) if self.deep else ()
            return _name(home, code.co_qualname), getattr(function, "__wrapped__", None), held
        self.functions.append(function)
        defaults = function.__defaults__, function.__kwdefaults__
        named = tuple(_named_by(function, self.patches)) if self.deep else ()
        return _code_hash(code, function.__doc__), defaults, _closure(function), named

    def _instance(self, thing: Any) -> tuple[Any, ...]:
        """What pickle would save."""
        try:
            reduce = copyreg.dispatch_table.get(type(thing))
            saved = reduce(thing) if reduce else thing.__reduce_ex__(4)
        except Exception as error:
            if not self.strict:
                return (type(thing),)
            raise UnreadableError(f"a {type(thing).__name__}") from error
        if isinstance(saved, str):  # a built-in function, by its name
            return getattr(thing, "__module__", None), saved
        return type(thing), *(tuple(s) if isinstance(s, Iterator) else s for s in saved)


def _named_by(function: FunctionType, patches: list[str]) -> Iterator[tuple[str, Any]]:
    """The globals that a function reads, and what it can take from modules."""
    loaded, attributes, imports = _names(function.__code__)
    scope = function.__globals__
    values = {n: scope[n] for n in loaded if n in scope and not _is_bookkeeping(scope, n)}
    yield from values.items()
    modules = [v for v in (*values.values(), *_closure(function)) if isinstance(v, ModuleType)]
    for name in imports:
        name = importlib.util.resolve_name(name, scope.get("__package__"))
        top = name.partition(".")[0]
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        mine = is_editable(top) if top in sys.modules else spec and _is_editable_file(spec.origin)
        if mine:
            modules += [importlib.import_module(top), importlib.import_module(name)]
    for module in modules:  # the list grows by the submodules that are named
        for name in attributes:
            value = vars(module).get(name)
            if isinstance(value, ModuleType):
                if value not in modules:
                    modules.append(value)
            elif is_editable(module.__name__):
                if value is not None and not _is_bookkeeping(vars(module), name):
                    yield name, value
            elif _is_editable_code(value):  # put there by the user
                patches.append(f"{module.__name__}.{name}")
                yield name, value
            elif isinstance(value, type) and any(map(_is_editable_function, vars(value).values())):
                yield name, value


@cache
def _names(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """The globals, the attributes and the imports in a piece of code, and in the code within it."""
    loaded, attributes, imports = set(), set(), set()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.add("." * steps[i - 2].argval + step.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for found, more in zip((loaded, attributes, imports), _names(inner), strict=True):
                found.update(more)
    return sorted(loaded), sorted(attributes), sorted(imports)


@cache
def _code_hash(code: CodeType, docstring: str | None = None) -> str:
    def constant(value: Any) -> str:
        if isinstance(value, CodeType):
            return _code_hash(value)
        return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)

    constants = [constant(value) for value in code.co_consts]
    used = {step.arg for step in dis.get_instructions(code) if step.opcode in dis.hasconst}
    if docstring and code.co_consts[:1] == (docstring,) and 0 not in used:
        constants[0] = "the docstring"
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_varnames
    parts = code.co_code, code.co_exceptiontable, code.co_names, constants, arguments
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _tensor(tensor: Any) -> tuple[Any, ...]:
    values = tensor.detach().cpu().to_dense().flatten().contiguous()
    hooks = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return (
        *(type(tensor), str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad),
        values.view(sys.modules["torch"].uint8).numpy(),
        *(tuple((kind or {}).values()) for kind in hooks),
    )


def _closure(function: FunctionType) -> tuple[Any, ...]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            values.append(None)
    return tuple(values)


def _contents(module: ModuleType) -> tuple[tuple[str, Any], ...]:
    scope = dict(vars(module))
    return tuple(
        (name, scope[name])
        for name in sorted(scope)
        if name.isidentifier()
        and not name.startswith("__")
        and not isinstance(scope[name], ModuleType)
        and not _is_bookkeeping(scope, name)
    )


def _is_bookkeeping(scope: Mapping[str, Any], name: str) -> bool:
    return name in BOOKKEEPING and scope.get("__name__", "").startswith("seesae.")


def _is_behaviour(name: str, member: Any) -> bool:
    """Python adds members of its own to a class, some of them only when it is first used."""
    if name.startswith("__"):
        return _is_editable_code(member)
    return name not in ("_abc_impl", "_backward_cls")


def _is_editable_code(thing: Any) -> bool:
    if isinstance(thing, staticmethod | classmethod):
        return _is_editable_code(thing.__func__)
    if isinstance(thing, property):
        return _is_editable_code(thing.fget)
    if isinstance(thing, FunctionType):
        return is_editable(thing.__globals__.get("__name__") or "__main__") or _is_editable_code(
            getattr(thing, "__wrapped__", None)
        )
    return isinstance(thing, partial) or (isinstance(thing, type) and is_editable(thing.__module__))


def _is_editable_function(thing: Any) -> bool:
    return isinstance(thing, FunctionType) and _is_editable_code(thing)


def _is_editable_file(path: str | None) -> bool:
    return bool(path and path.endswith(".py") and not _is_installed(path))


def _name(module: str, name: str) -> str:
    package = vars(sys.modules.get(module.partition(".")[0], sys))
    return f"{module}.{name} {package.get('__version__', '')}"
