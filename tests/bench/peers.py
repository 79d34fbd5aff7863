"""What socklab is measured against: Debian's sockperf and iperf3, and the bare loops of bare.c."""

import contextlib
import functools
import json
import os
import re
import socket
import subprocess
from pathlib import Path

from bench.ours import DURATION_S, RECEIVER_CPU, SENDER_CPU, WARMUP_S
from lab import tool, wait_until

HERE = Path(__file__).parent
LOOPBACK = "127.0.0.1"


def _pinned(cpu):
    return lambda: os.sched_setaffinity(0, {cpu})


def _output(argv, cpu=None):
    pin = None if cpu is None else _pinned(cpu)
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=60, preexec_fn=pin)
    if done.returncode:
        raise RuntimeError(f"{argv[0]} failed: {done.stdout}{done.stderr}")
    return done.stdout


@contextlib.contextmanager
def _server(argv_for_port, protocol):
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    argv = list(map(str, argv_for_port(port)))
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, preexec_fn=_pinned(RECEIVER_CPU)) as server:
        try:
            wait_until(
                lambda: f"0100007F:{port:04X} 00000000:0000" in Path("/proc/net", protocol).read_text()
            )
            yield port
        finally:
            server.kill()


def sockperf_p50_us(transport, spin):
    options = [
        *(["--tcp"] if transport == "tcp" else []),
        *(["--nonblocked"] if spin else []),
        "-i",
        LOOPBACK,
    ]

    def run():
        with _server(lambda port: [tool("sockperf"), "server", *options, "-p", port], transport) as port:
            argv = [tool("sockperf"), "ping-pong", *options, "-p", port, "-m", 64, "-t", 1, "--full-rtt"]
            return float(re.search(r"percentile 50\.000 =\s*([\d.]+)", _output(argv, SENDER_CPU))[1])

    return run


def _iperf3(*options):
    with _server(lambda port: [tool("iperf3"), "-s", "-1", "-B", LOOPBACK, "-p", port], "tcp") as port:
        argv = [tool("iperf3"), "-c", LOOPBACK, "-p", port, "-t", 1, "-i", 0, "-J", *options]
        return json.loads(_output(argv, SENDER_CPU))["end"]["sum_received"]["bits_per_second"]


def iperf3_gigabits_per_s(*options):
    return lambda: _iperf3("-l", "64K", *options) / 1e9


def iperf3_thousands_per_s(*options):
    return lambda: _iperf3("-u", "-b", 0, "-l", 1024, *options) / (1024 * 8) / 1e3


@functools.cache
def _bare_program():
    program = HERE.parents[1] / "build" / "bench" / "bare"
    program.parent.mkdir(parents=True, exist_ok=True)
    _output([os.environ.get("CC", "cc"), "-O2", "-Wall", "-o", program, HERE / "bare.c"])
    return program


def bare(loop):
    """Microseconds at the median for a ping-pong, and thousands a second for the others."""
    return lambda: float(_output([_bare_program(), loop, SENDER_CPU, RECEIVER_CPU, WARMUP_S, DURATION_S]))


def versions():
    first = [_output([tool(name), "--version"]).splitlines()[0] for name in ("sockperf", "iperf3")]
    return "; ".join(first)
