"""Hashes of code, which tell whether a saved result is still current."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from seesae.lab.paths import PACKAGE


def code_fingerprint(modules: Iterable[str], packages: Iterable[str] = ("numpy", "torch")) -> str:
    """A hash of these seesae modules, of all that they import, and of the packages' versions.

    Comments, docstrings and layout do not count. Names outside seesae are ignored.
    """
    code: dict[str, str] = {}
    pending = set(modules)
    while pending:
        name = pending.pop()
        if name not in code and (found := _read(name)):
            code[name], imports = found
            pending |= imports
    versions = [version(package) for package in packages]
    return hashlib.sha256(repr((sorted(code.items()), versions)).encode()).hexdigest()


def imported_modules(tree: ast.AST) -> set[str]:
    """Every name that the code imports and that may be a module."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


def folder_fingerprint(folder: Path) -> dict[str, str]:
    """A hash of each visible file in a folder."""
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file())
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


@cache  # a process goes on running the code that it first read, whatever is edited later
def _read(module: str) -> tuple[str, set[str]] | None:
    top, *rest = module.split(".")
    base = PACKAGE.joinpath(*rest)
    path = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
    if top != "seesae" or not path.is_file():
        return None
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                line
                for line in node.body
                if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return ast.dump(tree), imported_modules(tree)
