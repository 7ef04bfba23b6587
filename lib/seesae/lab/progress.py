"""Working through several notebooks, and saying how long is left."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence

from joblib import Parallel, delayed
from tqdm import tqdm

from seesae.lab.notebooks import Notebook
from seesae.lab.sweep import local_workers


def in_turn(run: Callable[[Notebook], None], notebooks: Sequence[Notebook]) -> None:
    """One at a time. The time left is the notebooks' usual time, scaled by the pace so far."""
    usual, start = [notebook.seconds for notebook in notebooks], time.monotonic()
    for i, notebook in enumerate(notebooks):
        began = time.monotonic()
        pace = (began - start + 60) / (sum(usual[:i]) + 60)  # a minute of trust in the usual
        label = f"[{i + 1}/{len(notebooks)}] {notebook.name}"
        report(f"{label}: about {math.ceil(pace * sum(usual[i:]) / 60)} min left in all")
        run(notebook)
        report(f"{label}: done in {time.monotonic() - began:.0f} s")


def side_by_side(run: Callable[[Notebook], None], notebooks: Sequence[Notebook]) -> None:
    """One on each core. At quick size, a sweep takes less time than starting workers for it."""
    parent = os.getpid()

    def alone(notebook: Notebook) -> None:
        if os.getpid() != parent:
            os.environ.update(SEESAE_JOBS="1", TQDM_DISABLE="1")
        run(notebook)

    with local_workers():
        parallel = Parallel(return_as="generator_unordered", batch_size=1)
        list(tqdm(parallel(map(delayed(alone), notebooks)), "notebooks", len(notebooks), ncols=80))


def report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
