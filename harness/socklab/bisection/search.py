"""The search itself. It knows a graph of commits and a way to measure some side by side, and nothing else.

A range whose last commit is worse than its first is narrowed to two neighbours. A fresh measurement then
compares those two, and also what lies before and after them. Only that measurement names a commit, so the
narrowing can be quick: after a wrong turn, or if there is a second step, a part of the range is still worse,
and is searched in the same way.

Every comparison is between a commit and one of its ancestors. A branch may have begun before the good commit,
at another level, so it is compared only with its own beginning, and only once its merge has proved worse.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Protocol

from socklab.analysis import statistics
from socklab.analysis.compare.stopping import FEWEST_ROUNDS
from socklab.analysis.compare.verdicts import Ratio
from socklab.analysis.statistics import Interval

_FEWEST_TO_NARROW = 3
"""Rounds. A wrong turn costs only time, so it needs fewer than a verdict does."""
_DIVIDE = 0.4
"""A commit with this share of a range's change counts as bad. Two equal steps would put a level at a half."""

Answer = Literal["worse", "not worse", "open"]
Cause = Literal["skipped", "undecided", "gradual"]


class Graph(Protocol):
    def parents(self, commit: str) -> Sequence[str]: ...

    def path(self, old: str, new: str) -> list[str]:
        """From `old` to its descendant `new`, each commit a parent of the next."""

    def merge_base(self, one: str, other: str) -> str | None: ...


class Reading(Protocol):
    """What some rounds of side-by-side trials show."""

    @property
    def unusable(self) -> Mapping[str, str]:
        """The commits that do not build or give no valid figure, each with the reason."""

    def ratio(self, old: str, new: str) -> Ratio: ...


class Question(NamedTuple):
    """Commits to measure side by side, for `fewest_rounds` and then until the reading `is_settled`."""

    commits: Sequence[str]
    baseline: str
    fewest_rounds: int
    is_settled: Callable[[Reading], bool]
    purpose: str


Measure = Callable[[Question], Reading]
"""Returns early if a commit is unusable, and unsettled if the time is up."""


class Comparison(NamedTuple):
    old: str
    new: str
    reading: Reading

    @property
    def ratio(self) -> Ratio:
        return self.reading.ratio(self.old, self.new)


@dataclass
class Outcome:
    whole: Comparison | None = None
    """The last measurement of the bad commit against the good one."""
    culprits: list[Comparison] = field(default_factory=list)
    unresolved: list[tuple[Cause, Comparison]] = field(default_factory=list)
    """The ranges that are or may be worse, but in which no commit can be named."""
    skipped: dict[str, str] = field(default_factory=dict)


def short(commit: str) -> str:
    return commit[:10]


