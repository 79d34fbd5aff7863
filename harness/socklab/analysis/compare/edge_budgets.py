"""Checks each edge of a case against one bound of a budget, and answers with the edge that does worst.

Among hundreds of sound edges, noise alone takes one across a limit that is near. So an edge breaks a budget
only if it is beyond the limit by more than the noise of that many edges explains. If it is beyond it by less,
the check is undecided, and passes or fails by the figure of the median edge.
"""

import math
import sys
from dataclasses import replace
from functools import cached_property

import numpy as np

from socklab.analysis.case_figures import TYPICAL_TRIAL
from socklab.analysis.compare.bounds import BudgetCheck, Checker, Outcome
from socklab.analysis.edges.faults import EDGE_ALPHA, diagnose
from socklab.analysis.edges.network import LOSS, Link, Network
from socklab.analysis.edges.outliers import Scatter, mostly
from socklab.analysis.edges.scores import Scale
from socklab.analysis.statistics import ALPHA
from socklab.results.metrics import Metric
from socklab.results.units import show_mean


def is_for_each_edge(network: Network, metric: Metric) -> bool:
    """With a pattern, every figure that an edge has. Without one, a rate or a count is that of the total."""
    return bool(network.pattern or metric.histogram or metric == LOSS) and network.has(metric)


def check_edges(checker: Checker, network: Network, baseline: Network | None) -> BudgetCheck | None:
    """`baseline` has the edges that a relative bound divides by. It is None if none can be checked."""
    bound, checks = checker.bound, {}
    for link, trials in network.trials.items():
        against = baseline.trials.get(link, []) if baseline else []
        if any(row["status"] != "unsupported" for row in trials) and (against or not bound.relative):
            checks[link] = replace(checker, baseline=against).check(trials, None)
    if not network.pattern:  # the check of the total answers for failed trials and for too few samples
        checks = {link: own for link, own in checks.items() if own.value is not None and not own.discounted}
    if not checks:
        return None
    sign = -1 if bound.operator.startswith(">") else 1
    ranked = sorted(checks, key=lambda link: _badness(checks[link], sign), reverse=True)
    plain = [link for link in ranked if checks[link].value is not None and not checks[link].discounted]
    if bound.for_every_trial or not plain:
        return _named(checks, [link for link in ranked if checks[link].broken] or ranked[:1])
    noise = _Noise(checker, network, sign)
    beyond = [
        link
        for link in ranked
        if checks[link].broken and (link not in plain or noise.exceeded(link, checks[link]))
    ]
    if beyond:
        checks |= {link: noise.decided(checks[link], "broken") for link in beyond if link in plain}
        return _named(checks, beyond)
    worst = checks[plain[0]]
    if not worst.broken:
        clear = noise.clears(worst)
        return _named({plain[0]: noise.decided(worst, "met") if clear else noise.undecided(worst)}, plain[:1])
    median = noise.undecided(checks[plain[(len(plain) - 1) // 2]])
    doubt = f"the edge from {plain[0]} has {show_mean(worst.value, worst.unit)}, which may be noise"
    return replace(median, basis="median edge", low=None, high=None, note=f"{doubt}; {median.note}")


def _badness(check: BudgetCheck, sign: int) -> tuple[bool, float]:
    return check.broken, -math.inf if check.value is None else sign * check.value


def _named(checks: dict[Link, BudgetCheck], links: list[Link]) -> BudgetCheck:
    first, *others = links
    check, notes = checks[first], []
    if others:
        shared = [f"into {first.receiver}"] * all(link.receiver == first.receiver for link in others)
        shared += [f"out of {first.sender}"] * all(link.sender == first.sender for link in others)
        notes.append(f"{len(links):,} edges break it" + "".join(f", all {each}" for each in shared))
    basis = "worst edge" if check.basis == TYPICAL_TRIAL else check.basis
    return replace(check, edge=str(first), basis=basis, note="; ".join(filter(None, [check.note, *notes])))


class _Noise:
    """The scatter of the trials, pooled over the edges. Its scores grow towards the limit and beyond it."""

    def __init__(self, checker: Checker, network: Network, sign: int) -> None:
        bound, scale = checker.bound, Scale.of(network, checker.metric)
        self._checker, self._sign, self._relative = checker, sign, bound.relative
        self._network = network
        self._offset = 0 if bound.relative else scale.offset
        scores = sign * scale.sign * scale.scores(network)
        self._trials, self._mostly = scores.shape[1], dict(zip(network.links, mostly(scores), strict=True))
        counting = scale.least_noise if bound.relative else scale.noise_at(max(bound.limit, 0))
        scatters = [Scatter.of_trials(scores), Scatter(counting / math.sqrt(self._trials), math.inf)]
        if self._trials == 1:
            scatters.append(Scatter.of_rows(scores))
        share, sides = checker.alpha(self._trials) / ALPHA, math.sqrt(2 if bound.relative else 1)
        self._wide = sides * max(each.margin(share * EDGE_ALPHA / len(scores)) for each in scatters)
        # To meet the budget, all edges must. That needs no correction for their number.
        self._narrow = sides * max(each.margin(share * ALPHA / 2) for each in scatters)

    def exceeded(self, link: Link, check: BudgetCheck) -> bool:
        """One stall moves the figure of a few trials, so most trials must be beyond the limit too."""
        usually = self._relative or self._mostly[link] >= self._score(self._checker.bound.limit)
        return bool(usually and (self._beyond(check) >= self._wide or link in self._odd))

    @cached_property
    def _odd(self) -> frozenset[Link]:
        """The edges of a fault are not merely unlucky. But a baseline may have the same fault."""
        return frozenset() if self._relative else diagnose(self._network).odd_in(self._checker.metric)

    def clears(self, check: BudgetCheck) -> bool:
        return self._trials > 1 and self._beyond(check) <= -self._narrow

    def decided(self, check: BudgetCheck, outcome: Outcome) -> BudgetCheck:
        note = "" if check.outcome == "inconclusive" else check.note
        return replace(self._within(check, self._narrow), outcome=outcome, note=note, wants_rounds=False)

    def undecided(self, check: BudgetCheck) -> BudgetCheck:
        note = self._checker.why_undecided(self._trials, several=self._trials > 1)
        return replace(
            self._within(check, self._narrow), outcome="inconclusive", note=note, wants_rounds=True
        )

    def _within(self, check: BudgetCheck, margin: float) -> BudgetCheck:
        if check.value is None or self._trials == 1:
            return check
        low, high = (check.value + self._offset) * np.exp([-margin, margin]) - self._offset
        return replace(check, low=max(float(low), 0), high=float(high))

    def _beyond(self, check: BudgetCheck) -> float:
        return self._score(check.value or 0) - self._score(self._checker.bound.limit)

    def _score(self, value: float) -> float:
        return self._sign * math.log(max(value + self._offset, sys.float_info.min))
