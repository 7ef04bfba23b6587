"""Which values of the parameters each of a notebook's variables was made with.

In Jupyter, cells run in any order, so a table may be older than the parameter beside it. After
each cell this follows its statements: what one assigns was made with all that it reads.
"""

import ast
import copy
import dis
import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

from seesae.lab._inputs import plain

SIZES, SEEDS = ("quick",), ("n_seeds", "first_seed", "quick")
READ_BY_LAB = {"size": SIZES, "quick": SIZES, "seeds": SEEDS, "sweep": SEEDS}
BRANCHING = (ast.If, ast.For, ast.While, ast.Try, ast.With, ast.Match)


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


_histories: dict[int, "History"] = {}


def history_of(namespace: Mapping[str, Any], parameters: list[str]) -> "History | None":
    """One for the life of the kernel. None where the namespace is not IPython's."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None or shell.user_ns is not namespace:
        return None
    if id(shell) not in _histories:
        _histories[id(shell)] = History(namespace, parameters)
        shell.events.register("post_run_cell", _histories[id(shell)].after_cell)
    _histories[id(shell)].parameters = parameters
    return _histories[id(shell)]


class History:
    def __init__(self, namespace: Mapping[str, Any], parameters: list[str]) -> None:
        self.namespace, self.parameters = namespace, parameters
        self._origins: dict[str, _Origin] = {}
        self._remember()

    def sources_here(self) -> dict[Source, str]:
        """All that the running cell has read so far, with a variable through which each came."""
        walk, line = _Walk(self), self._running_line()
        for statement in self._statements():
            if line is None or statement.lineno <= line:
                walk.follow(statement)
        return walk.read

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
        self._origins = walk.origins
        self._remember()

    def now(self, parameter: str) -> Source:
        return Source(parameter, json.dumps(plain(self.namespace.get(parameter))))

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
            return ast.parse(self.namespace["In"][-1]).body
        except (SyntaxError, KeyError, IndexError, TypeError):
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
        self.history, self.origins = history, copy.copy(history._origins)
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
        defines = isinstance(statement, ast.FunctionDef | ast.ClassDef) or (
            isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda)
        )
        inner = frozenset(n for c in code.co_consts if isinstance(c, CodeType) for n in _reads(c))
        names = _reads(code, within=False) | (frozenset() if defines else inner)
        if isinstance(statement, BRANCHING):  # it reads its loop variables after it sets them
            names -= assigned - _read_before_set(code)
        found = self._resolve(names)
        self.read = found | self.read
        for name in assigned:
            self.origins[name] = _Origin(frozenset(found), inner if defines else frozenset())
        changed = {name for name in _changed_in(statement) - assigned if self._is_data(name)}
        for name in changed:
            old = self.origins.get(name, _Origin())
            self.origins[name] = _Origin(old.sources | frozenset(found), old.late)
        return assigned | changed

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
                found = dict.fromkeys(origin.sources, name) | found
                more = tuple(sorted(origin.late))
            pending += [name for name in more if name not in seen]
            seen.update(more)
        return found

    def _is_lab(self, name: str) -> bool:
        return hasattr(type(self.history._get(name)), "claim")

    def _is_data(self, name: str) -> bool:
        return not (self._is_lab(name) or isinstance(self.history._get(name), ModuleType))


def _reads(code: CodeType, within: bool = True) -> frozenset[str]:
    """The global names that code loads, and "name.attribute" where an attribute follows."""
    names, last = set(), None
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and last:
            names.add(f"{last}.{step.argval}")
        last = step.argval if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") else None
        if last:
            names.add(last)
        if within and isinstance(step.argval, CodeType):
            names |= _reads(step.argval)
    return frozenset(names)


def _read_before_set(code: CodeType) -> set[str]:
    first: dict[str, str] = {}
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_NAME", "STORE_NAME"):
            first.setdefault(step.argval, step.opname)
    return {name for name, use in first.items() if use == "LOAD_NAME"}


def _changed_in(statement: ast.stmt) -> set[str]:
    """The names whose contents it may change, as in `a[0] = b` and `a.append(b)`."""
    names = set()
    for node in _outside_functions(statement):
        part: Any = None
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            part = node
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            part = node.value.func if isinstance(node.value.func, ast.Attribute) else None
        while isinstance(part, ast.Subscript | ast.Attribute):
            part = part.value
        if isinstance(part, ast.Name):
            names.add(part.id)
    return names


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)


def _is_mutable(value: Any) -> bool:
    return type(value).__hash__ is None
