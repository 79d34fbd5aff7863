"""`socklab.compare`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from socklab.analysis.compare import changes
from socklab.analysis.compare.group_comparison import compare_by_tag
from socklab.analysis.compare.run_comparison import (
    chosen_metrics,
    compare_between,
    compare_within,
    smallest_effect,
)
from socklab.errors import InputError
from socklab.report.comparison import comparison_tables
from socklab.results.client_metrics import resolved
from socklab.results.metrics import Metric, metric
from socklab.store import StoredRun

if TYPE_CHECKING:
    from socklab.api.runs import Run


class Comparison(changes.Comparison):
    """Ratios with their intervals and verdicts. It prints as tables, and `.table` is a DataFrame."""

    def __repr__(self) -> str:
        return "\n\n".join(table.terminal() for table in comparison_tables(self))

    def markdown(self) -> str:
        return "\n\n".join(table.markdown() for table in comparison_tables(self))

    def _repr_html_(self) -> str:
        from socklab.report.templating import render_template

        return render_template("tables.html", tables=comparison_tables(self))


def compare(
    old: Run | str | os.PathLike[str] | Iterable[Run | str | os.PathLike[str]],
    new: Run | str | os.PathLike[str] | None = None,
    *,
    by: str | None = None,
    metrics: str | Iterable[str] | None = None,
    effect: float | str = "5%",
    history: Run | str | os.PathLike[str] | Iterable[Run | str | os.PathLike[str]] | None = None,
) -> Comparison:
    """Compares each case of one run with its baseline, or each case of `new` with the same case of `old`.

    A run is a `Run` or its folder. `metrics` default to those of each case's workload, and `effect` is the
    smallest difference that is called better or worse.

    Between two runs, `history` names the runs, or folders of runs, that show how much the machine drifts.
    By default they are those stored beside the two runs, and `[]` means none. `Comparison.history` lists
    the runs that were used.

    With `by`, `old` is a folder of runs, or a list of runs and such folders. The runs are grouped by their
    value of that tag, and each group is compared with the first. A verdict needs two runs in each group.

    Each ratio divides the two figures beside it, and the column `basis` says how those were made. They are
    the figures that `Run.summary()` has, unless a note says otherwise. A count is that of the mean trial.
    """
    share = smallest_effect(effect)
    chosen = chosen_metrics(metrics)
    if history is not None and (by is not None or new is None):
        raise InputError("A history can be chosen only for a comparison of two runs.")
    if by is not None:
        sources = _listed(old)
        found = compare_by_tag(sources if new is None else [*sources, new], by, chosen, share)
    elif not isinstance(old, str | os.PathLike):
        raise InputError('To compare a list of runs, name the tag that groups them, as in by="kernel".')
    elif new is None:
        run = StoredRun.open(old)
        found = compare_within(run, _declared_in(chosen, run), share)
    else:
        earlier = None if history is None else _listed(history)
        before, after = StoredRun.open(old), StoredRun.open(new)
        found = compare_between(before, after, _declared_in(chosen, after, before), share, earlier)
    compared = {change.metric for change in found.changes if change.trials}
    chosen = resolved(chosen, [change.definition for change in found.changes])
    for name in (each.name for each in chosen if compared and each.name not in compared):
        lacking = found.unjudged if found.old is None else found.failures
        lacking.append(f"{name} was not compared, because no case has a figure for it on both sides.")
    return Comparison(**vars(found))


def _declared_in(chosen: list[Metric], *runs: StoredRun) -> list[Metric]:
    """Raises InputError for a client's metric that none of the runs has."""
    declared = [each for run in runs for each in run.client_metrics]
    return [metric(each.name, declared) if each.of_client else each for each in chosen]


def _listed(runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[str | os.PathLike[str]]:
    return list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
