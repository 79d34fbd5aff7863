"""Does the private link have the delay, the rate and the loss that it was given?"""

import statistics
import tempfile
from collections.abc import Iterator

import socklab
from bench.result import Result
from socklab.settings.quantities import parse_rate, parse_time
from socklab.store import StoredRun

TRIALS = 5
TOLERANCE = 0.02
LEAST_TOLERANCE_NS = 100_000
PAYLOAD_SHARE = 1448 / 1514
RATES = ("1 Mbit/s", "10 Mbit/s", "100 Mbit/s", "1 Gbit/s")
HIGHER_RATES = ("2 Gbit/s", "3 Gbit/s", "4 Gbit/s", "6 Gbit/s")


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


def goodput(rate: str) -> Result:
    """With a congestion control that keeps the queue filled, so that the link is the only limit."""
    link = {"rate": rate, "rtt": "2ms", "queue": "50ms"}
    rows = trials(workload="stream", link=link, congestion="reno", duration="2s", size="16 KiB")
    share = statistics.median(row["goodput_bps"] for row in rows) / (
        parse_rate(rate).per_second * PAYLOAD_SHARE
    )
    ok, detail = mostly_ok(rows)
    return Result(
        f"goodput over the arithmetic, at {rate}",
        share,
        "within 2% of 1",
        ok and abs(share - 1) <= TOLERANCE,
        detail=detail,
    )


def measure() -> Iterator[Result]:
    yield from map(round_trip, ("1ms", "10ms", "100ms", "1s"))
    results = [goodput(rate) for rate in RATES]
    yield from results
    held = [rate for rate, result in zip(RATES, results, strict=True) if result.met]
    for rate in HIGHER_RATES:
        if not goodput(rate).met:
            break
        held.append(rate)
    yield Result(
        "the highest rate that holds, Gbit/s", parse_rate(held[-1]).per_second / 1e9 if held else 0, "", True
    )
    rows = trials(
        workload="flood",
        link={"rtt": "10ms", "loss": "1%", "rate": "100 Mbit/s"},
        duration="500ms",
        recv_buffer="2 MiB",
    )
    differing = sum(row["link_dropped"] != row["lost"] for row in rows)
    detail = f"{sum(row['lost'] for row in rows):,} lost in {len(rows)} trials"
    yield Result("floods whose link_dropped is not their lost", differing, "0", differing == 0, detail=detail)
