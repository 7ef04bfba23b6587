"""Has this changed? The one answer, for recorded runs, caches, workers and the fast trainers.

A fingerprint reads the objects in memory: a function's source and the globals that it names, a
class's members, a value's contents, and so on from those. Files would not do, since a class may
stand in a cell, and a method may have been replaced. Python's own code and our dependencies' count
by name alone, so a fingerprint is the same on another machine, and with other versions of them.
"""

import copyreg
import hashlib
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from seesae_lab.records import syntax
from seesae_lab.records.foreign import (
    contents_of,
    if_replaced,
    is_compiled,
    is_written,
    public_name,
    thinned,
)
from seesae_lab.records.packages import (
    OURS,
    home_of,
    is_followed,
    is_users,
    package_of,
    users_members,
)

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
# Code that names one of these can read a message, so that all messages count for it.
_LISTENING = {syntax.CATCHES, "exc_info", "exception", "traceback", "raises", "catch_warnings"}
_LISTENING |= {"redirect_stdout", "redirect_stderr"}


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    parts: dict[str, str]
    """A short hash of each function and each global on its own, to say which one differs."""
    unreadable: list[str]
    """What could not be read, such as an open file. With any, the digest must not be trusted."""
    homes: set[tuple[str, str]]
    """Each module and name from which another process would take a part of it."""
    names: set[str]
    """The names, attributes and packages that the user's own code mentions."""
    warnings: str
    """A hash of the text of the warnings that it can give, which `digest` leaves out."""

    def differing(self, parts: dict[str, str]) -> list[str]:
        """The parts that both have, and that differ. Where any do, the rest follow from them."""
        both = [name for name, part in self.parts.items() if parts.get(name, part) != part]
        return both or [name for name in self.parts if name not in parts]


def fingerprint(
    *things: object, library: bool = True, namespace: Mapping[str, Any] | None = None
) -> Fingerprint:
    """Equal digests mean equal behaviour, but for the words of messages.

    Without `library` it is a quick look at the user's side: our own code counts by name too, and a
    long array or table by some of its rows. With a notebook's `namespace`, each of its functions
    and classes is read as it is defined there now, even where an older one is held.
    """
    reader = _Reader(library, namespace, with_messages=False)
    reader.read(things)
    if reader.names & _LISTENING:
        reader = _Reader(library, namespace, with_messages=True)
        reader.read(things)
    parts = {name: part.hexdigest()[:8] for name, part in reader.parts.items() if name}
    digest, warnings = reader.hash.hexdigest(), reader.warnings.hexdigest()[:8]
    return Fingerprint(digest, parts, reader.unreadable, reader.homes, reader.names, warnings)


@dataclass(frozen=True)
class Named:
    """A value that is a part of its own."""

    name: str
    value: Any


@dataclass(frozen=True)
class Hidden:
    what: str


