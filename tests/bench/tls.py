"""socklab, wrk and h2load as the TLS clients of one running nginx, on the same CPUs."""

import operator
import re
import subprocess
import tempfile
import time
from pathlib import Path

from bench import ours
from bench.result import Result, interleave, ratio
from bench.servers import FLOWS, _client
from lab import servers, tool
from lab.certificates import Issued, tls_nginx
from lab.waiting import wait_until

CIPHER = "TLS_AES_256_GCM_SHA384"


def _progress(process):
    """The time, the number of its writes, and its CPU time in nanoseconds."""
    folder = Path(f"/proc/{process.pid}")
    writes = int(re.search(r"syscw: (\d+)", (folder / "io").read_text())[1])
    cpu_ns = sum(int(file.read_text().split()[0]) for file in folder.glob("task/*/schedstat"))
    return time.monotonic(), writes, cpu_ns


def wrk(address):
    """Its own figures include its handshakes, and ours do not. So its writes, one a request, are counted."""
    argv = ["taskset", "-c", str(ours.SENDER_CPU), tool("wrk"), "-t1", f"-c{FLOWS}", "-d30s"]
    with subprocess.Popen([*argv, f"https://{address}/"], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: _progress(process)[1] > 40 * FLOWS)
            before = _progress(process)
            time.sleep(1)
            seconds, count, cpu_ns = map(operator.sub, _progress(process), before)
        finally:
            process.kill()
    return count / seconds / 1e3, cpu_ns / count / 1e3


def h2load(address):
    """Its warm-up keeps its handshakes out of the rate, as ours are."""
    options = ["--h1", "-t1", f"-c{FLOWS}", "-D1", "--warm-up-time=500ms"]
    output, _ = _client([tool("h2load", "nghttp2-client"), *options, f"https://{address}/"])
    return float(re.search(r"([\d.]+) req/s", output)[1]) / 1e3, None


def socklab(address, certificate):
    server = {"protocol": "http", "address": address}
    tls = {"ca": certificate, "server_name": "localhost"}
    row = ours.row(workload="rpc", flows=FLOWS, server=server, tls=tls, duration=1, warmup="100ms")
    assert row["tls_cipher"] == CIPHER
    return row["messages_per_s"] / 1e3, row["sender_cpu_per_message_ns"] / 1e3


def measure(rounds: int = 15) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        own = Issued(Path(folder), "server")
        # One cipher for all three, and no handshakes but the first.
        options = f"keepalive_requests 1000000000; ssl_conf_command Ciphersuites {CIPHER};"
        command = tls_nginx(options, own.cert, own.key)
        with servers.running(command, folder, f"taskset -c {ours.RECEIVER_CPU}") as (_, address):
            contenders = {
                "socklab": lambda: socklab(address, own.cert),
                "wrk": lambda: wrk(address),
                "h2load": lambda: h2load(address),
            }
            found = interleave(contenders, rounds)
    rates, costs = (
        {name: [it[part] for it in figures] for name, figures in found.items()} for part in (0, 1)
    )
    return [
        ratio("requests a second over TLS / wrk", rates["socklab"], rates["wrk"], ">= 1.0", "k/s"),
        ratio("requests a second over TLS / h2load --h1", rates["socklab"], rates["h2load"], ">= 1.0", "k/s"),
        ratio("CPU a request over TLS / wrk", costs["socklab"], costs["wrk"], "<= 1.0", "us"),
    ]
