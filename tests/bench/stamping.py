"""What `timestamps` adds to a 128 B round trip. latency.py holds the loop without them to bare C."""

import itertools

from bench import ours
from bench.result import Result, interleave, ratio


def measure(rounds: int = 31) -> list[Result]:
    results = []
    for transport, wait in itertools.product(("tcp", "udp"), ("block", "spin")):
        cell = {"transport": transport, "wait": wait, "size": 128}
        contenders = {"on": ours.p50_us(**cell, timestamps=True), "off": ours.p50_us(**cell)}
        found = interleave(contenders, rounds)
        results.append(ratio(f"{transport} {wait} p50, stamps on / off", *found.values(), "<= 1.25", "us"))
    return results
