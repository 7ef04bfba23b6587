"""Where a sweep's calls run: here, in a process for each core, or on a Dask cluster."""

import gc
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config

NO_WORKER_SECONDS = 20  # long enough for a nanny to restart one


def n_jobs() -> int:
    jobs = os.environ.get("SEESAE_JOBS")
    if jobs and not (jobs.isdecimal() and 0 < int(jobs) <= 1024):
        raise ValueError(f"SEESAE_JOBS must be a whole number, from 1 to 1024; got {jobs!r}")
    return int(jobs or cpu_count())


def processes(jobs: int, code: object = None) -> parallel_config:
    """They end when this one does. Those of an earlier sweep serve again if `code` is the same."""
    start = {"initializer": _start_worker, "initargs": (os.getpid(), code)}
    return parallel_config("loky", n_jobs=jobs, inner_max_num_threads=1, **start)


def in_processes(call: Callable[..., Any], grid: Sequence[Any], code: object) -> Iterator[Any]:
    with processes(n_jobs(), code):
        yield from Parallel(return_as="generator")(map(delayed(call), grid))


def connect(address: str, timeout: float) -> Any:
    """A Dask client."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("SEESAE_SCHEDULER needs the dask extra: pip install '.[dask]'") from None
    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except OSError:
        raise ValueError(f"no Dask scheduler answers at {address} (SEESAE_SCHEDULER)") from None


def on_cluster(
    call: Callable[..., Any], grid: Sequence[Any], address: str, timeout: float
) -> Iterator[Any]:
    with connect(address, timeout) as client:
        from distributed import KilledWorker

        # In a closure, or Dask would read a list or a tuple among the conditions as a task.
        futures = [client.submit(_bound(call, c), key=f"run-{uuid.uuid4().hex}") for c in grid]
        for condition, future in zip(grid, futures, strict=True):
            try:
                yield _result(client, future, address)
            except KilledWorker:
                raise RuntimeError(
                    f"the run {condition} killed each worker that tried it, as a crash or a lack "
                    "of memory does: see the workers' logs"
                ) from None


def _bound(call: Callable[..., Any], condition: Any) -> Callable[[], Any]:
    return lambda: call(condition)


def _result(client: Any, future: Any, address: str) -> Any:
    """Dask itself would wait for ever for a worker."""
    last_seen = time.monotonic()
    while True:
        try:
            return future.result(timeout=1)
        except TimeoutError:
            if future.status == "error":  # the run's own
                raise
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > NO_WORKER_SECONDS:
            raise RuntimeError(
                f"the Dask scheduler at {address} has had no worker for {NO_WORKER_SECONDS} s: "
                "none was started, or a run killed them all"
            )


def _start_worker(parent: int, code: object) -> None:
    """It watches its parent, or it would go on training after its kernel was killed."""
    gc.set_threshold(100_000)  # its imports are then a fifth faster

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
