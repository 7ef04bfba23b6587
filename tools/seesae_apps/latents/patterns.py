"""A user's own features of tokens, each given by a regular expression."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seesae.language.token_features import token_texts


def read_patterns(path: str | Path) -> dict[str, re.Pattern[str]]:
    """From a file with `name: regular expression` on each line that is not blank."""
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"the features must be a text file in UTF-8: {error}") from None
    patterns: dict[str, re.Pattern[str]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        name, _, pattern = (part.strip() for part in line.partition(":"))
        where = f"line {number} of {path}"
        if not name or not pattern or name in patterns:
            raise ValueError(f"{where} must be `name: regular expression`, with a name of its own")
        try:
            patterns[name] = re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{where} has no valid regular expression: {error}") from None
    if not patterns:
        raise ValueError(f"{path} is empty: give `name: regular expression` on each line")
    return patterns


def pattern_features(patterns: Mapping[str, Any], tokenizer: Any, windows: Any) -> pd.DataFrame:
    """For each row of the `windows`, whether its token overlaps a match in its window's text."""
    columns: dict[str, list[bool]] = {name: [] for name in patterns}
    for ids in windows:
        pieces = token_texts(tokenizer, ids)
        lengths = np.array([len(piece) for piece in pieces])
        starts = lengths.cumsum() - lengths
        ends = starts + lengths.clip(1)  # part of a character stands for that character
        for name, pattern in patterns.items():
            has = np.zeros(len(pieces), bool)
            for match in re.finditer(pattern, "".join(pieces)):
                has |= ends.clip(max=match.end()) > starts.clip(match.start())
            columns[name] += has.tolist()
    return pd.DataFrame(columns)
