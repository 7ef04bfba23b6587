"""No row is lost or shifted in silence, a message names the true cause, and good files are read."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

from seesae import SAEClustering
from seesae.files import write_table
from seesae_apps.legible import class_legend, explain_keys, legible
from seesae_apps.probing.inputs import feature_classes
from seesae_apps.tables.reading import numeric_columns, read_table
from seesae_plots.points import plot_clusters

XY = np.random.default_rng(0).uniform(1, 9, (30, 2)).round(2)
ROWS = [f"{x},{y}" for x, y in XY]
BARE = "\n".join(ROWS) + "\n"
CLEAN = "x,y\n" + BARE
SUMS = "{:.2f},{:.2f}".format(*XY.sum(axis=0))
NAMED = "name,x,y\n" + "".join(f"p{i},{row}\n" for i, row in enumerate(ROWS))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SEPARATORS = [",", ";", "\t", "|"]


@pytest.fixture
def read(tmp_path):
    """Gives the table, and the notes as one text."""

    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        notes = []
        return read_table(tmp_path / "t.csv", say=notes.append, **options), "\n".join(notes)

    return read


def written(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue()


def assert_clean(table):
    pd.testing.assert_frame_equal(
        numeric_columns(table).reset_index(drop=True), pd.DataFrame(XY, columns=["x", "y"])
    )


@pytest.mark.parametrize("separator", [*SEPARATORS, " ", "   "])
@pytest.mark.parametrize(
    ("text", "noted"),
    [
        (CLEAN, ""),
        (NAMED, ""),
        (CLEAN.replace("\n", "\r"), ""),
        ("x,y\n" + BARE.replace("\n", ",\n"), ""),
        ("# " + CLEAN, "names are taken from row 1"),
        ("# x y\n" + BARE, "names are taken from row 1"),
        ("# made today\n# by me\n# " + CLEAN, "row 2 ('# by me')"),
        ("# one\n# two more\n" + CLEAN, "row 1 ('# one')"),
        ("Survey\n\n" + CLEAN, "row 1 ('Survey')"),
        ("Survey of the field\nDate: 1 May\n\n\n" + NAMED, "row 2 ('Date: 1 May')"),
        ("Survey,,\nSamples:,30,\n,,\n" + NAMED, "row 2"),
        (CLEAN.replace(ROWS[9], f"# second day of three\n{ROWS[9]}"), "row 11 ('# second day"),
        (CLEAN.replace(ROWS[9], f"x,y\n{ROWS[9]}"), "the header again"),
        ("x,y\ncm,kg\n" + BARE, "row 2"),
        ("x,y\n-,-\n" + BARE, "row 2"),
        (CLEAN.replace("y", "y,"), ""),
        ("Survey\nx,y\n[furlongs],(stone)\n" + BARE, "row 3"),
        (CLEAN + SUMS, "row 32"),
        (NAMED + f"Total,{SUMS}", "row 32"),
        (NAMED + f"Yhteensä,{SUMS}", "row 32"),
        (NAMED + f"Sum,{SUMS}\n" + "Mean,{:.1f},{:.1f}".format(*XY.mean(axis=0)), "row 33"),
        (CLEAN + f"Total,{XY[:, 1].sum():.2f}", "row 32"),
        (CLEAN + "\nSource:me\n", "row 33"),
        ("x,y\n" + "".join(f"{i + 1},{row}\n" for i, row in enumerate(ROWS)), "as R writes"),
        ('"x","y"\n' + "".join(f'"p{i}",{row}\n' for i, row in enumerate(ROWS)), "as R writes"),
    ],
    ids=lambda value: ascii(value[:14] + value[-8:]),
)
def test_gives_the_clean_table_and_says_what_it_left_out(read, text, noted, separator):
    table, notes = read(text.replace(",", separator))
    assert_clean(table)
    assert noted in notes and bool(notes) == bool(noted)


@pytest.mark.parametrize(
    "text",
    [
        GERMAN,
        "sep=;\n" + GERMAN,
        "sep=:\n" + CLEAN.replace(",", ":"),
        "Messung, Mai, 2024\n" + GERMAN,
        "Survey, May 2024\n" + CLEAN,
        "By Ann, Bo, Cy, and Di\n" + CLEAN,
        '"Best" survey\n' + CLEAN,
        '"A title\non two lines"\n' + CLEAN,
        "# x,y\n" + BARE.replace(",", " "),
        "% x y\n" + BARE.replace(",", " "),
        "# x, y\n" + BARE,
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_needs_no_parameter(read, text):
    assert_clean(read(text)[0])


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("closing", ['"short', 'short"', "none"])
def test_a_stray_quote_is_named_and_can_be_read_as_a_character(read, separator, column, closing):
    rows = [["x", "y"], *(row.split(",") for row in ROWS)]
    for i, row in enumerate(rows):
        row.insert(column, {0: "note", 4: '"tall', 9: closing}.get(i, "fine"))
    text = "".join(separator.join(row) + "\n" for row in rows)
    with pytest.raises(ValueError, match=r'quote opens on line 5 .*"tall.*`quotes`'):
        read(text)
    table, _ = read(text, quotes=False)
    assert_clean(table)
    assert table.note[5] == '"tall'


@pytest.mark.parametrize("separator", SEPARATORS)
@pytest.mark.parametrize("labels", [("pos", "neg"), ("0", "1")])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "text",
    [
        "Dear Sir,\nno",
        "Good, really\nvery good, yes\n\nbye",
        "a;b",
        "a, b; c|d\te",
        "it's 'fine', 'ok', 5\" wide",
        "#tag and more",
        "one\rtwo",
        "NA",
    ],
)
def test_text_comes_back_as_typed(read, separator, labels, order, text):
    rows = [[f"{text} {i}x", labels[i % 2]][::order] for i in range(24)]
    file = written([["review", "mood"][::order], *rows], separator)
    table, notes = read(file)
    assert table.to_numpy().tolist() == rows
    assert len(notes.splitlines()) == ("span lines: 24" in notes) == (len(text.splitlines()) > 1)
    assert not read(file, quotes=True)[1]


@pytest.mark.parametrize(
    ("text", "noted", "n_rows"),
    [
        ('text\nfirst\n"tall one\nmiddle\nanother\nhe said short"\nlast\n', "3 to 6", 6),
        ('text,src\na b,s0\n"tall,s1\nsix 6",s2\nc d,s3\ne f,s4\n', "3 to 4", 5),
    ],
)
def test_quotes_that_may_have_swallowed_rows_of_text_get_a_note(read, text, noted, n_rows):
    (note,) = read(text)[1].splitlines()
    assert f"lines {noted} into row 3 ('\"tall" in note and "lines: 1. Set `quotes`" in note
    table, notes = read(text, quotes=False)
    assert len(table) == n_rows and not notes


@pytest.mark.parametrize("name", ["{}", '"p{}"'])
def test_row_names_before_an_empty_last_column_get_a_note(read, name):
    rows = "".join(f"{name.format(i + 1)},{row},\n" for i, row in enumerate(ROWS))
    assert "is read as 'x'" in read("x,y,note\n" + rows)[1]
    for header in (",x,y,note\n", "id,x,y\n"):
        table, notes = read(header + rows)
        assert_clean(table)
        assert not notes


@pytest.mark.parametrize("header", ["name0,city0", "The first remark"])
def test_a_header_that_nothing_tells_from_the_rows_gets_a_note(read, header):
    rows = "".join(f"{header.replace('0', '')}{i}x\n".replace(",", f"{i},") for i in range(1, 10))
    text = f"{header}\n{rows}"
    assert f"row 1 ({header!r}). If it is data, set `header_row`" in read(text)[1]
    for header_row, n_rows in [(None, 10), (1, 9)]:
        table, notes = read(text, header_row=header_row)
        assert len(table) == n_rows and not notes


@pytest.mark.parametrize("header", ["id,400,410", "country,1990,2000"])
def test_numbers_may_be_names(read, header):
    text = NAMED.replace("name,x,y", header)
    with pytest.raises(ValueError, match="names or data: if they are names, set `header_row` to 1"):
        read(text)
    assert list(numeric_columns(read(text, header_row=1)[0])) == header.split(",")[1:]


def test_spaces_in_a_number_mark_thousands_or_else_it_is_a_code(read):
    for code in ("555 01{:02}", "+44 20 7946 09{:02}", "0171 234 5{:02}"):
        rows = "".join(f"{code.format(i)},{row}\n" for i, row in enumerate(ROWS))
        assert_clean(read("tel,x,y\n" + rows)[0])
    with pytest.raises(ValueError, match="holds '1 234 567'"):
        numeric_columns(read("x,y\n1 234 567,1\n12 000,2\n")[0])


@pytest.mark.parametrize(
    ("text", "message", "options", "n_rows"),
    [
        ("red,north,oak,20\nblue,south,elm,31\nred,east,ash,7\n", "row 1 .*red,north", None, 3),
        ("red,north\nblue,south\n" * 5 + "red,south\n", "row 1 .*red,north", None, 11),
        ("red\nblue\n" * 5, "row 1 .*'red'", None, 10),
        ("0,1\n1,1\n0,0\n1,0\n", "row 1 .*'0,1'", None, 4),
        ("Survey\n" + BARE, "'Survey'", None, 30),
        ("Operator,Ann\n" + CLEAN, "'Operator,Ann'.*'x,y'", 2, 30),
        ("x,y\nfoo,baz\n" + BARE, "'x,y'.*'foo,baz'", 1, 30),
        ("site,10,50\na,1.5,2\nb,3,4\n", "row 1", 1, 2),
        ("x,y\n" + "".join(f"p{i},{row}\n" for i, row in enumerate(ROWS)), "one name", None, 30),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_the_parameter_that_is_named_settles_the_header(read, text, message, options, n_rows):
    with pytest.raises(ValueError, match=f"{message}.*`header_row`"):
        read(text)
    assert len(read(text, header_row=options)[0]) == n_rows


@pytest.mark.parametrize("above", ["", "Reviews\nCollected May, 2024\n\n", "Source: a, b\n"])
@pytest.mark.parametrize("index", [False, True])
def test_a_table_of_text_that_is_sorted_by_class(read, above, index):
    moods = ["good"] * 15 + ["bad"] * 15
    given = pd.DataFrame({"review": [f"Said {i} times" for i in range(30)], "mood": moods})
    table, notes = read(above + given.to_csv(index=index))
    assert table[["review", "mood"]].to_numpy().tolist() == given.to_numpy().tolist()
    assert bool(notes) == bool(above)
    stray = given.to_csv(index=index).replace("Said 2 ", '"Said 2 ').replace("d 7 times", 'd 7"')
    with pytest.raises(ValueError, match="quote opens on line 4"):
        read(stray)


def test_ragged_rows(read):
    with pytest.raises(ValueError, match=r"line 7 \('p5, Jr.*has 4 cells.*table has 3"):
        read(NAMED.replace("p5,", "p5, Jr,"))
    table, notes = read(NAMED.replace(f"p5,{ROWS[5]}", "p5,2"))
    assert list(table.loc[7]) == ["p5", "2", ""] and "row 7 ('p5,2') has 2 of 3" in notes


def test_one_column(read):
    column = "body mass\n" + "".join(f"{x}\n" for x in XY[:, 0])
    for text, options in [(column, {}), (column.replace(".", ","), {"decimal": ","})]:
        assert list(numeric_columns(read(text, **options)[0])["body mass"]) == list(XY[:, 0])
    with pytest.raises(ValueError, match="decimal comma, set `decimal`"):
        read(column.replace(".", ","))
    assert list(read("group\nclass 1\nclass 2\nclass 1\n")[0]) == ["group"]
    assert list(read("when\n10:30\n11:45\n")[0].when) == ["10:30", "11:45"]
    assert "row 3" in read("x\n1\n\n2\n")[1]
    with pytest.raises(ValueError, match=r"one cell with ':' inside.*`separator`"):
        read(CLEAN.replace(",", ":"))


@pytest.mark.parametrize(
    "text",
    [
        "colour,x,y\n" + "".join(f"#ff00{i:02}a,{row}\n" for i, row in enumerate(ROWS)),
        "#,x,y\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
        "kind,x,y\n" + "".join(f"{'total' * (i % 2) or 'part'},{r}\n" for i, r in enumerate(ROWS)),
        NAMED.replace("p25,", "SD,").replace("p0,", "Max,"),
        "tags,x,y\n" + "".join(f"a;b,{row}\n" for row in ROWS),
        "note, x, y\n" + "".join(f"p, {row}\n" for row in ROWS),
    ],
    ids=lambda text: text[:6],
)
def test_data_that_look_like_something_else_are_kept(read, text):
    table, notes = read(text)
    assert_clean(table)
    assert not notes


def test_ordinary_last_rows_are_not_taken_for_totals(read):
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=(40, 2))
        table, notes = read(written([["x", "y"], *(values - values.mean(axis=0)).round(1)]))
        assert len(table) == 40 and not notes
    table, notes = read(NAMED + "Total,3,4\n")
    assert len(table) == 31 and "Check row 32" in notes


MEAN = "Mean,{:.2f},{:.2f}\n".format(*XY.mean(axis=0))


@pytest.mark.parametrize(
    "summary",
    [
        MEAN + "SD,2.4,2.2\n",
        MEAN + "Std. dev.,2.4,2.2\nMin,1,1\nMax,9,9\nN,30,30\n",
        f"Total of all sites,{SUMS}\nSource: lab,,\n",
    ],
)
def test_a_summary_of_several_rows_is_left_out(read, summary):
    table, notes = read(NAMED + summary)
    assert_clean(table)
    assert notes.count("Left out") == len(notes.splitlines()) == summary.count("\n")


@pytest.mark.parametrize(
    "rows",
    [
        MEAN + "Streuung,2.4,2.2\n",
        "Min,1,1\nMax,9,9\n",
        "Mean of all sites,5.1,5.2\nSource: lab,,\n",
        f"Sum,{SUMS}\np30,1,2\n",
    ],
)
def test_rows_that_may_be_a_summary_stay_with_a_note(read, rows):
    table, notes = read(NAMED + rows)
    assert len(table) == 32 and "Check row 32" in notes


def test_serial_dates_get_a_note(read):
    rows = [[45000 + 3 * i, 41000 + 7 * i, 45000.5 + i * i, 9] for i in range(9)]
    _, notes = read(written([["visit", "salary", "Order date", "days"], *rows]))
    assert [note.split("'")[1] for note in notes.splitlines()] == ["visit", "Order date"]


def test_a_note_is_a_warning_by_default_and_a_file_may_be_compressed(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress((CLEAN + SUMS).encode()))
    with pytest.warns(UserWarning, match="row 32"):
        assert_clean(read_table(tmp_path / "t.csv.gz"))


@pytest.mark.parametrize("names", [("NA", "EU"), ("None", "null", "nan"), ("N/A", "?", "yes")])
def test_a_class_may_be_called_as_a_missing_value_is(read, names):
    table, _ = read("region\n" + "\n".join(names * 10))
    assert list(feature_classes(table, len(table)).region) == list(names * 10)


def test_a_carriage_return_is_written_inside_its_row(read, tmp_path):
    table, _ = read('note,x\n"one\rtwo",1\nthree,2\n')
    write_table(tmp_path / "out.csv", table)
    back = pd.read_csv(tmp_path / "out.csv")
    assert back.to_numpy().tolist() == [["one\rtwo", 1], ["three", 2]]


def test_a_saved_model_finds_columns_that_are_named_by_numbers(read, tmp_path):
    points = XY + np.repeat([[0, 40], [40, 0]], 15, axis=0)
    X = numeric_columns(read(written([[0, 1], *points]))[0])
    SAEClustering(2, random_state=0).fit(X).save(tmp_path / "m.safetensors")
    model = SAEClustering.load(tmp_path / "m.safetensors")
    swapped, _ = read(written([[1, 0], *points[:, ::-1]]))
    labels = model.predict(numeric_columns(swapped, model.feature_names_in_))
    assert list(labels) == list(model.predict(X)) and len(set(labels)) == 2


def test_embeddings_under_numbers_and_years_are_names(read):
    rows = [[f"s{i}", f"text, number {i}", *row] for i, row in enumerate(XY)]
    for names in (["0", "1"], ["2019", "2020"]):
        table, notes = read(written([["id", "text", *names], *rows]))
        assert numeric_columns(table, names).to_numpy().tolist() == XY.tolist() and not notes
    assert "names are taken from row 1" in read(NAMED.replace("name,x,y", "p,0,1"))[1]


def test_a_legend_shows_every_class():
    ax = plot_clusters(np.eye(3)[:, :2], ["_pad", "猫", "dog"])
    assert class_legend(ax, "pet") == " In pet, (class 3) is “猫”."
    assert [text.get_text() for text in ax.get_legend().texts] == [" _pad", "dog", "(class 3)"]


def test_a_name_that_cannot_be_drawn_gets_a_key():
    names = ["_x", "身高", "体重", "a long name " * 9]
    assert list(legible(names).values())[:3] == ["_x", "(name 2)", "(name 3)"]
    assert legible(names)[names[3]] == "a long name a long name\n… (name 4)"
    assert "(name 3) is “体重”" in explain_keys(names) and explain_keys(["_x"]) == ""
