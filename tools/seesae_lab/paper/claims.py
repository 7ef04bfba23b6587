"""Claims as records: a row of claims.csv, with its rule's range and its controls as numbers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from seesae_lab._judging import FLIPPED, PASSES, RULES
from seesae_lab.claims import COLUMNS, VERDICTS, verdict
from seesae_lab.paper.values import Value

# claims.csv holds controls and other settings only as the sentences that `Rule` writes.
_NUMBER = r"-?\d[\d.]*(?:e[-+]\d+)?"
_NAMED_VALUE = re.compile(
    rf"(?P<label>.+?)(?: \(n = \d+\))?: (?P<value>{_NUMBER})"
    rf"(?: \[(?P<low>{_NUMBER}), (?P<high>{_NUMBER})\])?"
    rf"(?:, (?:{FLIPPED} )?(?P<verdict>{'|'.join(VERDICTS)})|, (?P<passes>which passes .+))?"
)


@dataclass(frozen=True)
class Claim:
    row: dict[str, Any]
    """The columns of claims.csv."""
    above: float | None
    below: float | None
    p: float | None
    coverage: float | None

    @property
    def id(self) -> str:
        return self.row["id"]

    @property
    def verdict(self) -> str:
        return self.row["verdict"]

    @property
    def value(self) -> Value:
        return Value(self.id, self.row["measured"], self.row["low"], self.row["high"], self.verdict)

    @property
    def control_passes_too(self) -> bool:
        return PASSES in self.row["control"]

    def named_values(self, column: str) -> dict[str, Value]:
        """Each "Label: value [low, high]." of the `control` or the `note`, by its label."""
        found = {}
        for sentence in self.row[column].removesuffix(".").split(". "):
            if match := _NAMED_VALUE.fullmatch(sentence):
                value, low, high = (float(match[k] or "nan") for k in ("value", "low", "high"))
                if match["passes"]:
                    word = "reproduced"
                else:
                    word = match["verdict"] or verdict(low, high, self.above, self.below)
                name = f"the {column} {match['label']!r} of {self.id}"
                found[match["label"]] = Value(name, value, low, high, word)
        return found


def read_claims(folders: list[Path]) -> pd.DataFrame:
    """The rows of each folder's claims.csv."""
    numbers = ("measured", "low", "high")
    types = dict.fromkeys(COLUMNS, str) | dict.fromkeys(numbers, float) | {"n_seeds": int}
    tables = [
        pd.read_csv(path, dtype=types, keep_default_na=False, na_values=dict.fromkeys(numbers, ""))
        for folder in folders
        if (path := folder / "claims.csv").exists()
    ]
    if not tables:
        return pd.DataFrame(columns=COLUMNS)
    added = ("control", "origin")  # which older folders lack
    return pd.concat(
        [t.assign(**{c: t.get(c, "") for c in added}) for t in tables], ignore_index=True
    )


def claims_in(folder: Path) -> list[Claim]:
    rules = {}
    if (folder / RULES).exists():  # older folders lack it
        table = pd.read_csv(folder / RULES, converters={"id": str})
        rules = {row["id"]: row.dropna() for _, row in table.iterrows()}
    return [
        Claim(row, *(rules.get(row["id"], {}).get(k) for k in ("above", "below", "p", "coverage")))
        for row in read_claims([folder]).to_dict("records")
    ]
