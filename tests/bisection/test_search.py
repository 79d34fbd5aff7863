"""The search, on simulated measurements that are judged by the real comparison."""

import math
import random
from statistics import median

import pytest

from socklab.analysis.compare.designs import Paired
from socklab.analysis.compare.looks import alpha_of_look
from socklab.analysis.compare.verdicts import ratio_of
from socklab.analysis.statistics import Rules
from socklab.bisection.search import Search
from socklab.results.metrics import METRICS

EFFECT = 0.02
MOST_ROUNDS = 100


class History:
    """Commits `m0` to `m<length>` in a line. A commit is slower by the `steps` of all its ancestors."""

    def __init__(self, length=64, **steps):
        self.steps, self.graph, self.ancestors = steps, {}, {}
        self.add("m0")
        self.branch("m", "m0", length)

    def add(self, commit, *parents):
        self.graph[commit] = parents
        self.ancestors[commit] = {commit}.union(*(self.ancestors[each] for each in parents))
        return commit

    def branch(self, name, tip, length):
        for number in range(1, length + 1):
            tip = self.add(f"{name}{number}", tip)
        return tip

    def level(self, commit):
        return math.prod(1 + step for each, step in self.steps.items() if each in self.ancestors[commit])

    def parents(self, commit):
        return self.graph[commit]

    def path(self, old, new):
        if old == new:
            return [old]
        return [*self.path(old, next(each for each in self.graph[new] if old in self.ancestors[each])), new]

    def merge_base(self, one, other):
        common = self.ancestors[one] & self.ancestors[other]
        return max(common, key=lambda each: len(self.ancestors[each]), default=None)


class Rounds:
    def __init__(self, commits, unusable, metric):
        self.values, self.unusable, self.metric = {commit: [] for commit in commits}, unusable, metric

    def ratio(self, old, new):
        evidence = Paired(self.values[new], self.values[old])
        return ratio_of(evidence, self.metric, Rules(alpha_of_look(evidence.count), EFFECT))


class Machine:
    """Each trial has its own `noise`, and each round a far larger drift."""

    def __init__(self, history, broken=(), noise=0.001, seed=0, metric="rtt_p50", lies=()):
        self.history, self.broken, self.noise = history, set(broken), noise
        self.metric, self.random, self.lies = METRICS[metric], random.Random(seed), dict(lies)
        self.built, self.trials = set(), 0

    def measure(self, question):
        self.built.update(question.commits)
        unusable = {commit: "it does not build" for commit in question.commits if commit in self.broken}
        reading = Rounds(question.commits, unusable, self.metric)
        levels = {each: self.lies.pop(each, None) or self.history.level(each) for each in question.commits}
        for count in range(1, 0 if unusable else MOST_ROUNDS + 1):
            drift = self.random.lognormvariate(0, 0.2)
            for commit, values in reading.values.items():
                time = levels[commit] * drift * self.random.lognormvariate(0, self.noise)
                values.append(1 / time if self.metric.direction == "higher" else time)
                self.trials += 1
            if count >= question.fewest_rounds and question.is_settled(reading):
                break
        return reading

    def bisect(self, good="m0", bad="m64"):
        higher = self.metric.direction == "higher"
        self.outcome = Search(self.history, self.measure, EFFECT, higher_is_better=higher).between(good, bad)
        return (
            [step.new for step in self.outcome.culprits],
            [(cause, part.old, part.new) for cause, part in self.outcome.unresolved],
        )


@pytest.mark.parametrize("metric", ["rtt_p50", "messages_per_s"])
def test_a_step_is_found_at_every_place_with_eight_builds(metric):
    for place in range(1, 65):
        machine = Machine(History(**{f"m{place}": 0.03}), metric=metric, seed=place)
        assert machine.bisect() == ([f"m{place}"], [])
        assert len(machine.built) == 8
        (step,) = machine.outcome.culprits
        assert step.old == f"m{place - 1}"
        assert step.ratio.interval.value == pytest.approx(
            1.03 if metric == "rtt_p50" else 1 / 1.03, abs=0.003
        )


