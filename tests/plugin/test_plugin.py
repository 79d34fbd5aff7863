"""The plugin, tested by running pytest inside pytest. Trials are real unless a verdict depends on them."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import socklab

BRIEF = "count=20, warmup=0, repetitions=2"
BRIEF_TOML = "count = 20\nwarmup = 0\nrepetitions = 2\n"
EXAMPLE = Path(__file__).parents[2] / "examples/perf"


def scripted(row):
    """Round trips of 20 us plus the receiver's work."""
    rtt_ns = (20_000 + (row["work_ns"] or 0)) * (1 + row["repetition"] / 200)
    rates = {"messages_per_s": 1e9 / rtt_ns, "goodput_bps": 8e9 * row["size"] / rtt_ns}
    return {"rtt_min_ns": rtt_ns, "rtt_p50_ns": rtt_ns, "rtt_p99_ns": 2 * rtt_ns, "lost": 0} | rates


def manifests(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*/manifest.json"))]


def test_loading_costs_other_projects_nothing(pytester):
    pytester.makepyfile("""
        import sys

        def test_light(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("socklab")
            ours = {name for name in sys.modules if name.startswith("socklab")}
            assert ours == {"socklab", "socklab.errors", "socklab.pytest_plugin"}
            assert not {"numpy", "pandas", "pydantic", "paramiko", "click", "rich"} & set(sys.modules)
    """)
    pytester.makefile(".toml", scenario=BRIEF_TOML)
    result = pytester.runpytest_subprocess("-pno:hypothesispytest")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= socklab =*")
    assert not (pytester.path / "results").exists()


def test_a_budget_passes_or_shows_figure_interval_budget_and_folder(inner, pytester):
    result = inner(
        "--junitxml=junit.xml",
        "--socklab-out=runs",
        "--socklab-tag=commit=1a2b",
        loose=f"socklab_run({BRIEF}).require(rtt_p50='> 1ns', lost='== 0')",
        tight=f"socklab_run({BRIEF}, work='1ms').require(rtt_p50='< 50us')",
        empty=f"socklab_run({BRIEF}).require(rtt_p999='> 1ns')",
    )
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        [
            "E *pingpong: rtt_p50 is *s (*, 95% interval * to *), which breaks the budget < 50us*",
            "E *run: */runs/*test_tight",
            "E *rtt_p999 has no figure*",
            "*= socklab =*",
            "test *case *metric *measured *95% interval",
            "test_loose *pingpong *rtt_p50 *s * to *",
        ]
    )
    loose = ElementTree.parse(pytester.path / "junit.xml").find(".//testcase[@name='test_loose']")
    properties = {entry.get("name"): entry.get("value") for entry in loose.iter("property")}
    run = socklab.load(properties["socklab.run"])
    assert run.manifest["tags"] == {"commit": "1a2b", "test": "test_perf.py::test_loose"}
    low, figure, high = (
        float(properties[f"socklab.pingpong.rtt_p50_ns{s}"]) for s in (".ci_low", "", ".ci_high")
    )
    assert low <= figure <= high and figure == run.summary()["rtt_p50_ns"][0]


def test_unsupported_is_a_skip_with_its_reason_unless_strict(inner):
    tests = {
        "none": f"socklab_run({BRIEF}, engine='rio').require(rtt_p50='> 1ns')",
        "some": f"socklab_run({BRIEF}, sweep={{'engine': ['socket', 'rio']}}).require(rtt_p50='> 1ns')",
    }
    result = inner(**tests)
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["test_some: engine=rio: unsupported: *", "SKIPPED*test_perf.py*unsupported: *engine 'rio'*"]
    )
    inner("--socklab-strict").assert_outcomes(failed=2)


def test_a_failed_trial_or_a_mistake_fails_the_test_without_socklabs_frames(inner):
    result = inner(
        stalls="socklab_run(count=5, warmup=0, repetitions=1, work='10s', stall_timeout='100ms')",
        typo="socklab_run(sise=64)",
    )
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(
        ["pingpong: 1 of 1 trials failed: *", "run: *", "E *sise: unknown key*'size'*"]
    )
    result.stdout.no_fnmatch_line("*scenario/parsing.py*")


def test_scenario_files_are_tests_on_request(inner, pytester):
    pytester.makefile(
        ".toml",
        loose=BRIEF_TOML + '[budget]\nrtt_p50 = "> 1ns"',
        tight=BRIEF_TOML + '[budget]\nrtt_p50 = "< 1ns"',
        slip='workload = pingpong"',
        pyproject="[project]",
        hosts='[hosts.a]\nssh = "local"',
    )
    assert inner().ret == pytest.ExitCode.NO_TESTS_COLLECTED
    result = inner("--socklab-collect", "-m", "socklab", "--strict-markers")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*slip.toml: *not valid TOML*", "*breaks the budget < 1ns*"])
    inner("-o", "socklab_scenarios=lo*.toml").assert_outcomes(passed=1)
    stored = max(pytester.path.glob("results/*loose/scenario.toml"))
    assert "scenario.toml" not in inner("--socklab-collect", "--collect-only").stdout.str()
    assert "scenario.toml" in inner("--socklab-collect", "--collect-only", stored).stdout.str()


