"""The repository as a whole: dependencies, layers, the Makefile, the docs and the wheel."""

import ast
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from seesae_lab.commands.notebooks import all_notebooks
from seesae_lab.paths import CHECKOUT, PACKAGE
from tests.examples import run_examples

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
NEEDED = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md"]
PAGES += sorted((CHECKOUT / "docs").glob("*.md"))


def make(*arguments, **environment):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "CONDA"))} | environment
    return subprocess.check_output(["make", "-nB", *arguments], cwd=CHECKOUT, env=env, text=True)


def test_conda_lists_the_same_dependencies():
    conda = yaml.safe_load((CHECKOUT / "environment.yml").read_text())
    assert conda["channels"] == ["conda-forge", "nodefaults"]
    listed = [
        d for d in conda["dependencies"] if isinstance(d, str) and not re.match("pip|python", d)
    ]
    renamed = [d.replace("pytorch-cpu", "torch").replace("-base", "") for d in listed]
    extras = PROJECT["optional-dependencies"]
    ours = NEEDED + extras["pretrained"] + extras["texts"]
    assert sorted(renamed) == sorted(d for d in ours if not d.startswith(("typst", "pypandoc")))


def test_every_dependency_is_pinned_within_its_range():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(k): v for k, v in (s.split("==") for s in lines if s[0] != "#")}
    for needed in map(Requirement, NEEDED):
        assert pins[needed.name] in needed.specifier


PACKAGES = {  # and what each may import, beside itself and seesae
    "lib/seesae": set(),
    "tools/seesae_plots": set(),
    "tools/seesae_lab": {"seesae_plots"},
    "tools/seesae_fast": {"seesae_lab"},
    "tools/seesae_apps": {"seesae_lab", "seesae_fast", "seesae_plots"},
}
MAY_ASK = {"_speedups.py": {"seesae_fast"}, "__init__.py": {"seesae_apps"}}  # the second for types


def imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_the_librarys_tree_has_a_line_for_each_folder():
    page = (CHECKOUT / "docs" / "library.md").read_text(encoding="utf-8")
    folders = [
        path.parent for top in ("lib", "tools") for path in CHECKOUT.glob(f"{top}/**/__init__.py")
    ]
    assert len(folders) > 20 and all(f"{folder.name}/ " in page for folder in folders)


def test_imports_point_one_way():
    for folder, others in PACKAGES.items():
        for path in (CHECKOUT / folder).rglob("*.py"):
            names = {n for n in imported_modules(ast.parse(path.read_bytes())) if "seesae" in n}
            asked = MAY_ASK.get(path.name, set()) if path.parent == PACKAGE else set()
            allowed = {"seesae", folder.partition("/")[2], *others, *asked}
            assert {name.partition(".")[0] for name in names} <= allowed, path


@pytest.mark.slow
def test_the_core_is_at_the_top_and_the_measures_need_no_torch(python):
    code = """
import sys
import pandas, scipy.special
hooks = [*sys.meta_path, *sys.path_hooks]
from seesae import cluster_entropy, variance_explained
assert hooks == [*sys.meta_path, *sys.path_hooks]
assert not {"torch", "numba", "matplotlib"} & set(sys.modules)
from seesae import SAE, Settings, train
import seesae.sae
assert train is seesae.sae.train and "sklearn" not in sys.modules
"""
    result = python("-c", code, cold=True)
    assert result.returncode == 0, result.stderr


def test_the_pins_install_on_the_oldest_python_that_we_allow():
    """Only an installed package says which Pythons it takes, so one off its pin is a failure."""
    if Path(sys.prefix) != CHECKOUT / ".venv" or "oldest" in os.environ.get("PYTHONPATH", ""):
        pytest.skip("this environment was not made from the pins")
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pins = [line.split("==") for line in lines if line[0] != "#"]
    installed = [(found, pin) for name, pin in pins for found in distributions(name=name)]
    assert len(installed) > 100
    for found, pin in installed:
        assert found.version in SpecifierSet(f"=={pin}"), found.name
        assert "3.11.0" in SpecifierSet(found.metadata.get("Requires-Python") or ""), found.name


