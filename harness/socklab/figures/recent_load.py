"""The share of their CPUs that the last trials of a run lost."""

from collections import defaultdict

_ENOUGH_NS = 250_000_000
"""The kernel counts in ticks of up to 10 ms, so one tick more or less is then under 5%."""
_POOLED_NS = 4 * _ENOUGH_NS
"""Longer, because each of the shorter trials adds its own rounding."""


class RecentLoad:
    """What a run's trials lost of their CPUs, so that trials too short to judge are judged together."""

    def __init__(self) -> None:
        self._trials: dict[tuple[str, ...], list[tuple[float, float]]] = defaultdict(list)

    def percent(self, key: tuple[str, ...], lost_ns: float, watched_ns: float) -> float:
        """Adds a trial. Until enough has been watched, the time that is missing counts as quiet."""
        trials = self._trials[key] = [] if watched_ns >= _ENOUGH_NS else self._trials[key]
        trials.append((lost_ns, watched_ns))
        while sum(watched for _, watched in trials[1:]) >= _POOLED_NS:
            del trials[0]
        lost, watched = map(sum, zip(*trials, strict=True))
        return float(min(100, 100 * lost / max(watched, _ENOUGH_NS)))
