"""Schedules read only the log, so these tests script the trials."""

import random

import pytest

from known_runs import trial
from socklab import Scenario
from socklab.runner.schedule import Rounds
from socklab.runner.search import CapacitySearch
from socklab.runner.trial_log import TrialLog
from socklab.store import RunWriter

SIZES = {"size": [64, 128, 256, 512]}


def replay(scenario, outcome=lambda step: {}, *, seed=1, stored=()):
    """Returns the schedule and every row, with those stored before."""
    log, rows = TrialLog(keep_rows=True), list(stored)
    for row in rows:
        log.add(row)
    search = scenario.search
    schedule = CapacitySearch(scenario, search, seed, log) if search else Rounds(scenario, seed, log)
    for step in (step for steps in schedule.rounds() for step in steps):
        assert schedule.remaining() >= 1
        row = step.case.columns() | step.columns | {"repetition": step.repetition, "status": "ok"}
        rows.append(row | outcome(step))
        log.add(rows[-1])
    return schedule, rows


def test_each_round_runs_every_case_once_in_an_order_that_the_seed_fixes():
    scenario = Scenario(sweep=SIZES, repetitions=20)
    schedule, rows = replay(scenario)
    rounds = [tuple(row["size"] for row in rows[at : at + 4]) for at in range(0, 80, 4)]
    assert [row["repetition"] for row in rows] == [n for n in range(20) for _ in range(4)]
    assert all(sorted(sizes) == SIZES["size"] for sizes in rounds)
    assert {sizes[0] for sizes in rounds} == set(SIZES["size"])
    assert replay(scenario)[1] == rows != replay(scenario, seed=2)[1]
    assert schedule.remaining() == 0


def test_an_unsupported_case_is_tried_once_and_a_failed_one_every_round():
    statuses = {64: "unsupported", 128: "failed"}
    _, rows = replay(
        Scenario(sweep=SIZES), lambda step: {"status": statuses.get(step.case.value("size"), "ok")}
    )
    assert [sum(row["size"] == size for row in rows) for size in SIZES["size"]] == [1, 7, 7, 7]


def noisy(spread):
    def outcome(step):
        noise = random.Random(f"{step.case.name} {step.repetition}").lognormvariate(0, spread)
        return {"rtt_p50_ns": 10_000 * noise, "wall_ns": 10**9}

    return outcome


def test_precision_adds_whole_rounds_only_while_intervals_are_wide():
    scenario = Scenario(sweep=SIZES, precision="5%")
    quiet, loud = (replay(scenario, noisy(spread)) for spread in (0.001, 0.08))
    assert quiet[0].manifest_keys()["precision"] == {"asked": 0.05, "reached": True, "rounds": 5}
    found = loud[0].manifest_keys()["precision"]
    assert found["reached"] and len(loud[1]) == 4 * found["rounds"] > 4 * 7


def test_the_time_budget_ends_a_run_that_never_gets_narrow():
    schedule, _ = replay(Scenario(sweep=SIZES, precision="1%", time_budget="50s"), noisy(0.5))
    assert schedule.manifest_keys()["precision"] == {"asked": 0.01, "reached": False, "rounds": 13}


def searching(resolution="5%"):
    return Scenario(
        workload="flood",
        repetitions=3,
        search={"min_rate": 1000, "max_rate": "1M/s", "resolution": resolution},
        budget={"loss_ratio": "< 0.1%"},
    )


def lossy_above(capacity):
    return lambda step: {"loss_ratio": 0.5 * (step.case.value("rate") > capacity)}


def finding(*args):
    (found,) = replay(*args)[0].manifest_keys()["search"]
    return found


@pytest.mark.parametrize("capacity", [1000, 1020, 12_345, 77_000, 999_999])
@pytest.mark.parametrize(("resolution", "step"), [("5%", 1.05), ("0.1%", 1.001)])
def test_the_search_ends_within_its_resolution_below_the_true_capacity(capacity, resolution, step):
    found = finding(searching(resolution), lossy_above(capacity))
    assert capacity / step <= found["capacity_per_s"] <= capacity
    assert len(found["steps"]) <= 15


def test_the_search_says_when_it_met_an_end_of_its_range():
    above, below = (finding(searching(), lossy_above(capacity)) for capacity in (1e9, 10))
    assert above["capacity_per_s"] == 1e6 and "may be higher" in above["note"]
    assert below["capacity_per_s"] is None and "even at min_rate" in below["note"]


@pytest.mark.parametrize("unlucky", range(7))
def test_one_bad_trial_fails_its_rate_but_not_the_rates_above_it(unlucky):
    def outcome(step):
        bad = (step.columns["search_step"], step.repetition) == (unlucky, 0)
        return {"loss_ratio": 1} if bad else lossy_above(50_000)(step)

    found = finding(searching(), outcome)
    assert 45_000 < found["capacity_per_s"] <= 50_000 and not found["steps"][unlucky]["passed"]


@pytest.mark.parametrize("limit", [500, 1000, 7000, 49_000, 990_000])
def test_the_rate_that_is_named_meets_the_budget_over_all_its_trials(limit):
    def outcome(step):
        return {"loss_ratio": 0.3 * (step.repetition == 0 and step.case.value("rate") > limit)}

    found = finding(searching(), outcome)
    assert limit / 1.05 <= found["capacity_per_s"] <= limit if limit >= 1000 else not found["capacity_per_s"]
    assert "loss_ratio was 10.0% over all trials" in found["note"]


