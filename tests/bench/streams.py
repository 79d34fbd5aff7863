"""A 64 KiB stream, and RPC over many flows."""

from bench import ours, peers
from bench.result import Result, best, interleave, ratio


def cpu_us_per_call(flows):
    def run():
        row = ours.row(workload="rpc", flows=flows, duration=0.5)
        return (row["sender_cpu_per_message_ns"] + row["receiver_cpu_per_message_ns"]) / 1e3

    return run


def measure(rounds: int = 15, peer_rounds: int = 31) -> list[Result]:
    plain = ours.gigabits_per_s(duration=1, nodelay=False)
    found = interleave({"ours": plain, "iperf3": peers.iperf3_gigabits_per_s()}, peer_rounds)
    results = [ratio("stream / iperf3", *found.values(), ">= 1.0", "Gbit/s")]
    tuned = ours.gigabits_per_s(
        duration=1, zerocopy="sendfile", cork=True, skip_copy=True, receiver={"wait": "spin"}
    )
    found = interleave({"ours": tuned, "iperf3": peers.iperf3_gigabits_per_s("-Z")}, rounds)
    results.append(ratio("stream, best settings / iperf3 -Z", *found.values(), ">= 1.2", "Gbit/s"))
    engines = {
        f"{engine} {wait}": ours.thousands_per_s(workload="rpc", flows=16, engine=engine, wait=wait)
        for engine in ("socket", "uring")
        for wait in ("block", "spin")
    }
    engine = best(engines, max)
    found = interleave({"ours": engines[engine], "bare": peers.bare("rpc")}, rounds)
    results.append(ratio(f"rpc, 16 flows ({engine}) / bare epoll", *found.values(), ">= 1.15", "k/s"))
    found = interleave({"1000": cpu_us_per_call(1000), "100": cpu_us_per_call(100)}, rounds)
    return [*results, ratio("CPU a call, 1,000 flows / 100", *found.values(), "<= 2", "us")]
