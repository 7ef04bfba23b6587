"""What the paper's source can ask of the results. docs/paper.md has an example of each.

A reference to nothing, or an assumption that is false, is a ValueError. A reference to a result
that this run does not have, but a full one would, is a NoResult.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import TemplateRuntimeError

from seesae_lab.claims.verdicts import COLUMNS, ORIGINS, VERDICTS
from seesae_lab.paper.results import NOT_RUN, Folder, Results
from seesae_lab.paper.saved_claims import Claim
from seesae_lab.paper.values import Value
from seesae_lab.parameters.cell import check_known

_CHOICES = {"verdict": VERDICTS, "origin": ORIGINS, "protocol": ("source", "ours")}


class NoResult(TemplateRuntimeError):
    pass


class Vocabulary:
    def __init__(self, results: Results) -> None:
        self.results = results

    def words(self) -> dict[str, Callable[..., Any]]:
        verdicts = ("reproduced", "not reproduced", "inconclusive", "measured")
        lookups = (self.claim, self.control, self.note, self.claims, self.setting)
        others = (self.mean, self.median, self.rows, self.fail_holm, self.coverages, assume)
        return {
            **{word.replace(" ", "_"): partial(self.having, word) for word in verdicts},
            **{function.__name__: function for function in (*lookups, *others)},
        }

    def having(self, verdict: str, first: str | Value, *others: str | Value) -> Value:
        """The first one's value, provided that all have this verdict."""
        values = [x if isinstance(x, Value) else self._claim(x).value for x in (first, *others)]
        for value in values:
            if value.verdict != verdict:
                raise ValueError(
                    f"this assumes that {value.name} is {verdict}, but it is {value.verdict}"
                )
        return values[0]

    def claim(self, id: str) -> dict[str, Any]:
        return self._claim(id).row

    def control(self, id: str, label: str) -> Value:
        return self._named(id, "control", label)

    def note(self, id: str, label: str) -> Value:
        return self._named(id, "note", label)

    def claims(
        self, notebooks: str = "", control_passes_too: bool = False, **where: str
    ) -> list[str]:
        """The ids of the claims with these columns, in the notebooks whose names begin so."""
        for column, wanted in where.items():
            check_known("column", column, COLUMNS)
            check_known(column, wanted, _CHOICES.get(column, [wanted]))
        return [
            claim.id
            for claim in self._all_claims(notebooks)
            if where.items() <= claim.row.items()
            and (claim.control_passes_too or not control_passes_too)
        ]

    def fail_holm(self) -> list[str]:
        self._all_claims()
        return self.results.fail_holm()

    def coverages(self, below: float) -> dict[str, float]:
        """The claims whose interval holds the mean less often than this, in resampling."""
        known = {c.id: c.coverage for c in self._all_claims() if c.coverage is not None}
        return {id: coverage for id, coverage in known.items() if coverage < below}

    def setting(self, notebook: str, name: str) -> Any:
        """A parameter of the run, or its default if there was no run."""
        notebook = self.full_name(notebook)
        declared = self.results.notebooks[notebook].parameters
        parameters = {key: parameter.default for key, parameter in declared.items()}
        if notebook in self.results.folders:
            parameters |= self.results.folders[notebook].parameters
        check_known("parameter", name, parameters)
        value = parameters[name]
        return f"{value:g}" if isinstance(value, float) else value  # exact, so it is not rounded

    def mean(self, table: str, column: str, /, **where: Any) -> float:
        return float(self._column(table, column, where).mean())

    def median(self, table: str, column: str, /, **where: Any) -> float:
        return float(self._column(table, column, where).median())

    def rows(self, table: str, condition: str = "") -> int:
        """How many meet a condition, which is a query of pandas."""
        frame = self._table(table)
        return len(frame.query(condition) if condition else frame)

    def full_name(self, start: str) -> str:
        """Of a notebook, which "lm_02" is enough to name."""
        names = [name for name in self.results.notebooks if name.startswith(f"{start}_")]
        if len(names) == 1:
            return names[0]
        check_known("notebook", start, self.results.notebooks)
        return start

    def image(self, figure: str) -> tuple[str, Path]:
        """The notebook and the PNG of "lm_02/map". That of a quick run serves too."""
        start, _, name = figure.partition("/")
        notebook = self.full_name(start)
        if self.results.shortfall(notebook) == NOT_RUN:
            raise NoResult(notebook)
        return notebook, self._file(self.results.folders[notebook], "figure", name, ".png")

    def _claim(self, id: str) -> Claim:
        for name, folder in self.results.folders.items():
            for claim in folder.claims:
                if claim.id == id:
                    self._whole(name)
                    return claim
        if NOT_RUN not in self.results.shortfalls().values():
            check_known("claim", id, [claim.id for claim in self.results.claims])
        raise NoResult(id)  # one of the missing notebooks may have it

    def _all_claims(self, start: str = "") -> list[Claim]:
        notebooks = self.results.notebooks
        names = [name for name in notebooks if notebooks[name].part and name.startswith(start)]
        if not names:
            raise ValueError(f"no experiment's name begins with {start!r}")
        return [claim for name in names for claim in self._whole(name).claims]

    def _named(self, id: str, column: str, label: str) -> Value:
        values = self._claim(id).named_values(column)
        if label not in values:
            has = ", ".join(map(repr, values)) or "none"
            raise ValueError(f"the {column} of {id} has no value {label!r}; it has {has}")
        return values[label]

    def _whole(self, notebook: str) -> Folder:
        if self.results.shortfall(notebook):
            raise NoResult(notebook)
        return self.results.folders[notebook]

    def _table(self, table: str) -> pd.DataFrame:
        start, _, name = table.partition("/")
        return pd.read_csv(self._file(self._whole(self.full_name(start)), "table", name, ".csv"))

    def _column(self, table: str, column: str, where: dict[str, Any]) -> pd.Series:
        frame = self._table(table)
        for name in (column, *where):
            check_known("column", name, list(frame))
        for name, wanted in where.items():
            frame = frame[frame[name] == wanted]
        if frame[column].isna().all():
            raise ValueError(f"{table} has no {column} where {where}")
        return frame[column]

    def _file(self, folder: Folder, what: str, name: str, suffix: str) -> Path:
        check_known(what, name, sorted(path.stem for path in folder.path.glob(f"*{suffix}")))
        return folder.path / f"{name}{suffix}"


def assume(*conditions: bool) -> None:
    """For what a sentence takes for granted, beyond verdicts."""
    for number, condition in enumerate(conditions, start=1):
        if not condition:
            raise ValueError(f"assumption {number} of this line no longer holds")
