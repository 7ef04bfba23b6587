"""One default run of the post (10 features, 100 anchors, 5,000 steps) by each trainer."""

import copy
import os
from collections.abc import Callable
from typing import Any

import pandas as pd

from benchmarks.timing import seconds
from seesae.points.trial import prepare_trial, run_trial
from seesae.sae import train
from seesae_lab.markdown import table
from seesae_lab.sweep import sweep, use_one_thread

SWEEP = 200


def whole_run(seed: int) -> dict[str, float]:
    return run_trial("random_blobs", seed).scores()


def trainers(**options: Any) -> dict[str, float]:
    """The seconds that a run takes on one core."""
    trial = prepare_trial("random_blobs", 0, **options)
    x = trial.x_train

    def one(trainer: str) -> Callable[[], object]:
        return lambda: train(copy.deepcopy(trial.sae), x, trainer=trainer)

    return {
        "plain torch loop": seconds(one("plain"), 3),
        "fused": seconds(one("fused"), 21),
    }


def main() -> None:
    use_one_thread()
    sweep(whole_run, {"seed": range(8)})  # compiles, and starts the workers
    swept = seconds(lambda: sweep(whole_run, {"seed": range(SWEEP)}), 1) / SWEEP
    models = {
        "top-1": trainers() | {f"fused, with data and scoring, {os.cpu_count()} cores": swept},
        "ReLU with L1": trainers(k=None, l1=1.0),
    }
    for model, times in models.items():
        each = pd.Series(times).rename_axis(model)
        rates = {"runs a second": 1 / each, "speed-up": each.iloc[0] / each}
        print(table(pd.DataFrame({"seconds a run": each} | rates)), end="\n\n")
