"""What made a result: the versions and the hardware."""

import json
import os
import platform
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from llvmlite.binding import get_host_cpu_name

from seesae.files import read_json, write_text

FILE = "environment.json"
NUMERICAL = ("matplotlib", "numba", "numpy", "pandas", "scikit-learn", "scipy", "seaborn", "torch")
# These variables choose other kernels than the processor's own, which round differently.
_KERNELS = (
    *("OPENBLAS_CORETYPE", "MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "ATEN_CPU_CAPABILITY"),
    *("ONEDNN_MAX_CPU_ISA", "NUMBA_CPU_NAME", "NPY_DISABLE_CPU_FEATURES"),
)


@cache
def environment(with_model: bool = False) -> dict[str, Any]:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} × {get_host_cpu_name()}"
    machine += "".join(f", {name}={os.environ[name]}" for name in _KERNELS if name in os.environ)
    packages = (*NUMERICAL, "transformers") if with_model else NUMERICAL
    found = {"machine": machine, "python": platform.python_version()}
    return found | {package: version(package) for package in packages}


def is_this(other: dict[str, Any]) -> bool:
    try:
        return other == environment("transformers" in other)
    except PackageNotFoundError:
        return False


def write_environment(folder: Path, of_runs: Sequence[dict[str, Any]]) -> None:
    """Where most runs were made, with any `others`. Where they are replayed changes nothing."""
    counts = Counter(map(json.dumps, of_runs))
    main, *others = (json.loads(text) for text, _ in counts.most_common())
    if others:
        main["others"] = others
    write_text(folder / FILE, json.dumps(main, indent=1, ensure_ascii=False) + "\n")


def read_environment(folder: Path) -> dict[str, Any]:
    return read_json(folder / FILE)
