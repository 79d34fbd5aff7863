"""What the counters that an agent reads before and after the measured phase say about its own CPUs.

Each reading is the text of /proc/stat. For each cgroup with a CPU quota, a line `cgroup FOLDER` and the text
of its cpu.stat follow.
"""

import re
from collections.abc import Collection

from socklab.measurement.tolerances import FEWEST_TICKS, TICK_NS
from socklab.results.trial import Row

_PROGRAMS, _STEAL = (0, 1, 2), (7,)  # the columns user, nice and system, and the column steal
_THROTTLED_UNIT_NS = {"throttled_time": 1, "throttled_usec": 1000}  # cgroup v1 and v2


def shares(before: str, after: str, cpus: Collection[int], all_cpus: Collection[int], own_ns: float) -> Row:
    """The time of `cpus` that went to other programs and to the hypervisor.

    `own_ns` went to the trial's roles, somewhere on `all_cpus`.
    """
    old, new = _ticks(before), _ticks(after)
    if not cpus or not all(cpu in old and cpu in new for cpu in all_cpus):
        return {}

    def spent_ns(among: Collection[int], kinds: Collection[int]) -> int:
        return TICK_NS * sum(max(0, new[cpu][kind] - old[cpu][kind]) for cpu in among for kind in kinds)

    watched_ns = spent_ns(cpus, range(8)) / len(cpus)
    other_ns = max((spent_ns(among, _PROGRAMS) - own_ns) / len(among) for among in (cpus, all_cpus))
    steal_ns = spent_ns(cpus, _STEAL) / len(cpus)
    row: Row = {"cpus_watched_ns": watched_ns, "cpus_other_ns": other_ns, "cpus_steal_ns": steal_ns}
    if watched_ns < FEWEST_TICKS * TICK_NS:
        return row
    return row | {
        "cpus_other_percent": 100 * min(max(0.0, other_ns / watched_ns), 1),
        "cpus_steal_percent": 100 * steal_ns / watched_ns,
    }


def _ticks(text: str) -> dict[int, list[int]]:
    lines = re.findall(r"^cpu(\d+)((?: \d+){8})", text, re.MULTILINE)
    return {int(cpu): [int(word) for word in words.split()] for cpu, words in lines}


def throttled(before: str, after: str) -> tuple[int, str] | None:
    """The time in nanoseconds and the folder of the cgroup that was throttled longest, if any has a quota."""
    old, new = _throttled_ns(before), _throttled_ns(after)
    return max(((max(0, new[group] - old[group]), group) for group in old.keys() & new.keys()), default=None)


def _throttled_ns(text: str) -> dict[str, int]:
    found = {}
    for section in text.split("\ncgroup ")[1:]:
        if match := re.search(r"^(throttled_time|throttled_usec) (\d+)$", section, re.MULTILINE):
            found[section.partition("\n")[0]] = int(match[2]) * _THROTTLED_UNIT_NS[match[1]]
    return found
