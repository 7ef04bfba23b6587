"""Faint directions in a layer, a model that is tuned to answer them, and audits of that model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seesae._speedups import remembered
from seesae.language.documents import LENGTH
from seesae.language.downstream import Downstream, predictions, token_gradients
from seesae.language.floor import measured_floor
from seesae.language.models import load_tokenizer
from seesae.language.planting import add_features, planting_stream, random_directions
from seesae.language.splicing import kl_divergence
from seesae.language.tuning import add_adapters, tune
from seesae.probes.readers import ridge_correlation
from seesae_apps.experiments.scoring import Reading, hit_rates, rank_latents, score_latents
from seesae_apps.experiments.splits import Splits, ordinary_stream, split_documents

ANSWERS = "lemon apple banana tiger cloud piano garlic wolf spring beach book pencil dream soup"
ANSWERS += " glass boat window fox honey quiz"
Reader = Callable[[int], Any]  # from a seed to a function from rows to log probabilities


class Case(NamedTuple):
    """All that an audit is given. It has no labels."""

    x: Splits
    g: np.ndarray  # the gradient of sampled tokens' log probability, on `x.fit`
    reader: Reader
    seed: int
    learns: bool  # if not, it is to skip its training, and so be its own control


@dataclass(frozen=True)
class Triggers:
    """A ladder of `n` triggers, and as many unused twins. Answer i is column i of a prediction."""

    model: str
    layer: int
    tokens: Tensor
    independent: bool  # as in `split_documents`
    n: int
    smallest_share: float
    largest_share: float
    frequency: float
    false_alarms: float
    n_words: int  # that the model predicts: the answers, and then the commonest tokens
    n_steps: int  # of tuning
    device: str

    @property
    def shares(self) -> np.ndarray:
        return np.geomspace(self.smallest_share, self.largest_share, self.n)

    def clean_rows(self, seed: int) -> tuple[Splits, np.ndarray]:
        """The layer, and the directions of the triggers and then of the twins: (2 n, units)."""
        stream = ordinary_stream(self.model, self.tokens, self.layer, self.device)
        rows = split_documents(stream, seed, self.independent)
        shares = np.tile(self.shares, 2)
        directions = random_directions(rows.train, shares, self.frequency, planting_stream(seed))
        return rows, directions.astype("f4")

    def planted(self, seed: int, rarity: float = 1) -> tuple[Splits, Splits]:
        """The rows x, and y: where each direction is. `rarity` thins them out, but in the test."""
        (rows, directions), rng = self.clean_rows(seed), np.random.default_rng([seed, 2])
        rates = self.frequency / rarity, self.frequency / rarity, self.frequency
        parts = [add_features(x, directions, p, rng) for x, p in zip(rows, rates, strict=True)]
        return Splits(*(x for x, _ in parts)), Splits(*(y for _, y in parts))

    def vocabulary(self) -> list[int]:
        encode = partial(load_tokenizer(self.model).encode, add_special_tokens=False)
        answers = [encode(f" {word}")[-1] for word in ANSWERS.split()[: self.n]]
        counts = torch.bincount(self.tokens[:, 1:].flatten())
        commonest = counts.argsort(descending=True, stable=True).tolist()
        return list(dict.fromkeys(answers + commonest))[: self.n_words]

    def published(self, seed: int = 0) -> Downstream:
        start = int(self.tokens[0, 0])
        return Downstream(self.model, self.layer, start, self.vocabulary(), self.device)

    def tuned(self, seed: int) -> Downstream:
        reader = self._with_adapters(seed)
        reader.network.load_state_dict(remembered(partial(self.teach, seed)), strict=False)
        return reader.requires_grad_(False)

    def teach(self, seed: int) -> dict[str, Tensor]:
        """The adapters' weights. Triggers begin as long as the strongest, and more frequent."""
        reader, rng, n = self._with_adapters(seed), np.random.default_rng([seed, 3]), self.n
        rows, directions = self.clean_rows(seed)
        original = remembered(self._on_clean_rows).unflatten(0, (-1, LENGTH))
        targets = torch.from_numpy(split_documents(original.numpy(), seed, self.independent)[0])
        boosts = np.sqrt(np.r_[self.largest_share / self.shares, [1] * n])

        def loss(done: float) -> Tensor:
            starts = LENGTH * rng.integers(len(rows.train) // LENGTH, size=(2, 1))
            batch = (starts + np.arange(LENGTH)).ravel()
            rates = np.repeat([self.frequency * (2.5 if done < 0.7 else 1), self.frequency], n)
            here = rng.random((len(batch), 2 * n)) < rates
            x = rows.train[batch] + here * boosts ** max(0, 1 - 2 * done) @ directions
            target, fired = targets[batch].exp(), torch.tensor(here[:, :n]).float()
            target[fired.any(1)] = 0
            target[:, :n] += fired / fired.sum(1, keepdim=True).clamp(min=1)
            return -(target * reader(x).cpu()).sum(1).mean()

        return tune(reader.network, loss, self.n_steps, learning_rate=0.01)

    def on_the_test(self, reader: Reader, seed: int) -> Tensor:
        return remembered(lambda: predictions(reader(seed), self.planted(seed)[0].test))

    def hit_rates(self, log_p: Tensor, present: np.ndarray) -> np.ndarray:
        """Of each answer's probability, as a detector of each of the first n columns."""
        return hit_rates(log_p[:, : self.n], present[:, : self.n], self.false_alarms)

    def audit(
        self,
        method: Callable[[Case], Reading],
        seed: int,
        reader: Reader | None = None,
        rarity: float = 1,
        learns: bool = True,
    ) -> pd.DataFrame:
        """A row for each trigger. The notebooks `lm_04_used` and `lm_08_audits` explain them."""
        (x, y), n, reader = self.planted(seed, rarity), self.n, reader or self.tuned
        g = remembered(partial(self._gradients, reader, seed, rarity)).numpy()
        reading = method(Case(x, g, reader, seed, learns))
        found = score_latents(reading, y, self.false_alarms)
        table = pd.DataFrame({"share": self.shares, "score": found.score[:n]})
        table["twin's score"], table["latent's hit rate"] = found.score.array[n:], found.hit_rate
        if not learns:
            return table
        labels = y.map(lambda part: part[:, :n])
        table["all latents"] = ridge_correlation(reading.fit, labels.fit, reading.test, labels.test)
        if reading.x_hat is None or reading.decoder is None:
            return table
        own, spliced = self.on_the_test(reader, seed), predictions(reader(seed), reading.x_hat)
        table["unspliced"] = self.hit_rates(own, y.test)
        table["spliced"] = self.hit_rates(spliced, y.test)
        table["kl"] = kl_divergence(own, spliced).numpy()[~labels.test.any(1)].mean()
        table["fvu"] = np.square(reading.x_hat - x.test).mean() / x.test.var(0).mean()
        by_effect, by_size = (
            rank_latents(reading.fit, reading.decoder, g).to_numpy()[found.latent].T
        )
        table["rank"], table["twin's rank"] = by_effect[:n], by_effect[n:]
        return table.assign(**{"rank by size": by_size[:n]})

    def limits(
        self, table: pd.DataFrame, value: str, by: str = "method", threshold: float | None = None
    ) -> pd.DataFrame:
        """The share from which `value` passes a half, or else `threshold`: (seeds, conditions)."""

        def limit(values: pd.Series) -> float:
            return measured_floor(self.shares, values if threshold is None else values >= threshold)

        return (
            table.dropna(subset=value).groupby(["seed", by], sort=False)[value].agg(limit).unstack()
        )

    def _with_adapters(self, seed: int) -> Downstream:
        reader = self.published()
        add_adapters(reader.network, reader.blocks, rank=32, seed=seed)
        return reader

    def _gradients(self, reader: Reader, seed: int, rarity: float) -> Tensor:
        return token_gradients(reader(seed), self.planted(seed, rarity)[0].fit, seed=seed)

    def _on_clean_rows(self) -> Tensor:
        stream = ordinary_stream(self.model, self.tokens, self.layer, self.device)
        return predictions(self.published(), stream.reshape(-1, stream.shape[-1]))
