"""The ratio between two sets of trials, with its interval, its verdict and the figures that it divides."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from socklab.analysis.cases import Rounds, rounds
from socklab.analysis.figures import MEAN_TRIAL, TYPICAL_TRIAL
from socklab.analysis.statistics import (
    Estimate,
    Interval,
    Verdict,
    from_logs,
    geometric_mean,
    judge,
    logs,
    trim,
)
from socklab.analysis.student import normal_value
from socklab.results.histogram import WIDEST_BUCKET
from socklab.results.metrics import PERCENTILES, Metric
from socklab.results.trial import TrialRow

_MOST_ROUNDS = 10_000
_NO_SCATTER = 1e-9
_ALL_WORSE = "the trials scatter widely, but every one of them is worse"


@dataclass(frozen=True)
class Rules:
    """How strictly a ratio is judged."""

    alpha: float
    effect: float
    adaptive: bool = False  # the number of rounds depended on the data
    robust: bool = True  # an inconclusive ratio is tested again in ways that stalled trials cannot sway

    def margin(self, estimate: Estimate) -> float | None:
        margin = estimate.margin(self.alpha)
        if margin is None or not self.adaptive:
            return margin
        # A run that ends once its interval is narrow tends to end when its scatter happens to look small.
        # That bias falls with 1/n, and this allowance outweighs it (tests/analysis/test_simulations.py).
        return margin * (1 + 2 / estimate.freedom)


class Operands(NamedTuple):
    """The two figures whose quotient a ratio is. `note` explains them unless they are the usual ones."""

    new: float | None
    old: float | None
    basis: str = TYPICAL_TRIAL
    note: str = ""


@dataclass(frozen=True)
class Ratio:
    """A judged ratio. `trials` counts the side with fewer, and `note` explains the verdict."""

    operands: Operands
    interval: Interval = field(default_factory=Interval)
    verdict: Verdict = "inconclusive"
    trials: int = 0
    note: str = ""
    rounds_needed: int | None = None


def baseline_rounds(trials: Iterable[TrialRow], baseline: Iterable[TrialRow], metric: Metric) -> Rounds:
    """The baseline's value in each round, as it was measured beside the case's own trial."""
    return as_measured_beside(trials, rounds(baseline, metric), metric)


def as_measured_beside(trials: Iterable[TrialRow], baseline: Rounds, metric: Metric) -> Rounds:
    """Replaces the baseline's values by those that were measured again beside these trials."""
    found = dict(baseline)
    for row in trials:
        if (beside := row.get("baseline_figures")) and metric.column in beside and row["repetition"] in found:
            found[row["repetition"]] = float(beside[metric.column])
    return found


def paired_logs(case: Rounds, baseline: Rounds) -> list[float]:
    """The log ratio in each round that has both. Whatever a round's trials share cancels out."""
    return _log_ratios(_shared(case, baseline))


def paired_ratio(case: Rounds, baseline: Rounds, metric: Metric, rules: Rules) -> Ratio:
    """The case over its baseline, round by round if they share two rounds or more."""
    pairs = _shared(case, baseline)
    differences = _log_ratios(pairs)
    count = len(differences)
    if count < 2:
        return unpaired_ratio(list(case.values()), list(baseline.values()), metric, rules)
    operands = _typical(*zip(*pairs, strict=True))
    if count < max(len(case), len(baseline)):
        operands = operands._replace(note=f"the figures are of the {count} rounds that measured both cases")
    ratio = log_ratio(operands, Estimate.of(differences), count, metric, rules)
    if ratio.verdict != "inconclusive" or not rules.robust:
        return ratio
    if shown := _all_worse(ratio, differences, 2.0**-count, metric, rules):
        return shown
    estimate = Estimate.trimmed(differences)
    if not _leans_worse(estimate, metric, rules):
        return ratio
    middle = trim(sorted(pairs, key=lambda pair: pair[0] / pair[1]))
    trimmed = log_ratio(_trimmed(*zip(*middle, strict=True)), estimate, count, metric, rules)
    return _despite_stalls(ratio, trimmed)


