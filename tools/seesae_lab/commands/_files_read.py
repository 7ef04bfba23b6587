"""Runs in a notebook's kernel, and notes the files that its parameters name once they have run."""

import json
import os
from pathlib import Path
from typing import Any

from seesae_lab._delivery import files_named_by

REPORT, NAMES = "SEESAE_WITNESS", "SEESAE_WITNESS_PARAMETERS"


def load_ipython_extension(shell: Any) -> None:
    report, names, files = Path(os.environ.pop(REPORT)), os.environ.pop(NAMES).split(), set()

    def after_cell(_: Any) -> None:
        files.update(
            files_named_by(shell.user_ns.get(name) for name in names if name != "output_dir")
        )
        report.write_text(json.dumps(sorted(map(str, files))), encoding="utf-8")

    shell.events.register("post_run_cell", after_cell)


def read_report(path: Path) -> list[Path]:
    return [Path(file) for file in json.loads(path.read_bytes())] if path.exists() else []
