"""`socklab.history`, and the change points and trends of a folder of runs."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import pandas as pd

from socklab.analysis.compare.run_comparison import chosen_metrics, smallest_effect
from socklab.analysis.history.changepoints import find_change_points
from socklab.analysis.history.saved_trends import read_history
from socklab.analysis.history.series import History, basis_of, list_nights, run_level
from socklab.errors import InputError, StoreError
from socklab.results import client_metrics
from socklab.results.metrics import Metric
from socklab.results.metrics import metric as find_metric
from socklab.results.trial import TrialRow
from socklab.results.units import Scale, scale_for
from socklab.store import StoredRun
from socklab.store.stored import MEASURED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_POINT_COLUMNS = (
    *("scenario", "hosts", "case", "metric", "run", "run_started", "nights", "before", "after"),
    *("ratio", "ci_low", "ci_high", "verdict", "state", "differences", "socklab_change", "basis"),
)


class _Trend(NamedTuple):
    """One line that `plot_trend` drew."""

    line: "Line2D"
    case: str
    metric: Metric
    origin: str
    scale: Scale


def history(folder: str | os.PathLike[str] = "results", columns: Iterable[str] | None = None) -> pd.DataFrame:
    """The trials of every run in the folder, oldest first, with what is known of its run.

    That is `run_started`, `hosts`, `socklab_version` and `tag_<key>`.
    With `columns`, only those are read beside the ones that identify a trial, which suits a long history.
    A damaged run is left out with a warning.
    """
    found = _checked(list_nights(folder), folder)
    keys = ["run", "scenario", "case", "case_id", "repetition", "status"]
    wanted = None if columns is None else [*keys, *([columns] if isinstance(columns, str) else columns)]
    if wanted and any(map(client_metrics.is_of_client, wanted)):
        wanted.append(client_metrics.COLUMN)
    frames = []
    for night in found.nights:
        try:
            run = StoredRun.open(night.folder)
            trials = run.frame("trials", wanted)
        except StoreError as problem:
            found.unreadable.append(str(problem))
            continue
        about = {"run_started": pd.Timestamp(night.started), "hosts": night.hosts}
        about["socklab_version"] = night.version
        about |= {f"tag_{key}": value for key, value in (run.manifest.get("tags") or {}).items()}
        frames.append(pd.concat([trials, pd.DataFrame(about, index=trials.index)], axis=1))
    _warn(found)
    names = list(dict.fromkeys(name for frame in frames for name in frame.columns))
    # An empty column has no type of its own, and would make numbers in the other runs into objects.
    filled = [frame.dropna(axis=1, how="all") for frame in frames if len(frame)]
    return (pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()).reindex(columns=names)


def change_points(
    folder: str | os.PathLike[str] = "results",
    *,
    metrics: str | Iterable[str] | None = None,
    effect: float | str = "5%",
) -> pd.DataFrame:
    """The runs at which a case's level changed, the latest first, as `socklab nightly` finds them.

    The column `basis` says which figure of each run the levels `before` and `after` are made from.
    """
    found = _checked(read_history(folder, chosen_metrics(metrics)), folder)
    _warn(found)
    points = find_change_points(list(found.series.values()), smallest_effect(effect))
    frame = pd.DataFrame([point.to_json() for point in points], columns=_POINT_COLUMNS)
    return frame.assign(run_started=pd.to_datetime(frame["run_started"], utc=True, format="ISO8601"))


def plot_trend(trials: pd.DataFrame, case: str, metric: str, ax: "Axes | None" = None) -> "Figure":
    """One case of a `history()`: each trial as a dot, and a line through the level of each run."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    from socklab.report.plots import Plot

    own = trials[(trials["case"] == case) & (trials["status"] != "unsupported")]
    wanted = find_metric(metric, _declared(own) or _declared(trials))
    if wanted.column in own:
        own = own.assign(**{wanted.column: own[wanted.column].where(own["status"].isin(MEASURED))})
    if wanted.column not in own or own[wanted.column].isna().all():
        known = ", ".join(map(repr, trials["case"].unique()[:10]))
        raise InputError(f"No trial of {case!r} measured {wanted.name}. The history has the cases {known}.")
    if wanted.weight not in own:  # the history was read without it, and the axis label will show that
        wanted = replace(wanted, weight=None)
    ax = ax or Plot(figsize=(7, 3.2), layout="constrained").subplots()
    drawn = _trends_on(ax, wanted)
    scale = drawn[0].scale if drawn else scale_for(own[wanted.column].tolist(), wanted.unit)
    divisor, symbol = scale
    groups = own.groupby(["scenario", "hosts", "case_id"], sort=False)
    for (scenario, hosts, case_id), group in groups:
        values = group[wanted.column].astype(float)
        levels = pd.Series({when: _level(run, wanted) for when, run in group.groupby("run_started")})
        (line,) = ax.plot(levels.index, levels / divisor, marker="o", markersize=3)
        values /= divisor
        ax.plot(group["run_started"], values, ".", markersize=3, alpha=0.3, color=line.get_color())
        drawn.append(_Trend(line, case, wanted, f"{scenario}, {hosts}, {case_id}", scale))
    _name_trends(ax, drawn)
    _mark_versions(ax, own)
    bases = " or ".join(dict.fromkeys(basis_of(trend.metric) for trend in drawn))
    ax.set_xlabel(f"The line follows {bases}.", fontsize="small")
    locator: Any = AutoDateLocator()  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    titles = ", ".join(dict.fromkeys(trend.metric.title for trend in drawn))
    ax.set_ylabel(f"{titles} ({symbol})" if symbol else titles)
    ax.autoscale(axis="y")  # an earlier trend fixed the limits
    ax.set_ylim(bottom=0)
    ax.grid(alpha=0.3)
    return ax.figure.figure


