"""In what a running notebook differs from the paper's, for its claims' setting and protocol."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seesae.files import write_text
from seesae_lab.parameters.original import FILE, Original
from seesae_lab.parameters.running import RunningParameters
from seesae_lab.records import plans, storage
from seesae_lab.records.grid import identity, in_words
from seesae_lab.records.replay import Sweep


class Edits:
    def __init__(self, original: Original) -> None:
        self.original = original
        self.conditions: dict[str, list[str]] = {}  # as `Original` has them, of the sweeps so far

    def of(self, sweep: Sweep, levels: Mapping[str, Sequence[Any]]) -> list[str]:
        """The functions, values and conditions of a sweep that are not the paper's."""
        hashes = _hashes(levels)
        self.conditions[sweep.name] = sorted({*self.conditions.get(sweep.name, []), *hashes})
        if not self.original.is_recorded:
            return []
        folders = list(plans.current().records().glob(f"{self.original.name}/{sweep.name}-*"))
        if not folders:
            return [sweep.name]
        names = []
        if sweep.folder not in [folder.name for folder in folders]:
            differences = [sweep.key.differing(storage.read_parts(folder)) for folder in folders]
            names = min(differences, key=len) or [sweep.name]
        known = self.original.conditions.get(sweep.name, [])
        return names + [words for digest, words in hashes.items() if digest not in known]

    def export(self, folder: Path, values: Mapping[str, Any], files: Sequence[str]) -> None:
        """Make the notebook, as it is now, the paper's."""
        entries = {"parameters": values, "files": files, "conditions": self.conditions}
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        write_text(folder / FILE, "{\n" + ",\n".join(lines) + "\n}\n")


def setting_of(
    words: str, parameters: RunningParameters, made_with: Mapping[str, Any], edits: Sequence[str]
) -> tuple[str, bool]:
    """A claim's setting, and whether its protocol is no longer the notebook's own."""
    differing, quick = parameters.differing(made_with), bool(made_with.get("quick"))
    differing.pop("quick", None)
    listed = {*differing, *(f"size.{name}" for name in differing)}
    implied = ("lab.", "size.") if quick else ("lab.",)
    names = [n for n in dict.fromkeys(edits) if n not in listed and not n.startswith(implied)]
    if words == "defaults" and (differing or names):
        words = ""
    parts = [
        words,
        ", ".join(f"{name} = {value!r}" for name, value in differing.items()),
        "quick size" if quick else "",
        f"not as in the paper: {', '.join(names)}" if names else "",
    ]
    changes = (_changes_the_protocol(*item, parameters.original) for item in differing.items())
    return "; ".join(filter(None, parts)), any(changes) or quick or bool(names)


def _changes_the_protocol(name: str, value: Any, original: Original) -> bool:
    """For a parameter that differs. Some only choose which of the same runs are made, or where."""
    if name in ("first_seed", "device") or name.endswith("_seeds"):
        return False
    usual = original.values.get(name)
    if isinstance(value, list) and isinstance(usual, list):
        return not all(isinstance(item, str) and item in usual for item in value)
    return True


def _hashes(levels: Mapping[str, Sequence[Any]]) -> dict[str, str]:
    """Each value of a condition in words, by its hash.

    A sweep without seeds decides no claim. It draws an example, which may follow from the seeds.
    """
    if "seed" not in levels and "seeds" not in levels:
        return {}
    values = [{k: v} for k in levels if k not in ("seed", "seeds") for v in levels[k]]
    return {identity(value).digest[:8]: in_words(value) for value in values}
