"""What a sweep found: its runs' tables joined, and a page with their summaries and claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd

from seesae.files import _inert, write_table, write_text
from seesae_lab import markdown
from seesae_lab._delivery import read_record
from seesae_lab._figures import render
from seesae_lab._judging import RULES
from seesae_lab._outputs import SUMMARY, WARNINGS
from seesae_lab._restyle import use_style
from seesae_lab._style_choice import Look
from seesae_lab.claims import COLUMNS, describe_interval
from seesae_lab.commands._grid import as_text, describe, file_name
from seesae_lab.commands._sweep_plot import plot_claim
from seesae_lab.commands.notebooks import Notebook

_NUMBERS = ["measured", "low", "high", "above", "below"]
_HOW_TO_READ = """\
A mark is a run's measured value, and its bar is the 95% interval over seeds. A claim is reproduced
where the whole bar lies in its rule's range, which is shaded. A quick run, or one with too few
seeds, has no bar and no verdict. [claims.csv](claims.csv) has every row."""


@dataclass(frozen=True)
class Result:
    point: Mapping[str, Any]
    folder: Path
    problem: str
    """Why the run has no results, if it has none."""


def write_summary(
    folder: Path,
    notebook: Notebook,
    fixed: Mapping[str, Any],
    results: Sequence[Result],
    look: Look,
) -> None:
    points = [result.point for result in results]
    claims = _read_claims(results)
    write_table(folder / "claims.csv", _with_points(claims[list(COLUMNS)], points))
    runs = pd.DataFrame({"folder": r.folder.name, "error": r.problem} for r in results)
    write_table(folder / "runs.csv", _with_points(runs, points))
    blocks = _opening(notebook, fixed, results)
    for heading, name in {"## Summaries": SUMMARY, "## Warnings": WARNINGS}.items():
        if len(table := _with_points(_gather(results, name), points)):
            write_table(folder / name, table)
            blocks += [heading, markdown.table(table)]
    if len(claims) or not (folder / SUMMARY).exists():
        blocks += ["## Claims", _HOW_TO_READ if len(claims) else "No run recorded a claim."]
    for name, rows in claims.groupby("id", sort=False):
        stem = f"plots/{file_name(str(name))}"
        _write_plot(folder, stem, rows, points, look)
        blocks += _section(stem, rows, points)
    write_text(folder / "README.md", "\n\n".join(blocks) + "\n")


def _gather(results: Sequence[Result], name: str) -> pd.DataFrame:
    """The table of this name from each run that succeeded, indexed by run."""
    rows = [
        (i, row) for i, r in enumerate(results) if not r.problem for row in _read(r.folder, name)
    ]
    return pd.DataFrame([row for _, row in rows], index=[i for i, _ in rows])


def _read_claims(results: Sequence[Result]) -> pd.DataFrame:
    """The claims of the runs that succeeded, with their rules' ends, indexed by run."""
    rows, index = [], []
    for i, result in enumerate(results):
        if not result.problem:
            rules = {rule["id"]: rule for rule in _read(result.folder, RULES, "id", "above")}
            for claim in _read(result.folder, "claims.csv", "id", "verdict"):
                rows.append(dict.fromkeys(COLUMNS, "") | rules.get(claim["id"], {}) | claim)
                index.append(i)
    claims = pd.DataFrame(rows, index=index, columns=[*COLUMNS, "above", "below"])
    return claims.assign(**{c: pd.to_numeric(claims[c], errors="coerce") for c in _NUMBERS})


def _read(folder: Path, name: str, *columns: str) -> list[dict[Any, str]]:
    """Nothing where the file is the user's, or is some other table that the notebook saved."""
    if name not in read_record(folder):
        return []
    try:
        table = pd.read_csv(folder / name, dtype=str, keep_default_na=False)
    except ValueError:
        return []
    return table.map(_as_typed).to_dict("records") if set(columns) <= set(table) else []


def _as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell and _inert(cell[1:]) == cell else cell


def _with_points(table: pd.DataFrame, points: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """The swept parameters in front, for a table that is indexed by run."""
    columns: dict[str, list[str]] = {}
    for name in points[0]:
        heading = name
        while heading in (*table, *columns) or (heading != name and heading in points[0]):
            heading = f"param_{heading}"
        columns[heading] = [as_text(points[i][name]) for i in table.index]
    return pd.concat([pd.DataFrame(columns, dtype=object), table.reset_index(drop=True)], axis=1)


def _opening(notebook: Notebook, fixed: Mapping[str, Any], results: Sequence[Result]) -> list[str]:
    swept = list(results[0].point)
    blocks = [f"# {markdown.escape(notebook.name)}, by {markdown.escape(', '.join(swept))}"]
    given = f"Every run has {markdown.escape(describe(fixed))}. " if fixed else ""
    blocks.append(f"{given}All other parameters are at the notebook's defaults.")
    if failed := sum(bool(result.problem) for result in results):
        blocks.append(f"**{failed} of {len(results)} runs failed, and are left out below.**")
    rows = [[*map(markdown.escape, swept), "run"], ["---"] * (len(swept) + 1)]
    for result in results:
        outcome = f"[{markdown.escape(result.folder.name)}]({result.folder.name}/README.md)"
        if result.problem:
            outcome = f"**Failed:** {markdown.escape(result.problem)}"
            if read_record(result.folder):
                outcome += " (Its folder holds an earlier run.)"
        rows.append([*(markdown.escape(as_text(v)) for v in result.point.values()), outcome])
    return [*blocks, "\n".join(f"| {' | '.join(row)} |" for row in rows)]


def _write_plot(
    folder: Path, stem: str, rows: pd.DataFrame, points: Sequence[Mapping[str, Any]], look: Look
) -> None:
    write_table(folder / f"{stem}.csv", _with_points(rows[[*_NUMBERS, "verdict"]], points))
    with mpl.rc_context():
        use_style(look.style)
        for ending, content in render(plot_claim(rows, points), look.style, look.svg).items():
            (folder / f"{stem}.{ending}").write_bytes(content)


def _section(stem: str, rows: pd.DataFrame, points: Sequence[Mapping[str, Any]]) -> list[str]:
    """What all the runs share is said once, and the rest goes in the table."""
    blocks = [f"### {markdown.escape(rows.id.iloc[0])}"]
    intervals = list(map(describe_interval, rows.measured, rows.low, rows.high))
    table = rows.assign(measured=intervals, seeds=rows.n_seeds)[["measured", "seeds", "verdict"]]
    for column in ("statement", "rule"):
        if rows[column].nunique() == 1:
            blocks.append(f"{column.capitalize()}: {markdown.escape(rows[column].iloc[0])}")
        else:
            table = table.assign(**{column: rows[column].to_numpy()})
    return [*blocks, f"![{stem}.png]({stem}.png)", markdown.table(_with_points(table, points))]
