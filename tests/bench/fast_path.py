"""The fast path, io_uring and shared memory: 64 B round trips at the median."""

from bench import ours, peers
from bench.result import Result, best, interleave, ratio


def measure(rounds: int = 41, peer_rounds: int = 21) -> list[Result]:
    cells = {
        "socket spin": ours.p50_us(fast_path=True, wait="spin"),
        "socket hybrid": ours.p50_us(fast_path=True, wait="hybrid", spin_time="1ms"),
        "uring spin": ours.p50_us(fast_path=True, wait="spin", engine="uring"),
    }
    cell = best(cells, min)
    peer = interleave({"fast": cells[cell], "sockperf": peers.sockperf_p50_us("tcp", spin=True)}, peer_rounds)
    own = interleave(
        {
            "fast": cells[cell],
            "epoll": ours.p50_us(wait="epoll"),
            "spin": ours.p50_us(wait="spin"),
            "shm": ours.p50_us(transport="shm", wait="spin"),
            "uring": ours.p50_us(engine="uring", wait="spin"),
        },
        rounds,
    )
    return [
        ratio(f"fast path ({cell}) p50 / sockperf spinning", *peer.values(), "<= 0.55", "us"),
        ratio(f"epoll p50 / fast path ({cell})", own["epoll"], own["fast"], ">= 4", "us"),
        ratio("tcp spin p50 / shared memory", own["spin"], own["shm"], ">= 15", "us"),
        ratio("uring spin p50 / socket spin", own["uring"], own["spin"], "<= 1.15", "us"),
    ]
