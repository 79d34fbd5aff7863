"""A round trip between two containers, against the same two network namespaces reached over SSH.

A container's cgroups cost the kernel time at each wake-up, most of all on a busy machine. The second SSH pair
joins those cgroups, so its ratio shows only what the way of reaching a host changes.
"""

import os
from dataclasses import replace

from bench import ours
from bench.result import ratio
from lab.containers import Containers
from lab.network import Lab, why_no_namespaces
from socklab.hosts import open_hosts

WITHIN = 0.02
WAYS = {"ssh-": "over SSH", "joined-": "over SSH, in the same cgroups"}


def measure():
    if reason := why_no_namespaces():
        raise RuntimeError(f"needs {reason}")
    with Lab() as lab, Containers(lab) as containers:
        for name in "ab":
            lab.add_host(name, setup="umount -n /sys")  # which uncovers the machine's cgroups
            host = containers.start(name)
            entry = {"ssh": f"lab-{name}", "address": host.address, "launcher": "standalone"}
            lab.configure(f"ssh-{name}", **entry)
            lab.configure(f"joined-{name}", **entry, prefix=containers.join_cgroups(name))
        with open_hosts([way + name for way in ("", *WAYS) for name in "ab"], lab.inventory) as hosts:
            pairs = {
                way: (
                    (hosts[f"{way}a"], hosts[f"{way}b"]),
                    {"workload": "pingpong", "slice": "100ms", "duration": 0.4},
                )
                for way in ("", *WAYS)
            }
            rows = ours.in_slices(pairs, int(os.environ.get("BENCH_COUNT", "21")))
    times = {way: [row["rtt_p50_ns"] / 1e3 for row in each] for way, each in rows.items()}
    for way, words in WAYS.items():
        found = ratio(f"round trip between containers / {words}", times[""], times[way], "", "us")
        yield replace(found, target=f"{1 - WITHIN} to {1 + WITHIN}", met=abs(found.value - 1) <= WITHIN)
