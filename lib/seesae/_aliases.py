"""The import paths of earlier releases. Each gives the very module that took its place."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any

PACKAGES = {  # where each one's modules went, but for those listed below
    "seesae.clustering": "seesae_apps.clustering",
    "seesae.lab": "seesae_lab",
    "seesae.press": "seesae_lab.commands",
    "seesae.probing": "seesae_apps.probing",
    "seesae.support": "seesae",
}
ALIASES = {
    "seesae.bias.decoding": "seesae.probes.decoding",
    "seesae.bias.inputs": "seesae_apps.probing.inputs",
    "seesae.bias.plots": "seesae_plots.bias",
    "seesae.bias.pretrained": "seesae_apps.probing.pretrained",
    "seesae.bias.report": "seesae_apps.probing.report",
    "seesae.bias.tables": "seesae.bias.contrasts",
    "seesae.clustering.datasets": "seesae.points.datasets",
    "seesae.clustering.embedding": "seesae.points.embedding",
    "seesae.clustering.labels": "seesae.points.labels",
    "seesae.clustering.locality": "seesae.points.locality",
    "seesae.clustering.paper": "seesae_apps.clustering.post_recipe",
    "seesae.clustering.plots": "seesae_plots.points",
    "seesae.clustering.trial": "seesae.points.trial",
    "seesae.lab.cache": "seesae_fast.cache",
    "seesae.lab.cli": "seesae_lab.commands.cli",
    "seesae.lab.files": "seesae.files",
    "seesae.lab.notebooks": "seesae_lab.commands.notebooks",
    "seesae.lab.paper": "seesae_lab.paper.compose",
    "seesae.lab.progress": "seesae_lab.commands.progress",
    "seesae.lab.publish": "seesae_lab.commands.publish",
    "seesae.lab.readable": "seesae_lab.commands.readable",
    "seesae.lab.runner": "seesae_lab.commands.runner",
    "seesae.lab.style": "seesae_plots.style",
    "seesae.lab.verify": "seesae_lab.commands.verify",
    "seesae.points.plots": "seesae_plots.points",
    "seesae.press.paper": "seesae_lab.paper.compose",
    "seesae.press.provenance": "seesae_lab.provenance",
    "seesae.probing._audit_figure": "seesae_apps.auditing.figure",
    "seesae.probing._ridge": "seesae.probes.ridge",
    "seesae.probing.audit": "seesae_apps.auditing.audit",
    "seesae.probing.decoding": "seesae.probes.decoding",
    "seesae.probing.floor": "seesae.language.floor",
    "seesae.probing.language": "seesae.language.documents",
    "seesae.probing.models": "seesae.language.models",
    "seesae.probing.planting": "seesae.language.planting",
    "seesae.probing.readers": "seesae.probes.readers",
    "seesae.probing.saved": "seesae_apps.auditing.saved",
    "seesae.probing.token_features": "seesae.language.token_features",
    "seesae.probing.training": "seesae_fast.cached_sae",
    "seesae.sae.fused": "seesae_fast.sae.top1",
    "seesae.sae.simd": "seesae_fast.simd",
    "seesae.style": "seesae_plots.style",
    "seesae.support._legible": "seesae_apps.legible",
    "seesae.support.cache": "seesae_fast.cache",
    "seesae.support.fingerprint": "seesae_lab.fingerprint",
    "seesae.support.paths": "seesae_lab.paths",
    "seesae.support.style": "seesae_plots.style",
    "seesae.support.tables": "seesae_apps.tables.reading",
    "seesae.tables": "seesae_apps.tables.reading",
}


def new_name(old: str) -> str | None:
    package, _, module = old.rpartition(".")
    return ALIASES.get(old, f"{PACKAGES[package]}.{module}" if package in PACKAGES else None)


def submodule(package: str, name: str) -> ModuleType:
    """For `package.name` as an attribute, before anyone has imported it."""
    path = f"{package}.{name}"
    if name.startswith("__") or not find_spec(path):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(path)


class AliasFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in PACKAGES:
            return ModuleSpec(name, self, is_package=True)
        new = new_name(name)
        if new and not find_spec(top := new.partition(".")[0]):
            advice = "install seesae again, with `pip install --editable .` in a checkout"
            raise ModuleNotFoundError(f"{name} is in {top}, which is not installed: {advice}")
        return ModuleSpec(name, self) if new and find_spec(new) else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        if new := new_name(old):  # an import gives whatever stands in sys.modules at the end
            sys.modules[old] = import_module(new)
        else:
            vars(module)["__getattr__"] = lambda name: submodule(old, name)

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        spec: Any = find_spec(str(new_name(name)))
        return spec.loader.get_code(spec.name)
