"""A round trip between two containers, against the same two network namespaces reached over SSH."""

import os

from bench import ours
from bench.result import Result, ratio
from lab.containers import Containers
from lab.network import Lab, why_no_namespaces
from socklab.hosts import open_hosts

WITHIN = 0.02


def measure():
    if reason := why_no_namespaces():
        raise RuntimeError(f"needs {reason}")
    rounds = int(os.environ.get("BENCH_COUNT", "21"))
    with Lab() as lab, Containers(lab) as containers:
        for name in "ab":
            host = containers.start(name)
            lab.configure(f"ssh-{name}", ssh=f"lab-{name}", address=host.address, launcher="standalone")
        with open_hosts(["a", "b", "ssh-a", "ssh-b"], lab.inventory) as hosts:
            pairs = {"containers": (hosts["a"], hosts["b"]), "ssh": (hosts["ssh-a"], hosts["ssh-b"])}
            contenders = {name: (pair, {"workload": "pingpong"}) for name, pair in pairs.items()}
            rows = ours.in_slices(contenders, rounds)
    inside, outside = ([row["rtt_p50_ns"] / 1e3 for row in rows[name]] for name in pairs)
    found = ratio("round trip between containers / over SSH", inside, outside, "", "us")
    target = f"{1 - WITHIN} to {1 + WITHIN}"
    yield Result(
        found.name, found.value, target, abs(found.value - 1) <= WITHIN, found.low, found.high, found.detail
    )
