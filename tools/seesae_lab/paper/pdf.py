"""The paper as PDFs, and the forest plot as a picture. Pandoc converts, and Typst sets.

Typst gets no date and no font of the system's, so the bytes repeat.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from seesae.files import file_hash
from seesae_lab.paper import forest
from seesae_lab.paper.document import Block, Figure, Forest, Prose, Table

_LAYOUTS = {name: Path(__file__).with_name(name) for name in ("layout.typ", "forest.typ")}
_PPI = 200
_MARKDOWN = (  # what a code host draws, and our own calls to layout.typ
    "commonmark+pipe_tables+footnotes+tex_math_dollars+strikeout+task_lists+autolink_bare_uris"
    "+raw_attribute"
)


def write(blocks: list[Block], images: Mapping[str, Path], data: dict[str, Any]) -> bytes:
    """`images` are by the names that the text has for them, and `data` goes to layout.typ."""
    main = f'#import "layout.typ": *\n#show: paper\n{_typst(blocks)}'
    return _compile(main, data, images, "pdf")


def digest(text: str, images: Mapping[str, Path], rows: list[forest.Row]) -> str:
    """Of words and pictures. Unlike a PDF's bytes, that does not depend on the tools' versions."""
    hashes = [file_hash(path) for path in images.values() if path.suffix == ".png"]
    return hashlib.sha256(json.dumps([text, hashes, forest.columns(rows)]).encode()).hexdigest()


def check_maths(text: str) -> None:
    """Set a passage alone, so that a formula that fails is known by its line."""
    if "$" in text:
        _compile(f'#import "layout.typ": *\n{_typst([Prose(text)])}', {}, {}, "pdf")


def draw_forest(rows: list[forest.Row]) -> bytes:
    main = """#import "forest.typ": forest
    #set page(width: 186mm, height: auto, margin: 4mm)
    #forest(json("data.json"))"""
    return _compile(main, forest.columns(rows), {}, "png")


def _typst(blocks: list[Block]) -> str:
    """The head spans the page. It runs from the title to the second section or the first figure."""
    import pypandoc  # slow to import

    texts = [_markdown(block) for block in blocks]
    if len(sections := [i for i, text in enumerate(texts) if text.startswith("## ")]) > 1:
        floats = (i for i, block in enumerate(blocks) if isinstance(block, Figure | Forest | Table))
        end = min([sections[1], *floats])
        texts[:end] = [_call("head", "\n\n".join(texts[:end]))]
    try:
        options = ["--fail-if-warnings", "--wrap=none"]
        return pypandoc.convert_text(
            "\n\n".join(texts), "typst", _MARKDOWN, options, verify_format=False
        )
    except RuntimeError as error:
        raise ValueError(f"Pandoc could not convert the paper: {error}") from None


def _markdown(block: Block) -> str:
    match block:
        case Prose(text):
            return text
        case Figure(name, caption, notebook, image):
            picture = f"![](<{notebook}/{image.stem}.pdf>)"
            return _call("wide", f"{picture}\n\n**{name}.** {caption} (`{notebook}`)")
        case Forest(name, caption):
            return _call("claims", f"**{name}.** {caption}")
        case Table(name, caption, text):
            return _call("wide", f"**{name}.** {caption}\n\n{text}")
        case _:
            return _call(type(block).__name__.lower(), block.text)


def _call(function: str, text: str) -> str:
    return f"```{{=typst}}\n#{function}[\n```\n\n{text}\n\n```{{=typst}}\n]\n```"


def _compile(main: str, data: Any, files: Mapping[str, Path], kind: Literal["pdf", "png"]) -> bytes:
    import typst  # slow to import

    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for target, path in {**_LAYOUTS, **files}.items():
            (root / target).parent.mkdir(exist_ok=True)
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
