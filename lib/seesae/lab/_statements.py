"""What a statement in a cell reads and changes, as far as its code tells."""

import ast
import dis
import re
from collections.abc import Callable, Iterator
from inspect import isroutine
from types import CodeType
from typing import Any

SHOWING = ("print", "display")
TIMERS = ("time", "capture", "prun")  # magics that run their text once, as a cell would


def reads(code: CodeType, within: bool = True) -> frozenset[str]:
    """The global names that code loads, and "name.attribute" where an attribute follows."""
    names, last = set(), None
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and last:
            names.add(f"{last}.{step.argval}")
        last = step.argval if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") else None
        if last:
            names.add(last)
        if within and isinstance(step.argval, CodeType):
            names |= reads(step.argval)
    return frozenset(names)


def read_before_set(code: CodeType) -> set[str]:
    first: dict[str, str] = {}
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_NAME", "STORE_NAME"):
            first.setdefault(step.argval, step.opname)
    return {name for name, use in first.items() if use == "LOAD_NAME"}


def opened(statement: ast.stmt) -> list[ast.stmt]:
    """The statements within a magic such as %%time, or else this one."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic" | "run_line_magic"), arguments)):
            magic, *_, text = map(ast.literal_eval, arguments)
            if magic in TIMERS:
                body = ast.parse(text).body
                for line in body:
                    line.lineno = statement.lineno
                    line.end_lineno = max(line.end_lineno or 0, line.lineno + 1)
                return body
    return [statement]


def changed_in(statement: ast.stmt, get: Callable[[str], Any]) -> dict[str, str]:
    """The names whose contents it may change, with the place where it assigns to one.

    As in `a[0] = b`, `a.append(b)` and `train(a, b)`.
    """
    found = {}
    for node in _outside_functions(statement):
        match node:
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                found[_root(node)] = ast.unparse(node)
            case ast.Expr(ast.Call(ast.Attribute() as method)):
                found[_root(method)] = ""
            case ast.Expr(ast.Call(ast.Name(function), arguments)) if function not in SHOWING:
                found |= {_root(a): "" for a in arguments if _holds_state(get(_root(a)))}
            case ast.Call(function, [model, *_]) if re.search("train|fit", ast.unparse(function)):
                found |= {_root(model): ""} if hasattr(get(_root(model)), "state_dict") else {}
    return {name: place for name, place in found.items() if name}


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _holds_state(value: Any) -> bool:
    """A container or a model. Functions seldom change a table, an array or a plain value."""
    has_attributes = hasattr(value, "__dict__") and not hasattr(value, "shape")
    return isinstance(value, list | dict | set) or (has_attributes and not isroutine(value))


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)