class _Reader:
    def __init__(
        self, library: bool, namespace: Mapping[str, Any] | None, with_messages: bool
    ) -> None:
        self.library, self.namespace, self.with_messages = library, namespace, with_messages
        self.hash, self.warnings = hashlib.sha256(), hashlib.sha256()
        self.parts: dict[str, Any] = defaultdict(hashlib.sha256)
        self.unreadable: list[str] = []
        self.homes: set[tuple[str, str]] = set()
        self.names: set[str] = set()
        self._seen: dict[int, tuple[int, object]] = {}  # held, so that no id is used twice

    def read(self, first: Any) -> None:
        pending = [("", first)]
        while pending:
            part, thing = pending.pop()
            if self.namespace is not None:
                thing = _as_defined_now(thing, self.namespace)
            if type(thing) is Named:
                pending.append((thing.name, thing.value))
            elif type(thing) is Hidden:
                self.unreadable.append(thing.what)
            elif type(thing) in _PLAIN:
                self._note(ascii(thing), part)
            elif type(thing) is tuple:
                self._note(f"tuple of {len(thing)}", "")
                pending += [(part, item) for item in reversed(thing)]
            elif id(thing) in self._seen:
                self._note(f"again {self._seen[id(thing)][0]}", "")
            else:
                self._seen[id(thing)] = len(self._seen), thing
                try:
                    pending.append((part, self._contents(thing)))
                except Exception:  # an open file, a generator, a lazy tensor
                    self.unreadable.append(f"a {type(thing).__name__}")

    def _note(self, text: str, part: str) -> None:
        noted = f"{len(text)}:{text}".encode()
        self.hash.update(noted)
        self.parts[part].update(noted)

    def _follows(self, module: str) -> bool:
        return is_followed(module) and (self.library or package_of(module) not in OURS)

    def _contents(self, thing: Any) -> tuple[Any, ...]:
        if isinstance(thing, type):
            return self._class(thing)
        if hasattr(type(thing), "_fingerprinted"):  # it says what stands for it
            return (thing._fingerprinted(),)
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, ModuleType):
            return self._module(thing)
        if isinstance(thing, MethodType):
            return "method", thing.__func__, thing.__self__
        if isinstance(thing, property):
            return "property", thing.fget, thing.fset
        if isinstance(thing, cached_property):
            return "cached property", thing.func
        if isinstance(thing, staticmethod | classmethod):
            return type(thing), thing.__func__
        if isinstance(thing, partial):
            return "partial", thing.func, thing.args, thing.keywords
        wraps = "__wrapped__" in getattr(thing, "__dict__", ())
        if wraps and not is_followed(type(thing).__module__):
            return self._wrapper(thing)
        return contents_of(thing if self.library else thinned(thing)) or self._pickled(thing)

    def _module(self, module: ModuleType) -> tuple[Any, ...]:
        """All that it holds, where no attribute says which part is wanted."""
        if not self._follows(name := module.__name__):
            return "module", name
        held = {key: value for key, value in vars(module).items() if not key.startswith("__")}
        self.homes |= {(name, key) for key in held}
        return tuple((key, Named(_label(name, key), held[key])) for key in sorted(held))

    def _class(self, kind: type) -> tuple[Any, ...]:
        if issubclass(kind, Exception) and not is_users(kind.__module__):
            return (kind.__name__,)  # a compiled one's module differs between builds
        if not self._follows(kind.__module__):
            return public_name(kind), *users_members(kind)
        self._note_home(kind.__module__, kind.__qualname__)
        members = sorted(item for item in vars(kind).items() if is_written(*item))
        label = _label(kind.__module__, kind.__name__)
        named = [(key, Named(f"{label}.{key}", member)) for key, member in members]
        declared = getattr(kind, "_field_defaults", ())
        if is_dataclass(kind):
            declared = [(f.name, f.default, f.default_factory) for f in fields(kind)]
        return kind.__qualname__, kind.__bases__, declared, *named

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        home, code = home_of(function), function.__code__
        held = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                held[name] = cell.cell_contents
        if not self._follows(home):  # a decorator's or a factory's function may hold the user's
            is_its_own = not self._follows(function.__module__ or home)
            if is_its_own and "<" not in function.__qualname__:
                return (public_name(function),)
            return package_of(home), code.co_name, held
        described = syntax.describe(code, code.co_filename, self.with_messages)
        self.warnings.update(described.warnings.encode())
        is_importable = "<" not in code.co_qualname
        self._note_home(home, code.co_qualname)
        imported = [self._import(function, held, *line) for line in described.imports]
        if package_of(home) not in OURS:
            self.names |= described.attributes
        read = [self._path(function, held, path, is_importable) for path in described.paths]
        defaults = function.__defaults__, function.__kwdefaults__, vars(function) or None
        whole = described.digest, defaults, *imported, *read
        return (Named(_label(home, code.co_qualname), whole),)

    def _import(self, function: FunctionType, held: dict, bound: str, name: str, taken: str) -> Any:
        """Puts what is taken from a module among the `held` values, or else returns the module."""
        held[bound] = None
        if package_of(home_of(function)) not in OURS:
            self.names.add(package_of(name))
        if not (name.startswith(".") or self._follows(name)):
            return None
        try:
            module = import_module(name, function.__globals__.get("__package__"))
            if not taken:
                return module, sys.modules[package_of(name)]
            if not hasattr(module, taken):
                import_module(f"{module.__name__}.{taken}")
            held[bound] = getattr(module, taken)
            self._note_home(module.__name__, taken)
        except Exception as error:  # a run that gets there fails too, or does without
            return type(error).__name__
        return None

    def _path(self, function: FunctionType, held: dict, path: tuple[str, ...], shared: bool) -> Any:
        """What `name.attribute.attribute` stands for. `shared` is for an importable function."""
        home, (name, *attributes) = home_of(function), path
        is_users_code, label = package_of(home) not in OURS, _label(home, name)
        is_built_in = name not in held and name not in function.__globals__
        if is_users_code:
            self.names.add(f"{name}()" if is_built_in else name)
        if is_built_in:
            return None
        value = held[name] if name in held else function.__globals__[name]
        if shared and name not in held:
            self._note_home(home, name)
        for attribute in attributes:
            if hasattr(type(value), "_fingerprinted") and not isinstance(value, type):
                return Named(f"{label}.{attribute}", value._fingerprinted(attribute))
            if not isinstance(value, ModuleType | SimpleNamespace):
                break
            holder, value = value, getattr(value, attribute, None)
            if isinstance(holder, SimpleNamespace):
                label = f"{label}.{attribute}"
            elif self._follows(holder.__name__):
                self._note_home(holder.__name__, attribute)
                label = _label(holder.__name__, attribute)
            else:
                if is_users_code:
                    self.names.add(package_of(holder.__name__))
                if not isinstance(value, ModuleType):
                    self._note_home(holder.__name__, attribute)
                    return holder.__name__, if_replaced(attribute, value)
        if is_users_code and callable(value):
            self.names.add(package_of(getattr(value, "__module__", None) or ""))
            self.names.add(own := str(getattr(value, "__name__", "")))
            if isinstance(getattr(value, "__self__", None), random.Random):
                self.names.add(f"random.{own}")
        return Named(label, value)

    def _note_home(self, module: str, name: str) -> None:
        if module != "__main__" and "<" not in name:
            self.homes.add((module, name.partition(".")[0]))

    def _wrapper(self, wrapper: Any) -> tuple[Any, ...]:
        """A function that is cached, compiled or dispatched."""
        home = getattr(wrapper, "__module__", None) or ""
        if home and not self._follows(home):
            return (public_name(wrapper),)
        if package_of(home) not in OURS:
            kinds = {"cache_clear": "lru_cache", "targetoptions": "njit"}
            self.names |= {kind for sign, kind in kinds.items() if hasattr(wrapper, sign)}
        options = getattr(wrapper, "targetoptions", {})  # numba's, to which it adds its defaults
        chosen = {key: options[key] for key in ("fastmath", "error_model") if key in options}
        return "wrapper", wrapper.__wrapped__, chosen

    def _pickled(self, thing: Any) -> tuple[Any, ...]:
        """What pickle would save."""
        if is_compiled(thing):
            if self._follows(home := getattr(thing, "__module__", None) or "builtins"):
                self.unreadable.append(f"compiled code of {package_of(home)}")
            return (public_name(thing),)
        if is_dataclass(thing) and hasattr(thing, "__dict__"):
            return type(thing), vars(thing)
        reduce = copyreg.dispatch_table.get(type(thing))
        saved = reduce(thing) if reduce else thing.__reduce_ex__(4)
        parts = [saved] if isinstance(saved, str) else saved
        return type(thing), *(tuple(s) if isinstance(s, Iterator) else s for s in parts)


def _label(module: str, name: str) -> str:
    return name if module == "__main__" else f"{module}.{name}"


def _as_defined_now(thing: Any, namespace: Mapping[str, Any]) -> Any:
    if not issubclass(type(thing), type | FunctionType):
        return thing
    now: Any = namespace.get(thing.__qualname__)
    if thing.__module__ != namespace.get("__name__") or type(now) is not type(thing):
        return thing
    # A decorator gives its wrapper the name of the function within.
    if type(now) is FunctionType and now.__code__.co_qualname != thing.__code__.co_qualname:
        return thing
    return now
