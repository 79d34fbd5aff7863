import numpy as np
import pytest

from socklab.analysis.steps import find_steps, scatter_between_nights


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
def test_steps_are_found_where_they_were_planted(parts, firsts):
    assert [step.first for step in find_steps(levels(*parts))] == firsts


def test_a_series_without_any_noise_is_no_special_case():
    assert find_steps([1.0] * 20) == []
    assert [step.first for step in find_steps([1.0] * 10 + [1.2] * 10)] == [10]


def test_a_step_stays_where_it_is_as_the_history_grows():
    values = levels((1, 25), (1.15, 200))
    assert {(s.first, s.found) for n in range(30, 225, 15) for s in find_steps(values[:n])} == {(25, 26)}


def test_a_night_whose_own_trials_disagree_is_no_evidence():
    values = levels((1, 20), (1.3, 1))
    assert find_steps(values, [0.01] * 21)
    assert not find_steps(values, [0.01] * 20 + [0.2])


def test_a_slow_creep_is_found_once_it_adds_up():
    creep = (np.array(levels((1, 200))) + np.linspace(0, np.log(1.6), 200)).tolist()
    steps = find_steps(creep)
    assert steps and all(step.after > step.before for step in steps)


def test_a_step_does_not_count_as_scatter():
    variance, freedom = scatter_between_nights(levels((1, 30), (2, 30), noise=0.02))
    assert (variance**0.5, freedom) == (pytest.approx(0.02, rel=0.25), 58)
