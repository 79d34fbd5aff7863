"""One TCP stream, with plain settings and with the fastest."""

from collections.abc import Iterator

from bench import newest_peers, ours
from bench.result import Result, best, decisive, ratio

UNIT = "Gbit/s"
AS_IPERF3 = {"warmup": newest_peers.IPERF3_INTERVAL_S, "duration": newest_peers.IPERF3_INTERVAL_S}


def _against_netperf() -> Iterator[Result]:
    """netperf has no warm-up, so neither has one."""
    messages = 4000
    with newest_peers.netperf() as netperf:
        for nodelay in (True, False):
            own = ours.gigabits_per_s(count=messages, warmup=0, nodelay=nodelay)
            found = decisive({"ours": own, "netperf": netperf("TCP_STREAM", messages << 16, "-m", "64K")})
            yield ratio(f"64 KiB stream, nodelay {str(nodelay).lower()} / netperf", *found.values(), "", UNIT)


def _against_iperf3() -> Iterator[Result]:
    plain = ours.gigabits_per_s(size="128 KiB", nodelay=False, **AS_IPERF3)
    found = decisive({"ours": plain, "iperf3": newest_peers.iperf3_gigabits_per_s()})
    yield ratio("128 KiB stream / iperf3", *found.values(), ">= 1.0", UNIT)
    sizes = {
        size: newest_peers.iperf3_gigabits_per_s("-Z", "--skip-rx-copy", "-C", "reno", "-l", size)
        for size in ("64K", "128K", "256K", "1M")
    }
    size = best(sizes, max, 11)
    fastest = ours.gigabits_per_s(**ours.shipped("fastest-stream", "fastest") | AS_IPERF3)
    found = decisive({"ours": fastest, "iperf3": sizes[size]})
    yield ratio(
        f"fastest-stream / iperf3 -Z --skip-rx-copy -C reno -l {size}", *found.values(), ">= 1.5", UNIT
    )


def measure() -> Iterator[Result]:
    if "netperf" in newest_peers.found():
        yield from _against_netperf()
    if "iperf3" in newest_peers.found():
        yield from _against_iperf3()
