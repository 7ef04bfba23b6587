"""Holding BLAS and OpenMP to one thread, since sums split over threads round differently."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[None] = []
_usual: dict[str, int] = {}  # the threads of each BLAS, by its file


@contextmanager
def one_thread() -> Iterator[None]:
    """Safe to enter from several threads at once.

    OpenMP's limit belongs to a thread. BLAS has one for the whole process, so the last thread to
    leave restores it.
    """
    libraries = _libraries(len(sys.modules))
    with _lock:
        for blas in libraries.select(user_api="blas").info():
            _usual.setdefault(blas["filepath"], blas["num_threads"])
            _set(libraries.select(filepath=blas["filepath"]), 1)
        _holders.append(None)
    try:
        with libraries.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _holders.pop()
            while _usual and not _holders:
                file, count = _usual.popitem()
                _set(_libraries(len(sys.modules)).select(filepath=file), count)


def _set(library: ThreadpoolController, count: int) -> None:
    library.limit(limits=count)
    with library.limit(limits=count):  # threadpoolctl ignores other threads until such a block ends
        pass


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can bring a new one."""
    return ThreadpoolController()
