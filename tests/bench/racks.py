"""Many SSH hosts, each a namespace with its own sshd, and all on this machine's CPUs."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import socklab
from bench.result import Result, interleave, judge, ratio
from lab import SOCKLAB, wait_until
from lab.network import why_no_namespaces
from lab.rack import Rack
from socklab.hosts import lock_hosts, open_hosts

_MANY, _FEW = 64, 8
_ROUNDS = int(os.environ.get("BENCH_COUNT", 7))
_STEP_S = 0.1
_PORT_MBIT = 200
_PAYLOAD_SHARE = 1448 / 1514


def measure() -> Iterator[Result]:
    if reason := why_no_namespaces():
        raise RuntimeError(f"needs {reason}")
    with Rack() as rack:
        rack.add_hosts(_MANY)
        yield from _readiness(rack)
        yield from _permutation(rack)
        yield _incast(rack)


def _readiness(rack: Rack) -> Iterator[Result]:
    _seconds_to_lock(rack, _MANY)  # which uploads the agent
    for name, seconds, target in (
        ("from the command's start until the hosts are ready", _seconds_until_ready, "<= 5"),
        ("logging in and locking alone", _seconds_to_lock, ""),
    ):
        times = interleave({n: lambda n=n, seconds=seconds: seconds(rack, n) for n in (_MANY, _FEW)}, _ROUNDS)
        yield ratio(f"{_MANY} hosts against {_FEW}, {name}", times[_MANY], times[_FEW], target, "s")


def _seconds_to_lock(rack: Rack, count: int) -> float:
    began = time.perf_counter()
    with open_hosts(list(rack.hosts)[:count], rack.inventory) as hosts, lock_hosts(hosts, "bench"):
        return time.perf_counter() - began


def _seconds_until_ready(rack: Rack, count: int) -> float:
    """A run makes its folder once every host is locked and its settings are read."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with _start_permutation(rack, count, Path(folder)) as run:
            wait_until(lambda: any(Path(folder).glob("*/manifest.json")) or run.poll() is not None, 300)
            seconds = time.perf_counter() - began
            if run.poll() is not None:
                raise RuntimeError(f"the run ended early: {run.stderr.read()}")
            run.send_signal(signal.SIGINT)
            run.communicate()
    wait_until(lambda: not any(host.agents() for host in rack.hosts.values()))
    return seconds


def _start_permutation(rack: Rack, count: int, out: Path) -> subprocess.Popen:
    scenario = rack.folder / "permutation.toml"
    scenario.write_text(
        f'workload = "paced"\ntransport = "udp"\nrate = "100/s"\npattern = "permutation"\n'
        f'duration = "{_STEP_S}s"\nwarmup = 0\nrepetitions = 1\n'
    )
    names = list(rack.hosts)[:count]
    roles = [word for name in names for flag in ("--sender", "--receiver") for word in (flag, name)]
    argv = [*SOCKLAB, "run", scenario, "--hosts", rack.inventory, "--out", out, *roles]
    return subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def _permutation(rack: Rack) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder, _start_permutation(rack, _MANY, Path(folder)) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"the permutation failed: {errors[-500:]}")
        run = socklab.load(next(Path(folder).glob("*/manifest.json")).parent)
        edges, wall_s = run.edges, run.trials.wall_ns.sum() / 1e9
    measured = edges[(edges.status != "failed") & (edges.received > 0)]
    pairs, steps = (
        len(set(zip(measured.sender_host, measured.receiver_host, strict=True))),
        edges.step.nunique(),
    )
    every = _MANY * (_MANY - 1)
    name = f"permutation of {_MANY} hosts"
    yield Result(f"{name}: pairs measured", pairs, f"{every}", pairs == every)
    yield Result(f"{name}: steps", steps, f"{_MANY - 1}", steps == _MANY - 1)
    yield judge(f"{name}: seconds of overhead for a step", [float(wall_s / steps) - _STEP_S], "< 1")
    yield Result(f"{name}: the controller's peak memory, MiB", usage.ru_maxrss / 1024, "", True)


def _incast(rack: Rack) -> Result:
    target, *senders = list(rack.hosts)[:16]
    rack.shape_port(rack.hosts[target], f"{_PORT_MBIT}mbit")
    scenario = socklab.Scenario(workload="stream", pattern="incast", duration="3s", repetitions=3)
    edges = socklab.run(scenario, sender=senders, receiver=target, progress=False, **rack.placement).edges
    totals = edges.groupby("trial").goodput_bps.sum() / (_PORT_MBIT * 1e6 * _PAYLOAD_SHARE)
    detail = f"the sums are {', '.join(f'{total:.4f}' for total in totals)} of what the port carries"
    name = f"incast of {len(senders)} through one port: largest error of the senders' sum"
    return judge(name, [float((totals - 1).abs().max())], "<= 0.02", detail)
