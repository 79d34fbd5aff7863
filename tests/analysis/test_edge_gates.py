"""Budgets, comparisons and trends see one bad link, and noise among hundreds raises no alarm."""

import pytest

from known_racks import both_ways, into, one_way, rack, stored_rack, trials_of
from planted import started
from socklab import Scenario, change_points, compare, load
from socklab.analysis.compare.budgets import check_run
from socklab.analysis.compare.run_comparison import compare_between, compare_within
from socklab.analysis.history.changepoints import find_change_points
from socklab.analysis.history.saved_trends import read_history, save_trends
from socklab.analysis.history.series import History, add_run, night_of
from socklab.errors import BudgetError

BAD = one_way("h2", "h5", 10)


def check(run, **budget):
    (only,) = check_run(run, budget)
    return only


def test_a_budget_holds_for_each_edge(tmp_path):
    assert check(rack(), goodput="> 1 Gbit/s").outcome == "met"
    with pytest.raises(BudgetError, match=r"rack \(h2 to h5\): goodput is \d+ Mbit/s \(worst edge"):
        load(stored_rack(tmp_path, slow=BAD).folder).require(goodput="> 1 Gbit/s")
    broken = check(rack(workload="flood", loss=into("h6", 0.01, 0)), loss_ratio="< 0.5%")
    assert (broken.outcome, broken.note) == ("broken", "15 edges break it, all into h6")


def test_the_total_of_an_incast_has_a_budget_beside_that_of_each_edge(tmp_path):
    run = stored_rack(tmp_path, hosts=5, pattern="one incast", noise=0.01, stalls=0)
    budget = Scenario(budget={"goodput": "> 10 Gbit/s", "Total_Goodput": "> 10 Gbit/s"}).budget
    each, total = check_run(run, budget)
    assert (each.outcome, total.outcome) == ("broken", "met")
    assert total.value == pytest.approx(4 * 5e9, rel=0.05)
    load(run.folder).require(total_goodput="> 10 Gbit/s")
    with pytest.raises(BudgetError, match=r"rack \(total\): goodput is [\d.]+ Gbit/s"):
        load(run.folder).require(total_goodput="> 30 Gbit/s", goodput="> 1 Gbit/s")


def test_one_lost_message_breaks_a_budget_that_allows_none():
    trials = trials_of(workload="flood")
    assert check(rack(trials=trials), lost="== 0").outcome == "met"
    trials[1].edges[0]["lost"] = 1
    found = check(rack(trials=trials), lost="== 0")
    assert (found.outcome, found.edge) == ("broken", "h1 to h2")


def test_a_failed_edge_meets_no_budget():
    found = check(rack(failed=lambda a, b, *_: (a, b) == ("h2", "h5")), goodput="> 1 Gbit/s")
    assert (found.broken, found.edge) == (True, "h2 to h5")


def test_noise_takes_edges_across_a_near_limit_without_breaking_it():
    checks = [check(rack(seed), goodput="> 4 Gbit/s") for seed in range(20)]
    assert sum("may be noise" in each.note for each in checks) > 10
    assert sum(each.broken for each in checks) <= 1
    assert check(rack(), goodput="> 5.5 Gbit/s").broken


def test_a_receiver_of_a_multicast_breaks_a_budget_that_the_total_meets():
    run = rack(pattern="multicast", workload="flood", loss=into("h6", 0.02, 0))
    assert run.rows[0]["loss_ratio"] < 0.005
    assert check(run, loss_ratio="< 0.5%").edge == "h1 to h6"
    assert not check(run, messages_per_s="> 100000").broken


def test_an_edge_is_set_against_itself_in_the_baseline():
    def run(slow):
        return rack(trials=[*trials_of(1, case="old", slow=BAD), *trials_of(2, case="new", slow=slow)])

    assert not check(run(BAD), goodput="> 0.5x").broken
    worse = run(lambda a, b: BAD(a, b) * one_way("h7", "h1", 5)(a, b))
    assert check(worse, goodput="> 0.5x").edge == "h7 to h1"
    assert [c.case for c in compare_within(worse).changes if c.verdict == "worse"] == ["new (h7 to h1)"]


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        ({}, {"slow": BAD}, ["rack (h2 to h5)"]),
        ({}, {"slow": into("h3", 3)}, ["rack (into h3)"]),
        ({"slow": BAD}, {"slow": BAD}, []),
        ({"slow": BAD}, {}, []),
        (
            {"workload": "flood"},
            {"workload": "flood", "loss": one_way("h1", "h2", 0.01, 0)},
            ["rack (h1 to h2)"],
        ),
    ],
)
def test_compare_names_what_became_worse(tmp_path, before, after, worse):
    old, new = (
        stored_rack(tmp_path, n, about={"night": n}, **each) for n, each in enumerate((before, after))
    )
    found = compare(old.folder, new.folder)
    assert [change.case for change in found.changes if change.verdict == "worse"] == worse
    assert found.regressed == bool(worse)
    assert all(name in repr(found) for name in worse)
    assert str(load(new.folder).explain(against=old.folder))


def test_equal_runs_seldom_differ_in_an_edge():
    runs = [rack(seed, noise=0.12) for seed in range(21)]
    assert sum(compare_between(runs[n], runs[n + 1], history=[]).regressed for n in range(20)) <= 1


def test_groups_of_runs_see_a_link(tmp_path):
    for n in range(4):
        slow = both_ways("h1", "h2", 4 if n % 2 else 1)
        stored_rack(tmp_path, n, hosts=8, slow=slow, about={"night": n, "tags": {"cable": "ab"[n % 2]}})
    worse = [change.case for change in compare(tmp_path, by="cable").changes if change.verdict == "worse"]
    assert worse == ["rack (between h1 and h2)"]


def alarms(nights):
    history = History()
    for number, run in enumerate(nights):
        add_run(history, night_of(run.folder, run.manifest | {"started": started(number)}), run, run.rows)
    points = find_change_points([*history.series.values()])
    return [(point.series.title, point.series.key.metric.name) for point in points if point.alarms]


def test_trends_see_a_link_and_say_a_shared_regression_once():
    calm = [rack(seed) for seed in range(8)]
    assert not any(alarms(calm[:count]) for count in range(2, 9))
    assert alarms([*calm, rack(8, slow=BAD)]) == [("rack (h2 to h5)", "goodput")]
    assert alarms([*calm, rack(8, slow=lambda a, b: 4)]) == [("rack", "goodput")]


def test_trends_see_a_link_that_begins_to_lose():
    calm = [rack(seed, hosts=8, workload="flood", loss=lambda a, b: 1e-5) for seed in range(6)]
    lossy = rack(6, hosts=8, workload="flood", loss=one_way("h1", "h2", 0.01, 1e-5))
    assert ("rack (h1 to h2)", "loss_ratio") in alarms([*calm, lossy])
    assert not alarms(calm)


def test_the_trend_of_an_edge_outlives_its_runs(tmp_path):
    runs = [stored_rack(tmp_path, n, hosts=6, about={"night": n}) for n in range(6)]
    save_trends(read_history(tmp_path), tmp_path)
    for run in runs:
        run.folder.rename(tmp_path.parent / f"{tmp_path.name}-{run.folder.name}")
    stored_rack(tmp_path, 6, hosts=6, slow=BAD, about={"night": 6})
    assert "rack (h2 to h5)" in set(change_points(tmp_path)["case"])
