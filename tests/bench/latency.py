"""What the instrument adds to a 64 B round trip."""

import itertools

from bench import ours, peers
from bench.result import Result, interleave, ratio


def measure(rounds: int = 31, peer_rounds: int = 15) -> list[Result]:
    results = []
    for transport, wait in itertools.product(("tcp", "udp"), ("block", "spin")):
        cell, own = f"{transport} {wait} p50", ours.p50_us(transport=transport, wait=wait)
        found = interleave({"ours": own, "bare": peers.bare(f"{transport}-{wait}")}, rounds)
        results.append(ratio(f"{cell} / bare C", *found.values(), "<= 1.03", "us"))
        found = interleave(
            {"ours": own, "peer": peers.sockperf_p50_us(transport, wait == "spin")}, peer_rounds
        )
        results.append(ratio(f"{cell} / sockperf", *found.values(), "<= 1.00", "us", in_interval=True))
    return results
