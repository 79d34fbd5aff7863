import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import socklab
from planted import nights_of, store, store_history
from socklab.cli import cli

ROUNDS = np.array([10_000, 16_000, 11_000, 25_000, 12_000, 14_000, 9_000.0])  # drift that dwarfs any effect
NOISE = np.array([1.0, 1.01, 0.99, 1.005, 0.995, 1.01, 0.99])
QUIET = 20_000 * NOISE
FAILED = {"status": "failed", "reason": "the receiver died", "rtt_p50_ns": 1}


def verdicts(comparison):
    return {change.case: change.verdict for change in comparison.changes}


def command(*words):
    return CliRunner().invoke(cli, ["compare", *map(str, words)], catch_exceptions=False)


def test_percentiles_that_never_leave_their_buckets_are_not_taken_as_exact(tmp_path):
    run = store(tmp_path, {"base": np.full(3, 16_447.0), "other": np.full(3, 17_471.0)})
    (change,) = socklab.compare(run.folder, metrics="rtt_p50").changes
    assert change.verdict == "worse"
    # The two buckets run from 16,384 to 16,511 ns and from 17,408 to 17,535 ns.
    assert change.ci_low < 17_408 / 16_511 and change.ci_high > 17_535 / 16_384


def test_each_verdict_within_a_drifting_run(tmp_path):
    factors = {"base": 1 / NOISE, "slow": 1.2, "fast": 0.7, "alike": 1.0, "tiny": 1.025, "wild": NOISE**40}
    run = store(tmp_path, {case: ROUNDS * NOISE * factor for case, factor in factors.items()})
    expected = {"slow": "worse", "fast": "better", "alike": "same", "tiny": "same", "wild": "inconclusive"}
    assert verdicts(socklab.compare(run.folder, metrics="rtt_p50")) == expected
    assert verdicts(socklab.compare(run.folder, metrics="rtt_p50", effect="1%"))["tiny"] == "worse"


def test_intervals_are_those_of_scipy_with_bonferronis_correction(tmp_path):
    slow = ROUNDS * NOISE * 1.2
    old = store(tmp_path, {"base": ROUNDS, "a": slow, "b": slow})
    paired = socklab.compare(old.folder, metrics="rtt_p50").changes[0]
    expected = stats.ttest_rel(np.log(slow), np.log(ROUNDS)).confidence_interval(1 - 0.05 / 2)
    assert (paired.ci_low, paired.ci_high) == pytest.approx(np.exp(expected))
    new = store(tmp_path, {"base": QUIET[:4] * [1, 1, 1, 50]}, night=1)
    welch = socklab.compare(old.folder, new.folder, metrics="rtt_p50").changes[0]
    expected = stats.ttest_ind(np.log(QUIET[:4] * [1, 1, 1, 50]), np.log(ROUNDS), equal_var=False)
    expected = expected.confidence_interval()
    assert (welch.ci_low, welch.ci_high) == pytest.approx(np.exp(expected))


def test_a_rate_is_better_when_higher(tmp_path):
    floods = {"a": QUIET, "b": QUIET[::-1] * 1.5}
    run = store(
        tmp_path, {c: [{"workload": "flood", "messages_per_s": v} for v in floods[c]] for c in floods}
    )
    (change,) = socklab.compare(run.folder).changes
    assert (change.metric, change.verdict) == ("messages_per_s", "better")


def test_a_case_may_have_a_baseline_of_its_own(tmp_path):
    cases = [{"case": c, "case_id": c, "baseline": b} for c, b in zip("abcd", "aacc", strict=True)]
    run = store(tmp_path, {"a": ROUNDS, "b": ROUNDS * 2, "c": ROUNDS * 8, "d": ROUNDS * 4})
    (run.folder / "manifest.json").write_text(json.dumps(run.manifest | {"cases": cases}))
    comparison = socklab.compare(run.folder, metrics="rtt_p50")
    assert verdicts(comparison) == {"b": "worse", "d": "better"}
    assert "d against c" in str(comparison)


def test_what_was_not_measured_is_no_evidence(tmp_path):
    cases = {
        "base": ROUNDS,
        "flaky": [FAILED, *(ROUNDS * NOISE * 1.3)[1:]],
        "once": ROUNDS[:1] * 5,
        "absent": [{"status": "unsupported", "reason": "no io_uring"}],
    }
    flaky, once, absent = socklab.compare(store(tmp_path, cases).folder, metrics="rtt_p50").changes
    assert (flaky.verdict, flaky.trials, flaky.ratio) == ("worse", 6, pytest.approx(1.3, rel=0.01))
    assert "1 of 14 trials failed" in flaky.note
    assert (once.verdict, once.ci_low) == ("inconclusive", None)
    assert (absent.verdict, absent.ratio, absent.note) == ("inconclusive", None, "unsupported: no io_uring")


def test_counts_that_are_zero_get_a_verdict_and_no_infinity(tmp_path):
    lost = {"base": [0] * 5, "clean": [0] * 5, "lossy": [90, 100, 110, 95, 105], "once": [0, 0, 7, 0, 0]}
    run = store(tmp_path, {case: [{"lost": n} for n in counts] for case, counts in lost.items()})
    found = json.loads(command(run.folder, "--metric", "lost", "--json").stdout)["comparisons"]
    assert [(c["verdict"], c["ratio"]) for c in found] == [
        ("same", 1),
        ("worse", None),
        ("inconclusive", None),
    ]


