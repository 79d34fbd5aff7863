"""Says in which stage of the round trip a difference lies, as the stage tables of the same runs do."""

from collections.abc import Iterator, Sequence
from statistics import median

from socklab.analysis import stages
from socklab.analysis.compare.changes import Change
from socklab.analysis.compare.contrasts import Side
from socklab.analysis.explain.causes import Cause
from socklab.analysis.explain.observations import Observations
from socklab.analysis.statistics import SMALLEST_EFFECT
from socklab.results.metrics import METRICS, STAGES
from socklab.results.units import show

_TAIL = ("p99", "p999", "max")


def stage_causes(
    sides: Sequence[Side], seen: Sequence[Observations], moved: Sequence[Change]
) -> Iterator[Cause]:
    """For the median and for the tail, if a verdict is about it, the stage that differs most that way."""
    if not (moved and all(_percentiles(own, "p50") for own in seen)):
        return
    bands = {band: change for change in reversed(moved) if (band := _band(change.metric))}
    splits = [stages.of_samples(side.run.samples(side.case)) for side in sides]
    for band, change in sorted(bands.items()):
        frames = [split.slowest if band == "p99" else split.median for split in splits if split]
        if whole := len(frames) == 2 and not any(frame.empty for frame in frames):
            new, old = map(stages.means, frames)
        else:  # the raw samples were deleted
            new, old = (_percentiles(own, band) for own in seen)
        sign = 1 if change.verdict == "worse" else -1
        parts = {part: sign * (new[part] - old[part]) for part in stages.PARTS if part in new and part in old}
        if not parts or (total := sign * (new[stages.TOTAL] - old[stages.TOTAL])) <= 0:
            continue
        part = max(parts, key=parts.__getitem__)
        if parts[part] < SMALLEST_EFFECT / 2 * min(new[stages.TOTAL], old[stages.TOTAL]):
            continue
        what = stages.in_words(part)
        figures = f"{show(new[part], 'ns', trim=True)}, against {show(old[part], 'ns', trim=True)}"
        if whole:
            where = "the slowest 1% of round trips" if band == "p99" else "the median round trip"
            text = f"In {where}, {what} took {figures}. That is {parts[part] / total:.0%} of the difference."
        else:
            text = f"The {band} of {what} was {figures}."
        yield Cause(f"stage_{part}_{band}", new[part], old[part], text)


def _band(name: str) -> str | None:
    """The percentile that stands for the round trips which a metric is about."""
    delay, _, statistic = name.rpartition("_")
    if name.startswith("jitter") or (delay in ("rtt", "service") and statistic in _TAIL):
        return "p99"
    is_rate = name in METRICS and METRICS[name].unit in ("per_s", "bps")
    return "p50" if is_rate or delay in ("rtt", "service") else None


def _percentiles(trials: Observations, band: str) -> dict[str, float]:
    """Of each stage and of the round trip, in the median trial. It is empty without timestamps."""
    columns = {stage: f"stage_{stage}_{band}_ns" for stage in STAGES} | {stages.TOTAL: f"rtt_{band}_ns"}
    found = {
        part: median(values)
        for part, column in columns.items()
        if (values := [value for seen in trials if (value := seen.figure(column)) is not None])
    }
    return found if stages.TOTAL in found and len(found) > 1 else {}
