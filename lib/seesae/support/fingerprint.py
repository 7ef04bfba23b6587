"""Hashes of files of code, which tell what a new process would run."""

import ast
import hashlib
import os
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from seesae._aliases import ALIASES
from seesae.support.paths import PACKAGE, _is_installed


def code_fingerprint(modules: Iterable[str], packages: Iterable[str] = ("numpy", "torch")) -> str:
    """A hash of these modules' files, of all that they import, and of the packages' versions.

    Comments, docstrings and layout do not count. Installed packages other than seesae are ignored.
    """
    code = [(name, _read(path.read_bytes(), name)[0]) for name, path in _reached(modules).items()]
    versions = [version(package) for package in packages]
    return hashlib.sha256(repr((sorted(code), versions)).encode()).hexdigest()


def imported_modules(tree: ast.AST, package: str = "") -> set[str]:
    """Every name that the code imports and that may be a module. It stands in `package`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [base, node.module]))
            names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    return names


def folder_fingerprint(folder: Path) -> dict[str, str]:
    """A hash of each visible file in a folder."""
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file())
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                line
                for line in node.body
                if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return tree


def _reached(modules: Iterable[str]) -> dict[str, Path]:
    """The file of each of these modules, of their packages, and of all that those import."""
    files: dict[str, Path] = {}
    pending, seen = set(modules), set()
    while pending:
        name = pending.pop()
        name = ALIASES.get(name, name)
        if name in seen or not (path := _file(name)):
            continue
        seen.add(name)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        files[name] = path
        pending |= _read(path.read_bytes(), package)[1]
        parent = name.rpartition(".")[0]
        if parent == "seesae":  # most of what it names is imported only if it is asked for
            files[parent] = PACKAGE / "__init__.py"
        elif parent:
            pending.add(parent)
    return files


def _file(module: str) -> Path | None:
    """In the library, or among the user's own modules, where a kernel would find it."""
    top, *rest = module.split(".")
    mine = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    for root in [PACKAGE] if top == "seesae" else [Path(place, top) for place in mine]:
        if root != PACKAGE and _is_installed(str(root.absolute())):
            continue
        base = root.joinpath(*rest)
        for path in (base / "__init__.py", base.parent / f"{base.name}.py"):
            if top and path.is_file():
                return path
    return None


@cache
def _read(source: bytes, package: str) -> tuple[str, set[str]]:
    try:
        tree = without_docstrings(ast.parse(source))
    except SyntaxError:  # running it reports that
        return repr(source), set()
    return ast.dump(tree), imported_modules(tree, package)
