"""How a table is laid out as text."""

import sys
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from socklab.analysis.compare.changes import Change
from socklab.report.comparison import changes_table
from socklab.report.table import Column, Table, text_columns

TABLE = Table(
    "Title",
    [*text_columns("case"), Column("p50\nµs"), Column("round\ntrips/s"), Column("vs baseline")],
    [
        ["transport=tcp wait=block nodelay=false", "21.8", "43,641", "baseline"],
        ["rio", "unsupported: it needs Windows"],
        ["日本 [red] :smile:", "1,040", "961", "47.7× slower"],
    ],
    ["A note."],
)


def test_text_is_aligned_left_and_numbers_right_and_a_reason_spans_the_figures():
    assert TABLE.terminal().splitlines() == [
        "Title",
        "                                          p50    round",
        "case                                       µs  trips/s   vs baseline",
        "--------------------------------------  -----  -------  ------------",
        "transport=tcp wait=block nodelay=false   21.8   43,641      baseline",
        "rio                                     unsupported: it needs Windows",
        "日本 [red] :smile:                      1,040      961  47.7× slower",
        "A note.",
    ]


def test_a_narrow_table_wraps_its_text_and_continues_in_a_second_block():
    assert TABLE.terminal(40).splitlines()[1:-1] == [
        "                            p50    round",
        "case                         µs  trips/s",
        "------------------------  -----  -------",
        "transport=tcp              21.8   43,641",
        "  wait=block",
        "  nodelay=false",
        "rio                       unsupported:",
        "                            it needs",
        "                            Windows",
        "日本 [red] :smile:        1,040      961",
        "",
        "case                         vs baseline",
        "--------------------------  ------------",
        "transport=tcp wait=block        baseline",
        "  nodelay=false",
        "日本 [red] :smile:          47.7× slower",
    ]


def test_a_number_that_is_wider_than_the_terminal_is_not_cut():
    number = f"{10**40:,}"
    assert number in Table("", [*text_columns("case"), Column("sent")], [["a", number]]).terminal(40)


@pytest.mark.parametrize(
    ("is_terminal", "columns", "width"), [(True, 60, 60), (True, 300, 100), (True, 5, 40), (False, 60, 100)]
)
def test_a_terminal_sets_the_width_and_a_pipe_gets_100_columns(monkeypatch, is_terminal, columns, width):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    for name, value in {"COLUMNS": str(columns), "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    text = Table("", text_columns("case"), [["x" * 300]]).terminal()
    assert text.splitlines()[1] == "-" * width
    assert text.count("x") == 300 and "\x1b" not in text


@settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(
    st.integers(1, 20),
    st.lists(st.tuples(st.text(max_size=150), st.booleans()), min_size=1, max_size=4),
    st.sampled_from([50, 80, 100]),
)
def test_any_table_fits_its_width_and_loses_no_figure(columns, cases, width):
    figures = [[f"{row}{column:02},000.5" for column in range(columns)] for row in range(len(cases))]
    rows = [[name, *([name] if absent else own)] for (name, absent), own in zip(cases, figures, strict=True)]
    head = [*text_columns("case", "status"), *[Column("p50\nµs")] * (columns - 1)]
    text = Table("x" * 120, head, rows, ["a note " * 30]).terminal(width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert all(f in text for (_, absent), own in zip(cases, figures, strict=True) for f in own if not absent)


@pytest.mark.parametrize("width", [40, 60, 100])
def test_every_block_of_a_comparison_names_the_case_and_the_metric(width):
    case = "size=64 transport=tcp wait=spin"
    known = {"ratio": 1.1, "ci_low": 0.703, "ci_high": 1.45, "value": 11e3, "against_value": 10e3}
    known |= {"case": case, "against": case, "trials": 5, "note": "", "basis": ""}
    changes = [
        Change(metric="rtt_p50", verdict="same", **known),
        Change(metric="rtt_p99", verdict="inconclusive", rounds_needed=1234, **known),
    ]
    table = changes_table("", changes, [], ("the older run", "the newer run"), round_s=9)
    blocks = replace(table, notes=[]).terminal(width).split("\n\n")
    assert len(blocks) > 1 and max(len(line) for block in blocks for line in block.splitlines()) <= width
    assert all("rtt_p99" in block for block in blocks)
    assert "to decide" in blocks[-1] and "rtt_p50" not in blocks[-1]
