"""Ways to train the default MLP for several seeds on one core, each until it stops.

All start from the same weights and take the same batches, so they should stop at the same steps.
"""

import copy
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import pandas as pd
import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from tqdm import tqdm

from seesae.bias.bits import EASY, HARD, bit_task
from seesae.bias.mlp import mlp
from seesae.bias.task import Split, Task
from seesae.bias.training import Training, fit
from seesae.lab.markdown import table
from seesae.lab.sweep import use_one_thread

N_SEEDS, HOW = 4, Training()


def targets(split: Split) -> Tensor:
    return torch.stack(list(split.labels.values()), dim=1).float()


def epochs(task: Task, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The batches of each epoch: (steps, batch, inputs) and (steps, batch, features)."""
    generator, y = torch.Generator().manual_seed(seed), targets(task.train)
    while True:
        order = torch.randperm(len(y), generator=generator).view(-1, HOW.batch_size)
        yield task.train.x[order], y[order]


def plain(networks: list[nn.Module], tasks: list[Task], fused: bool = False) -> list[int]:
    """The usual loop, which scores all three splits after each epoch."""
    stops = []
    for seed, (network, task) in enumerate(zip(networks, tasks, strict=True)):
        optimiser = torch.optim.SGD(network.parameters(), HOW.learning_rate, fused=fused)
        for epoch, batches in enumerate(epochs(task, seed), start=1):
            for x, y in zip(*batches, strict=True):
                optimiser.zero_grad()
                cross_entropy(network(x), y).backward()
                optimiser.step()
            with torch.no_grad():
                splits = (task.fit, task.train, task.test)
                losses = [cross_entropy(network(s.x), targets(s)) for s in splits]
            if losses[0] < HOW.stop_loss or epoch == HOW.max_epochs:
                stops.append(epoch * len(batches[0]))
                break
    return stops


def stacked(networks: list[nn.Module], tasks: list[Task]) -> list[int]:
    """All the seeds in one loop, which runs until the last of them has stopped."""
    weights, _ = stack_module_state(networks)
    losses = vmap(lambda w, x, y: cross_entropy(functional_call(networks[0], w, x), y))
    optimiser = torch.optim.SGD(weights.values(), HOW.learning_rate, fused=True)
    held_out = torch.stack([t.fit.x for t in tasks]), torch.stack([targets(t.fit) for t in tasks])
    streams, stops = [epochs(task, seed) for seed, task in enumerate(tasks)], {}
    for epoch in count(1):
        xs, ys = (torch.stack(part, dim=1) for part in zip(*map(next, streams), strict=True))
        for x, y in zip(xs, ys, strict=True):
            optimiser.zero_grad()
            losses(weights, x, y).sum().backward()
            optimiser.step()
        with torch.no_grad():
            for seed, loss in enumerate(losses(weights, *held_out)):
                if loss < HOW.stop_loss or epoch == HOW.max_epochs:
                    stops.setdefault(seed, epoch * len(xs))
        if len(stops) == len(tasks):
            break
    return [stops[seed] for seed in range(len(tasks))]


def ours(networks: list[nn.Module], tasks: list[Task]) -> list[int]:
    pairs = enumerate(zip(networks, tasks, strict=True))
    return [max(fit(*pair, HOW, seed, torch.device("cpu"))["checkpoints"]) for seed, pair in pairs]


def main() -> None:
    use_one_thread()
    tasks, networks = [bit_task({"easy": EASY, "hard": HARD}, s) for s in range(N_SEEDS)], []
    for seed, task in enumerate(tasks):
        torch.manual_seed(seed)
        networks.append(mlp(task))
    loops: dict[str, Callable[..., list[int]]] = {
        "plain": plain,
        "plain, fused optimiser": partial(plain, fused=True),
        "seeds stacked, fused, one split scored": stacked,
        "the library's: fused, one split scored": ours,
    }
    rows = []
    for name, loop in tqdm(loops.items(), ncols=80):
        start = time.perf_counter()
        stops = loop(copy.deepcopy(networks), tasks)
        each = (time.perf_counter() - start) / N_SEEDS
        row = {
            "loop": name,
            "seconds a network": each,
            "ms a step": 1e3 * each * N_SEEDS / sum(stops),
        }
        rows.append(row | {"stops at steps": ", ".join(map(str, stops))})
    print(table(pd.DataFrame(rows)))
