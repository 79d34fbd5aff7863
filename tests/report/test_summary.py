"""A case's figures, from runs whose right answers are known."""

import numpy as np
import pytest

import socklab
from known_runs import rounds, spread, stored, trial
from socklab.analysis.studies import JITTER_CUT, cut, published_ratio
from socklab.analysis.summary import Summary


def summary_of(out, trials, **manifest):
    return socklab.load(stored(out, trials, **manifest).folder).summary().set_index("case")


def test_percentiles_come_from_the_merged_histogram_and_not_from_the_trials(tmp_path):
    fast, slow = spread(10_000, 9000), spread(1_000_000, 1000)
    case = summary_of(tmp_path, [trial("a", 0, fast), trial("a", 1, slow)]).loc["a"]
    p50, p99 = np.percentile([*fast, *slow], [50, 99])
    assert case["rtt_p50_ns"] == pytest.approx(p50, rel=0.01)
    assert case["rtt_p99_ns"] == pytest.approx(p99, rel=0.01)
    assert case["jitter_p99_p50_ns"] == pytest.approx(p99 - p50, rel=0.01)
    assert case["rtt_mean_ns"] == pytest.approx(np.mean([*fast, *slow]))


def test_a_percentile_without_enough_samples_is_absent(tmp_path):
    case = Summary(stored(tmp_path, [trial("a", 0, spread(10_000, 50))])).cases[0]
    assert case.figure("rtt_p90_ns") == pytest.approx(14_000, rel=0.02)
    assert [case.figure(c) for c in ("rtt_p99_ns", "rtt_p999_ns", "jitter_p99_p50_ns")] == [None] * 3


def test_a_failed_trial_changes_no_figure_and_stays_visible(tmp_path):
    failed = trial("a", 3, spread(10**9), status="failed", reason="the receiver died", lost=500)
    clean = summary_of(tmp_path, rounds("a", 10_000)).loc["a"]
    marred = summary_of(tmp_path, [*rounds("a", 10_000), failed]).loc["a"]
    assert marred["sent":].to_dict() == clean["sent":].to_dict()
    assert marred["status":"reason"].tolist() == ["failed", 4, 3, "the receiver died"]


def test_loss_is_all_that_was_lost_over_all_that_was_sent(tmp_path):
    trials = [trial("a", 0, sent=100, lost=50, loss_ratio=0.5), trial("a", 1, sent=900, lost=0, loss_ratio=0)]
    assert summary_of(tmp_path, trials).loc["a", ["sent", "lost", "loss_ratio"]].tolist() == [1000, 50, 0.05]


def test_cuts_and_verdicts_are_against_each_cases_own_baseline(tmp_path):
    trials = [*rounds("a", 20_000), *rounds("b", 5000), *rounds("c", 40_000), *rounds("d", 60_000)]
    table = summary_of(tmp_path, trials, about={"c": {"baseline": "c"}, "d": {"baseline": "c"}})
    assert table["latency_cut"].tolist() == pytest.approx([0, 0.75, 0, -0.5], abs=0.001)
    assert table["jitter_cut"].tolist() == pytest.approx([0, 0.75, 0, -0.5], abs=0.02)
    assert table.loc[["b", "d"], "rtt_p50_verdict"].tolist() == ["better", "worse"]


def test_a_design_that_is_lopsided_in_every_trial_does_not_average_out_as_even(tmp_path):
    trials = [trial("a", 0, threads=[90, 10]), trial("a", 1, threads=[10, 90])]
    assert Summary(stored(tmp_path, trials)).cases[0].thread_shares() == pytest.approx([0.9, 0.1])


def test_published_figures_are_rebased():
    wait, fastest = {"rtt_mean_ns": 17_000, JITTER_CUT: 45}, {"rtt_mean": 3000, JITTER_CUT: 90}
    poll = {"rtt_mean_ns": 26_000, "base_rtt_mean_ns": 27_000, JITTER_CUT: 12, f"base_{JITTER_CUT}": 0}
    assert 1 / published_ratio(fastest, wait, "rtt_mean_ns") == pytest.approx(5.7, abs=0.05)
    assert published_ratio(fastest, wait, JITTER_CUT) == pytest.approx(10 / 55)
    assert published_ratio(poll, wait, "rtt_mean_ns") == pytest.approx(26 / 27)
    assert cut(published_ratio(poll, wait, JITTER_CUT)) == pytest.approx(0.12)
    assert published_ratio(fastest, {}, "rtt_mean_ns") is None


def test_require_holds_a_run_against_a_budget(tmp_path):
    run = socklab.load(stored(tmp_path, [*rounds("a", 20_000), *rounds("b", 5000)]).folder)
    assert run.require(rtt_p99="< 50us").require(case="b", rtt_p99="< 10us") is run
    with pytest.raises(AssertionError, match=r"a: rtt_p99 is 29\.\d µs"):
        run.require(rtt_p99="< 10us")


def test_changing_a_frame_changes_no_figure(tmp_path):
    run = socklab.load(stored(tmp_path, rounds("a", 20_000)).folder)
    before = str(run)
    run.trials["status"] = "failed"
    run.manifest["cases"].clear()
    assert str(run) == before
    assert run.histogram("a")["count"].sum() == len(run.samples("a")) == 3000
