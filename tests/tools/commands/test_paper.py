"""The paper's source is filled in from the results, and never says what they do not."""

import json
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pypandoc
import pytest
from PIL import Image

from seesae_lab import paths
from seesae_lab.commands.cli import main
from seesae_lab.commands.publish import make_paper
from seesae_lab.commands.verify import _paper_faults
from seesae_lab.experiment import Experiment
from seesae_lab.outputs.delivery import files_in
from seesae_lab.paper import document, pdf
from seesae_lab.paper.compose import Paper
from seesae_lab.paper.saved_claims import claims_in
from seesae_lab.paper.values import Value, number, percent

FIGURES = paths.CHECKOUT / "figures"
NOISE = np.array([-0.1, 0.1] * 3)
MARKUP = "# *a* _b_ `c` <i>d</i> [e](f) $g$ #h @i \\ // | &amp; ~~j~~"
SOURCE = """\
# A title

## Findings

It is {{ reproduced("up") }}, against {{ control("up", "Untrained").value }} ({{ ref("line") }}).

{% call figure("line", "sae_01/line") %}
A line.
{% endcall %}

{% do not_reproduced("down") %}
The mean is {{ half | percent }} ({{ cite("work") }}), as {{ ref("all") }} shows.

{% call forest("all", {"up": "Up"}) %}
All claims.
{% endcall %}

{% call reference("work", "Work, 2000") %}
A work.
{% endcall %}

{% set half = mean("sae_01/line", "y", kind="b") %}
"""
END = SOURCE.count("\n")


def write_folder(folder, quick=False):
    """As `seesae figures` would leave it, without the cost of a kernel."""
    lab = Experiment(folder.name, {"n_seeds": 6, "quick": quick, "output_dir": folder})
    table = pd.DataFrame({"kind": ["a", "b", "b"], "y": [9, 0.25, 0.75]})
    lab.figure("line", plt.figure(figsize=(7.2, 1)), table, "")
    control = {"Untrained": NOISE - 1, "Far, k = 0.5": NOISE[:5] + 1e6}
    lab.claim("up", MARKUP, NOISE + 2, measure="m", above=0, control=control, origin="post")
    also = {"Lower": NOISE - 5}
    lab.claim("down", "Down.", NOISE + 3, measure="m", below=1, also=also, origin="post")
    (folder / "environment.json").write_text("{}")
    page = "# A?\n\nB?\n\n```python\n![no.png](no.png)\n```\n\n![line.png](line.png)\n\n*Its own.*"
    (folder / "README.md").write_text(page)


@pytest.fixture
def out(shelf, tmp_path):
    shelf("sae_01_a", "pass")
    write_folder(tmp_path / "out" / "sae_01_a")
    write_source(SOURCE)
    return tmp_path / "out"


def _source():
    return paths.NOTEBOOKS.parent / "paper" / "paper.md"


def write_source(text):
    assert not _source().is_relative_to(paths.CHECKOUT / "paper")
    _source().parent.mkdir(exist_ok=True)
    _source().write_text(text, encoding="utf-8")


def compose(out):
    return Paper(out)


def read(path):
    return path.read_text(encoding="utf-8")


def test_numbers_verdicts_and_names_are_filled_in(out):
    paper = compose(out)
    assert not paper.faults and "> **This is" not in paper.page()
    assert "It is 2.00 \\[1.89, 2.11], against −1.0 (Figure 1)." in paper.page()
    assert "The mean is 50% (Work, 2000), as Figure 2 shows." in paper.page()
    assert "![Figure 1](sae_01_a/line.png)\n\n**Figure 1.** A line." in paper.page()
    assert "(sae_01_a/line.png) is Figure 1 of the paper" in paper.appendix()


def test_the_appendix_has_the_figures_that_the_paper_does_not(out):
    write_source("# A title")
    appendix = compose(out).appendix()
    assert "![line.png](sae_01_a/line.png)\n\n*Its own.*" in appendix and "no.png" not in appendix
    assert "B? [Read the executed notebook.](sae_01_a/README.md)" in appendix


