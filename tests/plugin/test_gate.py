"""The gate against a baseline. The trials' figures are scripted, so that a busy machine cannot blur them."""

import itertools

import pytest

import socklab
from socklab.store import writer

MAIN = ("--socklab-out=main",)
BRANCH = ("--socklab-out=branch", "--socklab-baseline=main")
ROLLING = (*MAIN, "--socklab-baseline=main")


@pytest.fixture
def passes(pytester, monkeypatch, inner, script_trials):
    pytester.makepyfile(test_perf="def test_echo(socklab_run):\n    socklab_run(repetitions=5)")
    minutes = (f"2025-01-01T{n // 60:02}:{n % 60:02}:00.000+00:00" for n in itertools.count())
    monkeypatch.setattr(writer, "_now", minutes.__next__)  # real runs do not share a second
    drift = itertools.cycle([1, 1.02, 0.985, 1.01, 0.975])

    def run(options, factor=1, **columns):
        level = 20_000 * factor * next(drift)

        def figures(row):
            rtt_ns = level * (1 + row["repetition"] / 200)
            return {"rtt_p50_ns": rtt_ns, "rtt_p99_ns": 2 * rtt_ns} | columns

        script_trials(figures)
        (outcome,) = inner(*options).parseoutcomes()
        return {"passed": True, "failed": False}[outcome]

    return run


@pytest.mark.parametrize("factor", [9, 1.7])
def test_a_slower_branch_fails_every_time(passes, factor):
    assert [(passes(MAIN), passes(BRANCH, factor)) for _ in range(6)] == [(True, False)] * 6
    assert passes(BRANCH)


def test_a_run_that_failed_the_gate_does_not_become_its_baseline(passes):
    assert passes(MAIN)
    assert [passes(ROLLING, 1.7) for _ in range(7)] == [False] * 7
    assert passes(MAIN, 1.7) and passes(ROLLING, 1.7)  # a run without a baseline accepts the new level


def test_a_baseline_whose_trials_failed_hides_no_regression(passes):
    assert passes(MAIN) and not passes(MAIN, status="failed", reason="it died")
    assert not passes(BRANCH, 9)


def test_a_branch_that_is_too_slow_for_a_percentile_fails(passes):
    assert passes(MAIN)
    assert not passes((*BRANCH, "--socklab-metric=rtt_p99"), 9, rtt_p99_ns=None)


def test_a_gate_that_requires_a_verdict_fails_without_one(passes, inner, script_trials):
    demanding = (*BRANCH, "--socklab-require-verdict", "--socklab-effect=0.1%")
    assert passes(MAIN)
    assert passes((*BRANCH, "--socklab-effect=0.1%"), 1 / 1.02)
    assert not passes(demanding, 1 / 0.985)
    assert passes(demanding, 0.4)
    result = inner(*demanding, new="socklab_run(repetitions=5)")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*there is no verdict: * has no run of this test*"])


@pytest.mark.parametrize(
    "call",
    [
        "socklab_run().require(rtt_p50='< 21us')",
        "socklab_run(budget={'rtt_p50': '< 21us'}, time_budget='1ms')",
    ],
)
def test_it_fails_on_a_budget_that_is_met_inconclusively_too(call, inner, script_trials):
    script_trials(lambda row: {"rtt_p50_ns": (16_000, 25_000)[row["repetition"] % 2]})
    inner("-Wignore", budget=call).assert_outcomes(passed=1)
    result = inner("--socklab-require-verdict", budget=call)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*inconclusive*"])


