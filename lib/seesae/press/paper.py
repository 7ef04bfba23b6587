"""The paper: claims.csv and README.md, generated from the notebooks' folders."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from seesae.lab import markdown
from seesae.lab._judging import FLIPPED as FLIPPED
from seesae.lab._judging import PASSES, RULES
from seesae.lab.claims import COLUMNS, TOO_FEW, VERDICTS, _survive_holm, describe_interval
from seesae.press.notebooks import all_notebooks
from seesae.press.provenance import FILE, read_environment

PART_TITLES = {
    "sae": "SAEs you can see",
    "bias": "Biased representations",
    "joint": "Where the two meet",
    "lm": "On a language model",
    None: "Further notebooks",
}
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
A claim's rule names a range. The claim is **reproduced** where the whole 95% interval over seeds,
shown in brackets, lies inside that range, **not reproduced** where it lies outside, and
**inconclusive** otherwise. An open question is just **measured**. A quick run, or one with too few
seeds, has no interval and no verdict. A control shows that the rule could have failed. The protocol
is `source` where every setting is the source's, and `ours` where we had to design one. A failure
under `ours` is no refutation of the source: it shows that the effect did not carry over to our
design."""
_DECIDED = ("reproduced", "not reproduced")


def compose_paper(folders: Mapping[str, Path]) -> tuple[str, pd.DataFrame]:
    """The page and the table of claims, given where each notebook's results are."""
    notebooks = all_notebooks()
    done = {name: folders[name] for name in notebooks if _is_result(folders[name])}
    pages = {name: (done[name] / "README.md").read_text(encoding="utf-8") for name in done}
    claims = read_claims(list(done.values()))
    weak = _fail_holm(list(done.values()))
    blocks = [OPENING, "## What we found", *_findings(claims, pages, weak), HOW_TO_READ]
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
    if not tables:
        return pd.DataFrame(columns=COLUMNS)
    added = ("control", "origin")  # which older folders lack
    return pd.concat(
        [t.assign(**{c: t.get(c, "") for c in added}) for t in tables], ignore_index=True
    )


def _is_result(folder: Path) -> bool:
    """A folder of the user's may have a notebook's name, and a README of its own."""
    return (folder / "README.md").is_file() and (folder / FILE).is_file()


def _fail_holm(folders: list[Path]) -> set[str] | None:
    """The ids that Holm's correction over all rules would leave undecided. None with no rules."""
    tables = [pd.read_csv(folder / RULES) for folder in folders if (folder / RULES).exists()]
    tested = pd.concat(tables).dropna(subset="p") if tables else pd.DataFrame()
    return set(tested.id[~_survive_holm(tested.p)]) if len(tested) else None


def _tallies(claims: pd.DataFrame) -> str:
    groups = {
        "statements of the two works": claims[claims.origin.isin(["post", "paper"])],
        "other statements and questions": claims[~claims.origin.isin(["post", "paper"])],
    }
    sentences = []
    for name, rows in groups.items():
        counts = rows.verdict.value_counts()
        listed = ", ".join(f"**{counts[word]} {word}**" for word in VERDICTS if word in counts)
        if listed:
            sentences.append(f"Of {len(rows)} {name}: {listed}.")
    return " ".join(sentences) or "No claim has been recorded."


def _multiplicity(claims: pd.DataFrame, weak: set[str] | None) -> list[str]:
    if weak is None:
        return []
    n_rules = (~claims.verdict.isin(["measured", TOO_FEW])).sum()
    marked = claims.id[claims.verdict.isin(_DECIDED) & claims.id.isin(weak)]
    survivors = "Every decided verdict survives it."
    if len(marked):
        survivors = f"These would not survive it: {', '.join(f'`{id}` †' for id in marked)}."
    return [
        f"An interval misses one time in twenty, so among {n_rules} rules, up to "
        f"{n_rules / 20:.1f} false verdicts are to be expected; fewer, where true values lie far "
        f"from their thresholds. Holm's correction holds the chance of any to 5%. {survivors}"
    ]


def _findings(claims: pd.DataFrame, pages: Mapping[str, str], weak: set[str] | None) -> list[str]:
    blocks = [_tallies(claims), *_multiplicity(claims, weak)]
    if hollow := [f"`{row.id}`" for row in claims.itertuples() if PASSES in row.control]:
        blocks.append(f"A control passes the rule too in {', '.join(hollow)}: see its row below.")
    headings = {
        "not reproduced": "Not reproduced",
        "inconclusive": "Inconclusive",
        "measured": "New here",
    }
    for word, heading in headings.items():
        rows = [_finding(row, weak or set()) for row in claims[claims.verdict == word].itertuples()]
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


def _finding(row: Any, weak: set[str]) -> str:
    asides = []
    if row.protocol == "ours" and row.verdict != "measured":
        asides.append("our protocol")
    if FLIPPED in row.note:
        asides.append("another setting or measure gives another verdict")
    if row.origin == "notes":
        asides.append("a reader's conjecture")
    if row.verdict in _DECIDED and row.id in weak:
        asides.append("† not after Holm's correction")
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
