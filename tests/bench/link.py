"""Does the private link have the delay, the rate and the loss that it was given?

BENCH_COUNT is the number of trials, and BENCH_ROWS a regular expression that chooses among the names in ROWS.
"""

import os
import re
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import socklab
from bench.result import Result, judge
from socklab.settings.quantities import parse_rate, parse_time
from socklab.store import StoredRun

TRIALS = int(os.environ.get("BENCH_COUNT", "5"))
TOLERANCE = 0.02
LEAST_TOLERANCE_NS = 100_000
PAYLOAD_SHARE = 1448 / 1514
RATES = ("1 Mbit/s", "10 Mbit/s", "100 Mbit/s", "1 Gbit/s")
TRACE_MBPS = (20, 50, 15, 80, 30)
HIGHER_RATES = ("1 Gbit/s", "2 Gbit/s", "3 Gbit/s", "4 Gbit/s", "6 Gbit/s")


def trials(**settings) -> list[dict]:
    with tempfile.TemporaryDirectory() as out:
        return StoredRun.open(
            socklab.run(repetitions=TRIALS, out=out, progress=False, **settings).folder
        ).rows


def mostly_ok(rows: list[dict]) -> tuple[bool, str]:
    """A figure from degraded trials misses its target, however close it is."""
    ok = sum(row["status"] == "ok" for row in rows)
    return 2 * ok > len(rows), f"{ok} of {len(rows)} trials ok"


