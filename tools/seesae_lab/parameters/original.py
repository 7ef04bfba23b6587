"""A notebook as the paper ran it, against which its user's edits are told.

The parameters cell cannot say, since it is edited and saved. So whatever writes a notebook's
records also writes its parameters and conditions beside them.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from seesae.files import read_json
from seesae_lab import paths
from seesae_lab.parameters.cell import SHARED_KINDS, declared
from seesae_lab.records import plans, storage

FILE = "paper.json"


@dataclass(frozen=True)
class Original:
    name: str = ""
    kinds: dict[str, str] = field(default_factory=SHARED_KINDS.copy)
    limits: dict[str, str] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """The parameters of its records. A tool has none, and so those of the shipped notebook."""
    is_recorded: bool = False
    files: list[str] = field(default_factory=list)
    """The parameters that named a file."""
    conditions: dict[str, list[str]] = field(default_factory=dict)
    """For each sweep, a hash of each value that a condition took."""
    seconds: float = 0
    """That all its runs take on one core."""

    def seconds_a_run(self) -> float:
        folders = (plans.current().records() / self.name).glob("*-*")
        n_runs = sum(1 for _ in storage.read(folders)) if self.is_recorded else 0
        return self.seconds / n_runs if n_runs else 0


def original_of(name: str, parameters: Collection[str]) -> Original:
    """A renamed copy is known by its parameters' names."""
    named = _read(name)
    if named.values or not parameters:
        return named
    shipped = (_read(path.stem) for path in sorted(paths.NOTEBOOKS.glob("*.ipynb")))
    alike = [other for other in shipped if _is_within(other.kinds, parameters)]
    return max(alike, key=lambda other: len(other.kinds), default=named)


def _is_within(original: Collection[str], copy: Collection[str]) -> bool:
    """The copy may have more, unless the original has so few that any notebook might have them."""
    own, copied = set(original) - set(SHARED_KINDS), set(copy) - set(SHARED_KINDS)
    return (bool(own) and own == copied) or (len(own) > 2 and own < copied)


def _read(name: str) -> Original:
    notebook = read_json(paths.NOTEBOOKS / f"{name}.ipynb")
    cells = [c for c in notebook.get("cells", []) if "parameters" in c["metadata"].get("tags", [])]
    try:
        parameters = declared("".join(cells[0]["source"])) if cells else {}
    except SyntaxError:  # saved in the middle of an edit
        parameters = {}
    paper = read_json(plans.current().records() / name / FILE)
    metadata = notebook.get("metadata", {}).get("seesae", {})
    return Original(
        name,
        SHARED_KINDS | {key: parameter.kind for key, parameter in parameters.items()},
        metadata.get("limits", {}),
        paper.get("parameters") or {key: p.default for key, p in parameters.items()},
        bool(paper),
        paper.get("files", []),
        paper.get("conditions", {}),
        metadata.get("seconds", 0),
    )