def test_a_slowdown_of_all_cases_shows_in_the_figures_and_not_in_the_ratios(tmp_path):
    old = store(tmp_path, {"a": QUIET, "b": QUIET[::-1] * 2, "gone": QUIET}, tags={"commit": "1a"})
    new = store(
        tmp_path,
        {"a": QUIET * 2, "b": QUIET[::-1] * 4, "added": QUIET},
        night=1,
        tags={"commit": "2b"},
        hosts={"local": {"kernel": "6.8", "load_average": 3.0}},
        scenario={"workload": "pingpong", "receiver": {"work": "5us"}},
    )
    comparison = socklab.compare(old.folder, new.folder)
    assert verdicts(comparison) == {"a": "worse", "b": "worse"}
    assert {(change.case, change.verdict) for change in comparison.relative} == {("b", "same")}
    assert (comparison.only_old, comparison.only_new) == (["gone"], ["added"])
    assert list(map(str, comparison.differences)) == [
        "tag commit: 1a → 2b",
        "setting receiver.work: (none) → 5us",
        "host sender.kernel: 6.1 → 6.8",
        "host receiver.kernel: 6.1 → 6.8",
    ]
    result = command(old.folder, new.folder)
    assert result.exit_code == 1
    for words in ("No other runs were used", "Only the older run has: gone", "sender.kernel", "2.00×"):
        assert words in result.stdout
    assert command(new.folder, old.folder).exit_code == 0


def test_a_case_is_found_again_by_its_traffic_or_else_by_its_name(tmp_path):
    def case(case_id, factor):
        return [{"case_id": case_id, "rtt_p50_ns": value * factor} for value in QUIET]

    old = store(tmp_path, {"x": case("1", 1), "y": case("2", 2), "twin": case("1", 3)})
    new = store(tmp_path, {"x size=64": case("1", 1), "y": case("9", 2), "twin": case("1", 3)}, night=1)
    changes = socklab.compare(old.folder, new.folder, metrics="rtt_p50").changes
    assert [(c.case, c.against) for c in changes] == [("x size=64", "x"), ("y", "y"), ("twin", "twin")]
    assert [change.ratio for change in changes] == pytest.approx([1, 1, 1])


def test_the_drift_of_earlier_runs_is_allowed_for(tmp_path):
    drift = np.array([1, 1.1, 0.92, 1.07, 0.9, 1.05, 0.95, 1.09, 0.93, 1.0, 1.12, 2.0])
    folders = store_history(tmp_path / "all", drift[:, None, None] * QUIET)
    learnt = socklab.compare(folders[9], folders[10])
    assert verdicts(learnt) == {"case0": "inconclusive"}
    assert "allow for the drift" in learnt.notes[0] and learnt.history == [*folders[:10], folders[11]]
    assert verdicts(socklab.compare(folders[9], folders[11])) == {"case0": "worse"}


def test_false_verdicts_between_drifting_runs_are_rare_with_a_history(tmp_path):
    folders = store_history(tmp_path, nights_of(np.random.default_rng(3), 21, drift=0.1))
    found = [socklab.compare(*folders[n : n + 2], metrics="rtt_p50").changes[0] for n in range(20)]
    assert sum(abs(np.log(change.ratio)) > 0.1 for change in found) >= 5  # what trials alone would call real
    assert sum(change.verdict in ("better", "worse") for change in found) <= 1


def test_with_one_run_the_command_only_informs(tmp_path):
    result = command(store(tmp_path, {"a": ROUNDS, "b": ROUNDS * NOISE * 2}).folder, "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["format"]) == (0, 1)
    assert [(c["metric"], c["verdict"]) for c in document["comparisons"]] == [
        ("rtt_p50", "worse"),
        ("rtt_p99", "worse"),
    ]


@pytest.mark.parametrize(
    ("cases", "words"),
    [({"a": [FAILED] * 3}, "3 of 3 trials failed"), ({"z": QUIET}, "Nothing was compared")],
)
def test_a_newer_run_without_figures_does_not_pass_as_free_of_regressions(tmp_path, cases, words):
    result = command(store(tmp_path, {"a": QUIET}).folder, store(tmp_path, cases, night=1).folder)
    assert result.exit_code == 1 and words in result.stdout


@pytest.mark.parametrize(
    ("extra", "words"),
    [(["--metric", "rtt_p5"], "rtt_p50"), (["--effect", "5"], '"5%"'), (["missing"], "no run at missing")],
)
def test_a_mistake_gets_a_remedy_and_status_two(tmp_path, extra, words):
    result = command(store(tmp_path, {"a": QUIET}).folder, *extra)
    assert result.exit_code == 2 and words in result.stderr


def test_noise_is_named_with_its_remedy(tmp_path):
    noisy = {"rtt_p50_ns": 1, "warnings": [{"code": "steal", "cause": "it took 9%", "remedy": "move"}]}
    notes = socklab.compare(store(tmp_path, {"a": [noisy, 1], "b": [1, 1]}).folder).notes
    assert notes == ["Noise (steal) in 1 of 4 trials; in one, it took 9%. Remedy: move."]
