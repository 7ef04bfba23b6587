"""What a sweep found: its runs' tables joined, and a page with a plot of each claim."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from seesae.files import inert, write_bytes, write_table, write_text
from seesae_lab.claims.rules import RULES
from seesae_lab.claims.verdicts import COLUMNS, describe_interval, describe_rule
from seesae_lab.commands.sweep_values import as_text, describe, file_name
from seesae_lab.outputs import figures, markdown
from seesae_lab.outputs.delivery import read_record
from seesae_lab.outputs.folder import SUMMARY, WARNINGS
from seesae_lab.records.plans import Plan
from seesae_plots import style

Points = Mapping[str, Mapping[str, Any]]  # each run's swept values, by its folder's name
_NUMBERS = ["measured", "low", "high", "above", "below"]
_LOG_SPAN = 30  # the ratio of the largest value to the least, from which the axis is logarithmic
_HOW_TO_READ = """\
A mark is a run's measured value, and its bar is the 95% interval over seeds. A claim is reproduced
where the whole bar lies in its rule's range, whose ends are dashed. A quick run, or one with too
few seeds, has no bar and no verdict. [claims.csv](claims.csv) has every row."""


def write_summary(
    folder: Path,
    notebook: str,
    fixed: Mapping[str, Any],
    out: Path,
    runs: Points,
    failures: Mapping[str, str],
    plan: Plan,
) -> None:
    """Into `folder`, from the runs' folders in `out`."""
    made = [out / name for name in runs if name not in failures]
    errors = [failures.get(name, "") for name in runs]
    outcomes = pd.DataFrame({"folder": [*runs], "error": errors}, [*runs])
    write_table(folder / "runs.csv", _with_values(outcomes, runs))
    blocks = [
        "# " + markdown.escape(f"{notebook}, by {', '.join(next(iter(runs.values())))}"),
        f"Every run has {markdown.escape(describe(fixed))}." if fixed else "",
        f"**{len(failures)} of {len(runs)} runs failed, and are left out.**" if failures else "",
    ]
    for name, point in runs.items():
        outcome = f"[its report]({name}/README.md)"
        if name in failures:
            outcome = f"**failed:** {markdown.escape(failures[name])}"
        blocks.append(f"- {markdown.escape(describe(point))}: {outcome}")
    for heading, name in {"## Summaries": SUMMARY, "## Warnings": WARNINGS}.items():
        if len(table := _with_values(_gather(made, name), runs)):
            write_table(folder / name, table)
            blocks += [heading, markdown.table(table)]

    claims = _gather(made, "claims.csv").reindex(columns=COLUMNS).dropna(subset="id")
    write_table(folder / "claims.csv", _with_values(claims, runs))
    if len(claims) or not (folder / SUMMARY).exists():
        blocks += ["## Claims", _HOW_TO_READ if len(claims) else "No run recorded a claim."]
    rules = _gather(made, RULES).reindex(columns=["id", "above", "below"])
    for id, rows in claims.groupby("id", sort=False):
        rows = rows.join(rules[rules.id == id].drop(columns="id"))
        rows[_NUMBERS] = rows[_NUMBERS].apply(pd.to_numeric, errors="coerce")
        stem = f"plots/{file_name(str(id))}"
        write_table(folder / f"{stem}.csv", _with_values(rows[[*_NUMBERS, "verdict"]], runs))
        with mpl.rc_context():
            figures.use_style(plan.style)
            for ending, content in figures.render(plot_claim(rows, runs), plan.svg).items():
                write_bytes(folder / f"{stem}.{ending}", content)
        rows["measured"] = list(map(describe_interval, rows.measured, rows.low, rows.high))
        shown = _with_values(rows[["measured", "n_seeds", "verdict", "rule"]], runs)
        heading, picture = f"### {markdown.escape(id)}", f"![{stem}.png]({stem}.png)"
        blocks += [heading, picture, markdown.table(shown)]
    write_text(folder / "README.md", "\n\n".join(filter(None, blocks)) + "\n")


def _gather(folders: list[Path], name: str) -> pd.DataFrame:
    """The runs' tables of this name, as text, indexed by run. A file of the user's is not read."""
    ours = [folder for folder in folders if name in read_record(folder)]
    tables = {f.name: pd.read_csv(f / name, dtype=str, keep_default_na=False) for f in ours}
    table = pd.concat(tables).droplevel(1) if tables else pd.DataFrame()
    # Without the apostrophe that keeps a spreadsheet from running a cell.
    return table.map(lambda cell: cell[1:] if inert(str(cell)[1:]) == cell != "" else cell)


def _with_values(table: pd.DataFrame, runs: Points) -> pd.DataFrame:
    """The swept parameters in front, for a table that is indexed by run."""
    values = {}
    for name in next(iter(runs.values())):
        column = f"param_{name}" if name in table else name
        values[column] = [as_text(runs[run][name]) for run in table.index]
    return pd.concat([pd.DataFrame(values, dtype=object), table.reset_index(drop=True)], axis=1)


def plot_claim(rows: pd.DataFrame, runs: Points) -> Figure:
    """`rows` is indexed by run. The first parameter that varies is the axis, the others series."""
    texts = pd.DataFrame(list(runs.values()), [*runs], dtype=object).map(as_text)
    axis, *others = [name for name in texts if texts[name].nunique() > 1] or [texts.columns[0]]
    values = pd.Series({name: point[axis] for name, point in runs.items()}, dtype=object)
    is_numeric = all(type(value) in (int, float) for value in values)
    places = values.astype(float) if is_numeric else texts[axis].factorize()[0]
    series = [describe({name: point[name] for name in others}) for point in runs.values()]
    drawn = pd.DataFrame({"x": places, "series": series}, [*runs]).join(rows[_NUMBERS])

    figure = Figure(figsize=style.page_size(3.8 + 0.1 * len(set(series))))
    ax = figure.subplots()
    by_series = drawn.sort_values("x", kind="stable").groupby("series", sort=False)
    for i, (label, some) in enumerate(by_series):
        look: Any = {"color": f"C{i % 6}", "marker": "os^DvPX"[i % 7]}
        look["ls"] = "-" if is_numeric else ""
        (line,) = ax.plot(some.x, some.measured, lw=0.8, label=label and f" {label}", **look)
        bars = ax.vlines(some.x, some.low, some.high, line.get_color())
        for artist in (line, bars):  # a little apart, or bars would hide each other
            shift = 4 * (i - (len(set(series)) - 1) / 2)
            artist.set_transform(offset_copy(ax.transData, figure, shift, units="points"))
    for above, below in rows[["above", "below"]].drop_duplicates().to_numpy():
        ends = [None if pd.isna(end) else end for end in (above, below)]
        for end in filter(pd.notna, ends):
            style.reference_line(ax, describe_rule("the rule", *ends), y=end)
    if not is_numeric:
        labels = [text if len(text) < 40 else f"…{text[-38:]}" for text in texts[axis]]
        ax.set_xticks(places, labels, rotation=30, ha="right", rotation_mode="anchor")
    elif len(set(places)) > 2 and 0 < _LOG_SPAN * min(places) <= max(places):
        style.log_axis(ax, "x")
    ax.set(xlabel=axis, ylabel="measured")
    return style.finish(figure, textwrap.fill(f"Claim: {rows.statement.iloc[0]}", 70), 2)
