"""Shares, fairness, convergence and the probes' delays, in simulated trials whose answers are known."""

import numpy as np
import pytest
from pytest import approx

import socklab
from known_flows import SIZE, TIMES, contest, probe, stream, trial
from known_runs import stored
from planted import started
from socklab.analysis.compare.budgets import check_run
from socklab.analysis.flows.contest import contests
from socklab.analysis.flows.overlaps import overlaps, probe_delay, trial_fairness
from socklab.analysis.flows.timeline import Timeline


def timeline(*flows):
    one = trial("a", 0, flows)
    return Timeline(one.edges, one.series)


def at(mbits):
    return mbits * 1e6 / 8 / SIZE


def test_shares_are_of_the_time_in_which_the_flows_overlapped():
    flows = timeline(stream("a", np.where(TIMES < 4.05, 100, 25)), stream("b", 75, 4.02), probe("p", 30))
    (found,) = overlaps(flows)
    assert (found.stretch.labels, found.begin_ns, found.end_ns) == (("a", "b"), 4.05e9, 1e10)
    assert found.shares == approx([0.25, 0.75])
    assert trial_fairness(flows) == approx(0.8)


def test_each_set_of_flows_has_a_stretch_and_the_largest_gives_the_index():
    flows = timeline(stream("a", 30), stream("b", 30, 0.1), stream("c", 0, 4, 6))
    assert [each.stretch.labels for each in overlaps(flows)] == [("a", "b"), ("a", "b", "c"), ("a", "b")]
    assert trial_fairness(flows) == approx(2 / 3)


def test_a_short_flow_is_not_left_out_of_the_index():
    flows = timeline(stream("a", 30), stream("b", 30), stream("c", 0, 4, 4.3))
    assert trial_fairness(flows) == approx(2 / 3)


def test_a_handover_is_not_taken_for_the_contest():
    flows = timeline(stream("a", 50), stream("b", 50, 0, 5.2), stream("c", 50, 5))
    assert [each.stretch.labels for each in overlaps(flows)] == [("a", "b"), ("a", "c")]


def test_flows_that_never_met_have_no_index():
    assert trial_fairness(timeline(stream("a", 90, 0, 5), stream("b", 10, 5))) is None


def test_directions_are_shared_apart():
    down = [stream(label, rate, direction="reverse") for label, rate in (("c", 1), ("d", 3))]
    flows = timeline(stream("a", 50), stream("b", 50), *down)
    assert {each.direction: each.fairness for each in overlaps(flows)} == approx(
        {"forward": 1, "reverse": 0.8}
    )
    assert trial_fairness(flows) == approx(0.8)


def test_a_two_way_stream_competes_in_each_direction():
    both = stream("both", 100, direction="both", back=0.6)
    found = overlaps(timeline(stream("out", 10), both, stream("in", 30, direction="reverse")))
    assert [(each.direction, each.stretch.labels, each.rates_bps) for each in found] == [
        ("forward", ("out", "both"), approx([10e6, 40e6])),
        ("reverse", ("both", "in"), approx([60e6, 30e6])),
    ]


@pytest.mark.parametrize(("got", "index"), [(1e-3, 0.5), (5, 0.8869), (9, 0.9966)])
def test_a_modest_flow_that_misses_its_rate_is_held_against_that_rate(got, index):
    flows = timeline(stream("a", 100 - got), stream("video", got, rate=at(10)))
    assert trial_fairness(flows) == approx(index, abs=1e-3)


def test_flows_of_other_times_do_not_raise_the_equal_share():
    before = [stream(label, 100, n, n + 1) for n, label in enumerate("wxy")]
    flows = timeline(*before, stream("a", 40, 4), stream("flood", 60, 4, rate=at(60)))
    assert [each.stretch.labels for each in overlaps(flows)] == [("a", "flood")]
    flows = timeline(stream("a", 100, 0, 4), stream("b", 40, 4), stream("flood", 60, 4, rate=at(60)))
    assert trial_fairness(flows) == approx(1 / 1.04)


@pytest.mark.parametrize(
    ("flows", "competitors"),
    [
        ([stream("a", 45), stream("b", 45), stream("video", 10, rate=at(10))], [("a", "b")]),
        ([stream("a", 20), stream("flood", 80, rate=at(80))], [("a", "flood")]),
        ([stream("a", 95), stream("starved", 5, rate=at(60))], [("a", "starved")]),
        ([stream("a", 57, rate=at(80)), stream("b", 43, rate=at(60))], [("a", "b")]),
        ([stream("a", 30, rate=at(30)), stream("b", 10, rate=at(10))], []),
        ([stream("a", 100), probe("p", 30, rate=None, workload="pingpong")], []),
    ],
)
def test_a_flow_that_asks_for_less_than_its_share_is_no_competitor(flows, competitors):
    assert [each.stretch.labels for each in overlaps(timeline(*flows))] == competitors


@pytest.mark.parametrize(
    ("share", "seconds"),
    [
        (np.full(len(TIMES), 0.1), 0),
        (np.where(TIMES < 3, 0.25, 0.5), 3),
        (0.5 * (1 - np.exp(-TIMES / 1.5)), 1.5 * np.log(4)),
        (np.where(abs(TIMES - 7) < 0.15, 0, 0.7), 0),
        (TIMES / 20, None),
        (0.5 + 0.4 * np.sin(TIMES * 2), None),
    ],
    ids=["steady", "step", "approach", "pause", "drift", "swings"],
)
def test_the_time_to_converge(share, seconds):
    (found,) = overlaps(timeline(stream("a", 100 * share), stream("b", 100 - 100 * share)))
    assert found.convergence_ns == (None if seconds is None else approx(seconds * 1e9, abs=1e8))


