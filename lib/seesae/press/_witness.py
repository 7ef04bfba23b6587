"""Runs in a notebook's kernel, and notes what no reading of the notebook could foretell.

That is the files which its parameters really name, the style that it chooses, and the files of the
editable modules that it loads.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from seesae.support import _look
from seesae.support._live import editable_modules
from seesae.support._record import files_named_by

REPORT, NAMES = "SEESAE_WITNESS", "SEESAE_WITNESS_PARAMETERS"


def load_ipython_extension(shell: Any) -> None:
    report, names, files = Path(os.environ.pop(REPORT)), os.environ.pop(NAMES).split(), set()

    def after_cell(_: Any) -> None:
        files.update(files_named_by(shell.user_ns.get(name) for name in names))
        files.update(_look.current().files())
        modules = (sys.modules[name] for name in editable_modules())
        files.update(files_named_by(vars(module).get("__file__") for module in modules))
        report.write_text(json.dumps(sorted(map(str, files))), encoding="utf-8")

    shell.events.register("post_run_cell", after_cell)


def read_report(path: Path) -> list[Path]:
    return [Path(file) for file in json.loads(path.read_bytes())] if path.exists() else []
