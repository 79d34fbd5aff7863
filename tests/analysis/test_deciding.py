"""What it would take to decide a comparison, and the gates that demand a verdict."""

import itertools
import json

import pytest
from click.testing import CliRunner

import socklab
from known_runs import stored, trial
from socklab.cli.compare import compare


def run_with(out, ratios, **extra):
    """Case b has these ratios to case a, round by round. Each trial takes 1 s."""
    trials = [
        trial(case, n, rtt_p50_ns=10_000 * factor, wall_ns=10**9, **extra if case == "b" else {})
        for n, ratio in enumerate(ratios)
        for case, factor in (("a", 1), ("b", ratio))
    ]
    return stored(out, trials).folder


def scattered(level, count):
    return [level * factor for factor in itertools.islice(itertools.cycle([1.1, 1 / 1.1]), count)]


def change_in(folder):
    (change,) = socklab.compare(folder, metrics="rtt_p50").changes
    return change


@pytest.mark.parametrize(("level", "verdict"), [(1.0, "same"), (1.02, "same"), (1.07, "worse")])
def test_the_rounds_that_are_said_to_be_needed_decide(level, verdict, tmp_path):
    early = change_in(run_with(tmp_path, scattered(level, 6)))
    assert early.verdict == "inconclusive"
    enough = early.rounds_needed + early.rounds_needed % 2
    later = change_in(run_with(tmp_path, scattered(level, enough)))
    assert (later.verdict, later.rounds_needed) == (verdict, None)
    assert change_in(run_with(tmp_path, scattered(level, enough // 4 * 2))).verdict == "inconclusive"


def test_tables_say_how_long_that_would_take(tmp_path):
    folder = run_with(tmp_path, scattered(1, 6))
    needed = change_in(folder).rounds_needed
    for shown in (repr(socklab.compare(folder, metrics="rtt_p50")), str(socklab.load(folder))):
        assert f"{needed} rounds, {2 * needed} s" in " ".join(shown.split())
    assert "to decide" not in repr(socklab.compare(run_with(tmp_path, [2.0, 2.01, 2.0]), metrics="rtt_p50"))


def test_no_number_of_rounds_is_promised_for_a_ratio_at_the_smallest_effect(tmp_path):
    change = change_in(run_with(tmp_path, scattered(1.0499, 6)))
    assert (change.verdict, change.rounds_needed) == ("inconclusive", None)


def test_a_case_is_divided_by_the_baseline_that_was_measured_beside_it(tmp_path):
    folder = run_with(tmp_path, [2.0] * 5, baseline_figures={"rtt_p50_ns": 20_000})
    change = change_in(folder)
    assert (change.ratio, change.against_value, change.verdict) == (1, 20_000, "same")
    assert "measured again" in repr(socklab.compare(folder)) and "measured again" in str(socklab.load(folder))
    socklab.load(folder).require(rtt_p50="< 1.1x baseline")


def exit_status(*arguments):
    result = CliRunner().invoke(compare, [*map(str, arguments), "--metric=rtt_p50", "--json"])
    assert json.loads(result.stdout)["comparisons"]
    return result.exit_code


@pytest.mark.parametrize(
    ("ratios", "lenient", "strict"),
    [([1.0, 1.001] * 3, 0, 0), ([0.5, 0.501] * 3, 0, 0), (scattered(1, 6), 0, 1), ([2.0, 2.001] * 3, 1, 1)],
    ids=["same", "better", "inconclusive", "worse"],
)
def test_strict_passes_only_what_is_same_or_better(ratios, lenient, strict, tmp_path):
    old, new = run_with(tmp_path / "old", [1.0, 1.001] * 3), run_with(tmp_path / "new", ratios)
    effect = "--effect=5%" if strict else "--effect=60%"  # two runs without a history cannot show less
    assert (exit_status(old, new), exit_status(old, new, "--strict", effect)) == (lenient, strict)
    assert (exit_status(new), exit_status(new, "--strict")) == (0, strict)
