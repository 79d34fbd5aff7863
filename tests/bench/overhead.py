"""What a user waits for beyond the measurement, and the instructions that a round trip takes."""

import re
import subprocess
import tempfile
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import socklab
from bench import ours
from bench.result import Result, judge
from lab import SOCKLAB, Lab, tool
from socklab.hosts import open_hosts

MEASURED_S = 0.3


def beyond_measurement_s(**placement):
    """From the start of one trial to the start of the next, so storing each is included."""
    run = socklab.run(warmup=0.05, duration=MEASURED_S - 0.05, repetitions=16, progress=False, **placement)
    starts = [datetime.fromisoformat(started) for started in run.trials["started"]]
    return [(later - earlier).total_seconds() - MEASURED_S for earlier, later in pairwise(starts)]


def help_s():
    began = time.perf_counter()
    subprocess.run([*SOCKLAB, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def instructions(count):
    """Of the sender and the receiver, in user space. Valgrind has no vDSO, so clock reads are not in it."""
    with tempfile.TemporaryDirectory() as folder:
        prefix = [str(tool("valgrind")), "-q", "--tool=callgrind", f"--callgrind-out-file={folder}/%p.out"]
        inventory = Path(folder, "hosts.toml")
        inventory.write_text(f"[hosts.local]\nlauncher = 'standalone'\nprefix = {prefix}\n")
        with open_hosts(["local"], inventory) as hosts:
            ours.row(hosts["local"], count=count, warmup=0)
        totals = {}
        for text in (path.read_text() for path in Path(folder).glob("*.out")):
            totals[re.search(r"--id=([a-z]+)", text)[1]] = int(re.search(r"^summary: (\d+)", text, re.M)[1])
        return totals


def instructions_per_round_trip():
    few, many = 10_000, 60_000  # the difference leaves the set-up out
    before, after = instructions(few), instructions(many)
    sender, receiver = ((after[role] - before[role]) / (many - few) for role in ("sender", "receiver"))
    detail = f"sender {sender:.0f}, receiver {receiver:.0f}"
    both = sender + receiver
    return Result("instructions a TCP round trip, both ends", both, "< 300", both < 300, detail=detail)


def measure() -> list[Result]:
    with tempfile.TemporaryDirectory() as out:
        results = [judge("time beyond measurement, local, s", beyond_measurement_s(out=out), "<= 0.10")]
    with Lab() as lab:
        lab.add_host("a")
        lab.add_host("b")
        results.append(
            judge("time beyond measurement, SSH, s", beyond_measurement_s(**lab.placement), "<= 0.15")
        )
    return [
        *results,
        judge("socklab --help, s", [help_s() for _ in range(9)], "< 0.2"),
        instructions_per_round_trip(),
    ]
