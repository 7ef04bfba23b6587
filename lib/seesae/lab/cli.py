"""The `seesae` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from seesae.lab import paths
from seesae.lab.notebooks import all_notebooks, find_notebook
from seesae.lab.publish import make_figures, run_notebook
from seesae.lab.runner import NotebookError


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
    run_notebook(notebook, overrides, out)
    print(out / "README.md")


def _figures(args: argparse.Namespace) -> None:
    paper = [notebook for notebook in all_notebooks().values() if notebook.part]
    notebooks = [find_notebook(name) for name in args.names] or paper
    for notebook in notebooks:
        if notebook not in all_notebooks().values():
            raise ValueError(f"{notebook.path} is not one of the paper's; use `seesae run`")
    out = Path(args.out).expanduser()
    make_figures(notebooks, out, args.quick)
    print(out / "README.md")


def _list(args: argparse.Namespace) -> None:
    for notebook in [find_notebook(name) for name in args.names] or all_notebooks().values():
        print(f"{notebook.name}: {notebook.title}")
        for p in notebook.parameters.values():
            print(f"    {p.name}: {p.kind} = {p.default!r}{f'  # {p.help}' if p.help else ''}")
        print()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="seesae", description="Run the paper's notebooks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run one notebook, with parameters of your own")
    run.add_argument("name", help="a notebook's name, or the path of an .ipynb file")
    run.add_argument(
        "-p", "--parameter", nargs=2, action="append", default=[], metavar=("KEY", "VALUE")
    )
    run.add_argument("--out", metavar="DIR", help="default: trials/NAME in the build folder")
    run.set_defaults(command=_run)
    run._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e-3 and -1,0,1 are values

    figures = commands.add_parser("figures", help="make the paper; what is up to date is skipped")
    figures.add_argument("names", nargs="*", metavar="NAME", help="default: all the experiments")
    figures.add_argument("--quick", action="store_true", help="at a small size")
    figures.add_argument("--out", metavar="DIR", required=True)
    figures.set_defaults(command=_figures)

    listing = commands.add_parser("list", help="list the notebooks with their parameters")
    listing.add_argument("names", nargs="*", metavar="NAME")
    listing.set_defaults(command=_list)
    return parser
