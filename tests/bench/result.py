"""A target beside its figure, and the interleaving that produces the figure."""

import math
import operator
import os
import random
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass

_MEETS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt}


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    target: str
    met: bool
    low: float | None = None
    high: float | None = None
    detail: str = ""


def is_chosen(name: str) -> bool:
    """BENCH_ROWS is a regular expression that chooses rows by their names."""
    return bool(re.search(os.environ.get("BENCH_ROWS", ""), name))


def interleave(
    contenders: dict[str, Callable[[], float]], rounds: int, seed: int = 1
) -> dict[str, list[float]]:
    """Each round runs every contender once, in a new order, so that drift falls on all alike."""
    figures = {name: [] for name in contenders}
    shuffler = random.Random(seed)
    for _ in range(rounds):
        for name in shuffler.sample(list(contenders), len(contenders)):
            figures[name].append(contenders[name]())
    return figures


def median_interval(values: list[float]) -> tuple[float, float, float]:
    """The median, and the order statistics that cover it with 95% confidence, whatever the distribution."""
    ordered, n = sorted(values), len(values)
    cut = 0
    while 2 * sum(math.comb(n, k) for k in range(cut + 2)) <= 0.05 * 2**n:
        cut += 1
    return statistics.median(ordered), ordered[cut], ordered[-1 - cut]


def decisive(
    contenders: dict[str, Callable[[], float]], within: float = 0.03, most: int = 401
) -> dict[str, list[float]]:
    """Interleaves two until the interval of their ratio is that narrow on either side."""
    figures = interleave(contenders, 11)
    for rounds in range(11, most, 10):
        value, low, high = median_interval([a / b for a, b in zip(*figures.values(), strict=True)])
        if max(high / value, value / low) <= 1 + within:
            break
        for name, more in interleave(contenders, 10, seed=rounds).items():
            figures[name] += more
    return figures


def judge(name: str, values: list[float], target: str, detail: str = "", *, by: str = "median") -> Result:
    """`by` says what must meet a `target` such as "<= 1.03": the median, or some of its interval."""
    value, low, high = median_interval(values)
    if not target:
        return Result(name, value, target, True, low, high, detail)
    sign, limit = target.split()
    meets = [_MEETS[sign](each, float(limit)) for each in (value, low, high)]
    met = {"median": meets[0], "interval": any(meets)}[by]
    return Result(name, value, target, met, low, high, detail)


def ratio(
    name: str, above: list[float], below: list[float], target: str, unit: str, *, by: str = "median"
) -> Result:
    """Of the figures of the same round."""
    detail = (
        f"{statistics.median(above):.4g} against {statistics.median(below):.4g} {unit}, {len(above)} rounds"
    )
    return judge(name, [a / b for a, b in zip(above, below, strict=True)], target, detail, by=by)


def best(contenders: dict[str, Callable[[], float]], pick: Callable, rounds: int = 5) -> str:
    """Chosen in rounds of its own: choosing and measuring on the same figures would flatter the winner."""
    figures = interleave(contenders, rounds)
    return pick(figures, key=lambda name: statistics.median(figures[name]))
