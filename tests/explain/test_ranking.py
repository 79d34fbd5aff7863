"""Explanations of stored runs whose counters are known."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import socklab
from known_runs import LABELS, spread, stored, trial
from planted import manifest_of
from socklab.cli import cli
from socklab.results.metrics import STAGES

FORMAT_1 = Path(__file__).parents[1] / "results/format-1"
MESSAGES = 10_000


def observed(case, repetition, rtt_us=20, calls=2, user_us=1, system_us=9, waits_us=0, resent=0, **row):
    """A TCP ping-pong whose receiver has these counters for each message."""

    def role(name, calls=2, user_us=1, system_us=9, waits_us=0):
        each = {"system_calls": calls, "sends": 1, "wake_ups": 1, "runnable_ns": 1e3 * waits_us}
        each |= {"user_ns": 1e3 * user_us, "system_ns": 1e3 * system_us}
        own = {key: value * MESSAGES for key, value in each.items()} | {"messages": MESSAGES, "polls": False}
        tcp = {"data_segments_sent": MESSAGES, "retransmits": resent * MESSAGES}
        row[f"{name}_cpu_per_message_ns"] = 1e3 * (user_us + system_us)
        return {"role": name, "index": 0, "threads": 1, "own_counters": own, "evidence": tcp}

    roles = [role("sender"), role("receiver", calls, user_us, system_us, waits_us)]
    return trial(case, repetition, spread(1e3 * rtt_us), roles=roles, **row)


def run_of(out, repetitions=5, **cases):
    trials = [
        observed(case, n, **{"rtt_us": 20} | own | {"rtt_us": own.get("rtt_us", 20) * (1 + n / 100)})
        for n in range(repetitions)
        for case, own in cases.items()
    ]
    return socklab.Run(stored(out, trials))


def explain(*words):
    return CliRunner().invoke(cli, ["explain", *map(str, words)], catch_exceptions=False)


def test_a_cause_comes_before_its_consequences_and_a_trifle_is_left_out(tmp_path):
    run = run_of(tmp_path, a={}, b={"rtt_us": 220, "user_us": 150, "calls": 3, "system_us": 40})
    table = run.explain().table
    assert list(table["name"]) == ["receiver_user_time", "receiver_system_time"]
    assert (table["value"][0], table["against_value"][0]) == (150_000, 1000)
    assert table["text"][0].startswith(
        "The receiver's own code took 150 µs of CPU time a message, against 1 µs. L"
    )


def test_cpu_time_whose_sampled_parts_scatter_is_named_as_a_whole(tmp_path):
    """A short trial has so few ticks that all of them may find the thread in the kernel."""
    trials = [observed("a", n, 60, user_us=15, system_us=27) for n in range(4)]
    trials += [
        observed("b", n, 800, user_us=520 - us, system_us=us) for n, us in enumerate((80, 130, 208, 520))
    ]
    table = socklab.Run(stored(tmp_path, trials)).explain().table
    assert list(table["name"]) == ["receiver_cpu_time", "receiver_system_time"]
    assert table["text"][0] == "The receiver took 520 µs of CPU time a message, against 42 µs."


def test_a_cpu_quota_comes_before_the_waits_that_it_causes(tmp_path):
    limited = {"rtt_us": 200, "waits_us": 180, "receiver_throttled_ns": 1.8e9, "elapsed_ns": 2e9}
    table = run_of(tmp_path, a={"elapsed_ns": 2e8}, b=limited).explain().table
    assert table["text"][0].startswith("A CPU quota stopped the receiver for 1.8 s in each trial")


def test_errors_come_before_a_verdict_on_cpu_time(tmp_path):
    run = run_of(tmp_path, a={"errors": 0}, b={"errors": 500, "user_us": 150})
    names = list(run.explain().table["name"])
    assert names[0] == "errors" and "receiver_cpu_time" in names


def test_nothing_is_a_trifle_beside_a_difference_that_may_be_chance(tmp_path):
    trials = [
        observed(case, n, rtt_us, calls)
        for case, calls, rtts_us in [("a", 2, (900, 2000, 1000, 1500)), ("b", 4, (2500, 800, 2200, 1400))]
        for n, rtt_us in enumerate(rtts_us)
    ]
    found = socklab.Run(stored(tmp_path, trials)).explain()
    assert "no figure is known to differ" in repr(found)
    assert list(found.table["text"]) == ["The receiver made 4 system calls a message, against 2."]


def test_a_faster_case_is_explained_without_advice(tmp_path):
    (text,) = run_of(tmp_path, a={"rtt_us": 2000, "resent": 0.01}, b={}).explain().table["text"]
    assert text == "TCP took 0% of its segments for lost, and sent them again, against 1%."


def test_settings_are_listed_apart_and_never_make_a_cause(tmp_path):
    run = run_of(tmp_path, a={"nodelay": True}, b={"rtt_us": 900, "nodelay": False, "recv_buffer": 4096})
    (found,) = run.explain().to_json()["explanations"]
    assert found["causes"] == [] and "but no stored counter shows why" in found["notes"][0]
    assert found["settings"] == [
        {"name": "nodelay", "value": False, "against": True},
        {"name": "recv_buffer", "value": 4096, "against": None},
    ]
    assert "recv_buffer is 4 KiB, against not set" in repr(run.explain())


@pytest.mark.parametrize(
    ("key", "values", "said"),
    [
        ("link.queue", ["5ms", "25ms"], "25 ms, against 5 ms"),
        ("link.rate", ["1 Mbit/s", "2 Mbit/s"], "2 Mbit/s, against 1 Mbit/s"),
        ("link_speed", ["1 Gbit/s", "2 Gbit/s"], "2 Gbit/s, against 1 Gbit/s"),
        ("stall_timeout", ["5s", "9s"], "9 s, against 5 s"),
        ("receiver.work", ["1us", "2us"], "2 µs, against 1 µs"),
        ("sender.sysctl.net.ipv4.tcp_wmem", ["1 2 3", "4 5 6"], "4 5 6, against 1 2 3"),
        ("vars.wait_ns", [1000, 2000], "2000, against 1000"),
        ("proxy.command", ["a", "b"], "b, against a"),
    ],
)
@pytest.mark.parametrize("swept", [True, False])
def test_a_setting_is_named_by_its_key_in_the_scenario(tmp_path, key, values, said, swept):
    varied = {"sweep": {key: values}} if swept else {"case": [{key: value} for value in values]}
    workload = "flood" if key == "link_speed" else "pingpong"
    scenario = socklab.Scenario(workload=workload, link={"rate": "1 Gbit/s"}, **varied)
    trials = [observed(case.name, 0) for case in scenario.cases()]
    for one, case in zip(trials, scenario.cases(), strict=True):
        one.row |= case.columns() | {"workload": "pingpong"}
    run = socklab.Run(stored(tmp_path, trials, scenario=scenario.model_dump(exclude_none=True)))
    assert f"- {key} is {said}" in repr(run.explain())


@pytest.mark.parametrize("repetitions", [3, 5, 12])
def test_identical_cases_on_a_noisy_machine_get_no_cause(tmp_path, repetitions):
    rng = np.random.default_rng(repetitions)

    def noisy(case, n):
        slow = np.exp(0.12 * rng.standard_t(4))
        user_us, waits_us = np.exp(0.6 * rng.normal()), 30 * rng.exponential() * (rng.random() < 0.2)
        rtt_us = 20 * slow + waits_us
        return observed(case, n, rtt_us, 2, user_us, 9 * slow, waits_us, rng.poisson(2) / MESSAGES)

    cases = [f"twin {number}" for number in range(61)]
    about = {case: {"baseline": before} for before, case in pairwise(cases)}
    run = stored(tmp_path, [noisy(case, n) for n in range(repetitions) for case in cases], about=about)
    assert socklab.Run(run).explain().table["case"].nunique() <= 3


def test_a_verdict_on_cpu_time_is_explained_by_it(tmp_path):
    run = run_of(tmp_path, a={}, b={"system_us": 9.6})
    found = run.explain()
    assert "receiver CPU per message is 1.06× higher" in repr(found) and "Nothing" not in repr(found)
    assert list(found.table["name"]) == ["receiver_cpu_time", "receiver_system_time"]
    with pytest.raises(socklab.BudgetError, match=r"receiver's CPU per message was 10\.6 µs, against 10"):
        run.require(receiver_cpu_per_message="< 1.02x baseline")


@pytest.mark.parametrize("own", [{"calls": 3}, {"system_us": 9.3}], ids=str)
def test_small_differences_are_named_where_a_verdict_has_no_other_cause(tmp_path, own):
    (found,) = run_of(tmp_path, a={}, b={"rtt_us": 900} | own).explain().to_json()["explanations"]
    assert found["causes"] and all(each["value"] > each["against"] for each in found["causes"])
    assert found["notes"] == ["These differences are small, and may not account for the verdict."]


def test_a_verdict_on_cpu_time_is_named_beside_a_slower_round_trip(tmp_path):
    found = run_of(tmp_path, a={}, b={"rtt_us": 22, "system_us": 10}).explain()
    assert "round trip p50 is 1.10× slower" in repr(found) and found.table["name"][0] == "receiver_cpu_time"


def test_only_cases_without_a_verdict_are_said_not_to_differ(tmp_path):
    same, slow = run_of(tmp_path, a={}, b={}, c={"rtt_us": 30}).explain().to_json()["explanations"]
    assert same["notes"][0].startswith("Nothing that was observed differs")
    assert slow["notes"][0].startswith("round trip p50 is 30.") and "Nothing" not in str(slow)


@pytest.mark.parametrize("pruned", [False, True])
def test_a_tail_is_placed_in_its_stage(tmp_path, pruned):
    def stamped(case, repetition, tail_ns):
        parts = {stage: np.full(1000, 3000 + repetition) for stage in STAGES}
        parts["receiver_rx"][::50] += tail_ns
        one = trial(case, repetition, sum(parts.values()), timestamps=True, stamped=1000)
        for stage, values in parts.items():
            one.samples[f"stage_{stage}_ns"] = values
            one.row |= {f"stage_{stage}_p{p}_ns": int(np.percentile(values, p)) for p in (50, 99)}
        return one

    run = stored(tmp_path, [stamped(case, n, ns) for n in range(5) for case, ns in [("a", 0), ("b", 90_000)]])
    if pruned:
        shutil.rmtree(run.folder / "samples")
    (cause,) = socklab.load(run.folder).explain().table.itertuples()
    assert (cause.name, cause.value, cause.against_value) == ("stage_receiver_rx_p99", 93_002, 3002)
    assert ("100% of the difference" in cause.text) != pruned


def test_one_trial_cannot_tell(tmp_path):
    found = run_of(tmp_path, 1, a={}, b={"rtt_us": 220, "user_us": 200}).explain()
    assert found.table.empty and "fewer than two measured trials" in " ".join(repr(found).split())


def test_the_command_between_two_runs(tmp_path):
    old = run_of(tmp_path / "old", a={}, b={})
    new = run_of(tmp_path / "new", a={}, b={"rtt_us": 120, "waits_us": 100})
    printed = json.loads(explain(old.folder, new.folder, "--json").stdout)
    assert [(each["case"], each["against"], len(each["causes"])) for each in printed["explanations"]] == [
        ("a", "a", 0),
        ("b", "b", 1),
    ]
    (cause,) = printed["explanations"][1]["causes"]
    assert (printed["format"], cause["name"], cause["value"], cause["against"]) == (
        1,
        "receiver_cpu_wait",
        1e5,
        0,
    )
    text = explain(old.folder, new.folder, "--case", "b").stdout
    assert (
        text.startswith("b, against the older run: round trip p50 is 5.98× slower")
        and "a, against" not in text
    )


def test_bad_input_is_named(tmp_path):
    run = run_of(tmp_path, a={}, b={})
    for words, said in [(("--case", "a"), "is a baseline"), (("--case", "c"), "does not name one case")]:
        result = explain(run.folder, *words)
        assert (result.exit_code, said in result.stderr) == (2, True)
    assert explain(tmp_path / "absent").exit_code == 2
    assert "nothing to explain" in explain(run_of(tmp_path / "one", a={}).folder).stdout


def test_labels_stay_text(tmp_path):
    found = run_of(tmp_path, **{label: {} for label in (*LABELS, "\x1b[2J")}).explain()
    assert "<script>" not in found._repr_html_() and "\x1b" not in repr(found)


@pytest.mark.parametrize("folder", sorted(FORMAT_1.iterdir()), ids=lambda folder: folder.name)
def test_a_run_of_format_1_says_what_it_lacks(folder):
    printed = json.loads(explain(folder, folder, "--json").stdout)["explanations"]
    assert printed and not any(each["causes"] for each in printed)
    roles = socklab.load(folder).roles
    has_counters = "own_counters" in roles and roles["own_counters"].notna().any()
    notes = [note for each in printed for note in each["notes"]]
    assert any("no record of system calls" in note for note in notes) != has_counters


def test_a_run_without_counters_is_explained_by_its_cpu_time(tmp_path):
    trials = [
        trial(case, n, spread(ns + n), receiver_cpu_per_message_ns=ns - 10_000)
        for n in range(4)
        for case, ns in {"a": 20_000, "b": 90_000}.items()
    ]
    assert list(socklab.Run(stored(tmp_path, trials)).explain().table["name"]) == ["receiver_cpu_time"]


def test_a_broken_budget_carries_the_first_lines(tmp_path):
    run = run_of(tmp_path, a={}, b={"rtt_us": 220, "user_us": 200})
    with pytest.raises(socklab.BudgetError, match="b, against a: The receiver's own code took 200 µs"):
        run.require(rtt_p50="< 50us")


def test_a_nightly_regression_carries_the_first_lines(tmp_path):
    for night, own in enumerate([{"rtt_us": 20}] * 3 + [{"rtt_us": 2000, "resent": 0.01}]):
        trials = [observed("echo", n, **own | {"rtt_us": own["rtt_us"] + n / 10}) for n in range(5)]
        about = manifest_of([each.row for each in trials], night)
        stored(tmp_path / "history", trials, **about)
    (tmp_path / "planted.toml").write_text('workload = "pingpong"')
    (tmp_path / "nightly.toml").write_text('metrics = ["rtt_p50"]\nscenarios = ["planted.toml"]')
    result = CliRunner().invoke(cli, ["nightly", str(tmp_path / "nightly.toml"), "--report-only", "--json"])
    (regression,) = json.loads(result.stdout)["regressions"]
    said = "echo, against the run before: TCP took 1% of its segments for lost"
    assert regression["explanation"][0].startswith(said)
    assert all(said in (tmp_path / "site" / name).read_text() for name in ("index.html", "summary.md"))


def test_a_server_that_sleeps_is_named_and_its_replies_are_no_setting(tmp_path):
    fast, slow = ({"server": True, "replies": {"200": count}} for count in (5000, 50))
    explanation = run_of(tmp_path, a=fast, b=slow | {"rtt_us": 2000}).explain()
    assert list(explanation.table["name"]) == ["server_wait"]
    assert explanation.table["value"][0] == pytest.approx(2e6, rel=0.1)
    assert "replies" not in repr(explanation)
