"""What one run adds to the trend of each of its edges.

Hundreds of trends have hundreds of chances for a stall, so an edge is as bad as three quarters of its trials
are, and its error is at least that which the trials of all edges show together.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from socklab.analysis.cases import valued
from socklab.analysis.edges.network import LOSS, Link, Network
from socklab.analysis.edges.outliers import Scatter, known, mostly
from socklab.analysis.edges.scores import Scale
from socklab.analysis.flows.stored_flows import Flow
from socklab.analysis.statistics import Estimate, logs
from socklab.results.metrics import Metric
from socklab.workloads import headline_of

BASIS = "three quarters of the trials"
SMALLEST_SHIFT = 0.5  # one host can drift as far as a whole machine does between two runs
_SPORADIC = 3  # times the few events of a scale; where the median edge has none, fewer count as none


def edge_levels(network: Network, chosen: Sequence[Metric]) -> Iterator[tuple[Link, Metric, float, float]]:
    """Each level with the error of its logarithm. By default, in the workload's first figure and in loss."""
    for metric in filter(network.has, chosen or dict.fromkeys([*network.metrics[:1], LOSS])):
        scale = Scale.of(network, metric)
        scores, values = scale.scores(network), network.grid(metric.column)
        scatters = (
            Scatter.of_trials(scores),
            Scatter.of_rows(scores) if scores.shape[1] == 1 else Scatter(0, 0),
        )
        error = max(scale.least_noise / math.sqrt(scores.shape[1]), *(each.deviation for each in scatters))
        levels = scale.sign * mostly(scale.sign * values)
        if scale.least_noise and not np.median(known(levels)):
            levels[levels < _SPORADIC * scale.offset] = 0
        for link, level in zip(network.links, levels.tolist(), strict=True):
            if not math.isnan(level):
                yield link, metric, max(level, 0), error


def flow_levels(flow: Flow, chosen: Sequence[Metric]) -> Iterator[tuple[Metric, float, float]]:
    """As `edge_levels`. Flows are unlike each other, so only its own trials give the error."""
    for metric in chosen or headline_of(flow.trials)[:1]:
        if values := [value for _, value in valued(flow.trials, metric)]:
            sign = -1 if metric.direction == "higher" else 1
            error = math.sqrt(Estimate.of(logs(values)).variance) if min(values) > 0 else 0
            yield metric, float(sign * mostly(sign * np.array([values]))[0]), error
