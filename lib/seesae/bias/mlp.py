"""The network of the MLP task."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from seesae.bias.task import Task
from seesae.checks import check_count

WIDTHS = (256, 128, 64, 64)


def mlp(task: Task, widths: Sequence[int] = WIDTHS, dropout: float = 0.0) -> nn.Sequential:
    """Leaky ReLU layers with Glorot normal weights, and one logit for each feature.

    The hidden layers are named "layer1", "layer2" and so on. "representation" is the last one.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    sizes = [task.train.x.shape[1], *widths]
    for i, (n_in, n_out) in enumerate(pairwise(sizes), start=1):
        check_count("a layer's width", n_out)
        layers[f"linear{i}"] = _glorot(n_in, n_out)
        layers[f"layer{i}"] = nn.LeakyReLU()
        if dropout:
            layers[f"dropout{i}"] = nn.Dropout(dropout)
    layers["representation"] = nn.Identity()
    layers["output"] = _glorot(sizes[-1], len(task.features))
    return nn.Sequential(layers)


def _glorot(n_in: int, n_out: int) -> nn.Linear:
    layer = nn.Linear(n_in, n_out)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
