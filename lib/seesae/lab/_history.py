"""Which values of the parameters each of a notebook's variables was made with.

In Jupyter, cells run in any order, so a table may be older than the parameter beside it. After
each cell this follows its statements: what one assigns was made with all that it reads.
"""

import ast
import dis
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import CodeType, ModuleType
from typing import Any

from seesae.lab._statements import changed_in, opened, read_before_set, reads

SIZES, SEEDS = ("quick",), ("n_seeds", "first_seed", "quick")
READ_BY_LAB = {"size": SIZES, "quick": SIZES, "seeds": SEEDS, "sweep": SEEDS}
BRANCHING = (ast.If, ast.For, ast.While, ast.Try, ast.With, ast.Match)

Values = Callable[[], dict[str, Any]]  # gives the parameters as they are now


@dataclass(frozen=True, order=True)
class Source:
    parameter: str
    text: str
    """The value that it had, as JSON."""


@dataclass(frozen=True)
class _Origin:
    sources: frozenset[Source] = frozenset()
    late: frozenset[str] = frozenset()
    """What a function reads only when it is called."""
    parts: tuple[tuple[str, frozenset[Source]], ...] = ()
    """What was put into it later, by the code that did so."""


_histories: dict[int, "History"] = {}


def history_of(namespace: Mapping[str, Any], values: Values) -> "History | None":
    """One for the life of the kernel. None where the namespace is not IPython's."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None or shell.user_ns is not namespace:
        return None
    if id(shell) not in _histories:
        _histories[id(shell)] = History(namespace, values)
        shell.events.register("post_run_cell", _histories[id(shell)].after_cell)
    _histories[id(shell)].values = values
    return _histories[id(shell)]


class History:
    def __init__(self, namespace: Mapping[str, Any], values: Values) -> None:
        self.namespace, self.values = namespace, values
        self.parameters = values()
        self._computed: set[str] = set()
        self._origins: dict[str, _Origin] = {}
        self._remember()

    def sources_here(self) -> dict[Source, str]:
        """All that the running cell has read so far, with a variable through which each came."""
        return self._walk_here().read

    def computed(self) -> set[str]:
        """The parameters that a loop or a condition set last, and so not the user's hand."""
        return self._walk_here().computed

    def _walk_here(self) -> "_Walk":
        walk, line = _Walk(self), self._running_line()
        for statement in self._statements():
            if line is None or statement.lineno <= line:
                walk.follow(statement)
        return walk

    def after_cell(self, result: Any) -> None:
        walk, assigned = _Walk(self), set()
        is_in_history = result is not None and result.info.store_history
        for statement in self._statements() if is_in_history else []:
            for name in walk.follow(statement):
                assigned.add(name)
                maybe_skipped = isinstance(statement, BRANCHING) and _is_mutable(self._get(name))
                if self._is_untouched(name) and (maybe_skipped or not result.success):
                    walk.keep_old(name)
        for name in self.namespace.keys() - assigned:
            if not self._is_untouched(name):  # by a magic, say, so from anything
                walk.origins[name] = self._unexplained(name)
        self._origins, self._computed = walk.origins, walk.computed
        self._remember()

    def now(self, parameter: str) -> Source:
        return Source(parameter, json.dumps(self.parameters.get(parameter)))

    def _remember(self) -> None:
        self._ids = {name: id(value) for name, value in self.namespace.items()}
        self._before = {name: self.now(name) for name in self.parameters}

    def _get(self, name: str) -> Any:
        return self.namespace.get(name)

    def _is_untouched(self, name: str) -> bool:
        return name in self.namespace and self._ids.get(name) == id(self.namespace[name])

    def _unexplained(self, name: str) -> _Origin:
        if callable(self._get(name)) or isinstance(self._get(name), ModuleType):
            return _Origin()
        return _Origin(frozenset(map(self.now, self.parameters)))

    def _statements(self) -> list[ast.stmt]:
        try:
            return [s for line in ast.parse(self.namespace["In"][-1]).body for s in opened(line)]
        except (SyntaxError, LookupError, TypeError, ValueError):
            return []

    def _running_line(self) -> int | None:
        frame, line = sys._getframe(), None
        while frame := frame.f_back:  # type: ignore[assignment]
            if frame.f_globals is self.namespace and frame.f_code.co_name == "<module>":
                line = frame.f_lineno
        return line


class _Walk:
    """Through the statements of one cell."""

    def __init__(self, history: History) -> None:
        history.parameters = history.values()
        self.history, self.origins = history, dict(history._origins)
        self.computed = set(history._computed)
        self.values = dict(history._before)
        self.read: dict[Source, str] = {}

    def follow(self, statement: ast.stmt) -> set[str]:
        """Note what a statement reads, and return the names that it assigns or changes."""
        try:
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(ast.Module([statement], []), "", "exec", flags, dont_inherit=True)
        except SyntaxError:
            return set()
        stores = ("STORE_NAME", "STORE_GLOBAL")
        assigned = {step.argval for step in dis.get_instructions(code) if step.opname in stores}
        for name in assigned & set(self.history.parameters):
            self.values[name] = self.history.now(name)
            self.computed.discard(name)
            if isinstance(statement, BRANCHING):
                self.computed.add(name)
        defines = isinstance(statement, ast.FunctionDef | ast.ClassDef) or (
            isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda)
        )
        inner = frozenset(n for c in code.co_consts if isinstance(c, CodeType) for n in reads(c))
        names = reads(code, within=False) | (frozenset() if defines else inner)
        if isinstance(statement, BRANCHING):  # it reads its loop variables after it sets them
            names -= assigned - read_before_set(code)
        found = self._resolve(names)
        self.read = found | self.read
        for name in assigned:
            self.origins[name] = _Origin(frozenset(found), inner if defines else frozenset())
        changed = {
            name: place
            for name, place in changed_in(statement, self.history._get).items()
            if name not in assigned and self._is_data(name)
        }
        for name, place in changed.items():
            old, added = self.origins.get(name, _Origin()), frozenset(self._resolve(names - {name}))
            if place:  # a rerun replaces what it put there before
                parts = dict(old.parts) | {place: added}
                self.origins[name] = replace(old, parts=tuple(parts.items()))
            else:
                self.origins[name] = replace(old, sources=old.sources | added)
        return assigned | set(changed)

    def keep_old(self, name: str) -> None:
        self.origins[name] = self.history._origins.get(name, _Origin())

    def _resolve(self, names: frozenset[str]) -> dict[Source, str]:
        found, pending, seen = {}, sorted(names), set(names)
        for name in pending:
            owner, _, attribute = name.partition(".")
            if attribute:
                more = READ_BY_LAB.get(attribute, ()) if self._is_lab(owner) else ()
            elif name in self.history.parameters:
                found[self.values.get(name) or self.history.now(name)] = name
                continue
            elif self._is_lab(name):
                continue
            else:
                origin = self.origins.get(name, _Origin())
                sources = origin.sources.union(*dict(origin.parts).values())
                found = dict.fromkeys(sources, name) | found
                more = tuple(sorted(origin.late))
            pending += [name for name in more if name not in seen]
            seen.update(more)
        return found

    def _is_lab(self, name: str) -> bool:
        return hasattr(type(self.history._get(name)), "claim")

    def _is_data(self, name: str) -> bool:
        return not (self._is_lab(name) or isinstance(self.history._get(name), ModuleType))


def _is_mutable(value: Any) -> bool:
    return type(value).__hash__ is None
