"""Floods of 1024 B datagrams, in datagrams delivered a second, and the precision of pacing."""

import math
import statistics
from collections.abc import Iterator

from bench import newest_peers, ours, peers
from bench.result import Result, best, decisive, judge, ratio
from bench.streams import AS_IPERF3

UNIT = "k/s"


def flood(sender, receiver, **settings):
    receiver = receiver | {"recv_buffer": "4 MiB"}
    return ours.thousands_per_s(workload="flood", sender=sender, receiver=receiver, **AS_IPERF3 | settings)


def _against_iperf3() -> Iterator[Result]:
    plain = flood({"batch": 64}, {"batch": 64, "wait": "spin"})
    found = decisive({"ours": plain, "iperf3": newest_peers.iperf3_thousands_per_s()})
    yield ratio("flood, no offload / iperf3", *found.values(), ">= 1.15", UNIT)
    fastest = ours.thousands_per_s(**ours.shipped("fastest-flood", "fastest") | AS_IPERF3)
    found = decisive({"ours": fastest, "iperf3": newest_peers.iperf3_thousands_per_s("--gsro")})
    yield ratio("fastest-flood / iperf3 --gsro", *found.values(), ">= 1.5", UNIT)


def _designs() -> Result:
    designs = {
        "recvmmsg": flood({"gso": True}, {"batch": 64}),
        "recvmmsg, hybrid": flood({"gso": True}, {"batch": 64, "wait": "hybrid"}),
        "multishot": flood({"gso": True}, {"engine": "uring"}),
        "multishot, hybrid": flood({"gso": True}, {"engine": "uring", "wait": "hybrid"}),
    }
    design = best(designs, max)
    found = decisive({"best": designs[design], "single": flood({"gso": True}, {})})
    return ratio(f"flood, {design} / one receive a call", *found.values(), ">= 1.3", UNIT)


def _paced(rounds: int) -> Iterator[Result]:
    """The host's speed drifts, so each round finds the bare loop's rate anew."""
    rates, rows = [], []
    for _ in range(rounds):
        rates.append(round(800 * peers.bare("open")()))
        # The default buffer would overflow whenever the hypervisor takes a CPU for a millisecond.
        shape = {"transport": "udp", "wait": "spin", "recv_buffer": "4 MiB"}
        rows.append(ours.row(workload="paced", rate=rates[-1], duration=0.5, **shape))
    errors = [
        abs(row["offered_per_s"] / rate - 1) * 100 if row["status"] == "ok" else math.inf
        for row, rate in zip(rows, rates, strict=True)
    ]
    detail = (
        f"at {statistics.median(rates):,.0f}/s; {sum(row['status'] == 'ok' for row in rows)} of {rounds} ok"
    )
    yield judge("paced at 80% of the bare loop's rate: rate error, %", errors, "<= 0.1", detail)
    yield judge("the same: median send lag, us", [row["send_lag_p50_ns"] / 1e3 for row in rows], "")


def measure(rounds: int = 15) -> Iterator[Result]:
    if "iperf3" in newest_peers.found():
        yield from _against_iperf3()
    yield _designs()
    yield from _paced(rounds)
