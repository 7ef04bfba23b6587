"""The notebooks that ship with the package."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nbformat

from seesae_lab import paths
from seesae_lab.outputs.delivery import files_named_by
from seesae_lab.parameters.cell import Parameter, check_known, declared

PARTS = ("sae", "bias", "joint", "lm")  # notebooks named PART_NN_topic, in the paper's order


@dataclass(frozen=True)
class Notebook:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def part(self) -> str | None:
        """The part of the paper that it belongs to. A tool belongs to none."""
        match = re.match(r"([a-z]+)_\d\d_", self.name)
        return match[1] if match and match[1] in PARTS else None

    @cached_property
    def _content(self) -> Any:
        return nbformat.read(self.path, as_version=4)

    @property
    def cells(self) -> list[Any]:
        return self._content.cells

    @property
    def metadata(self) -> dict[str, Any]:
        """docs/adding-an-experiment.md has its keys."""
        return self._content.metadata.get("seesae", {})

    @property
    def seconds(self) -> float:
        """Roughly what it takes at full size on one core."""
        return self.metadata.get("seconds", 60)

    @property
    def in_paper(self) -> bool:
        return bool(self.part or self.metadata.get("paper"))

    @property
    def title(self) -> str:
        return self.cells[0].source.partition("\n")[0].removeprefix("# ")

    @property
    def parameters(self) -> dict[str, Parameter]:
        if not self._parameters_cell:
            raise ValueError(f"{self.path.name} has no cell with the tag 'parameters'")
        found, limits = declared(self._parameters_cell), self.metadata.get("limits", {})
        return {name: replace(p, limits=limits.get(name)) for name, p in found.items()}

    @property
    def _parameters_cell(self) -> str:
        tagged = (c.source for c in self.cells if "parameters" in c.metadata.get("tags", []))
        return next(tagged, "")

    def read_parameters(self, pairs: list[tuple[str, str]]) -> dict[str, Any]:
        """Typed values from the words of a command line."""
        parameters, values = self.parameters, {}
        for name, text in pairs:
            check_known("parameter", name, parameters)
            values[name] = parameters[name].parse(text)
            parameters[name].check(values[name])
        return values

    def files(self, overrides: Mapping[str, Any]) -> list[Path]:
        """Those that a run may read: the notebook, and all that its parameters name."""
        values = list(overrides.values())
        with suppress(SyntaxError):  # running the notebook reports it
            nodes = ast.walk(ast.parse(self._parameters_cell))
            values += [node.value for node in nodes if isinstance(node, ast.Constant)]
        return [self.path, *files_named_by(values)]


def all_notebooks() -> dict[str, Notebook]:
    """The paper's notebooks in its order, then the tools."""
    found = [Notebook(path) for path in paths.NOTEBOOKS.glob("*.ipynb")]
    found.sort(key=lambda notebook: ((*PARTS, None).index(notebook.part), notebook.name))
    return {notebook.name: notebook for notebook in found}


def find_notebook(name: str) -> Notebook:
    """By name, or by the path of a notebook of your own."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Notebook(Path(name).resolve())
    notebooks, name = all_notebooks(), name.removesuffix(".ipynb")
    check_known("notebook", name, notebooks)
    return notebooks[name]