def round_trip(rtt: str) -> Result:
    rtt_ns = parse_time(rtt)
    rows = trials(link={"rtt": rtt}, count=max(3, 300_000_000 // rtt_ns))
    extra_ns = statistics.median(row["rtt_p50_ns"] for row in rows) - rtt_ns
    limit_ns, (ok, detail) = max(TOLERANCE * rtt_ns, LEAST_TOLERANCE_NS), mostly_ok(rows)
    name, target = f"median round trip above rtt = {rtt}, us", f"within {limit_ns / 1e3:,.0f}"
    return Result(name, extra_ns / 1e3, target, ok and abs(extra_ns) <= limit_ns, detail=detail)


def goodput(rate: str, aqm: str = "fifo") -> Result:
    """With a congestion control that keeps the queue filled, so that the link is the only limit."""
    link = {"rate": rate, "rtt": "2ms", "queue": "50ms", "aqm": aqm}
    rows = trials(workload="stream", link=link, congestion="reno", duration="2s", size="16 KiB")
    share = statistics.median(row["goodput_bps"] for row in rows) / (
        parse_rate(rate).per_second * PAYLOAD_SHARE
    )
    ok, detail = mostly_ok(rows)
    return Result(
        f"goodput over the arithmetic, at {rate} with {aqm}",
        share,
        "within 2% of 1",
        ok and abs(share - 1) <= TOLERANCE,
        detail=detail,
    )


def highest_rate(aqm: str, least_gbps: int) -> Iterator[Result]:
    held = 0.0
    for rate in HIGHER_RATES:
        if not (last := goodput(rate, aqm)).met:
            break
        held = parse_rate(rate).per_second / 1e9
    name, detail = (
        f"the highest rate that holds with {aqm}, Gbit/s",
        f"{last.value:.3f} of {rate}, {last.detail}",
    )
    yield Result(name, held, f">= {least_gbps}", held >= least_gbps, detail=detail)


def dropped(aqm: str) -> Iterator[Result]:
    link = {"rtt": "10ms", "loss": "1%", "rate": "100 Mbit/s", "aqm": aqm}
    rows = trials(workload="flood", link=link, duration="500ms", recv_buffer="2 MiB", drain="1s")
    differing = sum(row["link_dropped"] != row["lost"] for row in rows)
    detail = f"{sum(row['lost'] for row in rows):,} lost in {len(rows)} trials"
    name = f"floods whose link_dropped is not their lost, with {aqm}"
    yield Result(name, differing, "0", differing == 0, detail=detail)


def marked(aqm: str) -> Iterator[Result]:
    """Against the receiving kernel's own count, at a rate at which the link merges segments."""
    with tempfile.NamedTemporaryFile("r") as counters:
        rows = trials(
            workload="stream",
            link={"rtt": "10ms", "rate": "500 Mbit/s", "aqm": aqm, "ecn": True},
            receiver={"teardown": f"grep IpExt: /proc/net/netstat >>{counters.name}"},
            congestion="reno",
            flows=4,
            duration="2s",
            allow="commands",
        )
        lines = [line.split() for line in counters]
    arrived = [int(values[lines[0].index("InCEPkts")]) for values in lines[1::2]]
    differing = sum(row["link_marked"] != count for row, count in zip(rows, arrived, strict=True))
    name = f"streams whose link_marked is not the marks that arrived, with {aqm}"
    yield Result(name, differing, "0", differing == 0 < min(arrived), detail=f"{sum(arrived):,} marks")


def trace(mahimahi: bool) -> Iterator[Result]:
    """A flood keeps the link full, and its receiver counts what arrives in each second.

    The receiver's series begins with its first datagram, so there is no warm-up whose queue would shift it.
    The last second is left out, since it also has what the queue held at the end.
    """
    frame_bits, seconds = 8 * 1514, len(TRACE_MBPS) - 1
    packets = np.array(TRACE_MBPS) * 1e6 / frame_bits
    by_ms = np.cumsum(np.repeat(packets / 1000, 1000))
    lines = ["time (s),rate (Mbit/s)", *(f"{second},{rate}" for second, rate in enumerate(TRACE_MBPS))]
    if mahimahi:
        lines = list(map(str, np.searchsorted(by_ms, np.arange(1, by_ms[-1])) + 1))
    with tempfile.TemporaryDirectory() as out:
        Path(out, "trace").write_text("\n".join(lines))
        run = socklab.run(
            link={"trace": Path(out, "trace"), "queue": "200ms"},
            workload="flood",
            size=1472,
            rate="100 Mbit/s",
            recv_buffer="2 MiB",
            warmup=0,
            duration=f"{len(TRACE_MBPS)}s",
            repetitions=TRIALS,
            out=out,
            progress=False,
        )
        errors = []
        for _, series in run.series().groupby("trial"):
            arrived = ((series.bytes + series.warmup_bytes) / 1472).groupby(series.time_ns // 10**9).sum()
            errors.append(np.abs(arrived.to_numpy()[:seconds] / packets[:seconds] - 1).max())
    name = f"the worst second against {'a Mahimahi trace' if mahimahi else 'a table of rates'}, %"
    yield judge(name, [100 * each for each in errors], "<= 1")


def bursts() -> Iterator[Result]:
    """From the gaps in the sequence numbers of the replies. About 6,000 bursts have an error of 1.3%."""
    share, length = 0.2, 5
    with tempfile.TemporaryDirectory() as out:
        run = socklab.run(
            link={"loss": share, "loss_burst": length, "reverse.loss": 0},
            workload="paced",
            transport="udp",
            rate=20_000,
            count=150_000,
            warmup=0,
            recv_buffer="2 MiB",
            max_samples=150_000,
            repetitions=TRIALS,
            out=out,
            progress=False,
        )
        by_trial = run.samples().groupby("trial").sequence
        gaps = np.concatenate([np.diff(np.sort(sequence)) - 1 for _, sequence in by_trial])
    for name, ratio in (
        ("the share that is lost in bursts, over loss", gaps.sum() / (gaps + 1).sum() / share),
        ("the mean length of a burst, over loss_burst", gaps[gaps > 0].mean() / length),
    ):
        yield Result(
            name, ratio, "within 5% of 1", abs(ratio - 1) <= 0.05, detail=f"{(gaps > 0).sum():,} bursts"
        )


ROWS = {
    "round trip": lambda: map(round_trip, ("1ms", "10ms", "100ms", "1s")),
    "goodput": lambda: map(goodput, RATES),
    "highest fifo": lambda: highest_rate("fifo", 3),
    "highest fq_codel": lambda: highest_rate("fq_codel", 1),
    "dropped": lambda: (result for aqm in ("fifo", "codel", "fq_codel") for result in dropped(aqm)),
    "marked": lambda: (result for aqm in ("codel", "fq_codel") for result in marked(aqm)),
    "trace": lambda: (result for mahimahi in (False, True) for result in trace(mahimahi)),
    "bursts": bursts,
}


def measure() -> Iterator[Result]:
    for name, rows in ROWS.items():
        if re.search(os.environ.get("BENCH_ROWS", ""), name):
            yield from rows()
