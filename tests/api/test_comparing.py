"""`socklab.compare` and the `Comparison` that it returns. tests/analysis/ tests the verdicts."""

import numpy as np
import pytest

import socklab
from planted import store

ROUNDS = np.array([10_000, 16_000, 11_000, 25_000.0])


def test_a_comparison_displays_as_tables_whose_labels_stay_text(tmp_path):
    comparison = socklab.compare(store(tmp_path, {"[red]": ROUNDS, "<script>": ROUNDS * 2}).folder)
    assert "&lt;script&gt;" in comparison._repr_html_() and "<script>" not in comparison._repr_html_()
    assert ".socklab table" in comparison._repr_html_()  # a notebook may have shown no run before it
    assert "[red]" in repr(comparison) and r"\<script\>" in comparison.markdown()
    assert (
        comparison.table[["case", "ratio"]].to_numpy().tolist()
        == [["<script>", pytest.approx(2, rel=0.008)]] * 2
    )


def test_a_run_may_be_given_as_a_run_a_path_or_a_string(tmp_path):
    old, new = store(tmp_path, {"a": ROUNDS}).folder, store(tmp_path, {"a": ROUNDS * 9}, night=1).folder
    forms = [socklab.compare(form(old), form(new)).to_json() for form in (socklab.load, lambda p: p, str)]
    assert forms[0] == forms[1] == forms[2]
    assert [change["ratio"] for change in forms[0]["comparisons"]] == pytest.approx([9, 9], rel=0.008)


def test_the_table_keeps_its_released_columns_in_their_order(tmp_path):
    table = socklab.compare(store(tmp_path, {"a": ROUNDS, "b": ROUNDS}).folder).table
    released = "case metric ratio ci_low ci_high verdict value against against_value trials note"
    assert list(table.columns) == [*released.split(), "basis", "rounds_needed"]
    assert table.dtypes[["value", "against_value"]].tolist() == [float, float]