def test_a_probe_is_read_under_load_and_before_it():
    delays = np.select([TIMES < 2, TIMES < 5, TIMES < 8], [20, 50, 80], 35)
    flows = timeline(stream("a", 50, 2, 8), stream("b", 50, 5, 8), probe("p", delays))
    assert probe_delay(flows, "p") == approx((80e6, 20e6))
    silenced = timeline(stream("a", 50, 2), probe("p", np.where(TIMES < 2, 20, np.nan)))
    assert probe_delay(silenced, "p") == (None, approx(20e6))


def test_intervals_are_over_the_rounds_and_turns_at_starving_are_unfair(tmp_path):
    run = contest(tmp_path, {"a": lambda n: [stream("a", (10, 90)[n % 2]), stream("b", (90, 10)[n % 2])]}, 6)
    (found,) = contests(run)["a"].main
    share, margin = found.shares["a"], 2.5706 * 0.4 / 5**0.5
    assert (share.value, share.low, share.high) == approx((0.5, 0.5 - margin, 0.5 + margin), abs=1e-4)
    assert found.fairness.value == approx(1 / 1.64)
    assert found.queue_delay_ns.value == approx(1e7)
    frame = socklab.load(run.folder).shares()
    assert frame[["flow", "share", "rounds"]].to_numpy().tolist() == [[n, approx(0.5), 6] for n in "ab"]


def split(mbits, ms=30):
    def flows(n):
        wobble = 1 + n / 500
        own = [stream("a", mbits * wobble), stream("b", 100 - mbits * wobble)]
        return [*own, probe("near", 5 * wobble), probe("far", ms * wobble)]

    return flows


def test_a_budget_holds_for_each_flow_that_has_the_figure(tmp_path):
    run = contest(tmp_path, {"even": split(50), "odd": split(10, ms=90)})

    def outcomes(**budget):
        return {check.where: check.outcome for check in check_run(run, budget)}

    assert outcomes(goodput="> 20 Mbit/s") == {"even (flow b)": "met", "odd (flow a)": "broken"}
    assert set(outcomes(total_goodput="> 90 Mbit/s").values()) == {"met"}
    assert outcomes(rtt_p99="< 50ms") == {"even (flow far)": "met", "odd (flow far)": "broken"}
    assert outcomes(rtt_p50="< 2x baseline") == {"odd (flow far)": "broken"}


def test_a_probe_with_too_few_replies_breaks_its_budget(tmp_path):
    run = contest(tmp_path, {"a": lambda n: [probe("fine", 5), probe("starved", 5, rtt_p99_ns=None)]})
    (check,) = check_run(run, {"rtt_p99": "< 1s"})
    assert (check.edge, check.broken) == ("flow starved", True)


def test_a_flow_does_not_pass_because_its_neighbour_failed(tmp_path):
    trials = [trial("a", n, split(50)(n)) for n in range(4)]
    trials[3].row |= {"status": "failed", "reason": "flow b: refused"}
    run = stored(tmp_path, trials)
    assert [check.broken for check in check_run(run, {"rtt_p50": "< 1s"})] == [True]
    assert contests(run)["a"].main[0].rounds == 3


def verdicts(comparison):
    return {(c.case, c.metric): c.verdict for c in comparison.changes if c.verdict in ("better", "worse")}


def test_comparisons_see_a_flow_that_starves_within_the_same_total(tmp_path):
    expected = {("x (flow a)", "goodput"): "worse", ("x (flow b)", "goodput"): "better"}
    within = contest(tmp_path / "one", {"base": split(50), "x": split(5)})
    assert verdicts(socklab.compare(within.folder)) == expected
    runs = [
        contest(tmp_path / "runs", {"x": split(mbits)}, tags={"k": str(n // 2)}, started=started(n)).folder
        for n, mbits in enumerate([50, 50.1, 5, 5.01])
    ]
    between = socklab.compare(*runs[1:3])
    assert between.regressed and verdicts(between)["x (flow a)", "goodput"] == "worse"
    assert verdicts(socklab.compare(runs, by="k")) == expected
    assert not socklab.compare(*runs[:2]).regressed


def test_each_flow_has_a_trend(tmp_path):
    for night, mbits in enumerate([50, 50.2, 49.9, 50.1, 49.8, 50, 5, 5]):
        contest(tmp_path, {"x": split(mbits)}, 3, started=started(night))
    assert "flow a" in socklab.change_points(tmp_path).to_string()


def test_a_real_trial_stores_the_index_that_its_shares_give(tmp_path):
    flows = [{"label": "first"}, {"label": "second"}]
    flows.append({"label": "probe", "workload": "paced", "rate": "100/s"})
    link = {"rate": "10 Mbit/s", "rtt": "5ms"}
    run = socklab.run(flow=flows, link=link, duration="3s", repetitions=1, out=tmp_path, progress=False)
    (row,), shares = run.trials.to_dict("records"), run.shares()
    assert shares["flow"].tolist() == ["first", "second"]
    assert shares["share"].sum() == approx(1)
    assert row["fairness"] == approx(1 / (2 * (shares["share"] ** 2).sum()))
    with pytest.raises(socklab.BudgetError, match=r"\(flow probe\): rtt_min"):
        run.require(rtt_min="< 4ms")
