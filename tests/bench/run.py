"""`make bench`: every target beside its figure. Name groups to run only those: make bench ARGS=latency

Run it with nothing else on the machine. The exit status is 1 if a target was missed or could not be measured.
"""

import importlib
import platform
import sys
from pathlib import Path

HERE = Path(__file__).parent
GROUPS = ("latency", "fast_path", "datagrams", "streams", "stamping", "overhead", "verdicts", "history")


def main(groups):
    sys.path[0] = str(HERE.parent)
    if unknown := set(groups) - set(GROUPS):
        sys.exit(f"no such group: {', '.join(unknown)}. There are: {', '.join(GROUPS)}")
    facts = importlib.import_module("bench.ours").local().facts
    print(f"{facts['cpu_model']}, {facts['cpu_count']} CPUs, Linux {platform.release()}")
    print(importlib.import_module("bench.peers").versions(), end="\n\n")
    print("| Figure | Target | Measured | 95% interval | Verdict | Medians |\n|---|---|---|---|---|---|")
    all_met = True
    for group in groups or GROUPS:
        try:
            results = importlib.import_module(f"bench.{group}").measure()
        except RuntimeError as error:
            print(f"| {group} | | | | not measured | {error} |", flush=True)
            all_met = False
            continue
        for r in results:
            interval = "" if r.low is None else f"{r.low:.3g} to {r.high:.3g}"
            verdict = "met" if r.met else "**missed**"
            print(
                f"| {r.name} | {r.target} | {r.value:.3g} | {interval} | {verdict} | {r.detail} |", flush=True
            )
            all_met &= r.met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
