"""What the instrument adds to a 64 B round trip."""

import itertools
from collections.abc import Iterator

from bench import ours, peers
from bench.result import Result, decisive, ratio

WARMUP_S = DURATION_S = 0.01


def measure() -> Iterator[Result]:
    for transport, wait in itertools.product(("tcp", "udp"), ("block", "spin")):
        own = ours.p50_us(transport=transport, wait=wait, warmup=WARMUP_S, duration=DURATION_S)
        found = decisive({"ours": own, "bare": peers.bare(f"{transport}-{wait}", WARMUP_S, DURATION_S)}, 0.01)
        yield ratio(f"{transport} {wait} p50 / bare C", *found.values(), "<= 1.01", "us")
    for wait in ("block", "spin"):
        own = ours.p50_us(wait=wait, warmup=peers.SOCKPERF_WARMUP_S, duration=peers.SOCKPERF_S)
        found = decisive({"ours": own, "peer": peers.sockperf_p50_us("tcp", wait == "spin")}, most=41)
        yield ratio(f"tcp {wait} p50 / sockperf", *found.values(), "<= 1.00", "us", by="interval")
