"""wrk as a [client], against the same wrk run by hand. socklab must change neither its rate nor its cost."""

import tempfile

import socklab
from bench import ours
from bench.result import interleave, ratio
from bench.servers import FLOWS, wrk
from lab import servers, tool

METRICS = {
    "rate": {"better": "higher", "regex": r"Requests/sec: *(\S+)"},
    "count": {"better": "higher", "regex": r"(\d+) requests in"},
}


def as_client(address, folder):
    command = f"{tool('wrk')} -t1 -c{FLOWS} -d{{seconds}}s http://{{address}}:{{port}}/"
    settings = {"server.address": address, "sender.cpus": [ours.SENDER_CPU], "repetitions": 1}
    client = {"command": command, "metrics": METRICS}
    row = socklab.run(client=client, allow="commands", out=folder, progress=False, **settings).trials.iloc[0]
    return row["client_rate"] / 1e3, row["sender_cpu_ns"] / 1e3 / row["client_count"]


def measure():
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.running(servers.nginx(), folder, f"taskset -c {ours.RECEIVER_CPU}") as (_, address),
    ):
        found = interleave({"client": lambda: as_client(address, folder), "wrk": lambda: wrk(address)}, 11)
    (own_rates, own_costs), (rates, costs) = (zip(*each, strict=True) for each in found.values())
    yield ratio("wrk as a client / by hand, rate", own_rates, rates, ">= 0.97", "k/s", by="interval")
    yield ratio("wrk as a client / by hand, CPU a request", own_costs, costs, "<= 1.03", "us", by="interval")
