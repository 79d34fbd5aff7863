"""Servers and paths that work by the clock. With default settings, each must read as with `slice = false`.

BENCH_COUNT is the number of rounds, and BENCH_ROWS chooses rows by their names.
"""

import math
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import socklab
from bench.result import Result, is_chosen, median_interval
from lab import Lab, servers, wiring
from lab.certificates import tls_nginx
from lab.containers import Containers

TOLERANCE = 0.05
ROUNDS = int(os.environ.get("BENCH_COUNT", "5"))
KINDS = ("Defers", "Batches", "Caches", "CollectsGarbage", "Crowds", "Restarts")
LARGE_REPLY = 16384
CALLS = {"workload": "rpc", "flows": 4}


def compared(name: str, plain: dict, odd: dict, limit: float | None = None, **options) -> Iterator[Result]:
    """The plain case is the baseline, so that the default case has another to take turns with.

    `limit` is the rate that the odd case is known to have.
    """
    if not is_chosen(name):
        return
    cases = [
        {"label": "plain", **plain},
        {"label": "default", **odd},
        {"label": "off", "slice": False, **odd},
    ]
    with tempfile.TemporaryDirectory() as out:
        shared = {
            "repetitions": ROUNDS,
            "max_samples": 0,
            "progress": False,
            "allow": ["commands"],
            "out": out,
        }
        trials = socklab.run(case=cases, **shared | options).trials
    rates = trials.pivot(index="repetition", columns="case", values="messages_per_s")
    value, low, high = median_interval(list(rates["default"] / rates["off"]))
    slices, bad = trials.groupby("case")["slices"].median(), (trials["status"] != "ok").sum()
    detail = (
        f"{rates['default'].median():,.0f} against {rates['off'].median():,.0f} a second; "
        f"{slices['default']:.0f} slices, and {slices['plain']:.0f} in the plain case; {bad} trials not ok"
    )
    met = math.isclose(value, 1, abs_tol=TOLERANCE) and not bad
    yield Result(f"{name}: rate by default over unbroken", value, "within 5% of 1", met, low, high, detail)
    if limit:
        value, low, high = median_interval(list(rates["default"] / limit))
        met = math.isclose(value, 1, abs_tol=TOLERANCE)
        yield Result(f"{name}: rate by default over its limit", value, "within 5% of 1", met, low, high)


def serving(command: str) -> dict:
    return {"server": {"protocol": "http", "command": command}}


def shaped_router(share: float, burst: int) -> Iterator[Result]:
    """The router lets this share of the large replies through that the hosts reach without it."""
    if not is_chosen(name := f"A router that lets {share:.0%} through"):
        return
    with Lab() as lab:
        lab.add_host("a")
        lab.add_host("b")
        wiring.router(lab)
        large = {"response_size": LARGE_REPLY}
        free = socklab.run(**large, repetitions=3, duration=0.3, progress=False, **lab.placement).trials
        bits = share * statistics.median(free["messages_per_s"]) * 8 * LARGE_REPLY
        shaper = f"tc qdisc add dev routed-{lab.a.number} root tbf rate {bits:.0f} burst {burst} latency 50ms"
        subprocess.run(shaper.split(), check=True)
        yield from compared(name, {}, large, **lab.placement)


def in_a_container(kind: str, limit: float | None = None) -> Iterator[Result]:
    """The container borrows this machine's Python."""
    if not is_chosen(name := f"A server of the kind {kind} in a container"):
        return
    borrowed = [f"--volume={each}:{each}:ro" for each in ("/usr", "/lib", "/lib64") if Path(each).exists()]
    plain, odd = (serving(servers.misbehaving(each, python="/usr/bin/python3")) for each in ("Plain", kind))
    with Lab() as lab, Containers(lab) as containers:
        lab.add_host("a")
        containers.start("b", *borrowed, launcher="standalone")
        yield from compared(name, plain, odd, limit, **CALLS, **lab.placement)


def measure() -> Iterator[Result]:
    plain, limited = serving(servers.nginx()), serving(servers.limited_nginx())
    yield from compared("nginx with a rate limit", plain, limited, **CALLS)
    for kind in KINDS:
        plain, odd = (serving(servers.misbehaving(each)) for each in ("Plain", kind))
        yield from compared(f"A server of the kind {kind}", plain, odd, **CALLS)
    yield from shaped_router(0.8, 2_000_000)
    yield from shaped_router(0.2, 100_000)
    plain, limited = serving(tls_nginx()), serving(servers.limited_nginx(tls_nginx))
    yield from compared("nginx with a rate limit behind TLS", plain, limited, 2000, tls=True, **CALLS)
    plain, odd = (serving(servers.misbehaving(each, tls=True)) for each in ("Plain", "Defers"))
    yield from compared("A server of the kind Defers behind TLS", plain, odd, tls=True, **CALLS)
    yield from in_a_container("Batches", 5000)
