"""The `seesae` command."""

import argparse
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from seesae._messages import say
from seesae.checks import check_count
from seesae_lab import paths
from seesae_lab.commands import publish, verify
from seesae_lab.commands.carry import carry
from seesae_lab.commands.notebooks import Notebook, all_notebooks, find_notebook
from seesae_lab.commands.runner import NotebookError, execute
from seesae_lab.commands.sweep_values import folder_name, read_grid
from seesae_lab.outputs.delivery import names_written
from seesae_lab.paper.results import Results
from seesae_lab.parameters.cell import check_known
from seesae_lab.records.plans import Plan, planned
from seesae_lab.records.spot_check import judge


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.command(args)
    except (ValueError, OSError, NotebookError) as error:
        print(f"seesae: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("seesae: interrupted; finished notebooks and runs are kept", file=sys.stderr)
        return 130
    return 0


def _run(args: argparse.Namespace) -> None:
    notebook = find_notebook(args.name)
    overrides = notebook.read_parameters(args.parameter)
    output_dir = overrides.pop("output_dir", None)
    if output_dir and args.out:
        raise ValueError("give --out or the parameter output_dir, not both")
    out = Path(args.out or output_dir or paths.trial_dir(notebook.name)).expanduser()
    paths.check_output(out)
    with planned(args.fresh, style=_style(args), svg=args.svg) as plan:
        with execute(notebook, overrides, plan) as (results, read):
            publish.deliver_run(results, out, notebook.name, read)
        names = names_written(out, notebook.name)
        say(f"The files are in {out.absolute()}: {', '.join(names)}")
        print(out / min((n for n in names if n.startswith("README.")), default=""), flush=True)


def _sweep(args: argparse.Namespace) -> None:
    from seesae_lab.commands.sweep import run_sweep  # it draws, and so is slow to import

    notebook = find_notebook(args.name)
    grid, fixed = read_grid(notebook, args.grid), notebook.read_parameters(args.parameter)
    out = Path(args.out or paths.build_dir() / "sweeps" / notebook.name).expanduser()
    with planned(args.fresh, style=_style(args), svg=args.svg) as plan:
        failures = run_sweep(notebook, grid, fixed, out, plan)
        print(out / "README.md", flush=True)
    if failures:
        raise NotebookError("\n".join(f"failed: {line}" for line in failures))


def _style(args: argparse.Namespace) -> str | None:
    if args.style is not None:
        from seesae_lab.outputs.figures import settings_of  # slow to import

        settings_of(args.style)
    return args.style


def _paper(args: argparse.Namespace) -> None:
    if not args.out and not paths.CHECKOUT:
        raise ValueError("give --out, the folder that `seesae figures` wrote")
    out = Path(args.out or Path(paths.CHECKOUT or "", "figures")).expanduser()
    if not Results(out).folders:
        raise ValueError(f"{out} holds no notebook's results: make them with `seesae figures`")
    publish.make_paper(out)
    print(out / "README.md")


def _figures(args: argparse.Namespace) -> None:
    with planned(args.fresh) as plan:
        _make(args, plan, args.quick)


def _reproduce(args: argparse.Namespace) -> None:
    if not paths.CHECKOUT and not args.records:
        raise ValueError("give --records, the folder that is to hold the records")
    records = str(Path(args.records or paths.paper_records()).expanduser().absolute())
    with _resumable("reproduce", args.names) as own, planned() as plan:
        _make(args, replace(plan, fresh=own, export=records, paper=records, keep=args.missing))


def _carry(args: argparse.Namespace) -> None:
    if not paths.CHECKOUT:
        raise ValueError("records are carried over in a clone of the repository")
    with _resumable("carry", args.names) as own, planned() as plan:
        refused = carry(_chosen(args.names), replace(plan, fresh=own))
    if refused:
        advice = "these were not carried over, and `make reproduce-missing` trains them:"
        raise ValueError("\n".join([advice, *refused]))


@contextmanager
def _resumable(command: str, names: Sequence[str]) -> Iterator[str]:
    """A folder for a command's caches and runs, which stays until the command has finished."""
    own = paths.build_dir() / command / folder_name({"of": sorted(names)})
    yield str(own)
    shutil.rmtree(own, ignore_errors=True)


def _make(args: argparse.Namespace, plan: Plan, quick: bool = False) -> None:
    out = Path(args.out).expanduser()
    skipped = publish.make_figures_and_paper(_chosen(args.names, quick), out, plan, quick)
    if skipped:
        raise ValueError("\n".join(f"Not remade: {why}" for why in sorted(skipped.values())))
    print(out / "README.md", flush=True)


def _verify(args: argparse.Namespace) -> None:
    notebooks, committed = _chosen(args.names), Path(args.figures).expanduser()
    if not committed.is_dir():
        raise ValueError(f"there is no folder {committed} to compare with")
    rerun = paths.build_dir() / "verify"
    if committed.resolve() == rerun:
        raise ValueError(f"{rerun} is where the rerun goes: copy it elsewhere to verify it")
    if args.sample is not None:
        check_count("--sample", args.sample, least=0)
    with planned(fresh=True) as plan:
        plans = {n.name: verify.plan_for(n, plan, args.sample, args.short) for n in notebooks}
        skipped = publish.make_figures(notebooks, rerun, lambda n: plans[n.name], quick=False)
        run_faults, tally = judge(plan.noted("checked"))
    done = {name: plan for name, plan in plans.items() if name not in skipped}
    faults, account = verify.compare(committed, rerun, done)
    faults += run_faults
    print(*account, tally, *faults, sep="\n", flush=True)
    lines = [f"Not rerun, so not verified: {why}" for why in skipped.values()]
    if faults:
        lines.insert(0, f"{len(faults)} differences from {committed} or from the records")
    if lines:
        raise ValueError("\n".join(lines))
    print(f"All that was compared in {committed} agrees with the rerun.")


def _chosen(names: Sequence[str], with_tools: bool = False) -> list[Notebook]:
    """The named notebooks, or else all of the paper's."""
    notebooks = all_notebooks()
    for name in names:
        check_known("notebook", name, notebooks)
    usual = [n for n in notebooks.values() if n.in_paper or with_tools]
    return [notebooks[name] for name in names] or usual


def _list(args: argparse.Namespace) -> None:
    if not args.names:
        for name, notebook in all_notebooks().items():
            print(f"{name:35}{notebook.title}")
        print("\n`seesae list NAME` shows a notebook's parameters.")
    for notebook in map(find_notebook, args.names):
        print(f"{notebook.name}: {notebook.title}")
        for p in notebook.parameters.values():
            line = f"    {p.name}: {p.kind} = {p.default!r}"
            notes = "; ".join(filter(None, [p.help, p.limits and f"in {p.limits}"]))
            print(f"{line}  # {notes}" if notes else line)
        print()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="seesae", description="Run the paper's notebooks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: object, help: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=help)
        command.set_defaults(command=function)
        return command

    run = add("run", _run, "run one notebook, with parameters of your own")
    sweep = add("sweep", _sweep, "run one notebook at several values, and compare")
    figures = add("figures", _figures, "make the paper, replaying recorded runs")
    reproduce = add("reproduce", _reproduce, "train every run, and record it")
    carrying = add("carry", _carry, "keep the records that a change has not moved")
    paper = add("paper", _paper, "compose the paper again, running no notebook")
    verify = add("verify", _verify, "train again, and compare with saved results")
    listing = add("list", _list, "list the notebooks with their parameters")

    for command in (figures, reproduce, carrying, verify):
        command.add_argument("names", nargs="*", metavar="NAME", help="default: all experiments")
    for command in (figures, reproduce):
        command.add_argument("--out", metavar="DIR", required=True)
    for command in (run, sweep, figures):
        command.add_argument("--fresh", action="store_true", help="use no record and no cache")
    _add_run_arguments(run, "trials")
    _add_run_arguments(sweep, "sweeps")
    how = "values, split at commas outside brackets; repeat it for a grid, or for more values"
    sweep.add_argument(
        "-g", "--grid", nargs=2, action="append", required=True, metavar=("KEY", "VALUES"), help=how
    )
    figures.add_argument("--quick", action="store_true", help="at a small size")
    reproduce.add_argument("--records", metavar="DIR", help="default: records/")
    reproduce.add_argument("--missing", action="store_true", help="only runs that have no record")
    paper.add_argument("--out", metavar="DIR", help="the saved results; default: figures/")
    verify.add_argument("--figures", metavar="DIR", required=True, help="the saved results")
    some = verify.add_mutually_exclusive_group()
    some.add_argument("--sample", type=int, metavar="N", help="just N random runs of each sweep")
    some.add_argument("--short", action="store_true", help="1 to 12 of each, fewer if slow")
    listing.add_argument("names", nargs="*", metavar="NAME")
    return parser


def _add_run_arguments(parser: argparse.ArgumentParser, usual_folder: str) -> None:
    parser.add_argument("name", help="a notebook's name, or the path of an .ipynb file")
    parser.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE")
    )
    where = f"default: {usual_folder}/NAME in the build folder"
    parser.add_argument("--out", metavar="DIR", help=where)
    parser.add_argument("--style", help="a matplotlib style's name, or an .mplstyle file")
    parser.add_argument("--svg", action="store_true", help="save each figure as SVG too")
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e-3 and -1,0,1 are values
