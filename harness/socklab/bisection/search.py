"""The search itself. It knows a graph of commits and a way to measure some side by side, and nothing else.

A range whose last commit is worse than its first is narrowed to two neighbours. A fresh measurement then
compares those two, and also what lies before and after them. Only that measurement names a commit, so the
narrowing can be quick: after a wrong turn, or if there is a second step, a part of the range is still worse,
and is searched in the same way. So is a part that is better, since its gain can hide another step.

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
"""A commit with this share of a range's change counts as changed. Between two equal steps it has half."""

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
    gains: list[Comparison] = field(default_factory=list)
    """The steps for the better that the search came across."""
    unresolved: list[tuple[Cause, Comparison]] = field(default_factory=list)
    """The ranges that are or may be worse, but in which no commit can be named."""
    skipped: dict[str, str] = field(default_factory=dict)


def short(commit: str) -> str:
    return commit[:10]


class Search:
    def __init__(self, graph: Graph, measure: Measure, effect: float, *, higher_is_better: bool) -> None:
        self._graph, self._measure = graph, measure
        self._smallest, self._higher_is_better = math.log1p(effect), higher_is_better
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
            self._search(part, path)
        elif answer == "open":
            self._found.unresolved.append(("undecided", part))

    def _search(self, whole: Comparison, around: list[str]) -> None:
        """For a part of the path `around` it that is worse or better."""
        path = around[around.index(whole.old) : around.index(whole.new) + 1]
        old, new = self._narrow(path, whole.ratio)
        commits = list(dict.fromkeys([whole.old, old, new, whole.new]))
        reading = self._confirm(commits, old, new)
        if reading.unusable.keys() & {whole.old, whole.new}:
            self._found.unresolved.append(("skipped", whole._replace(reading=reading)))
            return
        if reading.unusable:  # it worked before, and is now left out
            self._search(whole, path)
            return
        parts = [Comparison(*pair, reading) for pair in pairwise(commits)]
        again = whole._replace(reading=reading)
        if whole is self._found.whole:
            self._found.whole = again
        for part in parts:
            verdict = part.ratio.verdict
            if part.old == old and verdict == "worse":
                self._blame(part)
            elif part.old == old and verdict == "better":
                self._found.gains.append(part)
            elif verdict == "better":
                self._search(part, path)
            else:
                self._follow(part, path)
        if all(self._answer(part.ratio) == "not worse" for part in parts):
            answer = self._answer(again.ratio)
            if answer != "not worse":
                self._found.unresolved.append(("gradual" if answer == "worse" else "undecided", again))

    def _narrow(self, path: list[str], whole: Ratio) -> tuple[str, str]:
        """The last commit before the change and the first with it. Any between them have been skipped."""
        first, low, high = path[0], 0, len(path) - 1
        while (place := self._middle(path, low, high)) is not None:
            commit = path[place]

            def is_settled(reading: Reading, commit: str = commit) -> bool:
                return self._shows_side(reading.ratio(first, commit), whole)

            purpose = f"trying {short(commit)}, with {high - low} commits left"
            reading = self._ask(Question([first, commit], first, _FEWEST_TO_NARROW, is_settled, purpose))
            if first in reading.unusable:
                break
            if not reading.unusable:
                changed = _has_change(reading.ratio(first, commit), whole)
                low, high = (low, place) if changed else (place, high)
        return path[low], path[high]

    def _middle(self, path: list[str], low: int, high: int) -> int | None:
        """That of the longest untried stretch, since a broken commit often has broken neighbours."""
        tried = [low, *(place for place in range(low + 1, high) if path[place] in self._found.skipped), high]
        first, last = max(pairwise(tried), key=lambda stretch: stretch[1] - stretch[0])
        return (first + last) // 2 if last - first > 1 else None

    def _shows_side(self, ratio: Ratio, whole: Ratio) -> bool:
        """Whether a commit differs from the end of the range that it is not counted with."""
        own, size = ratio.interval.log(), whole.interval.log().value
        if size is None or own.value is None or own.low is None or own.high is None:
            return self._is_final(ratio)
        end = 0 if _has_change(ratio, whole) else size
        return statistics.differs(Interval(own.value - end, own.low - end, own.high - end))

    def _confirm(self, commits: list[str], old: str, new: str) -> Reading:
        def is_settled(reading: Reading) -> bool:
            parts = [reading.ratio(*pair) for pair in pairwise(commits)]
            explained = any(part.verdict == "worse" for part in parts)
            whole = [] if explained else [reading.ratio(commits[0], commits[-1])]
            return all(map(self._is_final, [*parts, *whole]))

        purpose = f"confirming {short(new)} against {short(old)}"
        return self._ask(Question(commits, old, FEWEST_ROUNDS, is_settled, purpose))

    def _blame(self, step: Comparison) -> None:
        """A merge is a culprit only for what no branch that it brings in explains."""
        parents = self._graph.parents(step.new)
        if step.old not in parents:
            self._found.unresolved.append(("skipped", step))
            return
        before = len(self._found.culprits), len(self._found.unresolved)
        tips = [tip for tip in parents if tip != step.old]
        whole = [self._search_branch(step.old, tip) for tip in tips]
        # With several merge bases, a branch can have steps that the mainline had already.
        self._found.culprits[before[0] :] = [
            each
            for each in self._found.culprits[before[0] :]
            if self._graph.merge_base(step.old, each.new) != each.new
        ]
        if before != (len(self._found.culprits), len(self._found.unresolved)):
            if whole == [True]:
                self._blame_for_the_rest(step, tips[0])
        elif all(whole):
            self._found.culprits.append(step)
        else:
            self._found.unresolved.append(("skipped", step))

    def _blame_for_the_rest(self, step: Comparison, tip: str) -> None:
        """Against its branch, a merge should lose no more than the mainline has since the branch left it."""
        own = self._compare(tip, step.new)
        if own.reading.unusable or self._answer(own.ratio) == "open":
            self._found.unresolved.append(("skipped" if own.reading.unusable else "undecided", own))
            return
        if self._answer(own.ratio) == "not worse":
            return
        if (base := self._graph.merge_base(step.old, tip)) and base != step.old:
            mainline = self._compare(base, step.old)
            if mainline.reading.unusable:
                self._found.unresolved.append(("skipped", mainline))
                return
            if self._losses(own.ratio)[0] - max(self._losses(mainline.ratio)[1], 0) <= self._smallest:
                return
        self._found.culprits.append(own)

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
        return "not worse" if not ratio.doubt and self._losses(ratio)[1] <= self._smallest else "open"

    def _losses(self, ratio: Ratio) -> tuple[float, float]:
        """The least and the greatest that its interval allows, as logarithms."""
        logs = ratio.interval.log()
        if logs.low is None or logs.high is None:
            return -math.inf, math.inf
        return (-logs.high, -logs.low) if self._higher_is_better else (logs.low, logs.high)

    def _is_final(self, ratio: Ratio) -> bool:
        """More rounds narrow an interval, but remove no doubt about the trials."""
        return self._answer(replace(ratio, doubt="")) != "open"


def _has_change(ratio: Ratio, whole: Ratio) -> bool:
    """A count that was zero has no ratio, so its verdict decides."""
    own, size = ratio.interval.log().value, whole.interval.log().value
    return ratio.verdict == whole.verdict if own is None or not size else own / size >= _DIVIDE
