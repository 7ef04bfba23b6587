import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap

from seesae.lab import markdown
from seesae.lab.claims import COLUMNS, interval, verdict
from seesae.lab.experiment import Experiment
from seesae.support.files import write_table


@pytest.mark.parametrize(
    ("low", "high", "above", "below", "expected"),
    [
        (1, 2, 0, None, "reproduced"),
        (1, 2, 0, 3, "reproduced"),
        (1, 2, None, 1.5, "inconclusive"),
        (-1, 4, 0, 3, "inconclusive"),
        (1, 2, None, 0.5, "not reproduced"),
        (0, 0, 0, None, "not reproduced"),  # no difference at all is not "more"
        (math.nan, math.nan, 0, None, "inconclusive"),
        (1, 2, None, None, "measured"),
    ],
)
def test_verdicts(low, high, above, below, expected):
    assert verdict(low, high, above, below) == expected


def test_the_interval_agrees_with_scipy():
    values = np.random.default_rng(0).exponential(size=30)
    expected = bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    assert interval(values) == pytest.approx((values.mean(), *expected, 30), abs=0.02)


def test_columns_stay_paired_and_incomplete_seeds_drop_out():
    base = np.random.default_rng(0).normal(0, 100, 8)
    table = pd.DataFrame({"a": base + 1, "b": [*base[:-1], np.nan]})
    assert interval(table, lambda s: s[:, 0].mean() - s[:, 1].mean()) == pytest.approx((1, 1, 1, 7))


def test_one_seed_gives_no_interval():
    assert interval([2.0]) == pytest.approx((2, math.nan, math.nan, 1), nan_ok=True)
    assert interval([math.nan])[3] == 0


def test_a_claim_is_one_row_however_often_its_cell_runs(tmp_path):
    lab = Experiment("demo", {"n_seeds": 4, "quick": False, "output_dir": str(tmp_path)})
    for _ in range(2):
        lab.claim("a.b", "Up.", [1, 2, 3, np.nan], measure="m", above=0, also={"Else": [-1, -2]})
    (row,) = pd.read_csv(tmp_path / "claims.csv").to_dict("records")
    assert tuple(row) == COLUMNS
    assert (row["measured"], row["n_seeds"], row["verdict"]) == (2, 3, "reproduced")
    assert "1 of 4 seeds do not count" in row["note"]
    assert "With under 5 seeds" in row["note"]
    assert "Else (n = 2): -1.5 [-2, -1], which the rule would call not reproduced" in row["note"]


def test_text_stays_text(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "-2.5", "@x", "a|b"], "n": [-1, 2, 3, 4]})
    write_table(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_text() == "'=name,n\n'=1+1,-1\n-2.5,2\n'@x,3\na|b,4\n"
    assert markdown.escape("cost $ a_b $ <i>\n_x_") == r"cost \$ a_b \$ \<i\> \_x\_"
    assert markdown.table(table).endswith(r"| a\|b | 4 |")
