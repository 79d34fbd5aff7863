"""Floods of 1024 B datagrams, in datagrams delivered a second, and the precision of pacing."""

from bench import ours, peers
from bench.result import Result, best, interleave, judge, ratio

UNIT = "k/s"


def flood(sender, receiver, **settings):
    receiver = receiver | {"recv_buffer": "4 MiB"}
    return ours.thousands_per_s(workload="flood", sender=sender, receiver=receiver, **settings)


def measure(rounds: int = 41, peer_rounds: int = 15) -> list[Result]:
    plain = flood({"batch": 64}, {"batch": 64, "wait": "spin"}, duration=1)
    found = interleave({"ours": plain, "iperf3": peers.iperf3_thousands_per_s("-w", "4M")}, peer_rounds)
    results = [ratio("flood, no offload / iperf3", *found.values(), ">= 1.15", UNIT)]

    offloaded = flood({"gso": True, "batch": 16}, {"gro": True, "batch": 4, "wait": "spin"})
    found = interleave({"ours": offloaded, "bare": peers.bare("gso")}, rounds)
    results.append(ratio("flood, GSO and GRO / bare C", *found.values(), ">= 1.2", UNIT))

    designs = {
        "recvmmsg": flood({"gso": True}, {"batch": 64}),
        "recvmmsg, hybrid": flood({"gso": True}, {"batch": 64, "wait": "hybrid"}),
        "multishot": flood({"gso": True}, {"engine": "uring"}),
        "multishot, hybrid": flood({"gso": True}, {"engine": "uring", "wait": "hybrid"}),
    }
    design = best(designs, max)
    found = interleave({"best": designs[design], "single": flood({"gso": True}, {})}, rounds)
    results.append(ratio(f"flood, {design} / one receive a call", *found.values(), ">= 1.3", UNIT))

    paced = [
        ours.row(workload="paced", transport="udp", wait="spin", rate="100k/s", duration=1) for _ in range(9)
    ]
    errors = [abs(row["offered_per_s"] / 100_000 - 1) * 100 for row in paced]
    return [
        *results,
        judge("paced at 100k/s: rate error, %", errors, "<= 0.1"),
        judge("paced at 100k/s: median send lag, us", [row["send_lag_p50_ns"] / 1e3 for row in paced], "< 1"),
    ]