class Search:
    def __init__(self, graph: Graph, measure: Measure, effect: float, *, higher_is_better: bool) -> None:
        self._graph, self._measure = graph, measure
        self._smallest, self._sign = math.log1p(effect), -1 if higher_is_better else 1
        self._found = Outcome()

    def between(self, good: str, bad: str) -> Outcome:
        whole = self._found.whole = self._compare(good, bad)
        if whole.reading.unusable:
            self._found.unresolved.append(("skipped", whole))
        else:
            self._follow(whole, self._graph.path(good, bad))
        return self._found

    def _ask(self, question: Question) -> Reading:
        reading = self._measure(question)
        self._found.skipped |= reading.unusable
        return reading

    def _compare(self, old: str, new: str) -> Comparison:
        def is_settled(reading: Reading) -> bool:
            return self._is_final(reading.ratio(old, new))

        purpose = f"comparing {short(new)} with {short(old)}"
        return Comparison(old, new, self._ask(Question([old, new], old, FEWEST_ROUNDS, is_settled, purpose)))

    def _follow(self, part: Comparison, path: list[str]) -> None:
        """Searches a part of `path`, if it is worse."""
        answer = self._answer(part.ratio)
        if answer == "worse":
            self._search(path[path.index(part.old) : path.index(part.new) + 1], part)
        elif answer == "open":
            self._found.unresolved.append(("undecided", part))

    def _search(self, path: list[str], whole: Comparison) -> None:
        old, new = self._narrow(path, whole.ratio)
        reading = self._confirm(path[0], old, new, path[-1])
        if reading.unusable.keys() & {path[0], path[-1]}:
            self._found.unresolved.append(("skipped", whole))
            return
        if reading.unusable:  # it worked before, and is now left out
            self._search(path, whole)
            return
        parts = [Comparison(*pair, reading) for pair in pairwise(dict.fromkeys([path[0], old, new, path[-1]]))]
        again = whole._replace(reading=reading)
        if whole is self._found.whole:
            self._found.whole = again
        for part in parts:
            if part.old == old and self._answer(part.ratio) == "worse":
                self._blame(part)
            else:
                self._follow(part, path)
        if all(self._answer(part.ratio) == "not worse" for part in parts):
            answer = self._answer(again.ratio)
            if answer != "not worse":
                self._found.unresolved.append(("gradual" if answer == "worse" else "undecided", again))

    def _narrow(self, path: list[str], whole: Ratio) -> tuple[str, str]:
        """The last good commit and the first bad one. Any between them have been skipped."""
        low, high, size = 0, len(path) - 1, self._loss(whole).value
        while (place := self._middle(path, low, high)) is not None:
            commit = path[place]

            def is_settled(reading: Reading, commit: str = commit) -> bool:
                return self._shows_side(reading.ratio(path[0], commit), size)

            purpose = f"trying {short(commit)}, with {high - low} commits left"
            reading = self._ask(Question([path[0], commit], path[0], _FEWEST_TO_NARROW, is_settled, purpose))
            if path[0] in reading.unusable:
                break
            if not reading.unusable:
                is_bad = self._is_bad(reading.ratio(path[0], commit), size)
                low, high = (low, place) if is_bad else (place, high)
        return path[low], path[high]

    def _middle(self, path: list[str], low: int, high: int) -> int | None:
        """That of the longest stretch that is untried, since the neighbours of a broken commit often are too."""
        tried = [low, *(place for place in range(low + 1, high) if path[place] in self._found.skipped), high]
        first, last = max(pairwise(tried), key=lambda stretch: stretch[1] - stretch[0])
        return (first + last) // 2 if last - first > 1 else None

    def _shows_side(self, ratio: Ratio, size: float | None) -> bool:
        """Whether a commit differs from the end of the range that it is farther from."""
        loss = self._loss(ratio)
        if size is None or loss.value is None or loss.low is None or loss.high is None:
            return self._is_final(ratio)
        rest = Interval(size - loss.value, size - loss.high, size - loss.low)
        return statistics.decide(loss if self._is_bad(ratio, size) else rest) == "higher"

    def _is_bad(self, ratio: Ratio, size: float | None) -> bool:
        """A count that was zero has no ratio, so its verdict decides."""
        loss = self._loss(ratio).value
        return ratio.verdict == "worse" if size is None or loss is None else loss >= _DIVIDE * size

    def _confirm(self, first: str, old: str, new: str, last: str) -> Reading:
        commits = list(dict.fromkeys([first, old, new, last]))

        def is_settled(reading: Reading) -> bool:
            parts = [reading.ratio(*pair) for pair in pairwise(commits)]
            explained = any(part.verdict == "worse" for part in parts)
            return all(map(self._is_final, parts if explained else [*parts, reading.ratio(first, last)]))

        purpose = f"confirming {short(new)} against {short(old)}"
        return self._ask(Question(commits, old, FEWEST_ROUNDS, is_settled, purpose))

    def _blame(self, step: Comparison) -> None:
        """A merge is the culprit only if no branch that it brings in was worse by itself."""
        parents = self._graph.parents(step.new)
        if step.old not in parents:
            self._found.unresolved.append(("skipped", step))
            return
        before = len(self._found.culprits), len(self._found.unresolved)
        whole = [self._search_branch(step.old, tip) for tip in parents if tip != step.old]
        if before != (len(self._found.culprits), len(self._found.unresolved)):
            return
        if all(whole):
            self._found.culprits.append(step)
        else:
            self._found.unresolved.append(("skipped", step))

    def _search_branch(self, mainline: str, tip: str) -> bool:
        """Returns False if commits at its ends had to be left out."""
        base = self._graph.merge_base(mainline, tip)
        if base is None or base == tip:
            return True  # an unrelated history has no level to be compared with
        path = self._graph.path(base, tip)
        while len(usable := [commit for commit in path if commit not in self._found.skipped]) > 1:
            if not (branch := self._compare(usable[0], usable[-1])).reading.unusable:
                self._follow(branch, path)
                return (branch.old, branch.new) == (base, tip)
        return False

    def _answer(self, ratio: Ratio) -> Answer:
        """It does not matter whether a commit is the same or better, so one bound can decide."""
        if ratio.verdict != "inconclusive":
            return "worse" if ratio.verdict == "worse" else "not worse"
        most = self._loss(ratio).high
        return "not worse" if most is not None and most <= self._smallest and not ratio.doubt else "open"

    def _is_final(self, ratio: Ratio) -> bool:
        """More rounds narrow an interval, but remove no doubt about the trials."""
        return self._answer(replace(ratio, doubt="")) != "open"

    def _loss(self, ratio: Ratio) -> Interval:
        """The logarithm of the ratio, with a sign that makes it positive for the worse."""
        logs = ratio.interval.log()
        if self._sign > 0:
            return logs
        return Interval(*(None if part is None else -part for part in (logs.value, logs.high, logs.low)))