def test_each_fault_names_its_line_and_leaves_its_passage_out(out):
    faults = {
        '{{ reproduced("upp") }}': "unknown claim 'upp'; did you mean up?",
        '{{ reproduced("up", "down") }}': "down is reproduced, but it is not reproduced",
        '{% do inconclusive(note("down", "Lower")) %}': "'Lower' of down is inconclusive, but",
        '{% do assume(true, reproduced("up").low > 2) %}': "assumption 2 of this line",
        '{{ control("up", "Trained") }}': "no value 'Trained'; it has 'Untrained', 'Far, k = 0.5'",
        '{{ claim("up").sttement }}': "no attribute 'sttement'",
        '{{ claims(verdict="true") | length }}': "unknown verdict 'true'",
        '{{ mean("sae_02/line", "y") }}': "unknown notebook 'sae_02'",
        '{{ mean("sae_01/lines", "y") }}': "unknown table 'lines'",
        '{{ mean("sae_01/line", "z") }}': "unknown column 'z'",
        '{{ mean("sae_01/line", "y", kind="c") }}': "has no y where",
        '{{ rows("sae_01/line", "z > 1") }}': "'z' is not defined",
        '{{ setting("sae_01", "sise") }}': "unknown parameter 'sise'",
        '{{ ref("bars") }}': "unknown figure or table 'bars'",
        '{{ cite("other") }}': "unknown citation 'other'",
        '{% call figure("x", "sae_01/bars") %}{{ ref("x") }}{% endcall %}': "unknown figure 'bars'",
        '{% call table("y") %}{{ ref("y") }}{% endcall %}': "a table needs a caption, then rows",
        '{% call forest("z", {"gone": ""}) %}{{ ref("z") }}{% endcall %}': "labels 'gone'",
        "{{ nothing }}": "'nothing' is undefined",
        "{{ half | percnt }}": "No filter named 'percnt'",
        "{{ half + }}": "unexpected",
        "{{ claims }}": "cannot stand in a sentence",
    }
    write_source(SOURCE + "".join(f"\nWrong, and\n{text}\n" for text in faults))
    paper = compose(out)
    assert len(paper.faults) == len(faults)
    for i, (found, expected) in enumerate(zip(paper.faults, faults.values(), strict=True)):
        assert found.startswith(f"{_source()}:{END + 3 * i + 3}: ") and expected in found
    page = paper.page()
    assert "Wrong" not in page and "This is a draft" in page and "It is 2.00" in page


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{% call figure("more", "sae_01/line") %}{% endcall %}', "never cites 'more'"),
        ('{% call reference("work", "Again") %}{% endcall %}', "needs a key of its own"),
        ("{% call figure() %}{% endcall %}", "needs a key of its own"),
        ("[a link](nowhere.md)", "leads to none of the paper's files"),
        ("<b>HTML</b>", "cannot hold HTML"),
        ("![a](sae_01_a/line.png)", "cannot hold an image"),
        ("A note.[^1]", "no line begins with [^1]:"),
        ("A note.[^1]\n\n# Appendix\n\n[^1]: Too late.", "no line begins with [^1]:"),
        ("[text][ref]", "no line begins with [ref]:"),
        ("[ref]: nowhere.md", "leads to none of the paper's files"),
    ],
)
def test_what_a_reader_would_miss_is_a_fault(out, text, fault):
    write_source(f"{SOURCE}\n{text}\n")
    assert any(f":{END + 2}: " in line and fault in line for line in compose(out).faults)


@pytest.mark.parametrize("why", ["Run at quick size", "Not run"])
def test_a_run_that_lacks_a_result_says_so_and_asserts_nothing(out, why):
    if why == "Run at quick size":
        write_folder(out / "sae_01_a", quick=True)
    else:
        shutil.rmtree(out / "sae_01_a")
    make_paper(out)
    page = read(out / "README.md")
    assert f"not the paper.** {why}: `sae_01_a`." in page and "draft" not in page
    assert "It is" not in page and "The mean" not in page and "- A work." in page
    assert ("sae_01_a/line.png" in page) == (why == "Run at quick size")
    assert (out / "forest.png").exists() == (why == "Run at quick size")
    assert (out / "paper.pdf").read_bytes().startswith(b"%PDF")


def test_a_missing_notebook_takes_only_its_own_passages(out, shelf):
    shelf("lm_01_b", "pass")
    write_source(f'{SOURCE}\nSo {{{{ measured("lm.b") }}}}.\n\nOf {{{{ claims() | length }}}}.\n')
    paper = compose(out)
    assert not paper.faults and "It is 2.00" in paper.page()
    assert paper.page().endswith(
        "A work.\n\n*Left out, since this run lacks the results for it.*\n"
    )


