"""The registry of metrics, and what is derived from its rows."""

import tomllib
from pathlib import Path

import pyarrow as pa
import pytest

import socklab
from known_runs import stored, trial
from results import metric_list
from socklab.analysis.compare.budgets import check_run
from socklab.results import metrics
from socklab.results.metrics import BY_COLUMN, METRICS, metric
from socklab.scenario.budget import parse_budget
from socklab.store import schema

RELEASED_TYPES = tomllib.loads(Path(__file__).with_name("column_types.toml").read_text(encoding="utf-8"))


def test_the_list_in_the_docs_is_current():
    assert metric_list.PAGE.read_text("utf-8") == metric_list.page(), f"run {metric_list.__file__}"


def test_each_row_is_complete_and_has_its_own_name():
    assert len(METRICS) == len(BY_COLUMN) == len(metrics._ROWS)
    for row in METRICS.values():
        assert row.definition.endswith("."), row.name
        assert row.combine != "merge" or row.histogram, row.name
        assert row.weight is None or (row.combine == "mean" and row.weight in BY_COLUMN), row.name


@pytest.mark.parametrize("expected", RELEASED_TYPES)
def test_no_released_column_changes_its_stored_type(expected):
    columns = RELEASED_TYPES[expected].split()
    table = schema.to_table([dict.fromkeys(columns, 1)], always=())
    assert [column for column in columns if str(table.schema.field(column).type) != expected] == []


def test_one_new_row_is_enough_for_the_store_tables_verdicts_budgets_trends_and_docs(tmp_path, monkeypatch):
    row = metrics._counter("resets", "lower", "resets", "The connections that were reset.")
    monkeypatch.setitem(METRICS, row.name, row)
    monkeypatch.setitem(BY_COLUMN, row.column, row)
    for day, resets in enumerate([2] * 6 + [400] * 2, 1):
        trials = [trial(case, n, resets=2 if case == "a" else resets) for case in "ab" for n in range(3)]
        run = stored(tmp_path, trials, started=f"2025-01-0{day}T00:00:00+00:00")
    assert run.table().schema.field("resets").type == pa.int64()
    assert socklab.load(run.folder).summary()["resets"].tolist() == [6, 1200]
    assert socklab.compare(run.folder, metrics="resets").changes[0].verdict == "worse"
    assert [(c.value, c.broken) for c in check_run(run, {"resets": "< 3"})] == [(2, False), (400, True)]
    assert socklab.change_points(tmp_path, metrics="resets")["case"].tolist() == ["b"]
    assert "| `resets` | The connections that were reset. | lower | mean" in metric_list.table()


def test_every_metric_takes_a_budget():
    assert [parse_budget(column, ">= 0").metric for column in BY_COLUMN] == list(METRICS)


@pytest.mark.parametrize(
    ("name", "column", "direction"),
    [
        (" RTT_p50", "rtt_p50_ns", "lower"),
        ("rtt_p50_ns", "rtt_p50_ns", "lower"),
        ("goodput", "goodput_bps", "higher"),
        ("forward_goodput", "forward_goodput_bps", "higher"),
        ("reverse_goodput", "reverse_goodput_bps", "higher"),
        ("warmed", "warmed_ns", "lower"),
        ("backend_throttled", "backend_throttled_ns", "lower"),
    ],
)
def test_a_metric_knows_its_column_and_which_way_is_better(name, column, direction):
    assert (metric(name).column, metric(name).direction) == (column, direction)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("godput", "Did you mean goodput?"),
        ("jitter", "jitter_stddev or jitter_iqr"),
        ("latency", "lists them"),
    ],
)
def test_a_metric_is_suggested_only_where_one_is_near(name, words):
    with pytest.raises(socklab.InputError) as refusal:
        metric(name)
    assert words in str(refusal.value)