def unpaired_ratio(
    new: Sequence[float], old: Sequence[float], metric: Metric, rules: Rules, drift: float = 0
) -> Ratio:
    """`new` over `old`. `drift` is the least margin of the log ratio, which two runs need."""
    trials = min(len(new), len(old))
    if not trials:
        note = f"no trial measured {metric.name}" + (" on one side" if new or old else "")
        return Ratio(_typical(new, old) if min([*new, *old], default=1) > 0 else _means(new, old), note=note)
    if min(*new, *old) <= 0:
        return _ratio_with_zeros(new, old, metric, rules, drift)
    after, before = logs(new), logs(old)
    estimate = Estimate.of(after).minus(Estimate.of(before))
    ratio = log_ratio(_typical(new, old), estimate, trials, metric, rules, drift)
    if ratio.verdict != "inconclusive" or not rules.robust:
        return ratio
    extremes = [min(after) - max(before), max(after) - min(before)]
    chance = 1 / math.comb(len(new) + len(old), trials)
    if shown := _all_worse(ratio, extremes, chance, metric, rules, drift):
        return shown
    estimate = Estimate.trimmed(after).minus(Estimate.trimmed(before))
    if not _leans_worse(estimate, metric, rules):
        return ratio
    operands = _trimmed(trim(sorted(new)), trim(sorted(old)))
    return _despite_stalls(ratio, log_ratio(operands, estimate, trials, metric, rules, drift))


def log_ratio(
    operands: Operands,
    estimate: Estimate,
    trials: int,
    metric: Metric,
    rules: Rules,
    drift: float = 0,
) -> Ratio:
    """Judges the ratio of the `operands`, whose logarithm is `estimate`."""
    margin, least = rules.margin(estimate), drift
    if margin is not None:
        if margin < _NO_SCATTER and _is_percentile(metric):  # no trial left its histogram bucket
            least = max(least, math.log1p(WIDEST_BUCKET))
        # Runs scatter by their trials' noise as well as by drift, so the two margins are not added.
        margin = max(margin, least)
    interval = from_logs(estimate.mean, margin)
    note = "an interval needs two trials or more" if margin is None else ""
    verdict = judge(interval, metric.direction == "higher", rules.effect)
    undecided = verdict == "inconclusive" and margin is not None
    needed = rounds_needed(estimate, trials, rules, least) if undecided else None
    return Ratio(operands, interval, verdict, trials, note, needed)


def _is_percentile(metric: Metric) -> bool:
    return metric.histogram is not None and metric.histogram.statistic in PERCENTILES


def rounds_needed(estimate: Estimate, trials: int, rules: Rules, drift: float = 0) -> int | None:
    """How many rounds would give a verdict, if the ratio and the scatter stayed as they are."""
    distance, effect = abs(estimate.mean), math.log1p(rules.effect)
    room = distance if distance >= effect else effect - distance

    def decides(count: int) -> bool:
        freedom = estimate.freedom * (count - 1) / (trials - 1)
        margin = rules.margin(Estimate(0, estimate.variance * trials / count, freedom))
        return max(margin or 0, drift) < room

    if drift >= room or room**2 == 0:
        return None
    # Student's t needs more rounds than the normal distribution, by about this many (Guenther, 1981).
    z = normal_value(rules.alpha)
    extra = (z * z + 1) / 2 * (trials - 1) / estimate.freedom
    guess = z * z * estimate.variance * trials / room**2 + extra
    return _least(decides, range(trials + 1, _MOST_ROUNDS + 1), math.ceil(min(guess, _MOST_ROUNDS)))


def _least(suffices: Callable[[int], bool], counts: range, guess: int) -> int | None:
    """The least of the counts that suffices. The guess only saves time, if it is close."""
    place, step = max(guess - counts.start, 0), 1
    low, high = 0, len(counts)
    while low <= place < high:
        if suffices(counts[place]):
            high, place = place, place - step
        else:
            low, place = place + 1, place + step
        step *= 2
    place = bisect.bisect_left(counts, True, low, high, key=suffices)
    return counts[place] if place < len(counts) else None


