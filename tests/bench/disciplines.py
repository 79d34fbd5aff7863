"""Our CoDel and FQ-CoDel against Linux's own, in the emulated guest.

The same two hosts send through a middle namespace. That has either our relay, or a bridge with tbf, Linux's
discipline and netem. tbf has a burst of ten frames, so that it makes good a late timer, as the relay does.
BENCH_COUNT is the number of rounds, and BENCH_ROWS chooses disciplines by their names.
"""

import contextlib
import functools
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import socklab
from bench.result import Result, interleave
from rdma.guest import devices
from socklab.hosts.agent.launchers import link_file
from socklab.hosts.link import shape_words

ROUNDS = int(os.environ.get("BENCH_COUNT", "3"))
MBPS, RTT_MS, FLOWS = 5, 20, 2

_WIRE = """
ip netns add middle
ip link add nic gso_max_segs 1 type veth peer name to-a netns middle
ip -n b link add nic gso_max_segs 1 type veth peer name to-b netns middle
printf '%s\\n' 'address add 10.81.0.1/24 dev nic' 'link set nic up' | ip -batch -
printf '%s\\n' 'address add 10.81.0.2/24 dev nic' 'link set nic up' | ip -n b -batch -
printf 'link set %s up\\n' to-a to-b | ip -n middle -batch -
sysctl -q net.ipv4.tcp_no_metrics_save=1
"""
_LINUX = f"""
printf '%s\\n' 'link add joint up type bridge' 'link set to-a master joint' 'link set to-b master joint' |
    ip -n middle -batch -
# netem also frees a packet from its socket. TCP would otherwise limit what it has in the bridge's queue.
tc qdisc add dev nic root netem delay {RTT_MS // 2}ms
tc -n middle -batch - <<END
    qdisc add dev to-a root netem delay {RTT_MS // 2}ms
    qdisc add dev to-b root handle 1: tbf rate {MBPS}mbit burst 15140 latency 1s
    qdisc add dev to-b parent 1:1 $1 noecn
END
"""
_CLEAR = """
ip -n middle link delete joint
tc qdisc delete dev nic root
printf 'qdisc delete dev %s root\\n' to-a to-b | tc -n middle -batch -
"""


@contextlib.contextmanager
def linux(hosts, aqm):
    hosts.sh(_LINUX, aqm)
    yield
    hosts.sh(_CLEAR)


@contextlib.contextmanager
def ours(hosts, aqm):
    link = socklab.Scenario(link={"rtt": f"{RTT_MS}ms", "rate": f"{MBPS} Mbit/s", "aqm": aqm}).cases()[0].link
    shapes = 2 * shape_words(link, link, 1500)
    words = hosts.command("nsenter", "--net=/run/netns/middle", "/socklab-link", "relay", "to-a", "to-b", "1")
    with subprocess.Popen([*words, *shapes], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        if relay.stdout.readline() != b"ready\n":
            raise RuntimeError("the relay did not start in the guest")
        yield
        relay.communicate()


def trial(hosts, middle, aqm) -> tuple[float, float]:
    """The median of TCP's own round trips less the path's in milliseconds, and the goodput in Mbit/s."""
    with middle(hosts, aqm), tempfile.TemporaryDirectory() as out:
        run = socklab.run(
            workload="stream",
            congestion="cubic",
            flows=FLOWS,
            size="16 KiB",
            warmup="3s",
            duration="8s",
            stall_timeout="60s",
            repetitions=1,
            **{"out": out, "progress": False} | hosts.placement,
        )
        if (series := run.series()).empty:
            raise RuntimeError(run.trials.reason[0])
        return series.srtt_ns.median() / 1e6 - RTT_MS, run.trials.goodput_bps[0] / 1e6


def compare(hosts, aqm) -> Iterator[Result]:
    figures = interleave(
        {each.__name__: functools.partial(trial, hosts, each, aqm) for each in (ours, linux)}, ROUNDS
    )
    (our_ms, our_mbps), (their_ms, their_mbps) = (
        map(statistics.median, zip(*figures[name], strict=True)) for name in ("ours", "linux")
    )
    yield Result(
        f"{aqm}: median queueing delay over Linux's",
        our_ms / their_ms,
        "within 25% or 2 ms",
        abs(our_ms - their_ms) <= max(0.25 * their_ms, 2),
        detail=f"{our_ms:.1f} and {their_ms:.1f} ms",
    )
    yield Result(
        f"{aqm}: goodput over Linux's",
        our_mbps / their_mbps,
        "within 5% of 1",
        abs(our_mbps / their_mbps - 1) <= 0.05,
        detail=f"{our_mbps:.2f} and {their_mbps:.2f} Mbit/s",
    )


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        (small := Path(folder, "initramfs/small")).mkdir(parents=True)
        shutil.copy(link_file(), small)
        with devices.booted(Path(folder), ("sch_netem", "sch_codel", "sch_fq_codel")) as hosts:
            hosts.sh(_WIRE)
            for aqm in ("codel", "fq_codel"):
                if re.search(os.environ.get("BENCH_ROWS", ""), aqm):
                    yield from compare(hosts, aqm)
