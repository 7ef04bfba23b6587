"""The known features of a text's tokens: ours, and a user's, each a regular expression."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seesae._messages import progress
from seesae.language.corpus import Corpus
from seesae_apps.latents.token_features import commonest, features_of

_LEAD = 4000  # the most characters of a paragraph in which an open quote or bracket is looked for
_CHUNK = 256  # windows whose features are held at once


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


def pattern_features(patterns: Mapping[str, Any], corpus: Corpus) -> pd.DataFrame:
    """For each row, whether its token overlaps a match in its document."""
    origins = np.cumsum([0, *map(len, corpus.texts)])
    starts, ends = (corpus.spans + origins[corpus.documents, None]).T
    columns = {}
    for name, pattern in patterns.items():
        found = [(0, 0)] + [
            (origin + match.start(), origin + match.end())
            for origin, text in zip(origins, corpus.texts, strict=False)
            for match in re.finditer(pattern, text)
            if match[0]
        ]
        firsts, lasts = np.array(found).T
        columns[name] = lasts[np.searchsorted(firsts, ends.clip(1)) - 1] > starts
    return pd.DataFrame(columns, index=range(len(starts)))


def known_features(
    corpus: Corpus, windows: np.ndarray, patterns: Mapping[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features of these windows' rows, and each one's count there and in the training rows."""
    own = pattern_features(patterns, corpus)

    def rows_of(window: int) -> slice:
        return slice(*np.searchsorted(corpus.window_numbers, np.array([window, window + 1], "i4")))

    def table(some: np.ndarray) -> pd.DataFrame:
        rows = np.r_[tuple(map(rows_of, some))]
        places = zip(corpus.documents[rows], corpus.spans[rows, 0], strict=True)
        leads = [corpus.texts[d][max(0, i - _LEAD) : i].rpartition("\n\n")[2] for d, i in places]
        ours = features_of([corpus.words(rows_of(window)) for window in some], leads, common)
        mine = own.iloc[rows].reset_index(drop=True)
        return mine.join(ours.drop(columns=list(mine), errors="ignore"))

    common = commonest([corpus.words(rows_of(window)) for window in windows])
    scored, training = table(windows), np.flatnonzero(corpus.stretches < 0)
    chunks = np.split(training, range(_CHUNK, len(training), _CHUNK))
    n_train = sum(table(some).sum() for some in progress(chunks, "counting", delay=5, leave=False))
    return scored, pd.DataFrame({"n_train": n_train, "n_scored": scored.sum()})
