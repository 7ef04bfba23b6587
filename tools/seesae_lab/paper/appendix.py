"""Every claim and figure, by notebook, as blocks of Markdown."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from seesae_lab.claims.rules import FLIPPED
from seesae_lab.claims.verdicts import TOO_FEW, VERDICTS, describe_interval
from seesae_lab.outputs import markdown
from seesae_lab.paper.results import Folder, Results
from seesae_lab.paper.saved_claims import Claim
from seesae_lab.records.provenance import read_environment

PART_TITLES = {
    "sae": "SAEs you can see",
    "bias": "Biased representations",
    "joint": "Where the two meet",
    "lm": "On a language model",
    None: "Further notebooks",
}
HOW_TO_READ = """\
A claim's rule names a range. The claim is **reproduced** where the whole 95% interval over seeds,
shown in brackets, lies inside that range, **not reproduced** where it lies outside, and
**inconclusive** otherwise. An open question is just **measured**. A quick run, or one with too few
seeds, has no interval and no verdict. A control shows that the rule could have failed. The protocol
is `source` where every setting is the source's, and `ours` where we had to design one. A failure
under `ours` is no refutation of the source: it shows that the effect did not carry over to our
design."""
_SOURCES = ("post", "paper")


def summary(results: Results) -> list[str]:
    """The tallies, and what qualifies them."""
    blocks = [_tallies(results.claims)]
    if any(claim.p is not None for claim in results.claims):
        blocks.append(_multiplicity(results))
    if hollow := [f"`{claim.id}`" for claim in results.claims if claim.control_passes_too]:
        blocks.append(f"A control passes the rule too in {', '.join(hollow)}.")
    return [*blocks, HOW_TO_READ]


def listing(results: Results, in_paper: Mapping[Path, str]) -> list[str]:
    """`in_paper` names the figures that the paper shows, which are only linked here."""
    blocks = []
    for word in ("not reproduced", "inconclusive"):
        if rows := _rows(results, word):
            head = ["| Statement | Rule | Measured |", "| --- | --- | --- |"]
            blocks += [f"## {word.capitalize()}", "\n".join([*head, *rows])]
    for part, title in PART_TITLES.items():
        folders = {name: f for name, f in results.folders.items() if f.part == part}
        if folders:
            blocks.append(f"## {title}")
        for name, folder in folders.items():
            blocks += _experiment(name, folder, in_paper)
    environments = {
        "- " + ", ".join(f"{key} {value}" for key, value in read_environment(folder.path).items())
        for folder in results.folders.values()
    }
    if environments:
        blocks += ["## What made these figures", "\n".join(sorted(environments))]
    return blocks


def _tallies(claims: list[Claim]) -> str:
    groups = {
        "statements of the two works": [c for c in claims if _is_sources(c)],
        "other statements and questions": [c for c in claims if not _is_sources(c)],
    }
    sentences = []
    for name, members in groups.items():
        counts = Counter(claim.verdict for claim in members)
        listed = ", ".join(f"**{counts[word]} {word}**" for word in VERDICTS if word in counts)
        if listed:
            sentences.append(f"Of {len(members)} {name}: {listed}.")
        if weak := [f"`{c.id}`" for c in members if _is_sources(c) and _is_qualified(c)]:
            sentences.append(
                f"Of those reproduced, count {len(weak)} apart, since a control passes too, or "
                f"another setting or measure fails: {', '.join(weak)}."
            )
    return " ".join(sentences) or "No claim has been recorded."


def _is_qualified(claim: Claim) -> bool:
    fails_elsewhere = f"{FLIPPED} not reproduced" in claim.row["note"]
    return claim.verdict == "reproduced" and (claim.control_passes_too or fails_elsewhere)


def _is_sources(claim: Claim) -> bool:
    """A question that a source asks is no statement of it."""
    has_rule = claim.above is not None or claim.below is not None
    return claim.row["origin"] in _SOURCES and has_rule


def _multiplicity(results: Results) -> str:
    n_rules = sum(claim.verdict not in ("measured", TOO_FEW) for claim in results.claims)
    survivors = "Every decided verdict survives it."
    if weak := results.fail_holm():
        survivors = f"These would not survive it: {', '.join(f'`{id}` †' for id in weak)}."
    return (
        f"An interval misses one time in twenty, so among {n_rules} rules, up to "
        f"{n_rules / 20:.1f} false verdicts are to be expected; fewer, where true values lie far "
        f"from their thresholds. Holm's correction holds the chance of any to 5%. {survivors}"
    )


def _rows(results: Results, verdict: str) -> list[str]:
    weak, rows = results.fail_holm(), []
    for name, folder in results.folders.items():
        for row in (claim.row for claim in folder.claims if claim.verdict == verdict):
            asides = {
                "our protocol": row["protocol"] == "ours",
                "another setting or measure gives another verdict": FLIPPED in row["note"],
                "a reader's conjecture": row["origin"] == "notes",
                "our own statement": row["origin"] == "ours",
                "† not after Holm's correction": row["id"] in weak,
            }
            statement = f"[`{row['id']}`]({name}/README.md) {markdown.escape(row['statement'])}"
            if said := [aside for aside, applies in asides.items() if applies]:
                statement += f" *({'; '.join(said)})*"
            value = describe_interval(row["measured"], row["low"], row["high"])
            rows.append(f"| {statement} | {markdown.escape(row['rule'])} | {value} |")
    return rows


def _experiment(name: str, folder: Folder, in_paper: Mapping[Path, str]) -> list[str]:
    link = f"[Read the executed notebook.]({name}/README.md)"
    blocks = [f"### {folder.title}", f"{folder.question} {link}".strip()]
    if folder.finding and not folder.shortfall:  # it speaks of a full run
        blocks.append(f"**At the default settings.** {folder.finding}")
    for file, caption in folder.captions.items():
        if number := in_paper.get(folder.path / file):
            blocks.append(f"[{file}]({name}/{file}) is {number} of the paper.")
        elif (folder.path / file).is_file():
            blocks.append(f"![{file}]({name}/{file})\n\n{caption}".strip())
    return [*blocks, *(markdown.claim(claim.row) for claim in folder.claims)]
