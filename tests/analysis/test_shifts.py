from itertools import product

import numpy as np
import pytest

from socklab.analysis.history.levels import WINDOW, best_split, reach
from socklab.analysis.history.shifts import find_shifts, scatter_between_nights


def levels(*parts, noise=0.01):
    values = np.log(np.concatenate([[factor] * nights for factor, nights in parts]))
    return (values + np.random.default_rng(1).normal(0, noise, len(values))).tolist()


@pytest.mark.parametrize(
    ("parts", "firsts"),
    [
        ([(1, 1)], []),
        ([(1, 30), (1.03, 30)], []),
        ([(1, 30), (3, 1), (1, 10)], []),
        ([(1, 30), (3, 1)], [30]),
        ([(1, 30), (1.12, 1)], []),
        ([(1, 30), (1.5, 3), (1, 30)], [30, 33]),
        ([(1, 20), (1.2, 20), (1.44, 20), (0.8, 20)], [20, 40, 60]),
        ([(1, 20), (50, 1), (1, 9), (1.3, 1)], [30]),
        ([(1, 300), (1.15, 300)], [300]),
    ],
    ids=["one", "small", "spike", "last", "unsure", "undone", "stairs", "after-a-spike", "long"],
)
def test_shifts_are_found_where_they_were_planted(parts, firsts):
    assert [step.first for step in find_shifts(levels(*parts))] == firsts


def test_a_series_without_any_noise_is_no_special_case():
    assert find_shifts([1.0] * 20) == []
    assert [step.first for step in find_shifts([1.0] * 10 + [1.2] * 10)] == [10]


def test_a_step_stays_where_it_is_as_the_history_grows():
    values = levels((1, 25), (1.15, 200))
    assert {(s.first, s.found) for n in range(30, 225, 15) for s in find_shifts(values[:n])} == {(25, 26)}


def test_a_night_whose_own_trials_disagree_is_no_evidence():
    values = levels((1, 20), (1.3, 1))
    assert find_shifts(values, [0.01] * 21)
    assert not find_shifts(values, [0.01] * 20 + [0.2])


def test_a_slow_creep_is_found_once_it_adds_up():
    creep = (np.array(levels((1, 200))) + np.linspace(0, np.log(1.6), 200)).tolist()
    steps = find_shifts(creep)
    assert steps and all(step.after > step.before for step in steps)


@pytest.mark.parametrize("nights", [2, 3, 17, WINDOW])
def test_the_best_split_leaves_the_least_squares_of_the_clipped_nights(nights):
    for window in np.random.default_rng(2).standard_t(2, (20, nights)) / 20:
        most = reach(1.4826 * np.median(abs(np.diff(window))) / np.sqrt(2))
        clipped = np.clip(window - np.median(window), -most, most)
        squares = [sum(len(p) * p.var() for p in np.split(clipped, [k])) for k in range(1, nights)]
        assert best_split(window.tolist()) == 1 + np.argmin(squares)


def test_a_step_does_not_count_as_scatter():
    variance, freedom = scatter_between_nights(levels((1, 30), (2, 30), noise=0.02))
    assert (variance**0.5, freedom) == (pytest.approx(0.02, rel=0.25), 58)


@pytest.mark.parametrize("worse", [1, -1])
@pytest.mark.parametrize("steady", [1, 2, 3, 6])
def test_a_regression_stays_while_no_night_is_near_the_old_level(steady, worse):
    for factors in product([1.3, 2, 5.7, 10, 100], repeat=3):
        values = (worse * np.log([1] * steady + [*factors])).tolist()
        for nights in range(steady + 1, len(values) + 1):
            step = find_shifts(values[:nights], worse=worse)[0]
            assert (step.first, step.before) == (steady, 0) and worse * step.after > 0, factors


def test_the_trials_of_a_bad_night_do_not_widen_what_is_near_the_old_level():
    assert find_shifts(np.log([1, 10, 2]).tolist(), [0.01, 0.4, 0.01])[0].first == 1


def is_open(values, **options):
    return any(step.after > step.before and not step.recovered for step in find_shifts(values, **options))


@pytest.mark.parametrize("factors", [[1, 10, 1], [1, 10, 1.04], [1, 10, 5.7, 1], [1, 1.2, 0.85, 10, 1]])
def test_bad_nights_end_with_a_night_at_the_old_level(factors):
    assert is_open(np.log(factors[:-1]).tolist()) and not is_open(np.log(factors).tolist())


@pytest.mark.parametrize("steady", [1, 3, 6])
def test_no_erratic_history_ends_an_alarm_above_the_old_level(steady):
    for factors in product([1.12, 1.3, 2, 10], repeat=4):
        values = np.log([1] * steady + [1.25, *factors]).tolist()
        assert all(is_open(values[:nights]) for nights in range(steady + 1, len(values) + 1)), factors


@pytest.mark.parametrize("factors", [[1, 1.15, 1.07, 10], [1, 1, 1, 1.13, 5], [1, 1, 1, 0.7, 2.1]])
def test_a_few_unsteady_nights_do_not_hide_a_very_bad_one(factors):
    assert is_open(np.log(factors).tolist())


def test_a_regression_does_not_scroll_out_of_the_window():
    assert is_open(levels((1, 8), (1.1, 5 * WINDOW)))


def test_one_good_night_amid_a_regression_leaves_the_same_step_open():
    (step,) = find_shifts(levels((1, 10), (1.5, 10), (1, 1), (1.5, 1)))
    assert (step.first, step.recovered) == (10, False)


def test_a_slow_recovery_ends_the_alarm_only_when_it_is_complete():
    values = levels((1, 10), (1.4, 10)) + np.linspace(np.log(1.4), 0, 40).tolist() + levels((1, 20))
    assert all(is_open(values[:nights]) for nights in range(11, 54)) and not is_open(values)


def test_series_that_are_added_later_end_no_alarm():
    values = np.log([1, 1.21, 1.21]).tolist()
    assert is_open(values, family=[1, 1, 10**6]) and not is_open(values[:2], family=10**6)