@pytest.mark.parametrize("text", [MARKUP, "1. a", "- a", "> a", "===", "![a](b)"])
def test_text_from_a_claim_stays_text(out, text):
    table = pd.read_csv(out / "sae_01_a" / "claims.csv").assign(statement=text)
    table.to_csv(out / "sae_01_a" / "claims.csv", index=False)
    write_source('A line\n{{ claim("up").statement }}\n')
    (paragraph,) = json.loads(
        pypandoc.convert_text(compose(out).blocks[0].text, "json", pdf._MARKDOWN)
    )["blocks"]
    assert {node["t"] for node in paragraph["c"]} <= {"Str", "Space", "SoftBreak"}
    assert "".join(node.get("c", " ") for node in paragraph["c"]) == f"A line {text}"


ORDINARY = """
1. First.

   More of it.

2. Second.[^why]

See [the hub][hub], and $\\|x\\|^2$ in `a[0][1]`, ~~not~~ this:

$$\\frac{a}{b}$$

```python
y = 1

z = 2
```

---

[^why]: A note.

[hub]: https://example.org/a
"""


def test_ordinary_markdown_is_set_properly(out):
    write_source(SOURCE + ORDINARY)
    make_paper(out)
    set_as = " ".join(pdf._typst(compose(out).blocks).split())
    assert "+ First. More of it. + Second.#footnote[A note.]" in set_as
    assert '#link("https://example.org/a")[the hub]' in set_as
    assert "x parallel^2$" in set_as and "$ a / b $" in set_as and "y = 1 z = 2" in set_as
    assert b"https://example.org/a" in (out / "paper.pdf").read_bytes()


def test_maths_that_cannot_be_set_is_refused_by_name(out):
    write_source(SOURCE + "\n$\\nosuchthing{x}$\n")
    with pytest.raises(ValueError, match=rf"(?s)paper.md:{END + 2}: .*not convert.*nosuchthing"):
        make_paper(out)


def test_ordinary_maths_is_set(out):
    symbols = "odot otimes oplus ominus cap cup bigcap bigotimes circ cdot leq approx propto in"
    symbols += " subseteq setminus emptyset infty partial nabla sum int mapsto langle top ell"
    others = [r"\hat{x}", r"\mathbb{E}", r"\operatorname{ReLU}(x)", r"\sqrt{\frac{a}{b}}"]
    formulas = [*(rf"a \{symbol} b" for symbol in symbols.split()), *others]
    write_source(SOURCE + "\n" + ", ".join(f"${formula}$" for formula in formulas) + "\n")
    make_paper(out)
    assert r"\odot" in (out / "README.md").read_text(encoding="utf-8")


def test_what_follows_the_appendixs_heading_goes_there(out):
    write_source(SOURCE.replace("{% do not_r", "# Appendix of ours\n\n{% do not_r"))
    paper = compose(out)
    assert "It is 2.00" in paper.page() and "The mean" not in paper.page()
    assert paper.appendix().startswith("# Appendix of ours\n\nThe mean is 50%")
    assert "`down`" in paper.appendix()


def test_typst_reads_no_text_as_markup(out):
    """As markup, each of these is an error."""
    text = '#panic() $ @nowhere <a \\" ]'
    write_source(SOURCE.replace('"Up"', json.dumps(text)) + f"\n{text}\n")
    make_paper(out)
    assert pd.read_csv(out / "forest.csv").label.tolist() == [text, "down"]


def test_the_values_in_a_claims_sentences_are_read_back(out):
    up, down = claims_in(out / "sae_01_a")
    found = {**up.named_values("control"), **down.named_values("note")}
    assert {label: (v.value, v.verdict) for label, v in found.items()} == {
        "Untrained": (-1, "not reproduced"),
        "Far, k = 0.5": (1e6, "reproduced"),
        "Lower": (-5, "reproduced"),
    }
    assert (found["Untrained"].low, found["Untrained"].high) == (-1.11, -0.885)


def test_the_forest_puts_the_passing_side_on_the_right(out):
    up, down = compose(out).forest
    assert 0 == up.passes_from < up.low < up.at < up.high < up.passes_to
    assert up.controls == [pytest.approx(-up.at / 2, abs=0.001), 1]  # the second is off the scale
    assert down.rule == "< 1" and down.at < down.passes_from == 0


def test_numbers_are_as_precise_as_their_intervals():
    def shown(*numbers):
        return str(Value("", *numbers, "measured"))

    assert shown(0.112208, 0.104458, 0.116254) == "0.112 [0.104, 0.116]"
    assert shown(0.2249, -0.0018, 0.4516) == "0.22 [−0.00, 0.45]"
    assert shown(1, 1, 1) == "1.0"
    assert str(percent(Value("", 0.455, 0.388, 0.52, "measured"))) == "46% [39, 52]"
    assert [number(x) for x in (0, 0.0996, -1234.5, 1e-13)] == ["0", "0.10", "−1,234", "1e−13"]


