"""socklab, wrk and redis-benchmark as the clients of one running server, on the same CPUs."""

import os
import re
import subprocess
import tempfile

from bench import ours
from bench.result import Result, interleave, ratio
from lab import servers, tool

FLOWS = 50
REDIS_REQUESTS = 50_000


def _client(argv):
    """Its output, and its CPU time in microseconds."""
    argv = ["taskset", "-c", str(ours.SENDER_CPU), *map(str, argv)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{argv[3]} failed: {output}")
    return output, (usage.ru_utime + usage.ru_stime) * 1e6


def wrk(address):
    output, cpu_us = _client([tool("wrk"), "-t1", f"-c{FLOWS}", "-d1s", f"http://{address}/"])
    rate, count = (
        float(re.search(each, output)[1]) for each in (r"Requests/sec: *(\S+)", r"(\d+) requests in")
    )
    return rate / 1e3, cpu_us / count


def redis_benchmark(address):
    host, port = address.split(":")
    options = ["-h", host, "-p", port, "-c", FLOWS, "-n", REDIS_REQUESTS, "--csv", "GET", "key"]
    output, cpu_us = _client([tool("redis-benchmark", "redis-tools"), *options])
    return float(output.splitlines()[-1].split('","')[1]) / 1e3, cpu_us / REDIS_REQUESTS


def socklab(server, engine, **length):
    row = ours.row(workload="rpc", flows=FLOWS, engine=engine, server=server, warmup=0, **length)
    return row["messages_per_s"] / 1e3, row["sender_cpu_per_message_ns"] / 1e3


def _against(name, peer, command, server, length, rounds, target):
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.running(command, folder, f"taskset -c {ours.RECEIVER_CPU}") as (_, address),
    ):
        server = server | {"address": address}
        contenders = {e: lambda e=e: socklab(server, e, **length) for e in ("socket", "uring")}
        found = interleave(contenders | {name: lambda: peer(address)}, rounds)
    rates, costs = zip(*found.pop(name), strict=True)
    for engine, figures in found.items():
        own_rates, own_costs = zip(*figures, strict=True)
        yield ratio(f"requests a second ({engine}) / {name}", own_rates, rates, target, "k/s")
        yield ratio(f"CPU a request ({engine}) / {name}", own_costs, costs, "<= 0.8", "us")


def measure(rounds: int = 21) -> list[Result]:
    get = {"protocol": "redis", "request": "GET key"}
    return [
        *_against("wrk", wrk, servers.nginx(), {"protocol": "http"}, {"duration": 1}, rounds, ">= 1.0"),
        *_against(
            "redis-benchmark",
            redis_benchmark,
            servers.redis(),
            get,
            {"count": REDIS_REQUESTS},
            rounds,
            ">= 1.5",
        ),
    ]
