"""Filling in the paper's source, which is Markdown with Jinja in it, one passage at a time.

A passage is the lines between two blank lines. One that cannot be filled in is left out whole, so
that what remains asserts nothing for which there is no result.
"""

import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined, TemplateSyntaxError, Undefined, nodes

from seesae_lab.outputs import markdown
from seesae_lab.paper import document, pdf, values
from seesae_lab.paper.document import Block, Figure, Forest, Gap, Prose, Reference, Table
from seesae_lab.paper.results import Results
from seesae_lab.paper.vocabulary import NoResult, Vocabulary
from seesae_lab.parameters.cell import check_known

APPENDIX = "# Appendix"  # what follows a heading that begins so goes there
_NUMBERED = {"figure": "Figure", "forest": "Figure", "table": "Table"}
_NO_RESULT = "Left out, since this run lacks the results for it."
_FAULTY = "Left out, since the source does not agree with the results."


@dataclass(frozen=True)
class _Passage:
    line: int
    part: str  # the source of the paper or of the appendix, whichever it is in
    tree: nodes.Template

    @property
    def defines(self) -> list[str]:
        """The names that it sets for the whole file, if that is all that it does."""
        said = (
            not isinstance(part, nodes.TemplateData) or part.data.strip()
            for output in self.tree.find_all(nodes.Output)
            for part in output.nodes
        )
        names = self.tree.find_all(nodes.Name)
        return [] if any(said) else [name.name for name in names if name.ctx == "store"]

    def calls(self, *functions: str) -> Iterator[tuple[str, list[Any], int]]:
        """The function, the literal arguments and the line of each call to one of these."""
        for call in self.tree.find_all(nodes.Call):
            if isinstance(call.node, nodes.Name) and call.node.name in functions:
                literal = [arg.value for arg in call.args if isinstance(arg, nodes.Const)]
                yield call.node.name, literal, call.lineno


def fill_in(path: Path, results: Results) -> tuple[list[Block], list[str]]:
    """The paper's blocks, and a line for each fault of the source."""
    source = _Source(path, results)
    return source.blocks, [f"{path}:{line}: {fault}" for line, fault in sorted(source.faults)]


