"""Joins the two ends' timestamps message by message, and splits each round trip into its stages.

Each agent has a histogram of its own stages for every message. `wire` needs both ends of one message, so it
comes from those that both kept under `max_samples`. The layout is that of native/measure/stages.hpp.
"""

import numpy as np
import numpy.typing as npt

from socklab.measurement.endpoints import Endpoint, Group, threads_of
from socklab.measurement.traffic import distribution
from socklab.results.histogram import Histogram, Integers
from socklab.results.metrics import STAGE_PARTS, STAGES
from socklab.results.trial import Columns, Trial
from socklab.workloads import workload_of

Floats = npt.NDArray[np.float64]
Records = dict[str, Integers]

_FIELDS = (
    *("rank", "call_ns", "received_ns", "tx_ns", "queue_ns", "rx_ns", "nic_ns"),
    *("flow", "sequence", "lag_ns", "paused_ns"),
)
_JOINED = ("stage_wire", "stage_link", "one_way")


def add_stages(group: Group, trial: Trial) -> None:
    """Gives the trial its stage columns and histograms, and the samples that they belong to."""
    threads = threads_of(group.endpoints)
    if not all(endpoint.result for endpoint in group.endpoints):
        return
    limit = min(thread["stamped_limit"] for thread in threads)
    samples = _samples(group, _records(group.senders, limit), _records(group.receivers, limit))
    for name in (*(f"stage_{stage}" for stage in (*STAGES, *STAGE_PARTS)), "one_way"):
        if name in _JOINED:
            values = np.asarray(samples[f"{name}_ns"], dtype=float)
            histogram = Histogram.of(values[~np.isnan(values)])
        else:
            histogram = Histogram.merged(t["parts"][name].histogram for t in threads if name in t["parts"])
        if histogram.count:
            trial.histograms[name] = histogram
        elif name in ("stage_link", "one_way"):
            del samples[f"{name}_ns"]
            continue
        trial.row |= distribution(name, histogram)
        if name in _JOINED and len(samples["rtt_ns"]) < (trial.row["received"] or 0):
            # A random sample tells the mean and the percentiles, but most likely lacks the extremes.
            trial.row |= dict.fromkeys((f"{name}_min_ns", f"{name}_max_ns"))
    kept = len(samples["rtt_ns"])
    stamped = trial.histograms["stage_wire"].count if "stage_wire" in trial.histograms else 0
    trial.samples = samples if kept else {}
    source = "scheduler" if any(p.counted("stamps_from_scheduler") for p in group.endpoints) else "software"
    trial.row |= {
        "stamped": stamped,
        "unstamped": kept - stamped,
        "stamped_share": stamped / kept if kept else None,
        "stamp_source": f"{source}+hardware" if "stage_link" in trial.histograms else source,
    }


def _records(endpoints: list[Endpoint], limit: int) -> Records:
    """What these agents kept of the messages that every agent kept, in the order of their ranks."""
    blocks = []
    for endpoint in endpoints:
        if result := endpoint.result:
            own = np.concatenate([result.array(t["stamped"], len(_FIELDS)) for t in result.threads])
            marks = np.tile([endpoint.index, result.head["origin_ns"]], (len(own), 1))
            blocks.append(np.hstack([own, marks])[own[:, 0] < limit])
    table = np.concatenate(blocks)
    table = table[np.argsort(table[:, 0])]
    return dict(zip((*_FIELDS, "agent", "origin_ns"), table.T, strict=True))


def _samples(group: Group, asked: Records, answered: Records) -> Columns:
    """A row for each kept round trip, in the order in which they began. What is not known is NaN."""
    first, end = (np.searchsorted(answered["rank"], asked["rank"], side) for side in ("left", "right"))
    # A request that arrived twice was answered twice, and nothing tells which reply came back first.
    matched = end - first == 1

    def here(field: str) -> Floats:
        return _known(asked[field])

    def there(values: Integers) -> Floats:
        found = np.full(len(matched), np.nan)
        found[matched] = _known(values[first[matched]])
        return found

    service_ns = asked["received_ns"] - asked["call_ns"]
    stages = {
        "sender_tx": here("tx_ns"),
        "receiver_rx": there(answered["rx_ns"]),
        "receiver_app": there(answered["call_ns"] - answered["received_ns"]),
        "receiver_tx": there(answered["tx_ns"]),
        "sender_rx": here("rx_ns"),
    }
    # Stamps that leave less than nothing for the wire contradict each other, and count as missing.
    stages["wire"] = _known(service_ns - np.sum(list(stages.values()), axis=0))
    link = _known(here("nic_ns") - there(answered["nic_ns"]))
    stages |= {
        "sender_queue": here("queue_ns"),
        "receiver_queue": there(answered["queue_ns"]),
        "link": np.where(link <= stages["wire"], link, np.nan),
    }
    one_way = np.full(len(matched), np.nan)
    if group.shares_clock:
        one_way[matched] = _known(answered["received_ns"][first[matched]] - asked["call_ns"][matched])

    time_ns = asked["call_ns"] - asked["lag_ns"] - asked["paused_ns"] - asked["origin_ns"]
    columns: Columns = {"sender": asked["agent"], "flow": asked["flow"], "sequence": asked["sequence"]}
    columns |= {"time_ns": time_ns, "rtt_ns": service_ns + asked["lag_ns"]}
    if workload_of(group).open_loop:
        columns["send_lag_ns"] = asked["lag_ns"]
    columns |= {f"stage_{name}_ns": values for name, values in stages.items()}
    columns["one_way_ns"] = one_way
    order = np.argsort(time_ns, kind="stable")
    return {name: values[order] for name, values in columns.items()}


def _known(values: Integers | Floats) -> Floats:
    return np.where(values >= 0, values, np.nan)
