"""A stored run, as scripts, tests and notebooks see it."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from socklab.analysis import profiles
from socklab.analysis.compare import budgets
from socklab.analysis.compare.bounds import BudgetCheck
from socklab.analysis.summary import Summary
from socklab.api.explaining import Explanation, first_lines
from socklab.report import text
from socklab.store import StoredRun

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Run:
    """One stored execution of a scenario, from `socklab.run` or `socklab.load`.

    Wherever a method takes a case, that is its name, its id, or a label that no other case has.
    """

    def __init__(
        self,
        stored: StoredRun,
        *,
        demands_verdicts: bool = False,
        on_pass: Callable[[list[BudgetCheck]], None] | None = None,
    ) -> None:
        self._on_pass = on_pass
        self._stored = stored
        self._demands_verdicts = demands_verdicts  # `require` then fails on whatever is inconclusive too

    @property
    def folder(self) -> Path:
        return self._stored.folder

    @property
    def name(self) -> str:
        """The scenario's name."""
        return self._stored.name

    @property
    def manifest(self) -> dict[str, Any]:
        """The scenario, seed, tags and host facts, as stored."""
        return deepcopy(dict(self._stored.manifest))

    @property
    def cases(self) -> list[str]:
        """The names of the cases, in the scenario's order."""
        return list(self._stored.cases)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, failed ones too, in the order in which they ran."""
        return self._stored.frame()

    @cached_property
    def roles(self) -> pd.DataFrame:
        """A row for each agent of each trial."""
        return self._stored.frame("roles")

    @cached_property
    def threads(self) -> pd.DataFrame:
        """A row for each thread of each agent of each trial."""
        return self._stored.frame("threads")

    @cached_property
    def edges(self) -> pd.DataFrame:
        """A row for each edge of each trial: the traffic from one endpoint to the next, and its figures."""
        return self._stored.edges()

    @cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each name of `server.requests` in each trial, with its counts and delays."""
        return self._stored.requests()

    def summary(self) -> pd.DataFrame:
        """A row for each case: its status, its figures over all measured trials, and its verdicts.

        Delays are of all messages together, and counts are totals. The `<metric>_ratio` of a verdict is that
        of `socklab.compare`.
        """
        return self._summary.frame()

    def shares(self) -> pd.DataFrame:
        """A row for each flow in each stretch in which flows competed, with 95% intervals over the rounds."""
        rows = [row for contest in self._summary.contests.values() for row in contest.records()]
        return pd.DataFrame(rows, columns=None if rows else ["case", "flow", "share"])

    def samples(self, case: str | None = None) -> pd.DataFrame:
        """The raw samples of one case or all: at most `max_samples` a trial, and none of a failed one."""
        return self._stored.samples(case)

    def series(self, case: str | None = None) -> pd.DataFrame:
        """A row for each interval of each measured trial, of one case or all."""
        return self._stored.series(case)

    def profile(self, case: str | None = None) -> pd.DataFrame:
        """A row for each role and function of a case with `profile = true`, by falling own time.

        The times are means over its measured trials. The case may be left out if only one was profiled.
        """
        return profiles.functions(self._stored, case)

    def histogram(self, case: str, delay: str = "rtt") -> pd.DataFrame:
        """Every measured delay of the case, uncapped: a row for each occupied bucket."""
        merged = self._stored.histogram(case, delay)
        low, high = merged.bounds_ns()
        return pd.DataFrame({"low_ns": low, "high_ns": high, "count": merged.counts})

    def plot(
        self,
        kind: str | None = None,
        ax: "Axes | None" = None,
        *,
        metric: str | None = None,
        x: str | None = None,
        cases: Sequence[str] | str | None = None,
    ) -> "Figure":
        """Draws on `ax`, or on a new figure. docs/reports.md lists the kinds and what each takes.

        If `ax` already shows the same plot of another run, this run joins it in other colours.
        """
        from socklab.report import plots  # matplotlib takes half a second to load

        return plots.draw([self._summary], kind, ax, metric=metric, x=x, cases=cases)

    def explain(
        self, case: str | None = None, *, against: "Run | str | os.PathLike[str] | None" = None
    ) -> Explanation:
        """What was observed to differ between each case, or the one named, and its baseline.

        With `against`, an older run, each case is set beside the same case in that run.
        """
        return Explanation(self._stored, None if against is None else StoredRun.open(against), case)

    def require(
        self, budget: Mapping[str, str] | None = None, /, case: str | None = None, **bounds: Any
    ) -> Self:
        """Fails unless every case, or the one named, meets bounds like `rtt_p99="< 50us"`.

        A failure is stored in the run, and every view of the run then opens with it.
        """
        __tracebackhide__ = True
        explain = partial(first_lines, self._stored)
        checks = budgets.require(
            self._stored, {**(budget or {}), **bounds}, case, decided=self._demands_verdicts, explain=explain
        )
        if self._on_pass:
            self._on_pass(checks)
        return self

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"socklab.load({str(self.folder)!r})"

    def __str__(self) -> str:
        return text.render(self._stored)

    def _repr_html_(self) -> str:
        from socklab.report.page import fragment

        return fragment(self._summary)

    @cached_property
    def _summary(self) -> Summary:
        return Summary(self._stored)


def load(folder: str | os.PathLike[str]) -> Run:
    """Opens a stored run. One that was interrupted or killed gives the trials that it finished."""
    stored = StoredRun.open(folder)
    stored.table()  # reports damage now rather than at some later use
    return Run(stored)