class _Source:
    def __init__(self, path: Path, results: Results) -> None:
        self.path, self.vocabulary = path, Vocabulary(results)
        self.faults: set[tuple[int, str]] = set()
        self.names: dict[str, str] = {}  # how the text refers to each figure and table
        self.works: dict[str, str] = {}  # and to each of the references
        self.made: list[Block] = []  # by the calls of the passage that is being filled in
        self.jinja = Environment(
            undefined=StrictUndefined, finalize=_as_text, extensions=["jinja2.ext.do"]
        )
        self.jinja.trim_blocks = True
        self.jinja.filters |= {f.__name__: f for f in (values.percent, values.fixed, values.unit)}
        own = (self.figure, self.forest, self.table, self.reference, self.ref, self.cite)
        self.scope: dict[str, Any] = self.vocabulary.words() | {f.__name__: f for f in own}

        passages = list(self._passages())
        self._number(passages)
        for passage in passages:
            if passage.defines:
                self._define(passage)
        self.blocks: list[Block] = []
        for passage in passages:
            for block in [] if passage.defines else self._fill(passage):
                if not (isinstance(block, Gap) and self.blocks[-1:] == [block]):
                    self.blocks.append(block)

    def figure(self, key: str, image: str, caller: Callable[[], str]) -> str:
        return self._add(Figure(self.ref(key), _caption(caller()), *self.vocabulary.image(image)))

    def forest(self, key: str, labels: dict[str, str], caller: Callable[[], str]) -> str:
        results = self.vocabulary.results
        if not results.claims:
            raise NoResult(key)
        for id in [] if results.shortfalls() else labels:
            check_known("claim among the labels", id, [claim.id for claim in results.claims])
        return self._add(Forest(self.ref(key), _caption(caller()), dict(labels)))

    def table(self, key: str, caller: Callable[[], str]) -> str:
        caption, bar, rows = caller().partition("\n|")
        if [node.type for node in document.parse(bar + rows).children] != ["table"]:
            raise ValueError("a table needs a caption, then rows that begin with |")
        return self._add(Table(self.ref(key), _caption(caption), (bar + rows).strip()))

    def reference(self, key: str, name: str, caller: Callable[[], str]) -> str:
        return self._add(Reference(_caption(caller())))

    def ref(self, key: str) -> str:
        check_known("figure or table", key, self.names)
        return self.names[key]

    def cite(self, key: str) -> str:
        check_known("citation", key, self.works)
        return self.works[key]

    def _add(self, block: Block) -> str:
        self.made.append(block)
        return ""

    def _passages(self) -> Iterator[_Passage]:
        paper, heading, rest = self.path.read_text(encoding="utf-8").partition(f"\n{APPENDIX}")
        lines = enumerate((paper + heading + rest).split("\n"), start=1)
        for has_text, group in groupby(lines, key=lambda line: bool(line[1].strip())):
            numbers, texts = zip(*group, strict=True)
            padded = "\n" * (numbers[0] - 1) + "\n".join(texts)  # so that lines keep their numbers
            try:
                if has_text:
                    part = paper if numbers[0] <= paper.count("\n") + 1 else rest
                    yield _Passage(numbers[0], part, self.jinja.parse(padded))
            except TemplateSyntaxError as error:
                self.faults.add((error.lineno, str(error.message)))

    def _number(self, passages: list[_Passage]) -> None:
        """Before anything is filled in, so that numbers and faults do not depend on the run."""
        uncited: dict[str, int] = {}
        for passage in passages:
            for function, literal, line in passage.calls(*_NUMBERED, "reference"):
                if not literal or literal[0] in uncited:
                    self.faults.add((line, f"this {function} needs a key of its own, in quotes"))
                    continue
                uncited[literal[0]] = line
                if word := _NUMBERED.get(function):
                    earlier = sum(name.startswith(word) for name in self.names.values())
                    self.names[literal[0]] = f"{word} {earlier + 1}"
                else:
                    self.works[literal[0]] = literal[-1]
        for passage in passages:
            for function, literal, line in passage.calls("ref", "cite"):
                for key in literal:
                    uncited.pop(key, None)
                    try:
                        self.scope[function](key)
                    except ValueError as error:
                        self.faults.add((line, str(error)))
        self.faults |= {(line, f"the text never cites {key!r}") for key, line in uncited.items()}

    def _define(self, passage: _Passage) -> None:
        try:
            module = self._run(passage)
            self.scope |= {name: getattr(module, name) for name in passage.defines}
        except Exception as error:
            self._note(error, passage)
            self.scope |= dict.fromkeys(passage.defines, StrictUndefined(exc=NoResult))

    def _fill(self, passage: _Passage) -> list[Block]:
        self.made = []
        try:
            text = str(self._run(passage)).lstrip("\n").rstrip()  # an indent continues a list
            others = [getattr(block, key, "") for block in self.made for key in ("caption", "text")]
            for written in (text, *others):
                document.check(written, passage.part)
                pdf.check_maths(written)
        except Exception as error:  # whatever an expression of the author's can raise
            self._note(error, passage)
            why = _NO_RESULT if isinstance(error, NoResult) else _FAULTY
            keys = [key for _, literal, _ in passage.calls(*_NUMBERED) for key in literal[:1]]
            return [Gap(f"{self.names[key]}. {why}") for key in keys] or [Gap(why)]
        return [Prose(text), *self.made] if text else self.made

    def _run(self, passage: _Passage) -> Any:
        code = self.jinja.compile(passage.tree, filename=str(self.path))
        template = self.jinja.template_class.from_code(self.jinja, code, self.jinja.globals)
        try:
            return template.make_module(self.scope)
        except Exception:
            self.jinja.handle_exception()  # raises it again, with the source's lines

    def _note(self, error: Exception, passage: _Passage) -> None:
        if not isinstance(error, NoResult):
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            line = lines[-1] if lines else getattr(error, "lineno", None)
            self.faults.add((line or passage.line, str(error)))


def _caption(text: str) -> str:
    return " ".join(text.strip().splitlines())


def _as_text(value: Any) -> str:
    """What an expression prints, which is never read as Markdown."""
    if isinstance(value, Undefined):
        return str(value)  # which raises
    if not isinstance(value, str | int | float | values.Value):
        raise ValueError(f"a {type(value).__name__} cannot stand in a sentence")
    if isinstance(value, float):
        value = values.number(value)
    text = markdown.escape(f"{value:,}" if isinstance(value, int) else value)
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+#=]))", r"\1\\", text)  # it may begin a line
