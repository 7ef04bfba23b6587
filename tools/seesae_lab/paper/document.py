"""The filled-in paper, as records that both the page and the PDF are written from.

All text in them is Markdown.
"""

from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

PAGE, PDF, APPENDIX, CLAIMS = "README.md", "paper.pdf", "appendix.md", "claims.csv"
FOREST, FOREST_TABLE = "forest.png", "forest.csv"

# What layout.typ can draw, by the parser's names.
_SUPPORTED = {
    *("root", "heading", "paragraph", "blockquote", "bullet_list", "ordered_list", "list_item"),
    *("table", "thead", "tbody", "tr", "th", "td"),
    *("inline", "text", "softbreak", "em", "strong", "code_inline", "link"),
}


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Notice:
    """Says that this is not the whole paper."""

    text: str


@dataclass(frozen=True)
class Gap:
    """Stands where passages are left out."""

    text: str


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    notebook: str
    image: Path
    """The PNG, beside which lies the PDF."""


@dataclass(frozen=True)
class Forest:
    name: str
    caption: str
    labels: dict[str, str]
    """Plain text, by the claim's id."""


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    text: str


@dataclass(frozen=True)
class Reference:
    text: str


Block = Prose | Notice | Gap | Figure | Forest | Table | Reference


def parse(text: str) -> SyntaxTreeNode:
    return SyntaxTreeNode(MarkdownIt().enable("table").parse(text))


def check(text: str) -> None:
    """Refuse Markdown that the PDF would lose, and a link to a file that is not beside the page."""
    for node in parse(text).walk():
        if node.type not in _SUPPORTED:
            raise ValueError(f"the paper cannot hold Markdown of the kind {node.type!r}")
        if node.type == "link":
            target = str(node.attrs["href"])
            if "://" not in target and target not in (PAGE, PDF, APPENDIX, CLAIMS, FOREST_TABLE):
                raise ValueError(f"the link to {target!r} leads to none of the paper's files")
