"""How every table and page writes a ratio: a factor of at least one and a direction, such as "slower"."""

from socklab.analysis.compare.changes import Change
from socklab.results.metrics import METRICS, Metric
from socklab.results.units import MISSING, digits, show

VERY_WIDE = "very wide"
UNSURE = "?"
UNSURE_NOTE = f"A {UNSURE} marks a difference that may be noise: its 95% interval includes the baseline."
INTERVAL_NOTE = (
    "An interval reads in the direction of its ratio, so a bound below 1 is in the other direction."
)

#: The delays that have a whole distribution, such as "rtt" and "send_lag".
DELAYS = [name.removesuffix("_p90") for name in METRICS if name.endswith("_p90")]

_WIDEST_INTERVAL = 1e4


def ratio_text(ratio: float | None, metric: Metric) -> str:
    """`ratio` is a figure of `metric` divided by the figure that it is compared with."""
    if ratio is None:
        return MISSING
    if ratio <= 0:
        return "down to zero"
    if ratio == 1:
        return "equal"
    above, below = ratio_words(metric)
    return f"{show(max(ratio, 1 / ratio), 'times')} {above if ratio > 1 else below}"


def change_text(change: Change) -> str:
    """The ratio of a case that was measured beside its baseline, even if that baseline is zero."""
    if change.ratio is None:
        return "up from zero" if change.value else "equal"
    return ratio_text(change.ratio, change.definition)


def interval_text(ratio: float | None, low: float | None, high: float | None) -> str:
    """The interval of a ratio. Where `ratio_text` inverts the ratio, the bounds are inverted with it."""
    if ratio is None or low is None or high is None:
        return MISSING
    if low <= 0 or high > _WIDEST_INTERVAL * low:
        return VERY_WIDE
    return " to ".join(map(digits, (1 / high, 1 / low) if ratio < 1 else (low, high)))


def ratio_words(metric: Metric) -> tuple[str, str]:
    """The words for a ratio above one and below one. Only delays and rates are fast or slow."""
    is_delay = metric.unit == "ns" if metric.of_client else metric.name.rpartition("_")[0] in DELAYS
    if metric.unit in ("per_s", "bps") or is_delay:
        return ("faster", "slower") if metric.direction == "higher" else ("slower", "faster")
    return "higher", "lower"
