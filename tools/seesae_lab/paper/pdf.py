"""The paper as a PDF, and the forest plot as a picture, both set by Typst.

Typst gets the document as JSON, and never as markup, so text stays text. It gets no date and no
font of the system's, so the bytes repeat.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, assert_never

from markdown_it.tree import SyntaxTreeNode

from seesae.files import _file_hash
from seesae_lab.paper import document, forest
from seesae_lab.paper.document import Block, Figure, Forest, Gap, Notice, Prose, Reference, Table

_LAYOUTS = {name: Path(__file__).with_name(name) for name in ("layout.typ", "forest.typ")}
_PPI = 200


def write(blocks: list[Block], rows: list[forest.Row]) -> bytes:
    """It carries its `digest` as a keyword."""
    data = _data(blocks, rows) | {"digest": digest(blocks, rows)}
    return _compile('#include "layout.typ"', data, _images(blocks), "pdf")


def digest(blocks: list[Block], rows: list[forest.Row]) -> str:
    """Of its words and pictures. Unlike its bytes, that does not depend on Typst's version."""
    images = [_file_hash(path) for path in _images(blocks).values()]
    return hashlib.sha256(json.dumps([_data(blocks, rows), images]).encode()).hexdigest()


def draw_forest(rows: list[forest.Row]) -> bytes:
    main = """#import "forest.typ": forest
    #set page(width: 186mm, height: auto, margin: 4mm)
    #forest(json("data.json"))"""
    return _compile(main, forest.columns(rows), {}, "png")


def _compile(main: str, data: Any, files: Mapping[str, Path], kind: Literal["pdf", "png"]) -> bytes:
    import typst  # slow to import

    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for target, path in {**_LAYOUTS, **files}.items():
            shutil.copyfile(path, root / target)
        (root / "data.json").write_text(json.dumps(data), encoding="utf-8")
        (root / "main.typ").write_text(main, encoding="utf-8")
        try:
            made = typst.compile(
                str(root / "main.typ"), ignore_system_fonts=True, format=kind, ppi=_PPI
            )
        except typst.TypstError as error:
            raise ValueError(f"Typst could not set the paper: {error.message}") from None
    assert isinstance(made, bytes)
    return made


def _images(blocks: list[Block]) -> dict[str, Path]:
    return {_file(b): b.image.with_suffix(".pdf") for b in blocks if isinstance(b, Figure)}


def _file(figure: Figure) -> str:
    return f"{figure.name}.pdf"


def _data(blocks: list[Block], rows: list[forest.Row]) -> dict[str, Any]:
    """The head spans the page. It runs from the title to the end of the first section."""
    parts = [part for block in blocks for part in _parts(block)]
    sections = [i for i, part in enumerate(parts) if part.get("tag") == "h2"]
    end = sections[1] if len(sections) > 1 else len(parts)
    return {"head": parts[:end], "body": parts[end:], "forest": forest.columns(rows)}


def _parts(block: Block) -> list[dict[str, Any]]:
    match block:
        case Prose(text):
            return _nodes(text)
        case Notice(text) | Gap(text) | Reference(text):
            return [{"type": type(block).__name__, "children": _nodes(text)}]
        case Figure(name, caption, notebook):
            children = _nodes(f"**{name}.** {caption} (`{notebook}`)")
            return [{"type": "Figure", "children": children, "file": _file(block)}]
        case Forest(name, caption):
            return [{"type": "Forest", "children": _nodes(f"**{name}.** {caption}")}]
        case Table(name, caption, text):
            return [{"type": "Table", "children": _nodes(f"**{name}.** {caption}\n\n{text}")}]
        case _:
            assert_never(block)


def _nodes(text: str) -> list[dict[str, Any]]:
    return [_node(node) for node in document.parse(text).children]


def _node(node: SyntaxTreeNode) -> dict[str, Any]:
    found = {"type": node.type, "tag": node.tag, "children": [_node(c) for c in node.children]}
    return found | {"text": "" if node.children else node.content, "href": node.attrs.get("href")}
