"""Finds a regression that comes and goes, such as one that shows on every other night.

Each of its bad nights ends with the next good one, and together they look like scatter, which then hides
them. So they are judged by the scatter of the nights before the first of them. All values are logs, signed
so that greater is worse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from socklab.analysis.history.levels import SHORT_HISTORY, WINDOW, deviations, shift_error

_RETURNS, _SPAN = 4, 15  # where one night in 50 is disturbed, 4 of 15 nights are so once in 5,000 spans
QUIET = 2 * round(_SPAN / _RETURNS)  # the good nights that end it: twice the gap of the rarest one found


@dataclass
class Recurrence:
    first: int
    found: int
    before: float
    after: float  # the level of the bad nights
    error: float
    ended: int | None = None


def find_recurrence(
    values: Sequence[float],
    errors: Sequence[float],
    night: int,
    starts: Sequence[int],
    smallest: float,
    threshold: float,
) -> Recurrence | None:
    """The recurrence that tonight confirms. `starts` are the nights on which levels began."""
    nights = range(max(night + 1 - _SPAN, SHORT_HISTORY), night + 1)
    if values[night] - values[night - 1] < smallest:
        return None
    rises = [each for each in nights if values[each] - values[each - 1] >= smallest]
    for first in rises[: max(len(rises) + 1 - _RETURNS, 0)]:
        old = slice(max([0, first - WINDOW, *(start for start in starts if start < first)]), first)
        if (
            len(calm := values[old]) < SHORT_HISTORY
        ):  # too few to show that the machine did not do this before
            continue
        before, error = median(calm), shift_error(deviations(calm), errors[old], [0.0])
        bar, since = max(smallest, threshold * error), range(first, night + 1)
        bad = [each for each in since if values[each] - before >= max(bar, threshold * errors[each])]
        returns = [each for each in bad if values[each - 1] - before < bar / 2]
        if len(returns) < _RETURNS or (returns[0], returns[-1]) != (first, night):
            continue
        # A machine that has become noisy has better nights too, and one that always was had bad ones.
        better = sum(before - values[each] >= bar / 2 for each in since)
        earlier = sum(value - before >= bar for value in calm) * len(since) / len(calm)
        if _RETURNS * max(better, 2 * earlier) <= len(returns):
            return Recurrence(first, night, before, median(values[each] for each in bad), error)
    return None
