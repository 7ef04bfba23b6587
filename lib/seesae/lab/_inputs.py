"""The parameters of a running notebook: their values now, their defaults, and who set them."""

import ast
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from seesae.lab.parameters import Parameter, check_known, declared
from seesae.support import paths
from seesae.support._record import files_named_by

SHARED = ("n_seeds", "first_seed", "quick", "output_dir")


class RunningParameters:
    """They are read from the notebook's namespace each time, so that a change takes effect."""

    def __init__(self, notebook: str, namespace: Mapping[str, Any]) -> None:
        self.namespace: Any = namespace
        self._shipped, self._limits = _shipped(notebook)
        self._last: dict[str, Any] = {}
        self._at_start = self.values()

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the values, and not the rest of the notebook."""
        names = [*self.names(), *SHARED]
        kept = {name: self.namespace[name] for name in names if name in self.namespace}
        return vars(self) | {"namespace": kept | {"In": _cells(self.namespace)}}

    def names(self) -> list[str]:
        if cells := _cells(self.namespace):
            return list(_last_run(cells)[0])
        if hasattr(self, "_at_start"):
            return [*self._at_start]
        # A script has no parameters cell, so its annotated names, or its plain values, stand in.
        if "n_seeds" in (annotated := self.namespace.get("__annotations__", {})):
            return [name for name in annotated if _is_plain(self.namespace.get(name))]
        public = [name for name in self.namespace if not name.startswith("_") and name != "In"]
        return [name for name in public if _is_plain(self.namespace[name])]

    def values(self) -> dict[str, Any]:
        """All but `output_dir`, which changes no result.

        One that the notebook has turned into something else, say a file's name into its table,
        keeps the value that it had.
        """
        names = [name for name in self.names() if name in self.namespace and name != "output_dir"]
        for name in names:
            value = _plain(self.namespace[name])
            if _is_plain(value):
                self._last[name] = value
            else:
                self._last.setdefault(name, repr(value))
        return {name: self._last[name] for name in names}

    def files(self) -> list[Path]:
        """The inputs."""
        now = [self.namespace.get(name) for name in self.names()]
        return files_named_by([*now, *self._at_start.values(), *self.values().values()])

    def check(self, again: bool = False) -> None:
        """Later, a parameter may have been turned into an array, say, which is no fault."""
        parameters, injected = _last_run(_cells(self.namespace))
        for name in injected:
            check_known("parameter", name, parameters)
        for name, parameter in parameters.items():
            if again and name not in SHARED and not parameter.takes(self.namespace[name]):
                continue
            parameter.within(self._limits.get(name)).check(self.namespace[name])
            if (
                "Path" in parameter.kind
                and "str" not in parameter.kind
                and isinstance(self.namespace[name], str)
            ):
                self.namespace[name] = Path(self.namespace[name])  # papermill injects text

    def differing(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those that are not at their default.

        In Jupyter the defaults themselves get edited, and saved. So a default is what the notebook
        of this name declares, and also what this kernel was first given.
        """
        cells = _cells(self.namespace)
        first: dict[str, Any] = {}
        for cell in filter(_declares, cells):
            first = {
                k: p.default for k, p in declared(cell).items() if k in _literals(cell)
            } | first
        sources = [self._shipped, first if cells else self._at_start]
        return {
            name: value
            for name, value in values.items()
            if any(name in defaults and defaults[name] != value for defaults in sources)
        }

    def explicit(self) -> dict[str, Any]:
        """Those that the user set, even to the default."""
        names = [*_last_run(_cells(self.namespace))[1], *self.differing(self.values())]
        return {name: self.namespace[name] for name in names if name in self.namespace}


def _plain(value: Any) -> Any:
    """As JSON can hold it, where it can."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return (
        value.tolist()
        if hasattr(value, "tolist") and hasattr(value, "shape") and math.prod(value.shape) <= 1000
        else value
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    return value is None or isinstance(value, bool | int | float | str | Path)


def _cells(namespace: Mapping[str, Any]) -> list[str]:
    """Each run of the parameters cell, and the cell that papermill put after it, from `In`.

    That is IPython's list of the cells that have run. Papermill's is a heading and assignments of
    literals, and never comes while someone is at the keyboard.
    """
    cells, follows = [], False
    for source in namespace.get("In", []):
        if follows and source.startswith("# Parameters\n") and not _is_attended():
            with suppress(SyntaxError):
                if len(_literals(source)) == len(ast.parse(source).body):
                    cells.append(source)
        follows = _declares(source)
        if follows:
            cells.append(source)
    return cells


@cache
def _declares(source: str) -> bool:
    if not re.search(r"^output_dir: ", source, flags=re.MULTILINE):
        return False
    try:
        return "output_dir" in declared(source)
    except SyntaxError:  # an attempt that did not run either
        return False


def _last_run(cells: list[str]) -> tuple[dict[str, Parameter], list[str]]:
    """The declared parameters, and the names that papermill set."""
    if not cells:
        return {}, []
    if _declares(cells[-1]):
        return declared(cells[-1]), []
    return declared(cells[-2]), _literals(cells[-1])


@cache
def _literals(source: str) -> list[str]:
    """The names to which a cell assigns a literal."""
    names = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            with suppress(ValueError):
                ast.literal_eval(node.value)
                names.append(ast.unparse(target))
    return names


def _is_attended() -> bool:
    """Jupyter's front ends offer the kernel a keyboard, and papermill does not."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    request = getattr(shell, "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin"))


def _shipped(name: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The defaults and the limits of the notebook of this name, if there is one."""
    try:
        notebook = json.loads((paths.NOTEBOOKS / f"{name}.ipynb").read_bytes())
        cell = next(c for c in notebook["cells"] if "parameters" in c["metadata"].get("tags", []))
        source = "".join(cell["source"])
        defaults = {n: p.default for n, p in declared(source).items() if n in _literals(source)}
    except (OSError, ValueError, SyntaxError, StopIteration):
        return {}, {}
    return defaults, notebook["metadata"].get("seesae", {}).get("limits", {})
