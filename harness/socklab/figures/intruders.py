"""The times at which another process had a CPU that a role was using."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from socklab.figures.measured_spans import Spans
from socklab.measurement.recording import Tick
from socklab.results.trial import Row

_LONGEST_GAP = 2.5
"""In periods. A process that misses one sample is still in the same episode."""


def intrusions(own: Sequence[Tick], others: Sequence[Tick], pinned: set[int], spans: Spans) -> Iterator[Row]:
    """A role uses the CPUs that it is `pinned` to, or else one on which a thread ran before and after."""
    threads: dict[int, list[Tick]] = defaultdict(list)
    for tick in own:
        threads[tick.thread].append(tick)

    def stayed(ticks: list[Tick], first: Tick) -> bool:
        after = bisect.bisect(ticks, first.time_ns, key=lambda tick: tick.time_ns)
        return 0 < after < len(ticks) and ticks[after - 1].cpu == ticks[after].cpu == first.cpu

    for first, last in _episodes(others):
        begin_ns, end_ns = first.time_ns - first.period_ns // 2, last.time_ns + last.period_ns // 2
        if not (parts := list(spans.within(begin_ns, end_ns))):
            continue
        if first.cpu in pinned if pinned else any(stayed(ticks, first) for ticks in threads.values()):
            for part in parts:
                yield {
                    "process": first.process.name,
                    "begin_ns": part.begin_ns - part.shift_ns,
                    "length_ns": part.end_ns - part.begin_ns,
                    "wall_ns": begin_ns,
                }


def _episodes(ticks: Sequence[Tick]) -> list[list[Tick]]:
    """The first and the last sample of each stay of a process on a CPU."""
    episodes: list[list[Tick]] = []
    latest: dict[tuple[int, str], list[Tick]] = {}
    for tick in ticks:
        episode = latest.get(key := (tick.cpu, tick.process.name))
        if episode and tick.time_ns - episode[1].time_ns <= _LONGEST_GAP * tick.period_ns:
            episode[1] = tick
        else:
            latest[key] = [tick, tick]
            episodes.append(latest[key])
    return episodes
