"""The `seesae` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from seesae.lab.parameters import check_known
from seesae.press import publish
from seesae.press._grid import read_grid
from seesae.press.notebooks import Notebook, all_notebooks, find_notebook
from seesae.press.publish import make_figures, run_notebook
from seesae.press.runner import NotebookError
from seesae.press.verify import _verify as verify
from seesae.support import _look, paths


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.command(args)
    except (ValueError, OSError, NotebookError) as error:
        print(f"seesae: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("seesae: interrupted; finished notebooks are kept", file=sys.stderr)
        return 130
    return 0


def _run(args: argparse.Namespace) -> None:
    notebook = find_notebook(args.name)
    overrides = notebook.read_parameters(args.parameter)
    output_dir = overrides.pop("output_dir", None)
    if output_dir and args.out:
        raise ValueError("give --out or the parameter output_dir, not both")
    out = Path(args.out or output_dir or paths.trial_dir(notebook.name)).expanduser()
    run_notebook(notebook, overrides, out, _look.checked(args.style, args.svg))
    print(out / "README.md")


def _sweep(args: argparse.Namespace) -> None:
    from seesae.press._sweep import run_sweep  # it draws, and so is slow to import

    notebook, look = find_notebook(args.name), _look.checked(args.style, args.svg)
    grid, fixed = read_grid(notebook, args.grid), notebook.read_parameters(args.parameter)
    out = Path(args.out or paths.build_dir() / "sweeps" / notebook.name).expanduser()
    failures = run_sweep(notebook, grid, fixed, out, look)
    print(out / "README.md", flush=True)
    if failures:
        raise NotebookError("\n".join(f"failed: {line}" for line in failures))


def _paper(args: argparse.Namespace) -> None:
    if not args.out and not paths.CHECKOUT:
        raise ValueError("give --out, the folder that `seesae figures` wrote")
    out = Path(args.out or Path(paths.CHECKOUT or "", "figures")).expanduser()
    if not out.is_dir():
        raise ValueError(f"there is no folder {out}: `seesae figures --out DIR` makes one")
    publish._make_paper(out)
    print(out / "README.md")


def _figures(args: argparse.Namespace) -> None:
    out = Path(args.out).expanduser()
    skipped = make_figures(_chosen(args.names, with_tools=args.quick), out, args.quick)
    lines = [f"Not remade: {why}" for why in skipped.values()]
    if lines and args.names:
        raise ValueError("\n".join(lines))
    print(out / "README.md", *lines, sep="\n")


def _verify(args: argparse.Namespace) -> None:
    notebooks, committed = _chosen(args.names), Path(args.figures).expanduser()
    if not committed.is_dir():
        raise ValueError(f"there is no folder {committed} to compare with")
    rerun = paths.build_dir() / "verify"
    if committed.resolve() == rerun:
        raise ValueError(f"{rerun} is where the rerun goes: copy it elsewhere to verify it")
    skipped = make_figures(notebooks, rerun)
    names = [notebook.name for notebook in notebooks if notebook.name not in skipped]
    faults, account = verify(committed, rerun, names)
    print(*account, *faults, sep="\n", flush=True)
    lines = [f"Not rerun, so not verified: {why}" for why in skipped.values()]
    if faults:
        lines.insert(0, f"{len(faults)} differences between {committed} and {rerun}")
    if faults or (skipped and args.names):
        raise ValueError("\n".join(lines))
    if skipped:
        print(f"{len(names)} of {len(notebooks)} notebooks were rerun, and those agree.")
        print(*lines, sep="\n")
    else:
        print(f"All that was compared in {committed} agrees with the rerun.")


def _chosen(names: Sequence[str], with_tools: bool = False) -> list[Notebook]:
    """The named notebooks, or else all of the paper's."""
    notebooks = all_notebooks()
    for name in names:
        check_known("notebook", name, notebooks)
    usual = [n for n in notebooks.values() if n._in_paper or with_tools]
    return [notebooks[name] for name in names] or usual


def _list(args: argparse.Namespace) -> None:
    for notebook in [find_notebook(name) for name in args.names] or all_notebooks().values():
        print(f"{notebook.name}: {notebook.title}")
        for p in notebook.parameters.values():
            line = f"    {p.name}: {p.kind} = {p.default!r}"
            notes = "; ".join(filter(None, [p.help, p.limits and f"in {p.limits}"]))
            print(f"{line}  # {notes}" if notes else line)
        print()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="seesae", description="Run the paper's notebooks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run one notebook, with parameters of your own")
    _add_run_arguments(run, "trials")
    run.set_defaults(command=_run)

    sweep = commands.add_parser("sweep", help="run one notebook at several values, and compare")
    sweep.add_argument(
        "-g",
        "--grid",
        nargs=2,
        action="append",
        required=True,
        metavar=("KEY", "VALUES"),
        help="values, split at commas outside brackets; repeat it for a grid, or for more values",
    )
    _add_run_arguments(sweep, "sweeps")
    sweep.set_defaults(command=_sweep)

    figures = commands.add_parser("figures", help="make the paper; what is up to date is skipped")
    figures.add_argument("names", nargs="*", metavar="NAME", help="default: all the experiments")
    figures.add_argument("--quick", action="store_true", help="at a small size")
    figures.add_argument("--out", metavar="DIR", required=True)
    figures.set_defaults(command=_figures)

    paper = commands.add_parser("paper", help="compose the paper again, running no notebook")
    paper.add_argument("--out", metavar="DIR", help="the saved results; default: figures/")
    paper.set_defaults(command=_paper)

    verify = commands.add_parser("verify", help="rerun, and compare with the saved results")
    verify.add_argument("names", nargs="*", metavar="NAME", help="default: all the experiments")
    verify.add_argument("--figures", metavar="DIR", required=True, help="the saved results")
    verify.set_defaults(command=_verify)

    listing = commands.add_parser("list", help="list the notebooks with their parameters")
    listing.add_argument("names", nargs="*", metavar="NAME")
    listing.set_defaults(command=_list)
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