def test_a_failure_of_the_cpu_index_is_told(tmp_path):
    """With stand-ins for Python and pip, in a folder of its own."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    pip = tmp_path / ".venv" / "bin" / "python"
    pip.write_text('#!/bin/sh\ncase "$*" in *index-url*) echo no route >&2; exit 1;; esac\n')
    pip.chmod(0o755)
    command = ["make", "-s", ".venv/installed", "PYTHON=true"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "no route" in result.stderr and "3 GB of CUDA" in result.stderr


def test_the_paper_goes_on_without_the_extra_and_a_notebook_that_needs_it_does_not(tmp_path):
    """With stand-ins for a pip that fails, and for seesae."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    for folder in (".venv/bin", "notebooks"):
        (tmp_path / folder).mkdir(parents=True)
    for name in (".venv/installed", "notebooks/lm_01_a.ipynb", "notebooks/sae_01_a.ipynb"):
        (tmp_path / name).touch()
    for name, code in {"python": 'echo pip "$@"; exit 1', "seesae": "echo ran"}.items():
        (tmp_path / ".venv/bin" / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / ".venv/bin" / name).chmod(0o755)

    def installs_and_runs(target):
        command = ["make", "-s", target, "CONDA_PREFIX="]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
        return ".[pretrained]" in said, "ran" in said.split()

    for target in ("figures", "quick", "verify"):
        assert installs_and_runs(target) == (True, True)
    for target in ("lm_01_a", "probe_pretrained", "probe_your_text"):
        assert installs_and_runs(target) == (True, False)
    assert installs_and_runs("sae_01_a") == (False, True)


def test_make_sets_up_an_environment_unless_one_is_active(tmp_path):
    assert "-m venv .venv" in make("figures")
    (tmp_path / "bin").mkdir()
    assert "-m venv .venv" in make("figures", CONDA_PREFIX=str(tmp_path))  # someone else's
    (tmp_path / "bin" / "seesae").touch()
    assert (
        make("figures", CONDA_PREFIX=str(tmp_path))
        == f'"{tmp_path}/bin/seesae" figures --out figures\n'
    )


def test_every_notebook_has_a_target_and_nothing_needs_a_new_make():
    commands = make(*all_notebooks())
    assert all(re.search(rf"seesae\" (figures|run) {name}\b", commands) for name in all_notebooks())
    assert not re.search(r"&:|\.ONESHELL|!=|\$\(file ", (CHECKOUT / "Makefile").read_text())
    assert not re.search(r"^/?lib/?$", (CHECKOUT / ".gitignore").read_text(), flags=re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_working_links_and_code(page, tmp_path, python, tmp_path_factory):
    """Python blocks run in order in an empty folder, with the `seesae` commands among them."""
    text = page.read_text(encoding="utf-8")
    for link, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (link or page.name)
        assert target.exists(), link
        assert not heading or heading in anchors(target), f"{link}#{heading}"
    for target in re.findall(r"(?:^|`)make ([a-z0-9_-]+)", text, flags=re.MULTILINE):
        assert make(target)
    run_examples(text, tmp_path, python, tmp_path_factory.getbasetemp() / "docs")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_works_from_another_folder(source, tmp_path, request):
    """The new environment borrows this one's dependencies, which take minutes to install."""

    def run(*command, cwd=tmp_path):
        return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)

    repo, env = tmp_path / "repo", tmp_path / "env"
    for name in ("lib", "tools", "notebooks", "paper", "records"):
        shutil.copytree(CHECKOUT / name, repo / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, repo)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", repo)
        (what,) = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]):
            run("git", *command, cwd=repo)
        what = f"git+{repo.as_uri()}"
    venv.create(env, symlinks=True)
    run(*pip, "--python", env / "bin" / "python", "install", "--no-deps", what)
    shutil.rmtree(repo)
    (package,) = env.glob("lib/*/site-packages/seesae")
    (package.parent / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    before, seesae = set(package.rglob("*")), env / "bin" / "seesae"

    assert run(
        env / "bin" / "python", "-c", "import seesae; print(seesae.__path__[0])"
    ).strip() == str(package)
    assert re.findall(r"^(\w+)  ", run(seesae, "list"), re.MULTILINE) == list(all_notebooks())
    run(seesae, "figures", "sae_02_baseline", "--out", "paper")
    page = (tmp_path / "paper/sae_02_baseline/README.md").read_text(encoding="utf-8")
    assert "replayed 720 runs, trained 0" in page
    assert b"sae.baseline.lollipops" in (tmp_path / "paper" / "claims.csv").read_bytes()
    assert (tmp_path / "paper" / "paper.pdf").read_bytes().startswith(b"%PDF")
    if source == "wheel":
        tools = {"audit_your_sae": []}
        if find_spec("transformers"):
            tiny = request.getfixturevalue("tiny_language_model")
            tools["probe_your_text"] = ["-p", "model", tiny]
        for name, options in tools.items():
            run(seesae, "run", name, "-p", "quick", "true", *options, "--out", name)
            assert list((tmp_path / name).glob("*.png"))
    else:
        run(seesae, "run", "probe_your_model", "--out", "result")
        assert (tmp_path / "result" / "report.png").exists()
    assert set(package.rglob("*")) == before
