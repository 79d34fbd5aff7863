"""Requests of 64 B: one at a time, with a connection for each, and over many flows."""

from collections.abc import Iterator

from bench import newest_peers, ours, peers
from bench.result import Result, decisive, interleave, ratio

UNIT = "k/s"


def cpu_us_per_call(flows):
    def run():
        row = ours.row(workload="rpc", flows=flows, duration=0.5)
        return (row["sender_cpu_per_message_ns"] + row["receiver_cpu_per_message_ns"]) / 1e3

    return run


def _against_netperf() -> Iterator[Result]:
    """netperf has no warm-up, so neither has one."""
    with newest_peers.netperf() as netperf:
        for test, workload, count in (("TCP_RR", "pingpong", 500), ("TCP_CRR", "connect", 200)):
            own = ours.thousands_per_s(workload=workload, count=count, warmup=0)
            found = decisive({"ours": own, "netperf": netperf(test, count, "-r", "64,64", "-D")}, within=0.01)
            yield ratio(f"{workload} / netperf {test}", *found.values(), ">= 1.00", UNIT)


def measure(rounds: int = 15) -> Iterator[Result]:
    if "netperf" in newest_peers.found():
        yield from _against_netperf()
    rpc = {
        engine: ours.thousands_per_s(workload="rpc", flows=16, engine=engine, warmup=0.01, duration=0.05)
        for engine in ("socket", "uring")
    }
    if "neper" in newest_peers.found():
        for engine, target in (("socket", ""), ("uring", ">= 1.5")):
            found = decisive({"ours": rpc[engine], "neper": newest_peers.neper_thousands_per_s(16, 8000)})
            yield ratio(f"rpc, 16 flows, {engine} / neper", *found.values(), target, UNIT)
    found = decisive({"ours": rpc["uring"], "bare": peers.bare("rpc", 0.01, 0.05)})
    yield ratio("rpc, 16 flows, uring / bare epoll", *found.values(), ">= 1.15", UNIT)
    found = interleave({"1000": cpu_us_per_call(1000), "100": cpu_us_per_call(100)}, rounds)
    yield ratio("CPU a call, 1,000 flows / 100", *found.values(), "<= 2", "us")
