"""latents.html: one file that shows every latent, with no server and no network."""

import html
import json
import sys
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import regex
from IPython.display import Markdown, display
from jinja2.utils import htmlsafe_json_dumps

from seesae._messages import in_live_notebook
from seesae.files import write_text
from seesae.language.corpus import Corpus
from seesae.sae._any_sae import AnySAE
from seesae_apps.auditing.verdicts import Audit, name_of
from seesae_apps.latents.contexts import describe, firings, rounded
from seesae_apps.latents.promoted import promoted
from seesae_lab.outputs import markdown

FILE = "latents.html"
MOST_READ, _MOST_FIRINGS = 20_000, 400_000  # tokens that can be read as text, and their activations
_WORD = r"\w{1,30}|\X"
_MOST_EMBEDDED = 30_000_000  # characters. More would make a notebook slow to save and to open


@dataclass(frozen=True, repr=False)
class Page:
    """As the last line of a notebook's cell, it shows itself."""

    html: str
    table: pd.DataFrame  # each `latent`'s `density`, `max`, and the token that it `fires_on` most

    def save(self, path: str | Path) -> None:
        write_text(Path(path).expanduser(), self.html)

    def _repr_html_(self) -> str:
        if len(self.html) > _MOST_EMBEDDED:
            return "The page is too large for a cell: save it, and open the file in a browser."
        look = "width: 100%; height: 680px; border: 1px solid #8886"
        source = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{look}" srcdoc="{source}"></iframe>'

    def _repr_markdown_(self) -> str:
        return f"Open [{FILE}]({FILE}) in a browser."


def latents_page(
    sae: Any,
    corpus: Corpus,
    audit: Audit | None = None,
    *,
    effects: Any = None,
    title: str = "Latents",
    about: str = "",
) -> Page:
    """The latents of `sae` on the text that `read_layer` read, and an audit that links to them.

    `effects` has a number for each latent, such as the `effect` of `latent_effects`.
    """
    model = AnySAE(sae, corpus.rows)
    fired = firings(model, corpus.rows)
    windows = corpus.window_numbers[: fired.shape[0]]
    spans = _widened(corpus, len(windows), r"\X")
    tokens, words = _texts(corpus, spans), _texts(corpus, _widened(corpus, len(windows), _WORD))
    # What each row adds to its window. A character of several tokens goes to the first.
    spans[:, 0] = np.where(np.diff(windows, prepend=-1), spans[:, 0], np.roll(spans[:, 1], 1))

    in_order = np.lexsort((spans[:, 1], corpus.documents[: len(windows)]))[:MOST_READ]
    readable = fired.tocsr()[in_order]
    n_read = np.searchsorted(readable.indptr[1:], _MOST_FIRINGS, side="right")
    is_shown = np.isin(np.arange(len(windows)), in_order[:n_read])
    latents: list[dict[str, Any]] = []
    for i, logits in enumerate(promoted(model, corpus.network, corpus.tokenizer)):
        own = slice(*fired.indptr[i : i + 2])
        latent = describe(fired.indices[own], fired.data[own], tokens, words, windows)
        effect = None if effects is None else rounded(np.asarray(effects)[i])
        latents.append(latent | logits | {"effect": effect})
        for some in (latent["top"], *latent["lower"]):
            for start, end, *_ in some:
                is_shown[start:end] = True
    audited = [] if audit is None else audit.report.iterrows()
    part = "" if len(windows) == len(corpus.rows) else "the first "
    scope = f"{model.n_latents:,} latents on {part}{len(windows):,} tokens"
    reading = []  # a row, its document, its latents and their activations
    for i, row in enumerate(in_order[:n_read].tolist()):
        at = slice(*readable.indptr[i : i + 2])
        values = [*map(rounded, readable.data[at])]
        reading.append([row, int(corpus.documents[row]), readable.indices[at].tolist(), values])
    data = {
        "title": title,
        "about": " · ".join(filter(None, [scope, about])),
        "text": np.where(is_shown, _texts(corpus, spans), "").tolist(),
        "reading": reading,
        "latents": latents,
        "audit": [json.loads(row.to_json()) | {"name": name_of(row)} for _, row in audited],
    }
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    table = pd.DataFrame(latents, columns=["density", "max"]).reset_index(names="latent")
    table["fires_on"] = [latent["fires"][0][0] if latent["fires"] else "" for latent in latents]
    content = htmlsafe_json_dumps(data, separators=(",", ":"))
    return Page(template.replace("{{ data }}", content), table)


def _widened(corpus: Corpus, n_rows: int, unit: str) -> np.ndarray:
    """The rows' spans, out to whole matches of `unit`, such as a flag or a word."""
    origins = np.cumsum([0, *map(len, corpus.texts)])
    texts = zip(origins.tolist(), corpus.texts, strict=False)
    ends = (origin + match.end() for origin, text in texts for match in regex.finditer(unit, text))
    edges, own = np.fromiter(chain([0], ends), int), origins[corpus.documents[:n_rows], None]
    first, last = (corpus.spans[:n_rows] + own).T
    around = [np.searchsorted(edges, first, side="right") - 1, np.searchsorted(edges, last)]
    return edges[np.column_stack(around)] - own


def _texts(corpus: Corpus, spans: np.ndarray) -> np.ndarray:
    places = zip(corpus.documents.tolist(), spans.tolist(), strict=False)
    return np.array([sys.intern(corpus.texts[d][start:end]) for d, (start, end) in places], object)


def show_linked(table: pd.DataFrame) -> None:
    """Show an audit's rows. In a run's saved copy, a found feature's latent links into the page.

    JupyterLab gets no links, since it would look for the page beside the notebook.
    """
    head, rule, *rows = markdown.table(table.drop(columns="latent")).split("\n")
    link = "{0}" if in_live_notebook() else f"[{{0}}]({FILE}#{{0}})"
    cells = ["" if row.reason else link.format(row.latent) for row in table.itertuples()]
    rows = [f"{row} {cell} |" for row, cell in zip(rows, cells, strict=True)]
    display(Markdown("\n".join([f"{head} latent |", f"{rule} --- |", *rows])))
