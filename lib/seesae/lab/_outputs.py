"""A notebook's output folder, while the notebook runs."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from seesae.lab._inputs import RunningParameters
from seesae.support import files, paths
from seesae.support._record import Delivery, deliver, files_named_by

PARAMETERS = "parameters.json"


class Outputs:
    """Every file that `support.files` writes into the folder goes through its record."""

    def __init__(self, notebook: str, parameters: RunningParameters) -> None:
        self.notebook, self.parameters = notebook, parameters
        self._begun: set[Path] = set()
        self._joined = False
        self.assigned: Path | None = None  # in place of `output_dir`
        self._made_with: dict[str, Mapping[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker joins a run, and so must not end its outputs."""
        return vars(self) | {"_joined": True, "_begun": set(), "_made_with": {}}

    def folder(self) -> Path:
        given = self.assigned or self.parameters.namespace["output_dir"]
        folder = Path(given or paths.trial_dir(self.notebook)).expanduser().resolve()
        paths.refuse_paper(folder)
        folder.mkdir(parents=True, exist_ok=True)
        files._guarded[folder] = partial(self._place, folder)
        return folder

    def note(self, output: str, made_with: Mapping[str, Any]) -> None:
        """Save the parameters, and name each output that was made with other values."""
        self._made_with[output] = made_with
        now, stale = self.parameters.values(), {}
        for name, values in self._made_with.items():
            if other := {key: value for key, value in values.items() if now.get(key) != value}:
                stale[name] = other
        text = json.dumps({"parameters": now, "stale": stale}, indent=1, ensure_ascii=False)
        files.write_text(self.folder() / PARAMETERS, text + "\n")

    def _place(self, folder: Path, name: str, file: Path) -> None:
        """The first output of a run ends the outputs of the run before."""
        is_first = folder not in self._begun and not self._joined
        delivery = Delivery(folder, self.notebook, {name: file}, complete=is_first)
        deliver([delivery], files_named_by(self.parameters.values().values()))
        self._begun.add(folder)