def test_a_test_that_is_given_its_budget_runs_until_it_is_decided(inner, script_trials):
    script_trials(lambda row: {"rtt_p50_ns": (19_000, 21_000)[row["repetition"] % 2]})
    result = inner(
        "--socklab-require-verdict",
        within="assert len(socklab_run(budget={'rtt_p50': '< 21us'}).require(rtt_p50='< 21us').trials) > 7",
        beyond="socklab_run(budget={'rtt_p50': '< 18.9us'})",
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*which breaks the budget < 18.9us"])
    result = inner(fixed="socklab_run(budget={'rtt_p50': '< 20.2us'}, repetitions=7)")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*= socklab =*", "test_fixed: *< 20.2us undecided*", "test * case *"])


def test_a_failed_gate_says_what_was_observed(inner, script_trials):
    def slowed_by(extra_ns):
        def figures(row):
            rtt_ns = 20_000 + extra_ns + row["repetition"]
            timed = {"rtt_p50_ns": rtt_ns, "rtt_mean_ns": rtt_ns, "messages_per_s": 1e9 / rtt_ns}
            return timed | {"receiver_cpu_per_message_ns": 10_000 + extra_ns}

        script_trials(figures)

    slowed_by(0)
    inner(*MAIN, echo="socklab_run(repetitions=5)").assert_outcomes(passed=1)
    slowed_by(80_000)
    said = "*against the baseline run: The receiver took 90 µs of CPU time a message, against 10 µs."
    inner(*BRANCH).stdout.fnmatch_lines([said])


def steady(**columns):
    return lambda row: (
        {"rtt_p50_ns": 20_000 + row["repetition"], "rtt_p99_ns": 40_000, "received": 100} | columns
    )


def opening(pytester, test, out="results"):
    return " ".join(str(socklab.load(max(pytester.path.glob(f"{out}/*test_{test}*")))).split())


def test_errors_fail_a_test_unless_a_budget_allows_them(inner, pytester, script_trials):
    script_trials(steady(errors=900))
    result = inner(
        "--junitxml=junit.xml",
        bare="socklab_run()",
        latency="socklab_run().require(rtt_p50='< 1s')",
        scenario="socklab_run(budget={'rtt_p50': '< 1s'})",
        allowed="socklab_run().require(errors='<= 900').require(rtt_p50='< 1s')",
    )
    result.assert_outcomes(passed=1, failed=3)
    assert (pytester.path / "junit.xml").read_text().count("<failure") == 3
    assert opening(pytester, "bare").startswith("The run failed its pytest test: pingpong: 6,300 of 7,000")
    assert opening(pytester, "latency").startswith("The run failed require()")
    assert "The run failed" not in opening(pytester, "allowed")


def test_a_run_that_is_worse_than_its_baseline_says_so_first(passes, pytester):
    assert passes(MAIN) and not passes(BRANCH, 9)
    assert opening(pytester, "echo", "branch").startswith("The run failed its pytest test: worse than")


def test_the_history_of_a_baseline_can_be_chosen(passes, pytester):
    assert all(passes(MAIN) for _ in range(5))
    assert not passes(BRANCH, 1.3)
    assert passes((*BRANCH, f"--socklab-history={min(pytester.path.glob('main/*'))}"), 1.3)


@pytest.mark.parametrize("option", ["--socklab-strict", "--socklab-require-verdict"])
def test_a_demanding_gate_fails_on_one_trial_and_on_a_skip(option, inner, script_trials):
    script_trials(
        lambda row: {"status": "unsupported", "reason": "no"} if row["size"] == 99 else steady()(row)
    )
    tests = {
        "once": "socklab_run(repetitions=1, sweep={'size': [64, 65]}).require(rtt_p50='< 2x baseline')",
        "skip": "socklab_run(size=99)",
    }
    inner("-Wignore", **tests).assert_outcomes(passed=1, skipped=1)
    inner(option).assert_outcomes(failed=2)


def test_a_baseline_does_not_pass_what_it_could_not_compare(inner, script_trials):
    script_trials(steady())
    inner(*MAIN, echo="socklab_run()").assert_outcomes(passed=1)
    assert inner(*BRANCH, echo="socklab_run()", added="socklab_run()").ret == pytest.ExitCode.OK
    assert inner(*BRANCH, renamed="socklab_run()").ret == pytest.ExitCode.TESTS_FAILED
    inner(*BRANCH, echo="socklab_run(sweep={'size': [128, 256]})").assert_outcomes(failed=1)
    script_trials(steady(status="unsupported", reason="no io_uring"))
    inner(*BRANCH, echo="socklab_run()").assert_outcomes(failed=1)