@pytest.mark.parametrize("steps", [{}, {"m9": -0.2}, {"m9": 0.01}, {"m9": 0.25, "m40": -0.2}])
def test_a_range_that_is_not_worse_costs_two_builds(steps):
    machine = Machine(History(**steps))
    assert machine.bisect() == ([], []) and machine.built == {"m0", "m64"}


@pytest.mark.parametrize(
    ("steps", "culprits"),
    [
        ({"m10": 0.03, "m50": 0.03}, ["m10", "m50"]),
        ({"m10": 0.03, "m50": 0.5}, ["m10", "m50"]),
        ({"m10": 0.5, "m50": 0.03}, ["m10", "m50"]),
        ({"m31": 0.05, "m32": 0.05, "m33": 0.05}, ["m31", "m32", "m33"]),
        ({"m20": 0.1, "m40": -0.05}, ["m20"]),
        ({"m40": 0.3, "m41": -0.2}, ["m40"]),
        ({"m30": 0.25, "m35": -0.2, "m50": 0.05}, ["m30", "m50"]),
        ({"m30": 0.25, "m33": 0.05, "m50": -0.2}, ["m30", "m33"]),
        ({"m10": -0.1, "m40": 0.16}, ["m40"]),
        ({"m5": 0.015, "m50": 0.025}, ["m50"]),
        ({"m5": 0.015, "m20": 0.015, "m50": 0.04}, ["m50"]),
    ],
)
def test_each_step_is_named_and_no_gain_or_small_change(steps, culprits):
    assert Machine(History(**steps)).bisect() == (culprits, [])


def test_the_commit_that_partly_undid_a_step_is_known():
    machine = Machine(History(m20=0.1, m40=-0.05))
    assert machine.bisect() == (["m20"], []) and [step.new for step in machine.outcome.gains] == ["m40"]


def test_a_change_in_many_small_steps_blames_nobody_and_is_not_called_none():
    history = History(**{f"m{place}": 0.001 for place in range(1, 31)})
    assert Machine(history).bisect() == ([], [("gradual", "m0", "m64")])


def test_two_neighbours_are_a_range():
    assert Machine(History(1, m1=0.1)).bisect("m0", "m1") == (["m1"], [])


@pytest.mark.parametrize(("place", "lie"), [("m50", 1.1), ("m10", 1.0)])
def test_a_wrong_turn_is_corrected(place, lie):
    assert Machine(History(**{place: 0.1}), lies={"m32": lie}).bisect() == ([place], [])


def test_a_false_alarm_about_the_ends_comes_to_none():
    machine = Machine(History(), lies={"m64": 1.1})
    assert machine.bisect() == ([], []) and machine.outcome.whole.ratio.verdict == "same"


def test_a_long_stretch_that_does_not_build_is_mostly_left_alone():
    machine = Machine(History(m50=0.05), broken=[f"m{place}" for place in range(12, 41)])
    assert machine.bisect() == (["m50"], [])
    assert set(machine.outcome.skipped) == machine.built & machine.broken and len(machine.built) <= 12


@pytest.mark.parametrize("step", ["m30", "m31", "m32"])
def test_the_range_is_named_if_skipped_commits_hide_the_step(step):
    machine = Machine(History(**{step: 0.05, "m60": 0.05}), broken=["m30", "m31"])
    assert machine.bisect() == (["m60"], [("skipped", "m29", "m32")])


@pytest.mark.parametrize("end", ["m0", "m64"])
def test_an_end_that_does_not_build_stops_the_search_at_once(end):
    machine = Machine(History(m9=0.1), broken=[end])
    assert machine.bisect() == ([], [("skipped", "m0", "m64")]) and len(machine.built) == 2


def merged(**steps):
    """The branch `b` leaves at m2, takes in the branch `c` and m6, goes on as `d`, and joins after m10."""
    history = History(10, **steps)
    history.add("b+c", history.branch("b", "m2", 6), history.branch("c", "b3", 4))
    history.add("b+m", "b+c", "m6")
    history.add("merge", "m10", history.branch("d", "b+m", 4))
    history.branch("n", "merge", 5)
    return history


