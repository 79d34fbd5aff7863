"""Stored runs of a simulated sampling profiler, whose true times are known."""

import numpy as np

import socklab
from known_runs import spread, stored, trial

MESSAGES = 50_000
SAMPLE_NS = 1e6
SYSTEM_CALL = "entry_SYSCALL_64_[k];do_syscall_64_[k]"


def program():
    """Nanoseconds for each message in 200 stacks, a few heavy and most light, of about 10 µs in all."""
    ways = [f"{call};{SYSTEM_CALL};__x64_sys_{call}_[k];tcp_{call}_[k]" for call in ("read", "write")]
    stacks = {f"main;serve;{ways[n % 2]};layer{n % 14}_[k];f{n}_[k]": 1500 / (n + 1) for n in range(198)}
    return stacks | {"main;serve;handle;parse": 800, "main;serve;handle": 400}


def sampled(random, stacks, role="receiver", slowness=1):
    """The machine's speed moves all stacks together, and each also scatters by itself."""
    ns = np.array(list(stacks.values())) * slowness * random.lognormal(0, 0.05)
    counts = random.poisson(ns * random.lognormal(0, 0.08, len(ns)) * MESSAGES / SAMPLE_NS).tolist()
    return [
        {"role": role, "stack": stack, "samples": n, "ns": n * SAMPLE_NS}
        | {"ns_per_message": n * SAMPLE_NS / MESSAGES}
        for stack, n in zip(stacks, counts, strict=True)
        if n
    ]


def profiled(out, cases, seed=0, slowness=1, repetitions=5, **manifest):
    """`cases` gives the stacks of each. A round trip takes as long as they do."""
    random, trials = np.random.default_rng(seed), []
    for repetition in range(repetitions):
        for case, stacks in cases.items():
            rtt_ns = slowness * sum(stacks.values()) * (1 + repetition / 1000)
            trials.append(trial(case, repetition, spread(rtt_ns, 100), profile=True))
            trials[-1].stacks = sampled(random, stacks, slowness=slowness)
    return socklab.Run(stored(out, trials, **manifest))
