"""Quick sizes. Each has a name, and gives way to the parameter of that name if the user set it."""

import ast
import re
from collections.abc import Collection, Mapping
from typing import Any

from seesae_lab._running_parameters import is_plain, plain
from seesae_lab._source import paths_read

Changes = dict[str, tuple[Any, Any]]  # by name: the full size and the quick one


def describe(changes: Changes) -> str:
    texts = {name: (_text(full), _text(quick)) for name, (full, quick) in changes.items()}
    parts = [
        f"{name} is {quick}, not {full}" for name, (full, quick) in texts.items() if full != quick
    ]
    return f"At quick size, {'; '.join(parts)}." if parts else ""


def by_source(node: Any, full: Any, quick: Any, explicit: Collection[str], changes: Changes) -> Any:
    """For `lab.size(full, quick=...)`, in which `node`, the source of `full`, has the names."""
    if isinstance(node, ast.Tuple) and isinstance(quick, tuple) and len(node.elts) == len(quick):
        parts = zip(node.elts, full, quick, strict=False)
        return tuple(by_source(*part, explicit, changes) for part in parts)
    if isinstance(node, ast.Dict) and isinstance(quick, dict) and len(node.values) == len(full):
        nodes = dict(zip(full, node.values, strict=True))
        return {
            key: by_source(nodes.get(key, node), full.get(key), value, explicit, changes)
            for key, value in quick.items()
        }
    if any(path[0] in explicit for path in paths_read(node)):
        return full
    changes[node.id if isinstance(node, ast.Name) else f"size {len(changes) + 1}"] = full, quick
    return quick


def _text(size: Any) -> str:
    """With no address in it, so that equal runs give equal pages."""
    if is_plain(plain(size)):
        return repr(plain(size))
    return re.sub(" at 0x[0-9a-f]+", "", repr(list(size) if isinstance(size, Mapping) else size))
