"""Which CPUs an agent may use, and where they lie relative to the NIC, from the agent's `facts` frame."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

_CPU = "/sys/devices/system/cpu"
SLOW_CORE_FILES = ("/sys/devices/cpu_atom/cpus", f"{_CPU}/cpu[0-9]*/cpu_capacity")
"""Intel's efficiency cores, and each CPU's speed as the scheduler knows it, which tells Arm's kinds apart."""
_SLOW_CAPACITY = 0.9
"""Of the fastest core's. Cores of one kind differ by a few percent, because some may boost higher."""


def cpus_in(text: str | None) -> set[int]:
    """Reads the kernel's list format, such as `0-3,8`. Text of another form, such as `(null)`, is empty."""
    cpus: set[int] = set()
    for item in (text or "").strip().split(","):
        first, _, last = item.partition("-")
        if first.isdecimal() and (last or first).isdecimal():
            cpus.update(range(int(first), int(last or first) + 1))
    return cpus


def cpu_list(cpus: Iterable[int]) -> str | None:
    """Writes the kernel's list format."""
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda it: it[1] - it[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or None


class Topology:
    def __init__(self, answer: dict[str, Any]) -> None:
        self._answer = answer
        self._files: dict[str, str] = answer.get("files") or {}
        # A bond has several devices. One whose node is unknown reads -1.
        devices = (answer.get("interface") or {}).get("devices", [])
        self.nic_nodes = {node for device in devices for node in cpus_in(device["numa_node"])}
        self.near_nic = self._listed(f"/sys/devices/system/node/node{n}/cpulist" for n in self.nic_nodes)
        self.interrupted = {cpu for it in devices for text in it["interrupts"] for cpu in cpus_in(text)}
        self.isolated = self._listed([f"{_CPU}/isolated"])

    def _listed(self, paths: Iterable[str]) -> set[int]:
        return {cpu for path in paths for cpu in cpus_in(self._files.get(path))}

    @property
    def allowed(self) -> set[int]:
        """The inherited affinity mask, and the isolated CPUs if they are all that it lacks of the cpuset.

        `isolcpus` takes its CPUs out of the mask of every process. A mask that lacks others too, or that
        holds some isolated CPUs, was chosen by somebody, and stays as it is.
        """
        inherited = set(self._answer.get("cpus", ()))
        cpuset = set(self._answer.get("cpuset", inherited))
        return cpuset if inherited == cpuset - self.isolated else inherited

    @property
    def slow(self) -> set[int]:
        """The CPUs that are not of a hybrid processor's fastest kind."""
        if classes := self._answer.get("core_classes"):
            cores = zip(self._answer["cores"], classes, strict=True)
            return {cpu for core, kind in cores if kind < max(classes) for cpu in core}
        capacities = {
            int(match[1]): int(text)
            for path, text in self._files.items()
            if (match := re.fullmatch(rf"{_CPU}/cpu(\d+)/cpu_capacity", path)) and text.strip().isdecimal()
        }
        least = _SLOW_CAPACITY * max(capacities.values(), default=0)
        return self._listed(SLOW_CORE_FILES[:1]) or {cpu for cpu, each in capacities.items() if each < least}

    def best_first(self) -> list[int]:
        """The allowed CPUs: one of each core, and only then their hyperthreads.

        Within each of those groups fast cores come first, then the NIC's node, then isolated CPUs, and then
        the cores that serve none of the NIC's interrupts.
        """
        cores: dict[object, list[int]] = {}
        for cpu in sorted(self.allowed, key=lambda cpu: (cpu not in self.isolated, cpu)):
            cores.setdefault(frozenset(self._siblings(cpu)), []).append(cpu)
        if "cores" in self._answer:  # a platform without those files groups its CPUs itself
            cores = dict(enumerate(self._answer["cores"]))
        places = {cpu: place for core in cores.values() for place, cpu in enumerate(core)}
        slow = self.slow

        def rank(cpu: int) -> tuple[int, ...]:
            interrupted = bool(self._siblings(cpu) & self.interrupted)
            far = cpu not in self.near_nic
            return places[cpu], cpu in slow, far, cpu not in self.isolated, interrupted, cpu

        return sorted(places, key=rank)

    def _siblings(self, cpu: int) -> set[int]:
        return {cpu} | self._listed([f"{_CPU}/cpu{cpu}/topology/thread_siblings_list"])
