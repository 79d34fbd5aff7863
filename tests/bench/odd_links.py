"""Does the first sentence name what was planted among 16 hosts on a bridge, and nothing else?"""

import os
import random
import re
import sys
from collections.abc import Iterator

import socklab
from bench.result import Result
from lab.rack import Rack

RUNS = int(os.environ.get("BENCH_COUNT", "20"))
HOSTS = 16
KINDS = ("slow direction", "lossy host", "slow pair", "nothing")
SLOW = "20mbit"
STEPS = {"pattern": "permutation", "duration": "200ms", "warmup": "50ms", "repetitions": 3}
#: Each must find every kind. The flood offers 41 Mbit/s on each edge.
SCENARIOS = {"stream": {}, "flood": {"rate": 5000}}


def measure() -> Iterator[Result]:
    with Rack() as rack:
        hosts = rack.add_hosts(HOSTS)
        for name, scenario in SCENARIOS.items():
            if re.search(os.environ.get("BENCH_ROWS", ""), name):
                yield _count(rack, hosts, name, scenario)


def _count(rack: Rack, hosts: list, name: str, scenario: dict) -> Result:
    chance, wrong = random.Random(), []
    kinds = [KINDS[place % len(KINDS)] for place in range(RUNS)]
    for kind in chance.sample(kinds, RUNS):
        rack.clear_faults()
        expected = _plant(rack, kind, *chance.sample(hosts, 2), "udp" if name == "flood" else "tcp")
        run = socklab.run(workload=name, **STEPS, **scenario, **rack.placement, progress=False)
        sentence = re.split(r"\.\n", str(run))[0].replace("\n", " ")
        print(f"{kind}: {sentence}", file=sys.stderr)
        if not re.fullmatch(f"({expected})[^;]*", sentence):
            wrong.append(f"{kind}: {sentence}")
    right, least = RUNS - len(wrong), RUNS - RUNS // 20
    title = f"{HOSTS} hosts, {name}: the first sentence is right, in {RUNS} runs"
    return Result(title, right, f">= {least}", right >= least, detail=" / ".join(wrong))


def _plant(rack: Rack, kind: str, one, other, protocol: str) -> str:
    """Returns how the sentence must begin."""
    a, b = one.name, other.name
    if kind == "slow direction":
        rack.shape_direction(one, other, SLOW)
        return f"The direction from {a} to {b} is [0-9.,]+× slower"
    if kind == "slow pair":
        rack.shape_pair(one, other, SLOW)
        return f"The link between ({a} and {b}|{b} and {a}) is [0-9.,]+× slower both ways"
    if kind == "lossy host":
        rack.drop_into(one, protocol, every=100)
        return f"Host {a} loses (1|1.1|0.9.?)% of what it receives|Everything into {a} .*loses packets"
    return f"All {HOSTS * (HOSTS - 1)} edges among the {HOSTS} hosts are alike"
