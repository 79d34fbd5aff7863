"""The sentences that open a run say what its verdicts show, and no more."""

import pytest

import socklab
from known_runs import rounds, spread, stored, trial
from socklab.analysis.summary import Summary
from socklab.report.answer import answer
from socklab.report.notices import status_notices, warnings_of
from socklab.report.ratio_chart import Span, panels, terminal_chart
from socklab.report.text import render

ALL_OK = "All 9 trials are ok."


def said(run):
    summary = Summary(run)
    return answer(summary, warnings_of(summary))


def scattered(case, *means_ns):
    return [trial(case, n, spread(mean_ns)) for n, mean_ns in enumerate(means_ns)]


def degraded(*causes):
    warnings = [{"code": cause.split()[-1], "cause": cause, "remedy": ""} for cause in causes]
    return {"status": "degraded", "reason": "; ".join(causes), "warnings": warnings}


def calls(case, *rates, **row):
    """Trials whose figures are exact, because they have no histogram."""
    figures = ({"messages_per_s": rate, "rtt_p99_ns": 1000} | row for rate in rates)
    return [trial(case, n, workload="rpc", **own) for n, own in enumerate(figures)]


@pytest.mark.parametrize(
    ("others", "finding"),
    [
        (
            {"b": [200] * 3, "c": [400] * 3},
            "“c” is the best of the 3 measured cases in messages a second: 4.00× faster than the baseline "
            "“a” (95% interval 4.00 to 4.00).",
        ),
        (
            {"b": [50] * 3, "c": [25] * 3},
            "The baseline “a” is the best of the 3 measured cases in messages a second: the others range "
            "from 2.00× slower for “b” (95% interval 2.00 to 2.00) to 4.00× slower for “c” (95% interval "
            "4.00 to 4.00).",
        ),
        (
            {"b": [100] * 3, "c": [50] * 3},
            "No case is shown to be better than the baseline “a” in messages a second, and “c” is 2.00× "
            "slower (95% interval 2.00 to 2.00).",
        ),
        (
            {"b": [101] * 3, "c": [99] * 3},
            "Every other measured case is the same as the baseline “a” in messages a second, to within 5%.",
        ),
        (
            {"b": [200] * 3, "c": [150, 300, 600]},
            "“b” is 2.00× faster than the baseline “a” in messages a second (95% interval 2.00 to 2.00), but "
            "the intervals do not put it ahead of “c”.",
        ),
    ],
    ids=["leader", "baseline", "one worse", "same", "rival"],
)
def test_the_finding_follows_the_verdicts(tmp_path, others, finding):
    trials = [one for case, rates in ({"a": [100] * 3} | others).items() for one in calls(case, *rates)]
    assert said(stored(tmp_path, trials)) == [finding, ALL_OK]


def test_noise_names_no_best_case(tmp_path):
    finding, _ = said(stored(tmp_path, [*calls("a", 100, 100, 100), *calls("b", 100, 200, 400)]))
    assert finding.startswith("No case is shown to differ from the baseline “a” in messages a second: “b”")
    assert "measured 2.00× faster, which is inconclusive" in finding


def test_a_leader_that_is_worse_in_another_headline_metric_says_so(tmp_path):
    run = stored(tmp_path, [*calls("a", 100, 100, 100), *calls("b", 200, 200, 200, rtt_p99_ns=3000)])
    assert said(run)[0].endswith("; in round trip p99 it is 3.00× slower (95% interval 2.98 to 3.02).")


def test_a_gain_that_bad_trials_put_in_doubt_gives_that_reason(tmp_path):
    run = stored(tmp_path, [*calls("a", 100, 100, 100), *calls("b", 200, 200, 200, **degraded("2 lost"))])
    assert said(run) == [
        "“b” measured 2.00× faster than “a” in messages a second (95% interval 2.00 to 2.00), but is not "
        "called better, because the trials that are not degraded do not show that.",
        "No trial failed, but 3 of 6 trials are degraded (in “b”).",
    ]


def test_ratios_to_different_baselines_are_counted_and_not_ranked(tmp_path):
    rates = {"a": 100, "b": 300, "c": 1000, "d": 500}
    trials = [one for case, rate in rates.items() for one in calls(case, rate, rate, rate)]
    run = stored(tmp_path, trials, about={"c": {"baseline": "c"}, "d": {"baseline": "c"}})
    assert said(run)[0] == (
        "Against their own baselines in messages a second, 1 case is better and 1 is worse; the largest "
        "clear gain is that of “b”, 3.00× faster than “a” (95% interval 3.00 to 3.00)."
    )


def test_one_case_gives_its_figures(tmp_path):
    assert said(stored(tmp_path, calls("a", 1500, 1500))) == [
        "“a” measured 1,500 messages a second and a round trip p99 of 1.00 µs in 2 trials.",
        "All 2 trials are ok.",
    ]


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(("limit", "outcome"), [("< 50us", "met"), ("< 5us", "broken by “a”")])
def test_the_answer_opens_with_its_budget(tmp_path, limit, outcome, noisy):
    warnings = [{"code": "steal", "cause": "7% was stolen", "remedy": ""}] * noisy
    run = stored(tmp_path, rounds("a", 9000, warnings=warnings), budget={"rtt_p50": limit})
    assert said(run)[0] == f"The budget rtt_p50 {limit} is {outcome}."


