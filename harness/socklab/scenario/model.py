"""The scenario: settings, and the keys that say how they are swept, judged and shown."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from pydantic import PrivateAttr, model_validator

from socklab.errors import BadKeyError
from socklab.results.client_metrics import is_of_client
from socklab.results.metrics import Metric
from socklab.results.plot_kinds import PLOTS
from socklab.scenario.budget import parse_budgets
from socklab.scenario.case import Case, read_settings
from socklab.scenario.client_table import metrics_of
from socklab.scenario.expand import MAX_CASES, Row, expand, with_baselines
from socklab.scenario.parsing import CaseTable, Table, as_table, flatten, grouped, setting
from socklab.scenario.resolve import messages_per_second
from socklab.scenario.study import SET_UP, STUDY, check_rows
from socklab.secrecy import errors_without_secrets, take_out
from socklab.settings import kinds
from socklab.settings.quantities import shown
from socklab.settings.scopes import listed
from socklab.workloads import TABLES, WORKLOADS

MAX_RULES = 100
_LABEL = kinds.text(120)


def _entries(value: object, limit: int) -> list[Any]:
    """A list, or one entry standing for a list of one."""
    if isinstance(value, str | Mapping | Table) or not isinstance(value, Iterable):
        return [value]
    entries = [entry for entry, _ in zip(value, range(limit + 1), strict=False)]
    if len(entries) > limit:
        raise ValueError(f"has more than the limit of {limit:,} entries; use fewer")
    return entries


def _axis(path: str, values: object) -> list[Any]:
    try:
        entries = _entries(values, MAX_CASES)
    except ValueError as problem:
        raise BadKeyError(path, problem) from None
    read = [read_settings({path: value}).get(path) for value in entries]
    if not read or None in read:
        raise BadKeyError(
            path, "needs a list of values; to sweep within a table, write `receiver.threads = [1, 2]`"
        )
    if len(set(map(repr, read))) < len(read):
        raise BadKeyError(path, "lists one value twice, so two cases would have one name; keep one")
    return read


def _sweep(value: object) -> dict[str, list[Any]]:
    return {path: _axis(path, values) for path, values in flatten(as_table(value)).items()}


def _figures(value: object) -> dict[str, Any]:
    figures = grouped(as_table(value))
    when = {"when": read_settings(as_table(figures.pop("when")))} if "when" in figures else {}
    for key, figure in figures.items():
        if not (isinstance(figure, str | int) or (isinstance(figure, float) and math.isfinite(figure))):
            raise BadKeyError(key, f"{shown(figure)} is not a figure; write a number or text")
    if "unless" in figures:
        try:
            figures["unless"] = SET_UP.parse(figures["unless"])
        except ValueError as problem:
            raise BadKeyError("unless", problem) from None
    return figures | when


def _reference(value: object) -> list[dict[str, Any]]:
    return list(map(_figures, _entries(value, MAX_RULES)))


def _row(value: object) -> dict[str, Any]:
    row = grouped(as_table(value))
    extras = {}
    for key, read in (("label", _LABEL.parse), ("reference", _reference)):
        if key in row:
            try:
                extras[key] = read(row.pop(key))
            except (ValueError, BadKeyError) as problem:
                raise BadKeyError(key, problem) from None
    return extras | read_settings(row)


def _rows(limit: int) -> Callable[[object], list[dict[str, Any]]]:
    def read(value: object) -> list[dict[str, Any]]:
        rows = []
        for number, entry in enumerate(_entries(value, limit), start=1):
            try:
                rows.append(_row(entry))
            except (ValueError, BadKeyError) as problem:
                raise BadKeyError(f"[{number}]", problem) from None
        return rows

    return read


def _baseline(value: object) -> str | dict[str, Any]:
    return read_settings(value) if isinstance(value, Mapping) else str(kinds.text(1024).parse(value))


def _budget(value: object) -> dict[str, str]:
    """A bound on a client's metric is checked later, once the cases say what its unit is."""
    table = flatten(as_table(value))
    later = {name: text for name, text in table.items() if is_of_client(name)}
    known = parse_budgets({name: text for name, text in table.items() if name not in later})
    return {budget.key: budget.text for budget in known} | later