def test_a_test_that_is_worse_than_its_baseline_run_fails(inner, script_trials):
    script_trials(scripted)
    line = "socklab_run(count=5, warmup=0, repetitions=5)"
    inner(echo=line).assert_outcomes(passed=1)
    options = ("--socklab-baseline=results", "--socklab-set=work=40ms", "--socklab-metric=rtt_min")
    result = inner(*options, echo=line, added="socklab_run(count=2, warmup=0, repetitions=1)")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "worse than the baseline run *test_echo",
            "setting work *(none) *40ms",
            "test_added *none found*",
            "test_echo *rtt_min *worse: 2,001× slower (* to *)",
            "No other runs were used*",
        ]
    )


def test_a_baseline_with_nothing_in_common_fails_if_strict(inner):
    line = "socklab_run(count=5, warmup=0, repetitions=1)"
    inner(echo=line).assert_outcomes(passed=1)
    options = ("--socklab-baseline=results", "--socklab-metric=one_way_p50")
    inner(*options, echo=line).assert_outcomes(passed=1)
    inner(*options, "--socklab-strict", echo=line).stdout.fnmatch_lines(["*nothing could be compared*"])


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--socklab-hosts=gone.toml", "*gone.toml: cannot be read*"),
        ("--socklab-baseline=gone", "*holds no finished run*"),
        ("--socklab-metric=rtt", "*rtt_p50*"),
    ],
)
def test_a_bad_option_stops_the_session_before_it_starts(inner, option, words):
    result = inner(option, echo="pass")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([words])


@pytest.mark.timeout(600)  # three interpreters load pandas at once
def test_workers_take_pairs_from_the_pool_and_never_overlap_on_one_machine(inner, pytester):
    hosts = "".join(f'[hosts.{name}]\nssh = "local"\n' for name in "abcd")
    pytester.makefile(".toml", hosts=f'pairs = [["a", "b"], ["c", "d"]]\n{hosts}')
    line = "socklab_run(count=20, work='5ms', warmup=0, repetitions=3)"
    result = inner("-n", "3", "--socklab-hosts=hosts.toml", **{f"t{number}": line for number in range(3)})
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines([f"test_t{number} *rtt_p50*" for number in range(3)])
    placed = sorted(
        m["placement"]["senders"] + m["placement"]["receivers"] for m in manifests(pytester.path / "results")
    )
    assert placed == [["a", "b"]] * 2 + [["c", "d"]]
    trials = socklab.history(pytester.path / "results").sort_values("started")
    assert len(trials) == 9 and (trials["run"] != trials["run"].shift()).sum() == 3


def test_the_example_suite_passes(inner, pytester, script_trials):
    """Its scenarios run for real, and its budgets are judged on scripted figures."""
    shutil.copytree(EXAMPLE, pytester.path / "perf", ignore=shutil.ignore_patterns("results", ".*", "__*"))
    inner("perf", *(f"--socklab-set={setting}" for setting in ("count=5", "warmup=0", "repetitions=1")))
    assert len(manifests(pytester.path / "perf/results")) == 6
    statuses = list(socklab.history(pytester.path / "perf/results")["status"])
    assert len(statuses) == 8 and "failed" not in statuses and statuses.count("unsupported") <= 1  # io_uring
    script_trials(scripted)
    inner("perf").assert_outcomes(passed=6)


def test_the_metrics_of_a_client_are_recorded_and_gated(inner, pytester):
    rate = pytester.path / "rate"
    client = {"command": f"cat {rate}", "metrics.rate": {"better": "higher", "regex": r"(\d+)"}}
    line = f"socklab_run(client={client}, repetitions=3, stall_timeout='60s').require(client_rate='> 1')"
    options = ("--socklab-allow=commands", "--socklab-metric=client_rate")
    rate.write_text("400")
    first = inner(*options, "--socklab-out=old", client=line)
    first.assert_outcomes(passed=1)
    first.stdout.fnmatch_lines(["*client_rate*400*"])
    rate.write_text("100")
    second = inner(*options, "--socklab-baseline=old")
    second.assert_outcomes(failed=1)
    second.stdout.fnmatch_lines(["*client_rate*worse: 4.00× lower*"])
