"""Servers and paths that work by the clock. With default settings, each must read as with `slice = false`."""

import math
import statistics
import subprocess
import tempfile
from collections.abc import Iterator

import socklab
from bench.result import Result, median_interval
from lab import Lab, servers, wiring

TOLERANCE = 0.05
ROUNDS = 5
KINDS = ("Defers", "Batches", "Caches", "CollectsGarbage", "Crowds", "Restarts")
LARGE_REPLY = 16384


def compared(name: str, plain: dict, odd: dict, **options) -> Result:
    """The plain case is the baseline, so that the default case has another to take turns with."""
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
    return Result(f"{name}: rate by default over unbroken", value, "within 5% of 1", met, low, high, detail)


def serving(command: str) -> dict:
    return {"server": {"protocol": "http", "command": command}}


def shaped_router(share: float, burst: int) -> Result:
    """The router lets this share of the large replies through that the hosts reach without it."""
    with Lab() as lab:
        lab.add_host("a")
        lab.add_host("b")
        wiring.router(lab)
        large = {"response_size": LARGE_REPLY}
        free = socklab.run(**large, repetitions=3, duration=0.3, progress=False, **lab.placement).trials
        bits = share * statistics.median(free["messages_per_s"]) * 8 * LARGE_REPLY
        shaper = f"tc qdisc add dev routed-{lab.a.number} root tbf rate {bits:.0f} burst {burst} latency 50ms"
        subprocess.run(shaper.split(), check=True)
        return compared(f"A router that lets {share:.0%} through", {}, large, **lab.placement)


def measure() -> Iterator[Result]:
    calls = {"workload": "rpc", "flows": 4}
    yield compared(
        "nginx with a rate limit", serving(servers.nginx()), serving(servers.limited_nginx()), **calls
    )
    for kind in KINDS:
        odd = serving(servers.misbehaving(kind))
        yield compared(f"A server of the kind {kind}", serving(servers.misbehaving("Plain")), odd, **calls)
    yield shaped_router(0.8, 2_000_000)
    yield shaped_router(0.2, 100_000)
