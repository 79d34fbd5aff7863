"""How often `explain` names a planted function or process, and how often it names one for identical cases."""

import math
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import socklab
from bench.result import Result

COUNT = int(os.environ.get("BENCH_COUNT", "20"))
ADDED = 0.05
MS = 1e6
#: What makes a named function the planted one. In the kernel, it is any that does the work of the call.
IS_PLANTED = {
    "own": lambda found: found["function"] == "checksum",
    "kernel": lambda found: found["system_call"] == "getrandom",
}


def _measured(cases, **settings):
    """The explanation, and the receiver's CPU time for each message by its clock, case by case."""
    settings = {"profile": True, "duration": "1s", "repetitions": 5} | settings
    with tempfile.TemporaryDirectory() as out:
        run = socklab.run(case=cases, allow=["commands"], out=out, progress=False, **settings)
        cpu_ns = run.trials.groupby("case")["receiver_cpu_per_message_ns"].mean()
        if cpu_ns.isna().any():
            raise RuntimeError(f"a case was not measured: {run.trials['reason'].dropna().iloc[0]}")
        return run.explain().to_json(), cpu_ns


def _server(program, label, kind="none", amount=0):
    command = f"{program} serve {{address}} {{port}} {kind} {amount}"
    return {"label": label, "server": {"protocol": "echo", "command": command}}


def _time_ns(program, kind, amount):
    return float(subprocess.check_output([program, "time", kind, str(amount)]))


def _amount(program, kind, wanted_ns):
    """The amount with which a call takes about that long by itself."""
    amount = 256
    for _ in range(5):
        amount = min(65536, max(1, round(amount * wanted_ns / _time_ns(program, kind, amount))))
    return amount


def _counted(name, count, detail):
    least = math.ceil(0.95 * COUNT)
    return Result(f"{name}, of {COUNT}", count, f">= {least}", count >= least, detail=detail)


def _planted(program, kind, server_ns):
    """The true cost is the time of a call by itself. The server's CPU clock scatters by more than that."""
    amount = _amount(program, kind, ADDED * server_ns)
    cases = [_server(program, "a"), _server(program, "b", kind, amount)]
    runs, timings = [], []
    for _ in range(COUNT):
        timings.append(_time_ns(program, kind, amount))
        runs.append(_measured(cases))
    true_ns = statistics.median(timings)
    clock_ns = statistics.median(cpu_ns["b"] - cpu_ns["a"] for _, cpu_ns in runs)
    firsts = [found for explained, _ in runs for found in explained["explanations"][0]["functions"][:1]]
    named = [found["ns_per_message"] for found in firsts if IS_PLANTED[kind](found)]
    names = ", ".join(sorted({found["function"] for found in firsts}))
    detail = (
        f"it adds {true_ns:.0f} ns to {server_ns:.0f} ns, or {clock_ns:.0f} ns by the CPU clock; "
        f"named first in {len(named)}, with a median of "
        f"{statistics.median(named or [0]):.0f} ns; first were {names}"
    )
    count = sum(bool(abs(ns - true_ns) <= true_ns / 3) for ns in named)
    return _counted(f"a function that adds 5% ({kind}) is first, within a third of its cost", count, detail)


def _identical(program):
    runs = [_measured([_server(program, "a"), _server(program, "b")])[0] for _ in range(COUNT)]
    named = [[found["function"] for found in run["explanations"][0]["functions"]] for run in runs]
    detail = "; ".join(map(", ".join, filter(None, named)))
    return _counted("identical cases get no function", named.count([]), detail)


def _periodic(program, labels):
    sender_cpu, *_, cpu = sorted(os.sched_getaffinity(0))
    pins = {"sender": {"cpus": [sender_cpu]}, "receiver": {"cpus": [cpu]}}
    copy = shutil.copy(program, program.with_name("periodic-job"))
    with subprocess.Popen([copy, "intrude", str(cpu)], stdin=subprocess.PIPE) as job:
        runs = [_measured([{"label": label, **pins} for label in labels])[0] for _ in range(COUNT)]
    if job.returncode:
        raise RuntimeError("the periodic process needs the right to use SCHED_FIFO")
    seen = [found for run in runs for tail in run["tails"][:1] for found in tail["processes"]]
    named = [found for found in seen if (found["role"], found["process"]) == ("receiver", "periodic-job")]
    periods, lengths = ([(found[key] or 0) / MS for found in named] for key in ("period_ns", "length_ns"))
    detail = f"{statistics.median(lengths or [0]):.1f} ms every {statistics.median(periods or [0]):.0f} ms"
    how = "in slices" if labels[1:] else "unbroken"
    name = f"a process of 20 ms every 700 ms is named with its period, {how}"
    return _counted(name, sum(abs(period - 700) <= 35 for period in periods), detail)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "server"), Path(__file__).with_name("planted_functions.c")
        subprocess.run(["cc", "-O1", "-fno-omit-frame-pointer", "-o", program, source], check=True)
        server_ns = _measured([_server(program, "a")], repetitions=3)[1]["a"]
        for kind in IS_PLANTED:
            yield _planted(program, kind, server_ns)
        yield _identical(program)
        yield _periodic(program, "a")
        yield _periodic(program, "ab")
