"""A 64 KiB stream, and RPC over many flows."""

from bench import ours, peers
from bench.result import Result, best, interleave, ratio


def cpu_us_per_call(flows):
    def run():
        row = ours.row(workload="rpc", flows=flows, duration=0.5)
        return (row["sender_cpu_per_message_ns"] + row["receiver_cpu_per_message_ns"]) / 1e3

    return run


def measure(rounds: int = 15, peer_rounds: int = 9) -> list[Result]:
    found = interleave(
        {
            "plain": ours.gigabits_per_s(duration=1, nodelay=False),
            "iperf3": peers.iperf3_gigabits_per_s(),
            "best": ours.gigabits_per_s(duration=1, nodelay=False, zerocopy="sendfile", skip_copy=True),
            "iperf3 -Z": peers.iperf3_gigabits_per_s("-Z"),
        },
        peer_rounds,
    )
    results = [
        ratio("stream / iperf3", found["plain"], found["iperf3"], ">= 1.0", "Gbit/s"),
        ratio(
            "stream, sendfile and skip_copy / iperf3 -Z",
            found["best"],
            found["iperf3 -Z"],
            ">= 1.2",
            "Gbit/s",
        ),
    ]
    engines = {
        f"{engine} {wait}": ours.thousands_per_s(workload="rpc", flows=16, engine=engine, wait=wait)
        for engine in ("socket", "uring")
        for wait in ("block", "spin")
    }
    engine = best(engines, max)
    found = interleave({"ours": engines[engine], "bare": peers.bare("rpc")}, rounds)
    results.append(ratio(f"rpc, 16 flows ({engine}) / bare epoll", *found.values(), ">= 1.15", "k/s"))
    found = interleave({"1000": cpu_us_per_call(1000), "100": cpu_us_per_call(100)}, peer_rounds)
    return [*results, ratio("CPU a call, 1,000 flows / 100", *found.values(), "<= 2", "us")]
