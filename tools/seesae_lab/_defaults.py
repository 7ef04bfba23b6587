"""Each notebook's defaults, kept apart from the parameters cell that its user edits and saves.

`make defaults` writes them again, when the notebooks' values are meant to be the new defaults.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from seesae.files import write_text

FILE = Path(__file__).with_name("defaults.json")


def original_of(name: str, parameters: Collection[str]) -> tuple[str, dict[str, Any]]:
    """The name and defaults of a notebook. A renamed copy is known by its parameters' names."""
    known = json.loads(FILE.read_bytes())
    alike = [other for other in known if _is_within(known[other], parameters)]
    if name not in known and alike:
        name = max(alike, key=lambda other: len(known[other]))
    return name, known.get(name, {})


def _is_within(original: Collection[str], copy: Collection[str]) -> bool:
    """The copy may have more, unless the original has so few that any notebook might have them."""
    return set(original) == set(copy) or (len(original) > 6 and set(original) < set(copy))


def present() -> dict[str, dict[str, Any]]:
    from seesae_lab.commands.notebooks import all_notebooks  # slow to import

    return {name: notebook._defaults() for name, notebook in all_notebooks().items()}


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(values)}" for name, values in present().items()]
    write_text(FILE, "{\n" + ",\n".join(lines) + "\n}\n")
