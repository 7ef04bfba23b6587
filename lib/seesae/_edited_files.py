"""Which of the library's files have been edited since this process loaded them."""

import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_sources: dict[str, tuple[Path, bytes]] = {}


class LoadWatcher(MetaPathFinder):
    """Notes each module's source as it is imported or reloaded. Python does the loading."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        spec = PathFinder.find_spec(name, path) if name.startswith(("seesae.", "seesae_")) else None
        if spec and spec.origin and Path(spec.origin).is_file():
            _sources[name] = Path(spec.origin), Path(spec.origin).read_bytes()


def loaded_source(module: str) -> bytes | None:
    return _sources[module][1] if module in _sources else None


def edited_since_loading() -> list[Path]:
    return [
        path
        for name, (path, source) in list(_sources.items())
        if name in sys.modules and path.is_file() and path.read_bytes() != source
    ]