def _one_of(names: tuple[str, ...]) -> Callable[[object], str]:
    def read(value: object) -> str:
        name = kinds.word(value).replace("_", "-")
        if name not in names:
            raise ValueError(f"{shown(value)} is not known; {kinds.nearest(name, names)}")
        return name

    return read


def _plots(value: object) -> list[str]:
    return list(map(_one_of(PLOTS), _entries(value, len(PLOTS))))


class Search(Table):
    """Finds, for each case, the highest rate that meets the [budget]."""

    place = "into [search]"

    min_rate: int | float | str | None = setting("The lowest rate to try", kinds.RATE, 1000)
    max_rate: int | float | str | None = setting("The highest rate to try", kinds.RATE, 10_000_000)
    resolution: float | None = setting(
        "Stop once the rates that pass and fail are this close", kinds.share("0.1%", "100%"), 0.05
    )

    def bounds(self, case: Case) -> tuple[float, float]:
        """The lowest and highest rate, in messages a second."""
        low, high = (
            messages_per_second(self.value(key), case.value("size")) for key in ("min_rate", "max_rate")
        )
        return low, high

    @property
    def step(self) -> float:
        """The ratio of the failing to the passing rate at which the search ends."""
        return 1 + float(self.value("resolution"))


class Scenario(CaseTable):
    """A sweep to measure. Takes the keys of a scenario file, and raises InputError for a mistake.

    >>> Scenario(workload="pingpong", size="1 KiB", sweep={"transport": ["udp", "tcp"]})
    """

    name: str | None = setting("Names the run's folder. A file's stem by default", _LABEL)
    description: str | None = setting("What the scenario shows", kinds.text(2000, may_be_empty=True))
    sweep: dict[str, list[Any]] | None = setting(
        "Values to try, in every combination", kinds.Kind("a table of lists", _sweep)
    )
    case: list[dict[str, Any]] | None = setting(
        "Cases that are crossed with the sweep. Each has settings, a `label` and a `reference`",
        kinds.Kind("`[[case]]` tables", _rows(MAX_CASES), takes_list=True),
    )
    exclude: list[dict[str, Any]] | None = setting(
        "Drops each case that has all the settings, or the label, of one entry",
        kinds.Kind("a list of tables", _rows(MAX_RULES), takes_list=True),
    )
    baseline: str | dict[str, Any] | None = setting(
        "What the other cases are compared with. The first case by default",
        kinds.Kind("a label, or a table of settings", _baseline),
    )
    budget: dict[str, str] | None = setting(
        "Bounds that every case must meet. Without `repetitions`, rounds are added until they are decided",
        kinds.Kind("a table of metrics", _budget),
    )
    seed: int | None = setting(
        "Fixes the order of trials. By default it is random. The run stores it", kinds.count(0, 2**53)
    )
    precision: float | None = setting(
        "After `repetitions`, add rounds until every interval is within this share",
        kinds.share("0.01%", "100%"),
    )
    time_budget: str | None = setting(
        "With `precision` or a `budget`: add no further round after this long",
        kinds.time("1ms", "7d"),
        "600s",
    )
    reconnect_timeout: str | None = setting(
        "How long to keep trying to reach a host that was lost", kinds.time("0s", "24h"), "60s"
    )
    table: str | None = setting(
        "The table to print. By default the workload's", kinds.Kind("a name", _one_of(TABLES))
    )
    plots: list[str] | None = setting(
        "The plots that `run` draws. By default the workload's",
        kinds.Kind("a list of kinds", _plots, takes_list=True),
    )
    study: dict[str, Any] | None = setting("[A study's questions](scenarios.md#published-figures)", STUDY)
    search: Search | None = None

    _cases: list[Case] = PrivateAttr(default_factory=list)

    def __init__(self, **keys: Any) -> None:
        with errors_without_secrets(keys):
            super().__init__(**keys)

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return list(self.without_secrets().items())

    def without_secrets(self) -> dict[str, Any]:
        """Its keys as a run stores them, with a marker in the place of each secret."""
        return take_out(self.model_dump(exclude_none=True))[0]

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Checked and expanded anew; pydantic's own copy would keep the old cases."""
        return type(self)(**self.model_dump(exclude_none=True) | dict(update or {}))

    def cases(self) -> list[Case]:
        """Every case, in the order written."""
        return list(self._cases)

    @property
    def client_metrics(self) -> tuple[Metric, ...]:
        """Those that the clients of its cases declare."""
        return metrics_of(case.client for case in self._cases if case.client)

    @property
    def runs_until_decided(self) -> bool:
        """Whether rounds are added while a budget is undecided. Whoever sets `repetitions` gets that many."""
        fixed = any("repetitions" in case.given for case in self._cases)
        return bool(self.budget) and not self.search and not fixed

    @model_validator(mode="after")
    def _expand(self) -> Self:
        keys, secrets = take_out(self.model_dump(exclude_none=True))
        shared = flatten({key: value for key, value in keys.items() if key in CaseTable.model_fields})
        sweep = keys.get("sweep") or {}
        rows = [
            Row(
                {k: v for k, v in row.items() if k not in ("label", "reference")},
                row.get("label"),
                row.get("reference", []),
            )
            for row in keys.get("case") or [{}]
        ]
        check_rows(
            keys.get("study") or {}, {str(r["row"]) for row in rows for r in row.references if "row" in r}
        )
        if self.search:
            self._check_search([shared, sweep, *(row.given for row in rows)], rows)
            shared["rate"] = self.search.value("min_rate")
        self._cases = with_baselines(
            expand(shared, rows, sweep, keys.get("exclude") or [], secrets), keys.get("baseline")
        )
        declared = self.client_metrics
        try:
            parse_budgets(self.budget or {}, declared)
        except BadKeyError as problem:
            raise BadKeyError("budget", problem) from None
        if self.time_budget is not None and self.precision is None and not self.runs_until_decided:
            raise BadKeyError(
                "time_budget",
                "acts only with precision, or with a [budget] and neither repetitions nor [search]; "
                'remove it, or add a precision such as "5%"',
            )
        if self.search and any(low >= high for low, high in map(self.search.bounds, self._cases)):
            raise BadKeyError("search.min_rate", "is not below max_rate; lower it")
        return self

    def _check_search(self, layers: list[Mapping[str, Any]], rows: list[Row]) -> None:
        if any(path.startswith("flow.") for layer in layers for path in layer):
            raise BadKeyError("search", "varies one rate, and each flow has its own; sweep flow.LABEL.rate")
        swept = (self.sweep or {}).get("workload", [layers[0].get("workload")])
        with_rate = [name for name, each in WORKLOADS.items() if "rate" in each.settings]
        if any(row.given.get("workload", name) not in with_rate for row in rows for name in swept):
            raise BadKeyError(
                "search", f"varies the rate, which only {listed(with_rate, 'and')} have; set workload to one"
            )
        if any("rate" in layer for layer in layers):
            raise BadKeyError(
                "rate", "is what [search] varies; remove it, or set search.min_rate and search.max_rate"
            )
        if not self.budget:
            raise BadKeyError("search", 'needs a [budget] to meet; add one such as loss_ratio = "< 0.1%"')
        if self.precision is not None:
            raise BadKeyError("precision", "does not act on a search; use search.resolution")
        for budget in parse_budgets(self.budget):
            if budget.relative:
                raise BadKeyError(
                    f"budget.{budget.metric}", "a search has no baseline; write an absolute bound"
                )
            if budget.of_total:
                raise BadKeyError(f"budget.{budget.key}", f"a search judges the total; write {budget.metric}")
