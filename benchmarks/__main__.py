"""`make bench`. Each benchmark runs its baseline in the same run, and prints a Markdown table."""

import argparse
from importlib import import_module
from pathlib import Path

NAMES = (
    "sae",
    "topk",
    "designs",
    "text",
    "floors",
    "mlp",
    "networks",
    "probe",
    "scale",
    "shapes",
    "second",
    "suite",
)

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}")
parser.add_argument("--suite", type=Path, help="the folder of the clustering benchmark suite")
parser.add_argument("--base", type=Path, help="another checkout, to compare the trainers with")
args = parser.parse_args()
names = args.names or [name for name in NAMES if name != "suite" or args.suite]
if unknown := set(names) - set(NAMES):
    parser.error(f"unknown benchmark {min(unknown)!r}; choose from {', '.join(NAMES)}")
if "suite" in names and not (args.suite and args.suite.is_dir()):
    parser.error("the suite benchmark needs its folder: make bench SUITE=DIR")
if args.base and not (args.base / "lib" / "seesae").is_dir():
    parser.error(f"{args.base} is not a checkout of seesae")
for name in names:
    print(f"\n## {name}\n", flush=True)
    arguments = {"suite": [args.suite], "networks": [args.base], "floors": [args.base]}.get(
        name, []
    )
    import_module(f"benchmarks.{name}").main(*arguments)
