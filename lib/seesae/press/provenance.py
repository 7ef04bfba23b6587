"""What made a result: the versions and the hardware."""

import json
import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from seesae.press.notebooks import NUMERICAL
from seesae.support.files import write_text

FILE = "environment.json"


def write_environment(folder: Path, packages: Sequence[str] = NUMERICAL) -> None:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} × {get_host_cpu_name()}"
    found = {"machine": machine, "python": platform.python_version()}
    found |= {package: version(package) for package in packages}
    write_text(folder / FILE, json.dumps(found, indent=1, ensure_ascii=False) + "\n")


def read_environment(folder: Path) -> dict[str, str]:
    path = folder / FILE
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
