"""Holding BLAS and OpenMP to one thread, since sums split over threads round differently."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[None] = []
_restore = ExitStack()


@contextmanager
def one_thread() -> Iterator[None]:
    """Safe to enter from several threads at once.

    OpenMP's limit belongs to a thread. BLAS has one for the whole process, so the last thread to
    leave restores it.
    """
    libraries = _libraries(len(sys.modules))
    with _lock:
        _restore.enter_context(libraries.select(user_api="blas").limit(limits=1))
        _holders.append(None)
    try:
        with libraries.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _restore.close()


@lru_cache(maxsize=1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can bring a new one."""
    return ThreadpoolController()