def _log_ratios(pairs: Sequence[tuple[float, float]]) -> list[float]:
    found = [math.log(a / b) for a, b in pairs if a > 0 and b > 0]
    return found if len(found) == len(pairs) else []


def _shared(case: Rounds, baseline: Rounds) -> list[tuple[float, float]]:
    return [(value, baseline[repetition]) for repetition, value in case.items() if repetition in baseline]


def _typical(new: Sequence[float], old: Sequence[float]) -> Operands:
    return Operands(geometric_mean(new) if new else None, geometric_mean(old) if old else None)


def _trimmed(new: Sequence[float], old: Sequence[float]) -> Operands:
    note = "the figures and the ratio leave out the highest and the lowest fifth of the trials"
    return Operands(geometric_mean(new), geometric_mean(old), "trimmed trials", note)


def _means(new: Sequence[float], old: Sequence[float]) -> Operands:
    note = "some trials are zero, so the figures are arithmetic means and their difference is judged"
    after, before = (Estimate.of(values).mean if values else None for values in (new, old))
    return Operands(after, before, MEAN_TRIAL, note if new and old and any([*new, *old]) else "")


def _all_worse(
    ratio: Ratio,
    differences: Sequence[float],
    chance: float,
    metric: Metric,
    rules: Rules,
    drift: float = 0,
) -> Ratio | None:
    """A stalled trial widens Student's interval. That must not hide a case that is worse in every trial.

    `differences` are log ratios between trials, and `chance` is how often luck alone makes them all worse.
    """
    higher = metric.direction == "higher"
    least = -max(differences) if higher else min(differences)
    if 2 * chance <= rules.alpha and least > max(math.log1p(rules.effect), drift):
        bound = {"high": math.exp(drift - least)} if higher else {"low": math.exp(least - drift)}
        return replace(
            ratio,
            interval=replace(ratio.interval, **bound),
            verdict="worse",
            note=_ALL_WORSE,
            rounds_needed=None,
        )
    return None


def _leans_worse(estimate: Estimate, metric: Metric, rules: Rules) -> bool:
    """Whether the ratio is far enough on the bad side to be worth judging."""
    worse_by = -estimate.mean if metric.direction == "higher" else estimate.mean
    return worse_by >= math.log1p(rules.effect) / 2


def _despite_stalls(ratio: Ratio, trimmed: Ratio) -> Ratio:
    """The trimmed ratio, if it shows a worse case that stalled trials hide in the plain one."""
    if trimmed.verdict == "worse" and 2 * _width(trimmed.interval) < _width(ratio.interval):
        return trimmed
    return ratio


def _width(interval: Interval) -> float:
    return math.log(interval.high / interval.value) if interval.high and interval.value else math.inf


def _ratio_with_zeros(
    new: Sequence[float], old: Sequence[float], metric: Metric, rules: Rules, drift: float
) -> Ratio:
    """Zero has no logarithm, so counts such as losses are judged by the difference of their means."""
    trials, base, means = min(len(new), len(old)), Estimate.of(old).mean, _means(new, old)
    if trials > 1 and not any([*new, *old]):
        return Ratio(means, Interval(1.0, 1.0, 1.0), "same", trials, "zero on both sides")
    difference = Estimate.of(new).minus(Estimate.of(old))
    margin = rules.margin(difference)
    smallest = max(rules.effect * abs(base), math.expm1(drift) * min(base, base + difference.mean))
    verdict: Verdict = "inconclusive"
    if margin is not None and abs(difference.mean) > max(margin, smallest):
        verdict = "better" if (difference.mean > 0) == (metric.direction == "higher") else "worse"
    ratio = Interval(1 + difference.mean / base if base > 0 else None)
    least = min(old) - max(new) if metric.direction == "higher" else min(new) - max(old)
    by_chance = 2 / math.comb(len(new) + len(old), trials) > rules.alpha
    if verdict == "inconclusive" and least > smallest and not by_chance:
        return Ratio(means, ratio, "worse", trials, _ALL_WORSE)
    return Ratio(means, ratio, verdict, trials)
