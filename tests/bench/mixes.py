"""What it costs the sender to draw and write each request, against sending the same one every time."""

import tempfile

import socklab
from bench import ours
from bench.result import Result, interleave, ratio
from lab import servers

MIX = {
    "protocol": "redis",
    "requests": [
        {"name": "get", "weight": 90, "request": "GET k:{zipf:100000}"},
        {"name": "set", "weight": 10, "request": "SET other:{uniform:100000} {bytes:1KiB}"},
    ],
}
"""Every GET misses, so that the replies have five bytes, as those to the fixed request have."""
SHAPES = {
    "pingpong": {"workload": "pingpong"},
    "50 flows": {"workload": "rpc", "flows": 50},
    "50 flows, depth 16": {"workload": "rpc", "flows": 50, "depth": 16},
}


def _of_mean_size():
    """A GET whose key is as long as it takes."""

    def size_of(server):
        return socklab.Scenario(server=server | {"command": "true"}).cases()[0].columns()["size"]

    fixed = ({"protocol": "redis", "request": "GET " + "k" * length} for length in range(1, 1000))
    return next(each for each in fixed if size_of(each) >= size_of(MIX))


def _costs(address, shape, fixed, rounds):
    def cost(server):
        return ours.row(server=server | {"address": address}, **shape)["sender_cpu_per_message_ns"] / 1e3

    return interleave({"mix": lambda: cost(MIX), "fixed": lambda: cost(fixed)}, rounds).values()


def measure(rounds: int = 51) -> list[Result]:
    fixed = _of_mean_size()
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.running(servers.redis(), folder, f"taskset -c {ours.RECEIVER_CPU}") as (_, address),
    ):
        return [
            ratio(
                f"CPU a request, mix / fixed ({name})",
                *_costs(address, shape, fixed, rounds),
                "<= 1.05",
                "us",
            )
            for name, shape in SHAPES.items()
        ]
