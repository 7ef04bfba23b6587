"""Telling the user something: once, and in red only if it is an error."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from seesae import _IMPORTED_AT

UNATTENDED = "SEESAE_UNATTENDED"  # set in the kernels of `seesae`, whose stderr is the terminal

_said: set[str] = set()
_holding: list[list[str]] = []


def in_live_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and UNATTENDED not in os.environ


def stream() -> TextIO:
    """Where messages and progress go. Jupyter paints stderr red."""
    return sys.stdout if in_live_notebook() else sys.stderr


def say(message: str) -> None:
    print(message, file=stream(), flush=True)


def say_once(message: str) -> None:
    if _holding:
        _holding[-1].append(message)
    elif message not in _said:
        _said.add(message)
        say(message)


@contextmanager
def held_messages() -> Iterator[list[str]]:
    """Collect what `say_once` is given, so that a worker can hand it to the user's process."""
    _holding.append([])
    try:
        yield _holding[-1]
    finally:
        _holding.pop()


def progress(
    items: Iterable[Any] | None, label: str, total: int | None = None, **options: Any
) -> tqdm:
    position = 0 if in_live_notebook() else None  # Jupyter cannot go up a line to finish a bar
    return tqdm(items, label, total, file=stream(), ncols=80, position=position, **options)


def mention_edits() -> None:
    """Python goes on running the code that it loaded, which surprises whoever just edited it."""
    if "IPython.extensions.autoreload" in sys.modules:
        return
    for name, module in list(sys.modules.items()):
        if not name.startswith("seesae"):
            continue
        file = Path(module.__file__ or "")
        if file.is_file() and _IMPORTED_AT < file.stat().st_mtime <= time.time():
            say_once(
                f"{file.parent.name}/{file.name} was edited after seesae was imported, so its old "
                "code may still be running: restart the kernel for the edit to take effect."
            )
