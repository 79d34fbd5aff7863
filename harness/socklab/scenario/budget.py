"""Budgets as people write them: "< 50us", ">= 100k/s", "< 0.1%", "< 1.1x baseline"."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from socklab.errors import BadKeyError, InputError
from socklab.results import metrics
from socklab.scenario.parsing import flatten
from socklab.settings import quantities
from socklab.settings.quantities import shown

_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}
_SPELLINGS = {"≤": "<=", "≥": ">=", "=": "==", "=<": "<=", "=>": ">="}
_EXPRESSION = re.compile(r"(<=|>=|=<|=>|==|[<>=≤≥])\s*(.+)")
_RELATIVE = re.compile(r"(?:([^x×*%]+)([x×*%])\s*(?:of\s+)?(?:the\s+)?)?baseline|([^x×]+)[x×]", re.IGNORECASE)


@dataclass(frozen=True)
class Budget:
    """A bound on a metric. `limit` is in the unit of the metric's column, or a factor if `relative`."""

    definition: metrics.Metric
    operator: str
    limit: float
    relative: bool
    text: str
    of_total: bool = False

    @property
    def metric(self) -> str:
        return self.definition.name

    @property
    def key(self) -> str:
        """Its name in a [budget] table."""
        return metrics.TOTAL_PREFIX * self.of_total + self.metric

    def allows(self, value: float) -> bool:
        """Whether a figure, or its ratio to the baseline if `relative`, is within the bound."""
        return _OPERATORS[self.operator](value, self.limit)

    @property
    def for_every_trial(self) -> bool:
        """Whether one trial alone breaks it, as with a bound on an extreme or one that allows no loss."""
        exact = self.operator == "==" or (self.operator == "<=" and self.limit == 0)
        return self.definition.extreme is not None or (exact and not self.relative)


def parse_budget(metric: str, expression: object, declared: Sequence[metrics.Metric] = ()) -> Budget:
    """Raises InputError, which names the metric. `declared` are the metrics of the clients."""
    name, of_total = metric.strip(), metric.strip().lower().startswith(metrics.TOTAL_PREFIX)
    try:
        definition = metrics.metric(name[len(metrics.TOTAL_PREFIX) :] if of_total else name, declared)
        return replace(_parse(definition, expression), of_total=of_total)
    except (ValueError, InputError) as problem:
        raise BadKeyError(metric, problem) from None


def parse_budgets(table: Mapping[str, Any], declared: Sequence[metrics.Metric] = ()) -> list[Budget]:
    """Every bound of a [budget] table, or of the arguments of `require()`."""
    budgets: dict[str, Budget] = {}
    for metric, expression in flatten(table).items():
        budget = parse_budget(metric, expression, declared)
        if budgets.setdefault(budget.key, budget) is not budget:
            raise BadKeyError(metric, f"is {budget.key}, which already has a bound; keep one")
    return list(budgets.values())


def as_stored(table: Mapping[str, Any]) -> dict[str, Any]:
    """The budgets of a stored run. Its socklab may have read as millions a unit that is now refused."""
    rates = {name for name, metric in metrics.METRICS.items() if metric.unit == "per_s"}
    ambiguous = re.compile(rf"(?<=[\d. ]){quantities.AMBIGUOUS_M}$")
    return {name: ambiguous.sub("M/s", str(text)) if name in rates else text for name, text in table.items()}


def _parse(metric: metrics.Metric, expression: object) -> Budget:
    text = " ".join(expression.split()) if isinstance(expression, str) else ""
    found = _EXPRESSION.fullmatch(text) if len(text) <= 80 else None
    if found is None:
        raise ValueError(f'{shown(expression)} is no bound; write one such as "< 50us" or "< 1.1x baseline"')
    sign = _SPELLINGS.get(found[1], found[1])
    if relative := _RELATIVE.fullmatch(found[2]):
        factor, unit = quantities.split(relative[1] or relative[3] or 1, '"1.1x baseline"')
        if unit or not factor:
            raise ValueError(f'{shown(expression)} has no factor; write one such as "< 1.1x baseline"')
        return Budget(metric, sign, float(factor / (100 if relative[2] == "%" else 1)), True, text)
    if metric.of_client and metric.unit == "number" and re.search(r"(?:[kKMG]|/s)$", found[2]):
        # A rate may be declared without a unit.
        return Budget(metric, sign, _limit("per_s", found[2]), False, text)
    return Budget(metric, sign, _limit(metric.unit, found[2]), False, text)


def _limit(unit: metrics.Unit, text: str) -> float:
    number, written = quantities.split(text, '"50us", "100k/s" or "0.1%"')
    match unit:
        case "ns":
            return float(quantities.exact_time(text))
        case "per_s" | "bps":
            rate = quantities.parse_rate(text)
            if number and rate.in_bits != (unit == "bps"):
                example = '"1 Gbit/s"' if unit == "bps" else '"100k/s"'
                raise ValueError(f"{shown(text)} is in the wrong unit; write a value such as {example}")
            return rate.per_second
        case "ratio":
            return quantities.parse_share(text)
        case "bytes":
            return quantities.parse_size(text)
        case "count":
            return quantities.parse_count(text)
    if written not in ("", "%" if unit == "percent" else ""):
        raise ValueError(f"{shown(text)} is in the wrong unit; write a plain number")
    return float(number)
