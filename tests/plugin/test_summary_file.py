"""--socklab-summary. The trials' figures are scripted."""

import pytest


@pytest.fixture
def summary(inner, pytester, script_trials):
    script_trials(
        lambda row: {"rtt_p50_ns": 20_000 + row["repetition"], "rtt_p99_ns": 40_000 + row["repetition"]}
    )

    def run(*options, **tests):
        inner("--socklab-summary=out/summary.md", *options, **tests)
        return (pytester.path / "out/summary.md").read_text("utf-8").splitlines()

    return run


def test_a_pass_opens_with_the_closest_check(summary):
    lines = summary(a="socklab_run(repetitions=5, budget={'rtt_p50': '< 90us'}).require(rtt_p99='< 50us')")
    assert lines[0].startswith("**Passed**: test_a: pingpong: rtt_p99 is 40")
    assert lines[0].endswith("This is the closest of 2 checks.")
    assert any(line.startswith("| test_a | pingpong | rtt_p50 | 20") for line in lines)


@pytest.mark.parametrize("call", ["budget={'rtt_p99': '< 30us'})", ").require(rtt_p99='< 30us')"])
def test_a_failure_opens_with_the_broken_check_and_names_stay_text(summary, call):
    lines = summary(
        a="socklab_run(repetitions=5)",
        b=f"socklab_run(case=[{{'label': '<img>|[x](y)'}}], repetitions=5, {call}",
    )
    assert lines[0].startswith(r"**Failed**: test_b: \<img\>\|\[x\](y): rtt_p99 is 40")
    assert "breaks the budget" in lines[0] and "<img>" not in "".join(lines)


def test_a_session_that_measured_nothing_says_so(summary):
    assert summary(a="pass")[0] == "**Passed**: Nothing was measured."
    assert summary("-k", "absent")[0] == "**Failed**: No test was collected."
    assert summary(a="assert 1 == 2")[0] == "**Failed**: test_a: assert 1 == 2"
    assert summary(a="(")[0].startswith("**Failed**: test_perf.py")


def test_the_workers_of_xdist_give_one_summary(summary):
    assert (
        summary("-n1", a="import pytest; pytest.fail('why', pytrace=False)")[0] == "**Failed**: test_a: why"
    )