@pytest.mark.parametrize(
    ("counts", "budget"), [({"lost": 12}, {"lost": "< 10"}), ({"errors": 1}, {"lost": "< 9"})]
)
def test_a_search_judges_a_count_for_each_trial_and_allows_no_unbudgeted_error(counts, budget):
    def outcome(step):
        return {"lost": 4} | (counts if step.case.value("rate") > 50_000 else {})

    assert 47_000 < finding(paced(**budget), outcome)["capacity_per_s"] <= 50_000


def test_a_search_judges_a_percentile_by_the_merged_histogram(tmp_path):
    """The geometric mean of the three trials' p99 meets the budget at every rate."""
    scenario, log = paced(rtt_p99="< 2ms"), TrialLog(keep_rows=True)
    schedule = CapacitySearch(scenario, scenario.search, 1, log)
    writer = RunWriter.create(tmp_path, "search", {"cases": []})
    log.folder = writer.folder
    for step in (step for steps in schedule.rounds() for step in steps):
        stalls = step.repetition == 1 and step.case.value("rate") > 8000
        delays = [100_000] * 900 + [12_400_000 if stalls else 100_000] * 100
        log.add(writer.add(trial(step.case.name, step.repetition, delays)))
    writer.finish("finished")
    (found,) = schedule.manifest_keys()["search"]
    assert 7600 < found["capacity_per_s"] <= 8000 and "rtt_p99 was 12.4 ms over all" in found["note"]


def test_a_rate_that_was_not_offered_does_not_pass():
    def outcome(step):
        return {
            "loss_ratio": 0,
            "warnings": [{"code": "rate_missed", "cause": "slow", "remedy": ""}]
            * (step.case.value("rate") > 50_000),
        }

    found = finding(searching(), outcome)
    assert 47_000 < found["capacity_per_s"] <= 50_000
    assert "not reached" in found["note"]


def test_a_metric_without_a_value_does_not_pass():
    assert finding(searching())["capacity_per_s"] is None


def test_an_unsupported_case_ends_its_search_at_once():
    schedule, rows = replay(searching(), lambda step: {"status": "unsupported", "reason": "no device"})
    assert len(rows) == 1
    assert "no device" in schedule.manifest_keys()["search"][0]["note"]


@pytest.mark.parametrize(
    ("scenario", "outcome"),
    [
        (Scenario(sweep=SIZES, repetitions=3), noisy(0)),
        (Scenario(sweep=SIZES, precision="1%", time_budget="33s"), noisy(0.5)),
        (searching(), lossy_above(12_345)),
    ],
    ids=["rounds", "precision", "search"],
)
def test_resuming_at_any_point_gives_the_trials_of_an_unbroken_run(scenario, outcome):
    whole, rows = replay(scenario, outcome)
    for cut in range(len(rows) + 1):
        resumed, again = replay(scenario, outcome, stored=rows[:cut])
        assert (again, resumed.manifest_keys()) == (rows, whole.manifest_keys())


def test_precision_is_not_reached_on_the_trials_that_survived():
    def outcome(step):
        return (
            {"rtt_p50_ns": None}
            if step.repetition == 2 and step.case.value("size") == 128
            else noisy(0)(step)
        )

    found = replay(Scenario(sweep=SIZES, precision="5%"), outcome)[0].manifest_keys()["precision"]
    assert (found["reached"], found["without_figures"], found["rounds"]) == (False, ["size=128"], 6)


def paced(**budget):
    return Scenario(
        workload="paced", repetitions=3, search={"min_rate": 1000, "max_rate": "1M/s"}, budget=budget
    )


def test_one_trial_fails_a_rate_by_a_bound_on_a_greatest_value():
    def outcome(step):
        return {"rtt_max_ns": 10**9 if step.repetition == 1 and step.case.value("rate") > 50_000 else 10}

    assert 47_000 < finding(paced(rtt_max="< 1ms"), outcome)["capacity_per_s"] <= 50_000


def test_a_rate_does_not_pass_on_the_delay_of_the_messages_that_were_not_lost():
    def outcome(step):
        lost = {
            "status": "degraded",
            "reason": "lost",
            "warnings": [{"code": "messages_lost", "cause": "lost", "remedy": ""}],
        }
        return {"rtt_p99_ns": 10, "loss_ratio": 0} | (lost if step.case.value("rate") > 50_000 else {})

    assert 47_000 < finding(paced(rtt_p99="< 1ms"), outcome)["capacity_per_s"] <= 50_000
    assert finding(paced(rtt_p99="< 1ms", loss_ratio="< 1%"), outcome)["capacity_per_s"] == 1e6


def test_precision_keeps_to_the_repetitions_that_were_asked_for():
    _, rows = replay(Scenario(sweep=SIZES, precision="5%", repetitions=9), noisy(0.001))
    assert len(rows) == 4 * 9


def test_precision_repeats_only_the_cases_whose_baseline_has_a_wide_interval():
    def outcome(step):
        return noisy(0.08 if step.case.value("size") == 64 else 0.001)(step)

    sweep = {"size": [64, 128], "transport": ["tcp", "udp"]}
    scenario = Scenario(sweep=sweep, baseline={"transport": "tcp"}, precision="5%")
    whole, rows = replay(scenario, outcome)
    rounds = whole.manifest_keys()["precision"]["rounds"]
    assert [sum(row["size"] == size for row in rows) for size in (64, 128)] == [2 * rounds, 2 * 5]
    assert rounds > 5
    assert all(replay(scenario, outcome, stored=rows[:cut])[1] == rows for cut in range(len(rows)))