def _declared(trials: pd.DataFrame) -> tuple[Metric, ...]:
    """The metrics of their clients, each as the latest run has it."""
    column = client_metrics.COLUMN
    entries = trials[column].dropna().tolist() if column in trials else []
    return client_metrics.declared_by({column: each} for each in reversed(entries))


def _trends_on(ax: "Axes", metric: Metric) -> list[_Trend]:
    """The trends that these axes already show. A further one must use their scale."""
    drawn: list[_Trend] = vars(ax).setdefault("_socklab_trends", [])
    drawn[:] = [trend for trend in drawn if trend.line in ax.lines]
    if drawn and drawn[0].metric.unit != metric.unit:
        raise InputError(
            f"These axes show {drawn[0].metric.name}, whose unit is not that of {metric.name}. "
            "Draw it on other axes, such as ax.twinx()."
        )
    return drawn


def _name_trends(ax: "Axes", drawn: list[_Trend]) -> None:
    """The title has the case, unless the user set one. The legend has whatever differs between the lines."""
    cases = {trend.case for trend in drawn}
    if {ax.get_title("left"), ax.get_title("center"), ax.get_title("right")} <= {"", *cases}:
        ax.set_title(drawn[0].case if len(cases) == 1 else "", parse_math=False)
    if len(drawn) > 1:
        names = [[trend.case for trend in drawn], [trend.metric.name for trend in drawn]]
        names = [own for own in names if len(set(own)) > 1]
        if len(set(zip(*names, strict=True))) < len(drawn):
            names.append([trend.origin for trend in drawn])
        handles, labels = ax.get_legend_handles_labels()  # the user's own
        labels += [", ".join(parts) for parts in zip(*names, strict=True)]
        legend = ax.legend([*handles, *(trend.line for trend in drawn)], labels, fontsize="small")
        for text in legend.get_texts()[len(handles) :]:
            text.set_parse_math(False)


def _level(trials: pd.DataFrame, metric: Metric) -> float:
    columns = ["status", *filter(None, (metric.column, metric.weight))]
    values = zip(*(trials[column].tolist() for column in columns), strict=True)
    level = run_level([cast(TrialRow, dict(zip(columns, row, strict=True))) for row in values], metric)
    return nan if level is None else level[0]


def _mark_versions(ax: "Axes", trials: pd.DataFrame) -> None:
    """A dashed line at each first run of another version of socklab."""
    if "socklab_version" not in trials:
        return
    versions = trials.groupby("run_started")["socklab_version"].first()
    for started, version in versions[versions != versions.shift()].iloc[1:].items():
        moment: Any = started
        ax.axvline(moment, color="grey", linestyle="--", linewidth=1)
        place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "rotation": 90, "ha": "right"}
        ax.annotate(f"socklab {version}", (moment, 0.03), fontsize="small", parse_math=False, **place)


def _checked(found: History, folder: str | os.PathLike[str]) -> History:
    if not found.nights:
        cause = "holds no run" if Path(folder).is_dir() else "is not a folder"
        raise StoreError(next(iter(found.unreadable), f"{folder} {cause}. Give the folder that --out named."))
    return found


def _warn(found: History) -> None:
    for problem in found.unreadable:
        warnings.warn(f"Left out of the history: {problem}", stacklevel=3)
