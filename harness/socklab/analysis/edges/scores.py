"""Puts every metric of the edges on one scale: logarithms, turned so that more is worse."""

import math
from dataclasses import dataclass

import numpy as np

from socklab.analysis.edges.network import LOSS, Floats, Network
from socklab.analysis.edges.outliers import CROWD, known, middle
from socklab.results.metrics import Metric

#: So many events are added to every count. None and one then differ little, and a zero has a logarithm.
_FEW_EVENTS = 3
#: For any other figure, this share of the greatest is added.
_NEXT_TO_NOTHING = 1e-9


@dataclass(frozen=True)
class Scale:
    metric: Metric
    offset: float
    event: float = 0
    """What one event adds to the figure, if it counts events."""
    usual: float = 0

    @classmethod
    def of(cls, network: Network, metric: Metric) -> "Scale":
        """The network must have the metric."""
        values = known(network.grid(metric.column))
        if metric != LOSS and metric.unit != "count":
            return cls(metric, _NEXT_TO_NOTHING * (float(np.abs(values).max()) or 1))
        sent = known(network.grid("sent"))
        event = 1 / max(float(np.median(sent)), 1) if metric == LOSS and sent.size else 1
        return cls(metric, _FEW_EVENTS * event, event, float(np.median(values)))

    def noise_at(self, value: float) -> float:
        """The deviation that counting alone gives the score of such a figure (Poisson)."""
        return math.sqrt(value / self.event + 1) / (value / self.event + _FEW_EVENTS) if self.event else 0

    @property
    def least_noise(self) -> float:
        return self.noise_at(self.usual)

    @property
    def sign(self) -> int:
        return -1 if self.metric.direction == "higher" else 1

    def scores(self, network: Network) -> Floats:
        return self.sign * np.log(np.maximum(network.grid(self.metric.column), 0) + self.offset)


def without_trials(scores: Floats) -> Floats:
    """Takes out what all edges of a trial share."""
    return scores - middle(scores, axis=0) if len(scores) >= CROWD else scores


def without_steps(scores: Floats, network: Network) -> Floats:
    """Takes out what the edges of a step share, such as a stall, or the CPU time that a slow one left over.

    A step whose edges all meet at one host is left alone, because what they share is that host's doing.
    """
    scores, steps = without_trials(scores).copy(), network.grid("step")
    ends = np.array(network.links)
    for trial in range(scores.shape[1]):
        for step in np.unique(known(steps[:, trial])):
            own = steps[:, trial] == step
            if min(len(set(hosts)) for hosts in ends[own].T) >= CROWD:
                scores[own, trial] -= middle(scores[own, trial])
    return scores
