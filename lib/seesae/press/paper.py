"""The paper: claims.csv and README.md, generated from the notebooks' folders."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from seesae.lab import markdown
from seesae.lab.claims import COLUMNS, VERDICTS, describe_interval
from seesae.press.notebooks import all_notebooks
from seesae.press.provenance import FILE, read_environment

PART_TITLES = {
    "sae": "SAEs you can see",
    "bias": "Biased representations",
    "joint": "Where the two meet",
    None: "Further notebooks",
}
FLIPPED = "which the rule would call"  # how `Experiment.claim` notes that another setting disagrees
CONCLUSION = "## What we find at the default settings"
OPENING = """\
# SAEs you can see, and the features that networks hide

We test the statements of two works, then ask what neither does:

- Robert Huben, *SAEs you can See: Applying Sparse Autoencoders to Clustering* (LessWrong, 2024).
- Lampinen, Chan and Hermann, *Learned feature representations are biased by complexity, learning
  order, position, and more* (TMLR, 2024).

This page is generated from the notebooks. [claims.csv](claims.csv) has every verdict, and beside
each figure lie its PDF and its table."""
HOW_TO_READ = """\
A claim's rule names a range. The claim is **reproduced** where the whole 95% bootstrap interval
over seeds, shown in brackets, lies inside that range, **not reproduced** where it lies outside,
and **inconclusive** otherwise. An open question is just **measured**. The protocol is `source`
where we follow the source's set-up, and `ours` where we had to design one. A failure under `ours`
is no refutation of the source: it shows that the effect did not carry over to our design."""


def compose_paper(folders: Mapping[str, Path]) -> tuple[str, pd.DataFrame]:
    """The page and the table of claims, given where each notebook's results are."""
    notebooks = all_notebooks()
    done = {name: folders[name] for name in notebooks if _is_result(folders[name])}
    pages = {name: (done[name] / "README.md").read_text(encoding="utf-8") for name in done}
    claims = read_claims(list(done.values()))
    blocks = [OPENING, "## What we found", *_findings(claims, pages), HOW_TO_READ]
    for part, title in PART_TITLES.items():
        names = [name for name in done if notebooks[name].part == part]
        if names:
            blocks.append(f"## {title}")
        for name in names:
            blocks += _experiment(name, pages[name], claims[claims.notebook == name])
    environments = {
        "- " + ", ".join(f"{key} {value}" for key, value in read_environment(folder).items())
        for folder in done.values()
    }
    blocks += ["## What made these figures", "\n".join(sorted(environments))]
    return "\n\n".join(blocks) + "\n", claims


def read_claims(folders: list[Path]) -> pd.DataFrame:
    """The rows of each folder's claims.csv."""
    numbers = ("measured", "low", "high")
    types = dict.fromkeys(COLUMNS, str) | dict.fromkeys(numbers, float) | {"n_seeds": int}
    tables = [
        pd.read_csv(path, dtype=types, keep_default_na=False, na_values=dict.fromkeys(numbers, ""))
        for folder in folders
        if (path := folder / "claims.csv").exists()
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _is_result(folder: Path) -> bool:
    """A folder of the user's may have a notebook's name, and a README of its own."""
    return (folder / "README.md").is_file() and (folder / FILE).is_file()


def _findings(claims: pd.DataFrame, pages: Mapping[str, str]) -> list[str]:
    counts = ", ".join(f"**{(claims.verdict == word).sum()} {word}**" for word in VERDICTS)
    blocks = [f"Of {len(claims)} claims and questions: {counts}."]
    headings = {
        "not reproduced": "Not reproduced",
        "inconclusive": "Inconclusive",
        "measured": "New here",
    }
    for word, heading in headings.items():
        rows = [_finding(row) for row in claims[claims.verdict == word].itertuples()]
        table = "\n".join(["| Statement | Rule | Measured |", "| --- | --- | --- |", *rows])
        prose = _conclusions(pages) if word == "measured" else []
        if rows:
            blocks += [f"### {heading}", *prose, table]
    return [*blocks, "### How to read a verdict"]


def _conclusions(pages: Mapping[str, str]) -> list[str]:
    """The paragraph in which a notebook sums up, for those that have one."""
    items = []
    for name, text in pages.items():
        title, *blocks = text.split("\n\n")
        if CONCLUSION in blocks:
            link = f"[{title.removeprefix('# ')}]({name}/README.md)"
            items.append(f"- **{link}** {blocks[blocks.index(CONCLUSION) + 1]}")
    return ["With each notebook's default settings:", "\n".join(items)] if items else []


def _finding(row: Any) -> str:
    asides = []
    if row.protocol == "ours" and row.verdict != "measured":
        asides.append("our protocol")
    if FLIPPED in row.note:
        asides.append("another setting or measure gives another verdict")
    aside = f" *({'; '.join(asides)})*" if asides else ""
    statement = f"[`{row.id}`]({row.notebook}/README.md) {markdown.escape(row.statement)}{aside}"
    value = describe_interval(row.measured, row.low, row.high)
    return f"| {statement} | {markdown.escape(row.rule)} | {value} |"


def _experiment(name: str, text: str, claims: pd.DataFrame) -> list[str]:
    """Its title and question, which open its readable copy, then its figures and verdicts."""
    title, _, rest = text.partition("\n\n")
    question = rest.partition("\n\n")[0]
    figures = re.findall(r"^!\[(.+\.png)\]\(.+\)\n\n(\*.+\*)$", text, flags=re.MULTILINE)
    return [
        f"##{title}",
        f"{question} [Read the executed notebook.]({name}/README.md)",
        *(f"![{file}]({name}/{file})\n\n{caption}" for file, caption in figures),
        *(markdown.claim(row) for row in claims.to_dict("records")),
    ]
