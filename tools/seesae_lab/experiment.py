"""What a notebook calls: sweep, save a figure, record a claim."""

import base64
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from seesae._messages import UNATTENDED, in_live_notebook, mention_edits, say, say_once
from seesae.checks import check_choice
from seesae.files import write_table
from seesae_lab.claims import verdicts
from seesae_lab.claims.intervals import Estimate, Statistic
from seesae_lab.claims.rules import RULES, Rule
from seesae_lab.outputs import figures, markdown
from seesae_lab.outputs.folder import SUMMARY, WARNINGS, Outputs
from seesae_lab.parameters.cell import plain
from seesae_lab.parameters.edits import Edits, setting_of
from seesae_lab.parameters.running import RunningParameters
from seesae_lab.records import plans
from seesae_lab.records.fingerprint import Hidden
from seesae_lab.records.grid import Case, combinations, in_words
from seesae_lab.records.replay import Sweep
from seesae_lab.records.staleness import Step, Steps
from seesae_lab.records.workers import use_one_thread
from seesae_plots.style import page_size

QUICK_SEEDS = 2


class Experiment:
    """One run of a notebook: `lab = Experiment("sae_02_baseline", globals())`.

    It checks every parameter against its declared type, and reads `n_seeds`, `first_seed`,
    `quick` and `output_dir` for itself, as they stand at each call. A figure or a claim is marked
    as stale once a parameter, or anything that a sweep read, has changed.
    """

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        self.name = name
        self.expected = ""  # words of a warning that the notebook gives by design, and hides
        self._parameters = RunningParameters(name, namespace)
        self._parameters.check()
        self._outputs = Outputs(name, self._parameters)
        self._outputs.folder()
        earlier = [v for v in namespace.values() if type(v) is type(self) and v.name == name]
        self._steps: Steps = Steps(namespace, earlier[-1]._steps if earlier else None)
        self._edits = Edits(self._parameters.original)
        self.figures: dict[str, Figure] = {}
        self._behind_figures: dict[str, tuple[pd.DataFrame, str, list[Step]]] = {}
        self._claims: dict[str, dict[str, Any]] = {}
        self._rules: dict[str, dict[str, Any]] = {}
        self._cells: list[str] = namespace.get("In", [""])  # IPython adds each that runs
        self._warnings: list[tuple[int, str]] = []  # each after the count of cells run by then
        if in_live_notebook() or UNATTENDED in os.environ:
            warnings.showwarning = self._show_warning
        plans.current().note(inputs=list(map(str, self._parameters.files())))
        mention_edits()
        use_one_thread()
        self._look: dict[str, Any] = earlier[-1]._look if earlier else {}
        self.use_style(**self._look)
        if self.quick:
            self.show(
                f"This is a quick run, with {len(self.seeds)} of {namespace['n_seeds']} seeds. It "
                "checks the code, and may be too small to show what a full run does."
            )

    def __getstate__(self) -> dict[str, Any]:
        """A worker's function can read `name`, `quick` and `seeds`."""
        return {"name": self.name, "_parameters": self._parameters, "_outputs": self._outputs}

    def _fingerprinted(self, attribute: str = "") -> object:
        """What a function that is swept gets from `lab.attribute`."""
        if attribute in ("name", "quick", "seeds"):
            return getattr(self, attribute)
        return Hidden(f"lab.{attribute}".rstrip("."))

    @property
    def quick(self) -> bool:
        return self._parameters.namespace["quick"]

    @property
    def seeds(self) -> range:
        given = self._parameters.namespace
        first, count = given.get("first_seed", 0), given["n_seeds"]
        if self.quick and "n_seeds" not in self._parameters.explicit():
            count = min(count, QUICK_SEEDS)
        return range(first, first + count)

    def spare_seeds(self, count: int, after: int) -> range:
        """Seeds for tuning, apart from `seeds`. They stay the same while `n_seeds` <= `after`."""
        first = self.seeds.start + max(len(self.seeds), after)
        return range(first, first + (min(count, len(self.seeds)) if self.quick else count))

    @property
    def folder(self) -> Path:
        return self._outputs.folder()

    def sizes(self, **sizes: tuple[Any, Any]) -> SimpleNamespace:
        """`size = lab.sizes(n_train=(n_train, 500))` has each first value, or if quick the second.

        A size that has the name of a parameter which the user set keeps that value.
        """
        explicit = self._parameters.explicit()
        chosen = {k: pair[self.quick and k not in explicit] for k, pair in sizes.items()}
        pairs = {name: (plain(value), plain(sizes[name][0])) for name, value in chosen.items()}
        changes = [
            f"{k} is {now!r}, not {full!r}" for k, (now, full) in pairs.items() if now != full
        ]
        if changes:
            self.show(f"At quick size, {'; '.join(changes)}.")
        self._steps.note_sizes(list(sizes), self._parameters.values())
        return SimpleNamespace(**chosen)

    def sweep(self, function: Callable[..., Any], /, **conditions: Iterable[Any]) -> pd.DataFrame:
        """A tidy table of `function(**condition, seed=seed)`, for each combination and seed.

        A run that is on record is replayed, and the others are trained and recorded. A function
        that takes `seeds` gets them all in one call, and one that takes neither gets none.
        """
        self._parameters.check(again=True)
        mention_edits()
        values, taken = self._parameters.values(), signature(function).parameters
        if "seeds" in taken:
            conditions["seeds"] = [self.seeds]
        elif "seed" in taken or any(p.kind is p.VAR_KEYWORD for p in taken.values()):
            conditions.setdefault("seed", self.seeds)
        parallel = values.get("device", "cpu") == "cpu"  # each worker would take room on a GPU
        inputs = self._parameters.inputs()
        files = [p for named in inputs.values() for p in named if p.resolve() != self.folder]
        files = [p for p in files if p.suffix != ".py"]  # code counts where a run reaches it
        levels = {name: list(given) for name, given in conditions.items()}
        pace = (lambda: 0.0) if self.quick else self._parameters.original.seconds_a_run
        sweep = Sweep(self.name, function, combinations(levels), files, parallel, pace)
        edits = self._edits.of(sweep, levels)
        swept = sweep.run(self.expected)
        words = [in_words(condition) for condition in sweep.grid]
        self._steps.note_sweep(sweep.name, words, (function, levels), files, values, edits)
        if export := plans.current().export:
            self._edits.export(Path(export), values, list(inputs))
        self._outputs.about_runs += swept.about
        self.show(swept.account)
        return swept.table.drop(columns="seeds") if "seeds" in taken else swept.table

    @staticmethod
    def cases(named: Mapping[Any, Any]) -> list[Case]:
        """A condition for `sweep`: the function gets each value, and the table gets its name.

        One more case then trains only its own runs, since the function reads none of the others.
        """
        return [Case(name, value) for name, value in named.items()]

    def use_style(self, style: str | Path | None = None, *, svg: bool = False) -> None:
        """From now on, draw in this matplotlib style: a name, or an .mplstyle file. None is ours.

        With `svg`, each figure is saved as NAME.svg too. The paper's own runs ignore both.
        """
        plan = plans.current()
        if plan.for_paper and (style or svg):
            say_once("The paper has one style, so lab.use_style is ignored: try `seesae run`.")
            style, svg = None, False
        figures.use_style(plan.style or style)  # the command line overrules the notebook
        self._look = {"style": style, "svg": plan.svg or svg}

    def figure(self, name: str, figure: Figure, table: pd.DataFrame, caption: str) -> None:
        """Save and show a figure: NAME.png, NAME.pdf, and the table behind it as NAME.csv.

        It is kept as `figures[name]`, to be changed and then saved with `save_again`.
        """
        self.figures[name] = figure
        steps = [*self._steps.behind(f"figure {name}"), Step(name, self._parameters.values())]
        self._behind_figures[name] = table.copy(), caption, steps
        self.save_again(name)
        if not math.isclose(width := figure.get_figwidth(), page := page_size(1)[0], abs_tol=0.01):
            say_once(
                f"The figure {name} is {width:.3g} inches wide, and a page is {page:.3g}: "
                "use style.panels, or figsize=style.page_size(height)."
            )

    def save_again(self, name: str) -> None:
        """Save and show `figures[name]` as it is now, with the table and caption that it had."""
        check_choice("figure", name, self.figures)
        table, caption, steps = self._behind_figures[name]
        made_with, stale = self._steps.made_with(steps, self._parameters.values())
        caption = " ".join(filter(None, [stale, caption]))
        has_svg = f"{name}.svg" in self._outputs.names()  # which must not fall behind
        files = figures.render(self.figures[name], self._look["svg"] or has_svg)
        contents = {f"{name}.{ending}": content for ending, content in files.items()}
        self._outputs.save(name, contents | {f"{name}.csv": table}, made_with if stale else None)
        plt.close(self.figures[name])
        data = {"image/png": base64.b64encode(files["png"]).decode(), "text/plain": caption}
        display(data, metadata={"seesae": {"file": f"{name}.png", "caption": caption}}, raw=True)
        if caption:
            display(_page(f"*{markdown.escape(caption)}*"), metadata={"seesae_caption": True})

    def show(self, content: pd.DataFrame | str) -> None:
        """Show a table or a sentence, so that it reads well in Jupyter and in the saved copy."""
        as_markdown = markdown.escape if isinstance(content, str) else markdown.table
        display(_page(as_markdown(content)))

    def say(self, sentence: str) -> None:
        """Show a sentence, which `seesae run` also prints on the terminal."""
        self.show(sentence)
        if not in_live_notebook():
            say(sentence)

    def answer(self, sentences: str, figure: str) -> None:
        """Say these. The saved copy opens with them and that figure, and leaves out the code."""
        check_choice("figure", figure, self.figures)
        display(_page(markdown.escape(sentences)), metadata={"seesae_answer": f"{figure}.png"})
        if not in_live_notebook():
            say(sentences)

    def _show_warning(
        self, message: Warning | str, category: type[Warning], *_: Any, **__: Any
    ) -> None:
        """Those about the user's data or settings go on the page. The others vary by machine."""
        if self.expected and self.expected in str(message):
            return
        is_for_page = issubclass(category, UserWarning)
        entry = len(self._cells), str(message)
        if is_for_page and entry not in self._warnings:
            self._warnings.append(entry)
            display(_page(f"**Warning:** {markdown.escape(message)}"))
        if not (is_for_page and in_live_notebook()):
            say_once(f"{category.__name__}: {message}")

    def finish(self, summary: pd.DataFrame) -> None:
        """A tool's last call: save summary.csv and warnings.csv for a sweep, and list the files."""
        write_table(self.folder / SUMMARY, summary)
        cells = self._cells  # one that ran again has given its warnings anew
        given = dict.fromkeys(text for n, text in self._warnings if cells[n - 1] not in cells[n:])
        write_table(self.folder / WARNINGS, pd.DataFrame({"warning": list(given)}))
        # Under `seesae run` the folder is a temporary one, and the command says where they went.
        where = f"in {markdown.escape(self.folder)}" if in_live_notebook() else "beside README.md"
        names = ", ".join(f"`{name}`" for name in self._outputs.names())
        display(_page(f"Warnings: {len(given)}. The files are {where}: {names}."))

    def claim(
        self,
        id: str,
        statement: str,
        values: Any,
        *,
        measure: str,
        above: float | None = None,
        below: float | None = None,
        statistic: Statistic = "mean",
        source_value: str = "",
        setting: str = "defaults",
        protocol: str = "source",
        note: str = "",
        also: Mapping[str, Any] | None = None,
        control: Mapping[str, Any] | str = "",
        origin: str = "",
        quote: str = "",
    ) -> None:
        """Decide a claim, show the verdict, and record its row in claims.csv.

        `values` has a row for each seed; subtract two conditions first to pair them. The rule is
        that their `statistic`, which `measure` describes, lies `above` and `below` the given ends.
        With neither end the source asked a question, and the verdict is "measured". `quote` has
        the source's words that the rule rests on, and `origin` says whose statement it is.

        `control` and `also` hold more such values, by name. A control shows that the rule could
        have failed, and may be a sentence instead. `also` has other settings or measures, for the
        note. What is not as in the paper is listed after `setting`, and makes the protocol ours.
        """
        steps = self._steps.behind(f"claim {id}")
        made_with, stale = self._steps.made_with(steps, self._parameters.values())
        check_choice("protocol", protocol, ("source", "ours"))
        if origin:
            check_choice("origin", origin, verdicts.ORIGINS)
        rule = Rule(statistic, above, below, bool(made_with.get("quick")))
        estimate = Estimate(values, statistic)
        low, high, verdict = rule.apply(estimate)
        record: dict[str, Any] = {"id": id} | rule.record(estimate)
        notes = [stale, note]
        if estimate.n < (n_run := self._n_run(values)) and not stale:
            notes.append(f"{n_run - estimate.n} of {n_run} seeds do not count.")
        notes.append(rule.caveat(estimate, record["seeds_needed"]))
        notes += rule.others(also or {}, estimate)
        # A stale claim drops the notebook's words, since they may quote the new values.
        edits = [name for step in steps for name in step.edits]
        words = "stale" if stale else setting
        setting, is_changed = setting_of(words, self._parameters, made_with, edits)
        self._rules[id] = record
        self._claims[id] = {
            "id": id,
            "statement": statement,
            "source_value": source_value,
            "measured": estimate.value,
            "low": low,
            "high": high,
            "n_seeds": estimate.n,
            "setting": setting,
            "protocol": "ours" if is_changed else protocol,
            "rule": verdicts.describe_rule(measure, above, below) + (quote and f" (“{quote}”)"),
            "verdict": verdict,
            "note": " ".join(filter(None, notes)),
            "notebook": self.name,
            "control": rule.controls(control, estimate),
            "origin": origin,
        }
        tables = {"claims.csv": self._claims, RULES: self._rules}
        contents = {name: pd.DataFrame(rows.values()) for name, rows in tables.items()}
        self._outputs.save(id, contents, made_with if stale else None)
        display(_page(markdown.claim(self._claims[id])))

    def judge(
        self,
        values: Any,
        *,
        above: float | None = None,
        below: float | None = None,
        statistic: Statistic = "mean",
    ) -> str:
        """What another rule would say, as words for a note: "0.3 [0.2, 0.4], reproduced"."""
        rule, estimate = Rule(statistic, above, below, self.quick), Estimate(values, statistic)
        low, high, verdict = rule.apply(estimate)
        text = verdicts.describe_interval(estimate.value, low, high)
        return text if rule.is_question else f"{text}, {verdict}"

    def _n_run(self, values: Any) -> int:
        """A claim may be given just the first few seeds, if it needs no more."""
        if isinstance(values, pd.Series | pd.DataFrame) and values.index.name == "seed":
            first = list(self.seeds[: len(values)])
            return len(first) if list(values.index) == first else len(self.seeds)
        return len(self.seeds)


def _page(text: str) -> Markdown:
    return Markdown(markdown.for_jupyter(text))
