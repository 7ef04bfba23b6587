"""Which values of the parameters each of a notebook's variables was made with.

In Jupyter, cells run in any order, so a table may be older than the parameter beside it. The rule:
what a statement assigns or changes was made with all that it reads, and with all that the
notebook's functions which it names read in turn. A sweep's rows are also stale once its function
has another fingerprint.
"""

import ast
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from seesae_lab import _source
from seesae_lab.fingerprint import _fingerprint

SEEDS = ("n_seeds", "first_seed", "quick")
READ_BY_LAB = {"seeds": SEEDS, "sweep": SEEDS} | dict.fromkeys(
    ("size", "sizes", "quick"), SEEDS[2:]
)
SWEPT = ""  # stands among the sources, with the number of a cell that ran a sweep

Values = Callable[[], dict[str, Any]]  # gives the parameters as they are now
Sources = frozenset[tuple[str, str]]  # parameters, each with a value that it had, as JSON
Made = dict[str, dict[str, Sources]]  # for each variable, and each place in it, such as a["key"]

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
        self.looped: set[str] = set()  # parameters that a loop set last, and not the user's hand
        self._made: Made = {}
        self._ids: dict[str, int] = {}
        self._sweeps: dict[int, list[Any]] = {}  # the functions that each cell swept
        self._parts: dict[int, dict[str, str]] = {}  # of each one's fingerprint, by its id

    def note_sweep(self, function: Any) -> None:
        self._sweeps.setdefault(len(self.namespace["In"]), []).append(function)
        self._parts.pop(id(function), None)  # until the cell has ended

    def behind_this_cell(self) -> list[tuple[str, Any]]:
        """The values of the parameters with which all that the running cell reads was made."""
        read = self._follow_cell(dict(self._made))
        return [(name, json.loads(value)) for name, value in sorted(read) if name != SWEPT]

    def edited_since(self) -> list[str]:
        """What has changed in the functions of the sweeps behind the running cell."""
        cells = [int(cell) for name, cell in self._follow_cell(dict(self._made)) if name == SWEPT]
        names = set()
        for function in (f for cell in cells for f in self._sweeps.get(cell, [])):
            if parts := self._parts.get(id(function)):
                names.update(_fingerprint(function, library=False).differing(parts))
        return sorted(names - self.looped - set(self.values()))

    def after_cell(self, result: Any) -> None:
        if result is not None and result.info.store_history:
            self._follow_cell(self._made, result.success)
            for function in self._sweeps.get(len(self.namespace["In"]), []):
                self._parts[id(function)] = _fingerprint(function, library=False).parts
        self._ids = {name: id(value) for name, value in self.namespace.items()}

    def _follow_cell(self, made: Made, success: bool = True) -> Sources:
        now, read = self.values(), Sources()
        for statement in _statements(self.namespace["In"][-1]):
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                at_once = [*statement.decorator_list, getattr(statement, "args", ast.Pass())]
                paths = [path for node in at_once for path in _source.paths_read(node)]
                made[statement.name] = {"": self._behind(paths, made, now)}  # the rest, when called
                continue
            assigned, is_block = set(_assigned(statement)), hasattr(statement, "body")
            self.looped = self.looped | assigned if is_block else self.looped - assigned
            renewed = {name for name in assigned if self._ids.get(name) != id(self._get(name))}
            own = assigned if is_block else set()  # a loop reads its variables after it sets them
            paths = [path for path in _source.paths_read(statement) if path[0] not in own]
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda):
                paths = [*_source.paths_read(statement.value.args)]
            found = self._behind(paths, made, now)
            for name in assigned:
                may_be_skipped = is_block and type(self._get(name)).__hash__ is None
                if name in renewed or (success and not may_be_skipped):
                    made[name] = {"": found}
            for name, place in _changed(statement):
                put = self._behind([path for path in paths if path[0] != name], made, now)
                parts = made.get(name, {})
                made[name] = parts | {place: put if place else put | parts.get("", put)}
            read |= found
        return read

    def _behind(self, paths: list[Any], made: Made, now: dict[str, Any]) -> Sources:
        found, paths = Sources(), list(paths)
        for name, *attributes in paths:  # the list grows
            value, more = self._get(name), list[Any]()
            if name in now:
                found |= {(name, json.dumps(now[name]))}
            elif hasattr(type(value), "claim"):
                more = [(read,) for used in attributes[:1] for read in READ_BY_LAB.get(used, ())]
                if attributes[:1] == ["sweep"]:
                    found |= {(SWEPT, str(len(self.namespace["In"])))}
            elif isinstance(value, type | FunctionType):
                found = found.union(*made.get(name, {}).values())
                for f in vars(value).values() if isinstance(value, type) else [value]:
                    if isinstance(f, FunctionType) and f.__globals__ is self.namespace:
                        more += _source.describe(f.__code__, f.__code__.co_filename, "").paths
            elif not isinstance(value, ModuleType):
                found = found.union(*made.get(name, {}).values())
            paths += [path for path in dict.fromkeys(more) if path not in paths]
        return found

    def _get(self, name: str) -> Any:
        return self.namespace.get(name)


def _statements(source: str) -> Iterator[ast.stmt]:
    """Those within a magic such as %%time too."""
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.Expr(
                    ast.Call(ast.Attribute(attr="run_cell_magic" | "run_line_magic"), given)
                ):
                    yield from _statements(ast.literal_eval(given[-1]))
                case _:
                    yield statement


def _assigned(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _assigned(child)


def _changed(node: ast.AST) -> Iterator[tuple[str, str]]:
    """The `a` of `a[0] = b`, `a.append(b)` and `train(a, b)`, with any place that is replaced."""
    match node:
        case ast.FunctionDef() | ast.ClassDef() | ast.Lambda():
            return
        case ast.Subscript(a, ctx=ast.Store()) | ast.Attribute(a, ctx=ast.Store()):
            yield ast.unparse(a).partition("[")[0].partition(".")[0], ast.unparse(node)
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
            yield name, ""
        case ast.Call(function, [ast.Name(name), *_]) if re.match(
            "train|fit", ast.unparse(function)
        ):
            yield name, ""
    for child in ast.iter_child_nodes(node):
        yield from _changed(child)
