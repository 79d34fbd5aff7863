"""How long flows took to reach the shares that they then kept, whether or not those are fair.

Windows swing, so shares are averaged over a second. They have converged at the first moment from which they
are nearly always close to their level in the second half of the stretch. That level must itself be steady.
"""

import numpy as np

from socklab.analysis.flows.timeline import Floats

_WINDOW_NS = 1e9
_FEWEST_WINDOWS = 5  # a short stretch has a shorter window
_CLOSE = 0.25  # of an equal share
_NEARLY_ALWAYS = 0.85  # BBR all but pauses every ten seconds, which disturbs a whole window


def convergence_ns(carried: Floats, begins_ns: Floats, ends_ns: Floats) -> float | None:
    """`carried` has the bytes of each flow (row) in each interval. None if the shares never converged."""
    count = len(begins_ns)
    if count < 2 * _FEWEST_WINDOWS:
        return None
    window = min(_WINDOW_NS * count / (ends_ns[-1] - begins_ns[0]), count / _FEWEST_WINDOWS)
    reach, places = max(1, round(window / 2)), np.arange(count)
    sums = np.pad(carried.cumsum(axis=1), ((0, 0), (1, 0)))
    within = sums[:, np.minimum(places + reach, count)] - sums[:, np.maximum(places - reach, 0)]
    shares, margin = within / np.maximum(within.sum(axis=0), 1), _CLOSE / len(carried)
    late = shares[:, count // 2 :]
    third, fourth = (np.median(quarter, axis=1) for quarter in np.array_split(late, 2, axis=1))
    if np.abs(fourth - third).max() > margin / 2 or not (level := np.median(late, axis=1)).any():
        return None
    close = (np.abs(shares - level[:, None]) <= margin).all(axis=0)
    stays = close[::-1].cumsum()[::-1] >= _NEARLY_ALWAYS * (count - places)
    found = np.flatnonzero((close & stays)[: count // 2])
    return float(begins_ns[found[0]] - begins_ns[0]) if found.size else None
