"""What the counters that an agent reads before and after the measured phase say about its host.

Each reading is the text of /proc/stat. For each cgroup with a CPU quota, a line `cgroup FOLDER` and the text
of its cpu.stat follow.
"""

import re
from collections.abc import Collection

from socklab.measurement.tolerances import FEWEST_TICKS, TICK_NS
from socklab.results.trial import Row

_PROGRAMS, _STEAL = (0, 1, 2), (7,)  # the columns user, nice and system, and the column steal
_THROTTLED_UNIT_NS = {"throttled_time": 1, "throttled_usec": 1000}  # cgroup v1 and v2


def of_whole_host(before: str, after: str) -> Row:
    def grown(name: str) -> list[int]:
        old, new = (
            next((line.split()[1:9] for line in text.splitlines() if line.startswith(f"{name} ")), [])
            for text in (before, after)
        )
        return [max(0, int(b) - int(a)) for a, b in zip(old, new, strict=False)]

    ticks, interrupts = grown("cpu"), grown("intr")
    row: Row = {"host_interrupts": interrupts[0] if interrupts else None}
    if len(ticks) < 7 or sum(ticks) < FEWEST_TICKS:
        return row
    _user, _nice, _system, idle, iowait, _irq, softirq, *steal = (100 * n / sum(ticks) for n in ticks)
    return row | {
        "host_busy_percent": 100 - idle - iowait,
        "host_softirq_percent": softirq,
        "host_steal_percent": steal[0] if steal else None,  # Windows cannot see it
    }


def cpu_count(reading: str) -> int:
    return len(re.findall(r"^cpu\d", reading, re.MULTILINE))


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
