"""What a notebook calls: sweep, save a figure, record a claim."""

import base64
from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from seesae.checks import check_choice
from seesae.lab import claims, markdown, paths
from seesae.lab.files import atomically, write_table
from seesae.lab.parameters import check_namespace
from seesae.lab.style import use_style
from seesae.lab.sweep import sweep, use_one_thread

T = TypeVar("T")
QUICK_SEEDS = 2
FEW_SEEDS = 5


class Experiment:
    """One run of a notebook: `lab = Experiment("sae_02_baseline", globals())`.

    It checks every parameter against its declared type, and reads `n_seeds`, `first_seed`,
    `quick` and `output_dir` for itself.
    """

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        check_namespace(namespace)
        self.name, self.quick = name, namespace["quick"]
        first, count = namespace.get("first_seed", 0), namespace["n_seeds"]
        self.seeds = range(first, first + self.size(count, quick=min(count, QUICK_SEEDS)))
        self.folder = Path(namespace["output_dir"] or paths.trial_dir(name)).expanduser().resolve()
        paths.refuse_paper(self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._claims: dict[str, dict[str, Any]] = {}
        use_one_thread()
        use_style()

    def size(self, full: T, *, quick: T) -> T:
        return quick if self.quick else full

    def sweep(self, function: Callable[..., Any], /, **conditions: Iterable[Any]) -> pd.DataFrame:
        """A tidy table of `function(**condition, seed=seed)`, for each combination and seed.

        A function that takes `seeds`, not `seed`, gets them all in one call, to train them stacked.
        """
        if "seeds" in signature(function).parameters:
            return sweep(function, conditions | {"seeds": [self.seeds]}).drop(columns="seeds")
        return sweep(function, conditions | {"seed": conditions.get("seed", self.seeds)})

    def figure(self, name: str, figure: Figure, table: pd.DataFrame, caption: str) -> None:
        """Save and show a figure: NAME.png, NAME.pdf, and the table behind it as NAME.csv."""
        png = self.folder / f"{name}.png"
        with atomically(png) as partial:
            figure.savefig(partial, format="png", metadata={"Software": None})
        with atomically(self.folder / f"{name}.pdf") as partial:
            undated = {"CreationDate": None, "Creator": None, "Producer": None}
            figure.savefig(partial, format="pdf", metadata=undated)
        plt.close(figure)
        write_table(self.folder / f"{name}.csv", table)
        data = {"image/png": base64.b64encode(png.read_bytes()).decode(), "text/plain": caption}
        display(data, metadata={"seesae": {"file": png.name, "caption": caption}}, raw=True)

    def show(self, content: pd.DataFrame | str) -> None:
        """Show a table or a sentence, so that it reads well in Jupyter and in the saved copy."""
        as_markdown = markdown.escape if isinstance(content, str) else markdown.table
        display(Markdown(as_markdown(content)))

    def claim(
        self,
        id: str,
        statement: str,
        values: Any,
        *,
        measure: str,
        above: float | None = None,
        below: float | None = None,
        statistic: claims.Statistic = "mean",
        source_value: str = "",
        setting: str = "defaults",
        protocol: str = "source",
        note: str = "",
        also: Mapping[str, Any] | None = None,
    ) -> None:
        """Decide a claim, show the verdict, and record its row in claims.csv.

        `values` has a row for each seed; subtract two conditions first to pair them. The rule is
        that their `statistic`, which `measure` describes, lies `above` and `below` the given ends.
        With neither end the source asked a question, and the verdict is "measured". `also` holds
        the same values under other settings or measures, by name: the note reports each.
        """
        check_choice("protocol", protocol, ("source", "ours"))
        measured, low, high, n_seeds = claims.interval(values, statistic)
        verdict = claims.verdict(low, high, above, below)
        notes = [note]
        if n_seeds < len(self.seeds):
            notes.append(f"{len(self.seeds) - n_seeds} of {len(self.seeds)} seeds do not count.")
        if n_seeds < FEW_SEEDS and not self.quick:
            notes.append(f"With under {FEW_SEEDS} seeds, the interval is not to be trusted.")
        for label, other in (also or {}).items():
            value, *ends, n = claims.interval(other, statistic)
            label += f" (n = {n})" if n != n_seeds else ""
            flipped = claims.verdict(ends[0], ends[1], above, below)
            differs = f", which the rule would call {flipped}" if flipped != verdict else ""
            notes.append(f"{label}: {claims.describe_interval(value, *ends)}{differs}.")
        row = (
            *(id, statement, source_value, measured, low, high, n_seeds),
            *(f"{setting}; quick size" if self.quick else setting, protocol),
            *(claims.describe_rule(measure, above, below), verdict),
            *(" ".join(filter(None, notes)), self.name),
        )
        self._claims[id] = dict(zip(claims.COLUMNS, row, strict=True))
        write_table(self.folder / "claims.csv", pd.DataFrame(self._claims.values()))
        display(Markdown(markdown.claim(self._claims[id])))
