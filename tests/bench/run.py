"""`make bench`: every target beside its figure. Name groups to run only those: make bench ARGS=latency

Run it with nothing else on the machine. The exit status is 1 if a target was missed or could not be measured.
"""

import importlib
import platform
import sys
from pathlib import Path

HERE = Path(__file__).parent
GROUPS = (
    *("latency", "fast_path", "datagrams", "streams", "calls", "stamping", "overhead", "link", "servers"),
    "disciplines",
    "tls",
    "containers",
    "mixes",
    "racks",
    "flows",
    "profiling",
    *(
        "verdicts",
        "other_verdicts",
        "twins",
        "pairing",
        "between_runs",
        "gates",
        "slicing",
        "misbehaving",
        "explaining",
        "functions",
        "bisecting",
        "clients",
        "history",
        "large_runs",
        "odd_links",
    ),
)


def table_row(result):
    interval = "" if result.low is None else f"{result.low:.4g} to {result.high:.4g}"
    verdict = "" if not result.target else "met" if result.met else "**missed**"
    return (
        f"| {result.name} | {result.target} | {result.value:.4g} | {interval} | {verdict} | {result.detail} |"
    )


def main(groups):
    sys.path[0] = str(HERE.parent)
    if unknown := set(groups) - set(GROUPS):
        sys.exit(f"no such group: {', '.join(unknown)}. There are: {', '.join(GROUPS)}")
    facts = importlib.import_module("bench.ours").local().facts
    print(f"{facts['cpu_model']}, {facts['cpu_count']} CPUs, Linux {platform.release()}")
    print(importlib.import_module("bench.peers").version())
    print(importlib.import_module("bench.newest_peers").summary(), end="\n\n")
    print("| Figure | Target | Measured | 95% interval | Verdict | Medians |\n|---|---|---|---|---|---|")
    all_met = True
    for group in groups or GROUPS:
        try:
            for result in importlib.import_module(f"bench.{group}").measure():
                print(table_row(result), flush=True)
                all_met &= result.met
        except RuntimeError as error:
            print(f"| {group} | | | | not measured | {error} |", flush=True)
            all_met = False
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