def test_an_unfinished_run_has_not_met_its_budget(tmp_path):
    run = stored(tmp_path, rounds("a", 9000), state="interrupted", budget={"rtt_p50": "< 50us"})
    assert "budget" not in " ".join(said(run))


def test_failures_come_before_what_only_needs_attention(tmp_path):
    warning = {"code": "steal", "cause": "7% was stolen", "remedy": ""}
    trials = [*rounds("a", 9000, warnings=[warning]), trial("b", 0, status="failed", reason="it died")]
    trials.append(trial("c", 0, status="unsupported", reason="no BPF"))
    assert said(stored(tmp_path, trials, state="interrupted", budget={"rtt_p50": "< 5us"}))[2:] == [
        "The run was interrupted and 1 of 5 trials failed (in “b”).",
        "In addition, “c” is unsupported and the hypervisor gave the CPUs to other guests.",
    ]


def test_a_run_that_measured_nothing_says_that_first(tmp_path):
    run = stored(tmp_path, [trial("a", n, status="failed", reason="it died") for n in range(2)])
    assert said(run) == ["Nothing was measured.", "All 2 trials failed."]


def test_a_search_gives_its_capacity_and_says_if_no_rate_failed(tmp_path):
    def search(case, found, *steps):
        tried = [{"rate": rate, "passed": rate <= found, "case": case} for rate in steps]
        return {"case": case, "capacity_per_s": found, "steps": tried}

    searches = [search("a", 1000, 1000, 2000), search("b", 4000, 4000)]
    assert said(stored(tmp_path, [trial("a", 0)], search=searches))[0] == (
        "The capacity ranges from 1,000 messages/s for “a” to at least 4,000 messages/s for “b” (a search "
        "gives no interval)."
    )


def test_every_view_opens_with_the_same_answer(tmp_path):
    run = stored(tmp_path, [*calls("a", 180, 180, 180), *calls("b", 100, 100, 100)])
    finding = "“b” is 1.80× slower than the baseline “a” in messages a second (95% interval 1.80 to 1.80)."
    assert render(run).startswith(finding)
    assert render(run, "markdown").startswith(f"## planted\n\n{finding}")
    assert f'<p class="answer">{finding}' in socklab.load(run.folder)._repr_html_().partition("<table")[0]


def test_a_cause_that_several_cases_share_is_said_once(tmp_path):
    trials = calls("a", 100, 100, 100, **degraded("the link was 2 ms late"))
    trials += calls("b", 200, 200, 200, **degraded("the link was 3 ms late", "4 were lost"))
    trials += calls("c", 300, 300, 300, **degraded("the link was 5 ms late"))
    run = stored(tmp_path, trials)
    assert list(map(str, status_notices(Summary(run)))) == [
        "degraded (every case): for example, the link was 2 ms late.",
        "degraded (b): 4 were lost.",
    ]
    text = render(run)
    assert (text.count("the link was"), text.count("trials degraded")) == (1, 0)
    assert text.count("\nb; c: in messages a second, not called better") == 1


def test_markdown_headers_have_whole_words(tmp_path):
    run = stored(tmp_path, [trial("a", 0, workload="stream", goodput_bps=1e9, retransmits=3)])
    assert "| case | goodput Gbit/s | retransmits |" in render(run, "markdown")


def test_the_terminal_draws_better_to_the_right_and_marks_an_interval_that_runs_off(tmp_path):
    trials = [
        *rounds("a", 8000),
        *rounds("b", 16_000),
        *rounds("c", 4000),
        *scattered("d", 800, 8000, 70_000),
    ]
    (block,) = terminal_chart(Summary(stored(tmp_path, trials)), 100)
    _, fast, unsure, slow = block.splitlines()
    base = fast.index("|")
    assert fast.index("o") - base == pytest.approx(base - slow.index("o"), abs=1)
    assert fast.index("o") > base
    assert (fast.endswith("2.00× faster  better"), slow.endswith("2.00× slower  worse")) == (True, True)
    assert "<-" in unsure and "->" in unsure


def test_a_picture_of_many_ratios_keeps_both_extremes_and_says_so(tmp_path):
    trials = [one for n in range(9) for one in calls(f"c{n}", *[100 * (n + 1)] * 2)]
    panel, _ = panels(Summary(stored(tmp_path, trials)), most=4)
    assert [mark.change.case for mark in panel.marks] == ["c8", "c7", "c2", "c1"]
    assert panel.note == "These are the 2 best and the 2 worst of 8 ratios."


def test_a_figure_of_zero_has_a_place_in_words_and_in_the_picture(tmp_path):
    run = stored(tmp_path, [*calls("a", 100, 100, 100), *calls("b", 0, 0, 0), *calls("c", 100, 100, 100)])
    assert "“b” is down to zero" in said(run)[0]
    panel, _ = panels(Summary(run))
    assert panel.span.share(panel.marks[-1].at) == 0


def test_the_labels_of_an_axis_leave_each_other_room():
    assert [text for _, text in Span(-12, 1).ticks(16)] == ["3,000×", "30×", "1×"]
