"""One default run of the post (10 features, 100 anchors, 5,000 steps) by each trainer."""

import copy
import os
import statistics
import time
from collections.abc import Callable

import pandas as pd

from seesae.clustering.trial import prepare_trial, run_trial
from seesae.lab.markdown import table
from seesae.lab.sweep import sweep, use_one_thread
from seesae.sae import train, train_stacked

STACK, SWEEP = 10, 200


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def whole_run(seed: int) -> dict[str, float]:
    return run_trial("random_blobs", seed).scores()


def main() -> None:
    use_one_thread()
    trial = prepare_trial("random_blobs", 0)
    x = trial.x_train

    def one(trainer: str) -> Callable[[], object]:
        return lambda: train(copy.deepcopy(trial.sae), x, trainer=trainer)

    def stacked() -> None:
        train_stacked([copy.deepcopy(trial.sae) for _ in range(STACK)], [x] * STACK, range(STACK))

    sweep(whole_run, {"seed": range(8)})  # compiles, and starts the workers
    times = {
        "plain torch loop, one core": seconds(one("plain"), 3),
        f"plain loop, {STACK} stacked, one core": seconds(stacked, 1) / STACK,
        "fused, one core": seconds(one("fused"), 21),
        f"fused sweep with data and scoring, {os.cpu_count()} cores": (
            seconds(lambda: sweep(whole_run, {"seed": range(SWEEP)}), 1) / SWEEP
        ),
    }
    each = pd.Series(times).rename_axis("trainer")
    columns = {"seconds a run": each, "runs a second": 1 / each, "speed-up": each.iloc[0] / each}
    print(table(pd.DataFrame(columns)))