@pytest.mark.parametrize("good", ["m0", "m4", "m8"])
@pytest.mark.parametrize("step", ["b1", "b5", "c1", "c4", "b+c", "b+m", "d2", "m9", "merge", "n1"])
def test_a_step_is_found_in_a_branch_and_in_a_merge_itself(good, step):
    assert Machine(merged(**{step: 0.05})).bisect(good, "n5") == ([step], [])


@pytest.mark.parametrize("before", [0.3, -0.3])
def test_what_happened_before_the_good_commit_misleads_no_search_of_a_branch(before):
    assert Machine(merged(m3=before, b5=0.05)).bisect("m4", "n5") == (["b5"], [])


def test_a_step_that_a_branch_took_in_from_the_mainline_is_named_once():
    assert Machine(merged(m5=0.05, b2=0.05, d3=0.05)).bisect("m0", "n5") == (["m5", "b2", "d3"], [])


@pytest.mark.parametrize("metric", ["rtt_p50", "messages_per_s"])
@pytest.mark.parametrize("mainline", [-0.2, 0, 0.1])
def test_a_step_in_a_branch_hides_none_in_its_merge(metric, mainline):
    for own, culprits in [(0.3, ["d2", "merge"]), (0, ["d2"])]:
        history = merged(m7=mainline, d2=0.05, merge=own)
        assert Machine(history, metric=metric).bisect("m8", "n5") == (culprits, [])


def test_the_good_commit_may_lie_on_a_branch():
    assert Machine(merged(b1=0.2, m8=0.05)).bisect("b4", "n5") == (["m8"], [])


def test_a_step_that_both_sides_of_a_merge_have_is_named_once_and_only_within_the_range():
    history = History(6, x1=0.05, merge=0.05)
    shared = history.branch("x", "m0", 2)
    history.add("m+x", "m6", shared)
    history.add("merge", "m+x", history.add("b+x", history.branch("b", "m5", 2), shared))
    assert Machine(history).bisect("m+x", "merge") == (["merge"], [])
    assert Machine(history).bisect("m0", "merge") == (["x1", "merge"], [])


def test_each_branch_of_an_octopus_is_searched():
    history = History(3, x2=0.05, y3=0.05)
    history.add("merge", "m3", history.branch("x", "m1", 4), history.branch("y", "m2", 4))
    assert Machine(history).bisect("m0", "merge") == (["x2", "y3"], [])


def test_a_merge_answers_for_an_unrelated_history():
    history = History(3, root=0.05)
    history.add("merge", "m3", history.add("root"))
    assert Machine(history).bisect("m0", "merge") == (["merge"], [])


def test_a_merge_is_not_blamed_for_a_branch_whose_tip_does_not_build():
    assert Machine(merged(d2=0.05), broken=["d4"]).bisect("m0", "n5") == (["d2"], [])
    assert Machine(merged(d4=0.05), broken=["d4"]).bisect("m0", "n5") == ([], [("skipped", "m10", "merge")])


def test_noise_adds_rounds_and_seldom_a_build_or_an_error():
    """Two trials of a round differ by 1.4%, which is half of the step."""
    right, builds, trials = 0, [], []
    for seed in range(100):
        step = f"m{random.Random(seed).randint(1, 64)}"
        machine = Machine(History(**{step: 0.03}), noise=0.01, seed=seed)
        right += machine.bisect() == ([step], [])
        builds.append(len(machine.built))
        trials.append(machine.trials)
    assert right >= 97 and sorted(builds)[96] <= 12 and 70 < median(trials) < 150


def test_noise_alone_names_nobody():
    answers = [Machine(History(), noise=0.015, seed=seed).bisect() for seed in range(100)]
    assert not any(culprits for culprits, _ in answers) and answers.count(([], [])) >= 98


def test_too_much_noise_is_undecided_and_not_none():
    assert Machine(History(m9=0.03), noise=0.5).bisect() == ([], [("undecided", "m0", "m64")])
