"""Tables whose ids, texts and spreadsheet errors could pass for something else."""

import warnings

import numpy as np
import pandas as pd
import pytest

from seesae_apps.tables import numeric_columns, read_table

XY = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (18, 2)).round(2), columns=["x", "y"])
TEXTS = [f"The soup, on day {i}, was fine" for i in range(18)]


@pytest.fixture
def read(tmp_path):
    def read(table):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "t.csv")

    return read


@pytest.mark.parametrize("ids", [range(101, 119), np.arange(18) * 7 % 19, np.arange(18) + 1.0])
def test_all_different_whole_numbers_are_named(read, ids):
    with pytest.warns(UserWarning, match="measurements in 'participant'. They may be ids"):
        numeric_columns(read(XY.assign(participant=ids)))
    with warnings.catch_warnings(action="error"):
        numeric_columns(read(XY.assign(age=np.arange(18) // 2 + 30)))
        numeric_columns(read(XY.assign(participant=ids)), ["x", "participant"])


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#ДЕЛ/0!", "Err:502", "inf"])
@pytest.mark.parametrize("row", ["{0},1", "{0},{0}", "2.5,{0}", "{0},"])
@pytest.mark.parametrize("place", [1, 12])
def test_an_error_in_the_first_row_is_as_in_a_later_one(read, error, row, place):
    lines = XY.to_csv(index=False).splitlines()
    lines.insert(place, row.format(error))
    table = read("\n".join(lines))
    assert len(table) == 19
    with pytest.raises(ValueError, match=f"row {place + 1} .* '{error}', which is not a plain"):
        numeric_columns(table)


@pytest.mark.parametrize("columns", [None, ["text"]])
def test_text_alone_needs_embeddings(read, columns):
    with pytest.raises(ValueError, match=r"'text' holds text.* needs embeddings first.*pool_texts"):
        numeric_columns(read(pd.DataFrame({"id": range(18), "text": TEXTS})), columns)


def test_so_does_text_beside_an_id_of_another_name(read):
    with pytest.warns(UserWarning, match="needs embeddings first"):
        numeric_columns(read(pd.DataFrame({"review": range(18), "text": TEXTS})))


def test_a_space_after_each_separator_gives_the_clean_table(read):
    clean = XY.assign(note=[f"day {i}" for i in range(18)]).to_csv(index=False)
    pd.testing.assert_frame_equal(read(clean.replace(",", ", ")), read(clean))
