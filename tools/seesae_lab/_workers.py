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


def processes(jobs: int) -> parallel_config:
    """They end when this one does, and serve again until then."""
    start = {"initializer": _start_worker, "initargs": (os.getpid(),)}
    return parallel_config("loky", n_jobs=jobs, inner_max_num_threads=1, **start)


def spread(
    call: Callable[..., Any], runs: Sequence[tuple[int, Any]], address: str | None, timeout: float
) -> Iterator[Any]:
    """`call(number, condition)` for each run, on the cluster at `address` if there is one."""
    if address:
        yield from _on_cluster(call, runs, address, timeout)
        return
    with processes(n_jobs()):
        yield from Parallel(return_as="generator_unordered")(delayed(call)(*run) for run in runs)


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


def _on_cluster(
    call: Callable[..., Any], runs: Sequence[Any], address: str, timeout: float
) -> Iterator[Any]:
    with connect(address, timeout) as client:
        from distributed import KilledWorker

        # In a closure, or Dask would read a list or a tuple among the conditions as a task.
        futures = [client.submit(_bound(call, r), key=f"run-{uuid.uuid4().hex}") for r in runs]
        for (_, condition), future in zip(runs, futures, strict=True):
            try:
                yield _result(client, future, address)
            except KilledWorker:
                raise RuntimeError(
                    f"the run {condition} killed each worker that tried it, as a crash or a lack "
                    "of memory does: see the workers' logs"
                ) from None


def _bound(call: Callable[..., Any], run: Any) -> Callable[[], Any]:
    return lambda: call(*run)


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


def _start_worker(parent: int) -> None:
    """It watches its parent, or it would go on training after its kernel was killed."""
    gc.set_threshold(100_000)  # its imports are then a fifth faster

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
