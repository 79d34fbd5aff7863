"""Drift is estimated from true repeats, and from nothing else."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import socklab
from planted import store, store_history
from socklab.cli import cli

QUIET = 20_000 * np.array([1.0, 1.01, 0.99, 1.005, 0.995, 1.01, 0.99])
CALM = np.array([1, 1.02, 0.985, 1.01, 0.975, 1.015, 0.99, 1.025])
RESTLESS = np.array([1, 1.1, 0.92, 1.07, 0.9, 1.05, 0.95, 1.09])


def runs(out, levels, about=lambda night: {}):
    return store_history(out, np.asarray(levels)[:, None, None] * QUIET, about)


def verdict(old, new):
    return socklab.compare(old, new, metrics="rtt_p50").changes[0].verdict


@pytest.mark.parametrize("factor", [9, 1.7])
@pytest.mark.parametrize(("before", "after"), [("main", "branch"), ("z", "a"), ("one", "one")])
def test_a_regression_is_worse_however_often_it_is_repeated(tmp_path, factor, before, after):
    found = []
    for number, (old, new) in enumerate(zip(CALM, CALM[::-1], strict=True)):
        older = store(tmp_path / before, {"a": QUIET * old}, night=2 * number)
        newer = store(tmp_path / after, {"a": QUIET * new * factor}, night=2 * number + 1)
        found.append(verdict(older.folder, newer.folder))
    assert found == ["worse"] * len(CALM)


def test_regressions_of_many_sizes_in_one_folder_are_not_drift(tmp_path):
    folders = runs(tmp_path, [1, 9, 1.01, 3, 0.99, 2, 1.02, 1.5])
    assert verdict(*folders[-2:]) == "worse"


def test_a_difference_that_repeats_is_worse_even_on_a_restless_machine(tmp_path):
    old = runs(tmp_path / "main", RESTLESS)[0]
    assert verdict(old, runs(tmp_path / "once", [1.22])[0]) == "inconclusive"
    comparison = socklab.compare(old, runs(tmp_path / "often", 1.22 * RESTLESS)[0])
    assert comparison.regressed and "has repeated in 8 runs" in comparison.notes[0]


def test_noisy_trials_do_not_let_a_repeated_regression_through(tmp_path):
    noisy = {"case0": 1.5 * QUIET * [0.4, 2.5, 1, 0.5, 2, 0.6, 1.7]}
    old, _ = runs(tmp_path / "main", CALM)[0], runs(tmp_path / "branch", 1.5 * CALM)
    assert verdict(old, store(tmp_path / "alone", noisy, night=9).folder) == "inconclusive"
    assert verdict(old, store(tmp_path / "branch", noisy, night=9).folder) == "worse"


def test_a_branch_that_was_fixed_is_not_blamed_for_its_earlier_runs(tmp_path):
    old, new = runs(tmp_path / "main", RESTLESS)[0], runs(tmp_path / "branch", [*(1.6 * RESTLESS), 1.1])[-1]
    assert verdict(old, new) == "inconclusive"


def test_runs_with_another_tag_show_no_drift_between_the_two_kinds(tmp_path):
    levels = np.ravel([CALM, 1.1 * CALM], order="F")
    folders = runs(tmp_path, levels, lambda night: {"tags": {"build": night, "library": "ab"[night % 2]}})
    assert verdict(*folders[-2:]) == "worse"


def test_a_tag_that_differs_in_every_run_does_not_stop_the_learning(tmp_path):
    folders = runs(tmp_path, RESTLESS, lambda night: {"tags": {"commit": f"c{night}"}})
    assert verdict(*folders[:2]) == "inconclusive"


def test_drift_is_not_learnt_from_another_version(tmp_path):
    folders = runs(tmp_path, [*RESTLESS, 1, 1.12], lambda night: {"socklab": "1.0" if night < 8 else "1.1"})
    comparison = socklab.compare(*folders[-2:])
    assert comparison.history == [] and "No other runs were used" in comparison.notes[0]


def test_a_machine_that_switches_between_two_states_has_drift_and_no_regression(tmp_path):
    folders = runs(tmp_path, [1, 1.14, 1.002, 0.998, 1.142, 1.138, 1.001, 1.14])
    assert verdict(*folders[-2:]) == "inconclusive"


def test_a_long_calm_history_shows_small_differences_and_sameness(tmp_path):
    folders = runs(tmp_path, [*CALM**0.3, *CALM**0.4, 1, 1, 1.07])
    assert verdict(*folders[-2:]) == "worse"
    shutil.rmtree(folders.pop())
    assert verdict(*folders[-2:]) == "same"


def command(*words):
    return CliRunner().invoke(cli, ["compare", *map(str, words)], catch_exceptions=False)


def test_the_output_names_the_runs_that_it_used_and_they_can_be_chosen(tmp_path):
    *earlier, old, new = runs(tmp_path / "all", [*CALM, 1.3])
    beside = command(old, new)
    assert beside.exit_code == 1 and all(run.name in beside.stdout for run in earlier)
    found = json.loads(command(old, new, "--json").stdout)
    assert found["history"] == [*map(str, [*earlier, old])]

    copies = [shutil.copytree(run, tmp_path / name / "run") for name, run in (("x", old), ("y", new))]
    for alone in (command(*copies, "--json"), command(old, new, "--no-history", "--json")):
        assert alone.exit_code == 0 and json.loads(alone.stdout)["history"] == []
    for chosen in ([tmp_path / "all"], found["history"]):
        again = json.loads(command(*copies, "--json", *(f"--history={run}" for run in chosen)).stdout)
        assert again["comparisons"] == found["comparisons"]
    assert socklab.compare(old, new, history=earlier[:4]).history == [*earlier[:4], old]


def test_naming_the_runs_that_were_used_gives_the_same_verdicts_for_a_branch(tmp_path):
    old, new = runs(tmp_path / "main", RESTLESS)[0], runs(tmp_path / "branch", 1.22 * RESTLESS)[0]
    found = socklab.compare(old, new)
    assert len(found.history) == 16
    assert socklab.compare(old, new, history=found.history).changes == found.changes


def test_copies_of_a_run_are_no_history(tmp_path):
    old, new = runs(tmp_path, [1, 1.2])
    for number in range(12):
        shutil.copytree(old, tmp_path / f"copy{number}")
    assert socklab.compare(old, new).history == [] and verdict(old, new) == "inconclusive"
    assert command(old, tmp_path / "copy0", "--effect=100%", "--strict").exit_code == 1


def test_a_history_that_cannot_be_used_is_not_passed_over_in_silence(tmp_path):
    old, new = runs(tmp_path / "all", [1, 1.2])
    elsewhere = store(tmp_path / "other", {"case0": QUIET}, receiver="far").folder
    assert f"differ: {elsewhere}." in socklab.compare(old, new, history=elsewhere).notes[1]
    for words in ([old, new, "--history", tmp_path / "gone"], [old, "--no-history"]):
        assert command(*words).exit_code == 2