def test_the_bytes_repeat_anywhere_and_a_file_of_the_users_is_kept(out, tmp_path, monkeypatch):
    other = shutil.copytree(out, tmp_path / "elsewhere")
    (out / "paper.pdf").write_text("mine")
    make_paper(out)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    make_paper(other)
    assert read(out / "paper.kept.pdf") == "mine"
    assert b"CreationDate" not in (out / "paper.pdf").read_bytes()
    assert all((out / n).read_bytes() == path.read_bytes() for n, path in files_in(other).items())
    assert main(["paper", "--out", str(tmp_path / "nowhere")]) != 0
    (out / "sae_01_a" / "parameters.json").write_text("{")
    with pytest.raises(ValueError, match="sae_01_a is damaged"):
        make_paper(out)


def test_verify_allows_another_typst_but_not_other_contents(out):
    make_paper(out)
    content = (out / "paper.pdf").read_bytes()
    (out / "paper.pdf").write_bytes(other := content.replace(b"Typst 0", b"Typst 9"))
    with Image.open(out / "forest.png") as image:
        image.point(lambda level: level ^ 1).save(out / "forest.png")
    assert other != content and not _paper_faults(out)

    write_source(SOURCE.replace('"Up"', '"Rise"').replace("A work.", "Another."))
    names = [fault.partition(":")[0] for fault in _paper_faults(out)]
    assert names == ["README.md", "appendix.pdf", "forest.csv", "paper.pdf"]


def test_a_changed_verdict_fails_the_build_but_loses_nothing(shelf, tmp_path, capsys):
    code = """from seesae_lab.experiment import Experiment
lab = Experiment("NAME", globals())
lab.claim("up", "Up.", [1, 2, 3, 2, 1, 2], measure="m", above=0)"""
    shelf("sae_01_a", code)
    write_source('# A title\n\nIt rises by {{ reproduced("up") }}.\n')
    out = tmp_path / "out"
    assert main(["figures", "--out", str(out)]) == 0
    assert "It rises" in read(out / "README.md")

    shelf("sae_01_a", code.replace("above", "below"))
    capsys.readouterr()
    assert main(["verify", "--figures", str(out)]) == 1
    assert "had reproduced, and now not reproduced" in capsys.readouterr().out
    assert main(["figures", "--out", str(out)]) == 1
    assert "paper.md:3: this assumes that up is reproduced" in capsys.readouterr().err
    assert pd.read_csv(out / "claims.csv").verdict.tolist() == ["not reproduced"]
    assert "It rises" not in read(out / "README.md")
    assert "paper.md:3: " in _paper_faults(out)[0]

    write_source('# A title\n\nIt does not fall: {{ not_reproduced("up") }}.\n')
    assert main(["figures", "--out", str(out)]) == 0


@pytest.mark.slow
def test_the_committed_paper_is_what_its_source_and_folders_give():
    assert _paper_faults(FIGURES) == [], "run `make paper`"
    page = read(FIGURES / "README.md")
    assert "Left out" not in page and "> **This is" not in page
    for name in ("README.md", "appendix.md"):
        for node in document.parse(read(FIGURES / name)).walk():
            target = node.attrs.get("href") or node.attrs.get("src") if node.parent else None
            assert not target or "://" in target or (FIGURES / target).exists()


def test_the_committed_paper_and_appendix_hold_every_claim_and_figure():
    paper = compose(FIGURES)
    page, appendix = paper.page(), paper.appendix()
    assert all(f"`{claim.id}`" in appendix for claim in paper.results.claims)
    assert [row.id for row in paper.forest if row.label == row.id] == []
    for image in FIGURES.glob("*/*.png"):
        assert f"]({image.parent.name}/{image.name})\n" in page + appendix


def test_with_no_results_the_real_source_reports_no_finding(tmp_path):
    """A passage of findings that named no claim and no table would survive here."""
    page = Paper(tmp_path).page()
    findings = page[page.index("\n### ", page.index("## Results")) : page.index("## Limits")]
    assert all(
        text.startswith("#") or "Left out" in text for text in findings.strip().split("\n\n")
    )
    assert "draft" not in page and "times\nfainter" not in page
