"""The paper as Markdown."""

from typing import assert_never

from seesae_lab.paper import document
from seesae_lab.paper.document import Block, Figure, Forest, Gap, Notice, Prose, Reference, Table


def write(blocks: list[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Prose(text):
            return text
        case Notice(text):
            return f"> {text}"
        case Gap(text):
            return f"*{text}*"
        case Figure(name, caption, notebook, image):
            link = f"([`{notebook}`]({notebook}/README.md))"
            return f"![{name}]({notebook}/{image.name})\n\n**{name}.** {caption} {link}"
        case Forest(name, caption):
            return f"![{name}]({document.FOREST})\n\n**{name}.** {caption}"
        case Table(name, caption, text):
            return f"**{name}.** {caption}\n\n{text}"
        case Reference(text):
            return f"- {text}"
        case _:
            assert_never(block)
