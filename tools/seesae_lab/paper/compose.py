"""The paper and its appendix, as pages and PDFs, from its source and the notebooks' folders."""

from pathlib import Path

import pandas as pd

from seesae.files import write_table, write_text
from seesae_lab import paths
from seesae_lab.claims.verdicts import COLUMNS
from seesae_lab.paper import appendix, document, forest, page, pdf
from seesae_lab.paper.document import Figure, Forest, Notice, Prose
from seesae_lab.paper.results import Results
from seesae_lab.paper.source import APPENDIX, fill_in

OPENING = """\
# Appendix: every claim and figure

This page is generated from the notebooks. [claims.csv](claims.csv) has every verdict, and beside
each figure lie its PDF and its table."""
_MOST_NAMED = 4  # notebooks, in the notice of a partial run


class Paper:
    """From the notebooks' folders in `out`. With no source, the paper is its appendix."""

    def __init__(self, out: Path) -> None:
        self.results, source = Results(out), paths.NOTEBOOKS.parent / "paper" / "paper.md"
        blocks, self.faults = fill_in(source, self.results) if source.is_file() else ([], [])
        plots = [block for block in blocks if isinstance(block, Forest)]
        self.forest = forest.rows(self.results, plots[0].labels) if plots else []
        shown = {block.image: block.name for block in blocks if isinstance(block, Figure)}
        listed = [*appendix.summary(self.results), *appendix.listing(self.results, shown)]

        starts = [isinstance(block, Prose) and block.text.startswith(APPENDIX) for block in blocks]
        cut = starts.index(True) if any(starts) else len(blocks)
        self.blocks = blocks[:cut]
        self.further = [*(blocks[cut:] or [Prose(OPENING)]), *map(Prose, listed)]
        for part in filter(None, [self.blocks, self.further]):
            part[1:1] = [*self._draft(), *self._partial()]  # under the title

    @property
    def digest(self) -> str:
        return pdf.digest(self.page() + self.appendix(), self._images(), self.forest)

    def page(self) -> str:
        if not self.blocks:
            return self.appendix()
        files = (document.PDF, document.APPENDIX, document.APPENDIX_PDF, document.CLAIMS)
        links = Prose(" · ".join(f"[{file}]({file})" for file in files))
        return page.write([*self.blocks[:1], links, *self.blocks[1:]])

    def appendix(self) -> str:
        return page.write(self.further)

    def write(self, folder: Path) -> None:
        write_text(folder / document.PAGE, self.page())
        write_text(folder / document.APPENDIX, self.appendix())
        rows = [claim.row for claim in self.results.claims]
        write_table(folder / document.CLAIMS, pd.DataFrame(rows, columns=COLUMNS))
        data = {"digest": self.digest, "forest": forest.columns(self.forest)}
        images = self._images()
        pdfs = {document.PDF: self.blocks or self.further, document.APPENDIX_PDF: self.further}
        for name, blocks in pdfs.items():
            title = page.write(blocks[:1]).partition("\n")[0].lstrip("# ")
            look = {"title": title, "columns": 1 if blocks is self.further else 2}
            (folder / name).write_bytes(pdf.write(blocks, images, data | look))
        if self.forest:
            write_table(folder / document.FOREST_TABLE, forest.table(self.forest))
            (folder / document.FOREST).write_bytes(pdf.draw_forest(self.forest))

    def _images(self) -> dict[str, Path]:
        files = (p for each in self.results.folders.values() for p in sorted(each.path.iterdir()))
        return {f"{p.parent.name}/{p.name}": p for p in files if p.suffix in (".png", ".pdf")}

    def _draft(self) -> list[Notice]:
        text = (
            "**This is a draft.** Its source has faults, or does not agree with the results. "
            "The passages at fault are left out, and `seesae paper` names their lines."
        )
        return [Notice(text)] if self.faults else []

    def _partial(self) -> list[Notice]:
        shortfalls = self.results.shortfalls()
        if not shortfalls:
            return []
        reasons = []
        for why in sorted(set(shortfalls.values())):
            names = [f"`{name}`" for name in shortfalls if shortfalls[name] == why]
            which = ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names)} notebooks"
            reasons.append(f"{why.capitalize()}: {which}.")
        text = (
            f"**This is a partial run, and not the paper.** {' '.join(reasons)} Findings that rest "
            f"on these are left out. The [appendix]({document.APPENDIX}) has all that was run."
        )
        return [Notice(text)]
