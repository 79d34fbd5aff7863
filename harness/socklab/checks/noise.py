"""Warnings that the machine, rather than the case, affected a trial's numbers.

The thresholds are high on purpose: a warning that fires on a quiet machine teaches people to ignore it.
"""

from collections.abc import Iterator

import numpy as np

from socklab.checks.subjects import Result, has_failed
from socklab.figures.recent_load import RecentLoad
from socklab.measurement.tolerances import MATERIAL, READING_ERROR_NS
from socklab.results.findings import Finding, warning
from socklab.results.metrics import COSTED_ROLES
from socklab.results.trial import Trial

_PLAIN = 0.25
"""Other programs' load, or a move of a figure, of this size does not happen on a quiet machine."""
_FEWEST_INTERVALS = 9
"""Each third of the series needs three, so that one odd interval is not its median."""
_FEWEST_SAMPLES = 500
"""With fewer, chance alone leaves empty bins that look like a valley."""
_BINS_PER_DOUBLING = 12
_MODE_SHARE = 0.2
"""Each mode has at least this share of the samples, and the valley at most this share of the lower peak."""
_MODE_FACTOR, _MODE_GAP_NS = 1.5, 1000
"""Closer modes move the median little, or can be the steps of a coarse clock."""


def check_result(result: Result) -> Iterator[Finding]:
    if result.recent is None or has_failed(result.findings):
        return
    yield from _steal(result.trial, result.recent)
    yield from _other_load(result.trial, result.recent)
    if not result.trial.row.get("flow_labels"):  # flows are meant to change each other's figures
        yield from _drift(result.trial)
        yield from _two_modes(result.trial)


def _worst_role(
    trial: Trial, recent: RecentLoad, column: str, of_hosts: dict[str, float], threshold: float
) -> str | None:
    """Describes the highest figure, if it passes the threshold.

    Each agent has the time that its own CPUs lost in `column`. Where it has none, as on Windows, the
    percentage of its whole host is used.
    """
    row, figures = trial.row, []
    # In a shorter trial, the controller's own work at its edges would count as load.
    if (elapsed_ns := row.get("elapsed_ns") or 0) < READING_ERROR_NS:
        return None
    for role in COSTED_ROLES:
        for index, agent in enumerate([r for r in trial.roles if r.get("role") == role] or [{}]):
            if agent.get(column) is not None:
                where = f"the CPUs that the {role} used on {agent['host']}"
                lost_ns, watched_ns = agent[column], agent["cpus_watched_ns"]
            else:
                where = "the CPUs of " + (row.get(f"{role}_host") or f"the {role}'s host")
                lost_ns, watched_ns = of_hosts[role] / 100 * elapsed_ns, elapsed_ns
            key = (column, role, str(index), agent.get("host", ""))
            figures.append((recent.percent(key, lost_ns, watched_ns), where))
    percent, where = max(figures, key=lambda figure: figure[0])
    return f"{percent:.0f}% of {where}" if percent >= 100 * threshold else None


def _steal(trial: Trial, recent: RecentLoad) -> Iterator[Finding]:
    stolen = {role: trial.row.get(f"{role}_host_steal_percent") or 0.0 for role in COSTED_ROLES}
    if worst := _worst_role(trial, recent, "cpus_steal_ns", stolen, MATERIAL):
        yield warning(
            code="steal",
            cause=f"the hypervisor took {worst}",
            remedy="use dedicated cores or bare metal, or trust only ratios within this run",
        )


def _other_load(trial: Trial, recent: RecentLoad) -> Iterator[Finding]:
    row = trial.row
    if any(
        row.get(key) for key in ("background", "flow_labels", "sqpoll", "sender_sqpoll", "receiver_sqpoll")
    ):
        return  # this load was asked for, but is in no role's own CPU time
    # Roles that share a kernel see each other's load. Where that is unknown, assume that they do.
    kernels = {
        role: {r.get("kernel_id") for r in trial.roles if r.get("role") == role} for role in COSTED_ROLES
    }
    foreign = {}
    for role in COSTED_ROLES:
        beside = [r for r in COSTED_ROLES if r == role or not kernels[role] or kernels[r] & kernels[role]]
        ours = sum(row.get(f"{r}_cpu_percent") or 0.0 for r in beside)
        for_us = sum(row.get(f"{role}_host_{kind}_percent") or 0.0 for kind in ("softirq", "steal"))
        foreign[role] = (row.get(f"{role}_host_busy_percent") or 0.0) - ours - for_us
    if worst := _worst_role(trial, recent, "cpus_other_ns", foreign, _PLAIN):
        yield warning(
            code="other_load",
            cause=f"other programs used about {worst}",
            remedy="stop them, or keep cores free of them and name those in `cpus`",
        )


def _drift(trial: Trial) -> Iterator[Finding]:
    """Compares the first third of the time series with the last; the two must not even overlap."""
    series = {name: np.asarray(values, dtype=float) for name, values in trial.series.items()}
    if "rtt_mean_ns" in series and np.isfinite(series["rtt_mean_ns"]).any():
        what, values = "the round trip", series["rtt_mean_ns"]
    elif "messages" in series and "interval_ns" in series:
        arrived = series["bytes"] + series["warmup_bytes"] if "warmup_bytes" in series else series["messages"]
        what, values = "the message rate", arrived / np.maximum(series["interval_ns"], 1)
    else:
        return
    values = values[np.isfinite(values) & (values > 0)]
    if len(values) < _FEWEST_INTERVALS:
        return
    third = len(values) // 3
    early, late = values[:third], values[-third:]
    lower, upper = sorted((early, late), key=lambda part: float(np.median(part)))
    apart = np.quantile(upper, 0.1, method="lower") > np.quantile(lower, 0.9, method="higher")
    if apart and np.median(upper) >= (1 + _PLAIN) * np.median(lower):
        change = np.median(late) / np.median(early) - 1
        yield warning(
            code="drift",
            cause=f"{what} moved by {change:+.0%} from the first third of the trial to the last",
            remedy="lengthen `warmup`; look for a growing queue, frequency scaling or a job that began",
        )


def _two_modes(trial: Trial) -> Iterator[Finding]:
    """Looks for a deep valley in the density of log latency, with a good share of the samples each side."""
    histogram = trial.histograms.get("rtt")
    if histogram is None or histogram.count < _FEWEST_SAMPLES:
        return
    bins = np.rint(np.log2(np.maximum(histogram.values_ns(), 1)) * _BINS_PER_DOUBLING).astype(np.int64)
    first = int(bins.min()) - 1
    shares = np.append(np.bincount(bins - first, weights=histogram.counts), 0) / histogram.count
    density, below = np.convolve(shares, [0.25, 0.5, 0.25], mode="same"), np.cumsum(shares)
    for valley in np.flatnonzero((below >= _MODE_SHARE) & (below <= 1 - _MODE_SHARE)):
        peaks = np.array([density[:valley].argmax(), valley + density[valley:].argmax()])
        fast_ns, slow_ns = 2 ** ((peaks + first) / _BINS_PER_DOUBLING)
        distinct = slow_ns >= max(_MODE_FACTOR * fast_ns, fast_ns + _MODE_GAP_NS)
        if distinct and density[valley] <= _MODE_SHARE * density[peaks].min():
            yield warning(
                code="two_modes",
                cause=f"round trips cluster near {fast_ns / 1e3:,.1f} us ({below[valley]:.0%} of them) "
                f"and near {slow_ns / 1e3:,.1f} us, so the median can jump between the two",
                remedy="look at the histogram; idle states, moving threads and interrupt coalescing do this",
            )
            return
