"""The import paths of earlier releases. Each gives the very module that took its place."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

ALIASES = {
    "seesae.bias.decoding": "seesae.probing.decoding",
    "seesae.bias.inputs": "seesae.probing.inputs",
    "seesae.bias.pretrained": "seesae.probing.pretrained",
    "seesae.bias.report": "seesae.probing.report",
    "seesae.bias.tables": "seesae.bias.contrasts",
    "seesae.checks": "seesae.support.checks",
    "seesae.clustering.datasets": "seesae.points.datasets",
    "seesae.clustering.embedding": "seesae.points.embedding",
    "seesae.clustering.labels": "seesae.points.labels",
    "seesae.clustering.locality": "seesae.points.locality",
    "seesae.clustering.paper": "seesae.clustering.post_recipe",
    "seesae.clustering.plots": "seesae.points.plots",
    "seesae.clustering.trial": "seesae.points.trial",
    "seesae.lab.cache": "seesae.support.cache",
    "seesae.lab.cli": "seesae.press.cli",
    "seesae.lab.files": "seesae.support.files",
    "seesae.lab.fingerprint": "seesae.support.fingerprint",
    "seesae.lab.notebooks": "seesae.press.notebooks",
    "seesae.lab.paper": "seesae.press.paper",
    "seesae.lab.paths": "seesae.support.paths",
    "seesae.lab.progress": "seesae.press.progress",
    "seesae.lab.provenance": "seesae.press.provenance",
    "seesae.lab.publish": "seesae.press.publish",
    "seesae.lab.readable": "seesae.press.readable",
    "seesae.lab.runner": "seesae.press.runner",
    "seesae.lab.style": "seesae.support.style",
    "seesae.lab.verify": "seesae.press.verify",
    "seesae.sae.fused": "seesae.sae._compiled.top1",
    "seesae.sae.simd": "seesae.support._simd",
    "seesae.tables": "seesae.support.tables",
}


class AliasFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in ALIASES else None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever stands in sys.modules once the loader is done.
        sys.modules[module.__name__] = import_module(ALIASES[module.__name__])
