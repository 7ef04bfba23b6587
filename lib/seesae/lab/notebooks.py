"""The notebooks that ship with the package."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nbformat

from seesae.lab import paths
from seesae.lab.fingerprint import code_fingerprint, imported_modules
from seesae.lab.parameters import Parameter, check_known, declared

PARTS = ("sae", "bias", "joint")  # notebooks named PART_NN_topic make the paper, in this order
NUMERICAL = ("matplotlib", "numba", "numpy", "pandas", "scikit-learn", "scipy", "seaborn", "torch")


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
    def seconds(self) -> float:
        """Roughly what it takes at full size on two cores, from its metadata."""
        return self._content.metadata.get("seesae", {}).get("seconds", 60)

    @property
    def extra(self) -> str | None:
        """The optional extra that it needs, from its metadata."""
        return self._content.metadata.get("seesae", {}).get("extra")

    @property
    def title(self) -> str:
        return self.cells[0].source.partition("\n")[0].removeprefix("# ")

    @property
    def parameters(self) -> dict[str, Parameter]:
        tagged = [cell for cell in self.cells if "parameters" in cell.metadata.get("tags", [])]
        if not tagged:
            raise ValueError(f"{self.path.name} has no cell with the tag 'parameters'")
        return declared(tagged[0].source)

    def read_parameters(self, pairs: list[tuple[str, str]]) -> dict[str, Any]:
        """Typed values from the words of a command line."""
        parameters, values = self.parameters, {}
        for name, text in pairs:
            check_known("parameter", name, parameters)
            values[name] = parameters[name].parse(text)
            parameters[name].check(values[name])
        return values

    def inputs(self) -> list[str]:
        """All that its results depend on: its cells, and the library code that it reaches."""
        from IPython.core.inputtransformer2 import TransformerManager  # slow to import

        modules = {"seesae.lab.runner"}
        for cell in self.cells:
            if cell.cell_type == "code":
                code = TransformerManager().transform_cell(cell.source)
                try:
                    modules |= imported_modules(ast.parse(code))
                except SyntaxError:
                    continue  # running the notebook reports it
        return [code_fingerprint(modules, NUMERICAL), *(cell.source for cell in self.cells)]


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
