"""RDMA devices and their counters, from the files of sysfs that an agent returns by path."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

_CLASS = "/sys/class/infiniband/"


@dataclass(frozen=True)
class RdmaDevice:
    name: str
    link_layer: str
    interfaces: frozenset[str]
    """The network interfaces whose addresses it serves."""
    active: bool
    """On some port."""
    software: bool
    """Soft-RoCE or Soft-iWARP."""

    def __str__(self) -> str:
        details = [self.link_layer, "active" if self.active else "down", *(["software"] * self.software)]
        details += [f"on {interface}" for interface in sorted(self.interfaces)]
        return f"{self.name} ({', '.join(details)})"


def rdma_devices(files: Mapping[str, str]) -> list[RdmaDevice]:
    return [_device(name, own) for name, own in _by_device(files).items()]


def rdma_counters(files: Mapping[str, str]) -> dict[str, Counter[str]]:
    """Each device's counters, summed over its ports. Their names differ by driver."""
    counters: dict[str, Counter[str]] = {}
    for device, own in _by_device(files).items():
        sums = counters[device] = Counter()
        for path, text in own.items():
            *folders, name = path.split("/")
            # `lifespan` is a setting: for how many milliseconds the kernel caches the others.
            if folders[-1:] in (["counters"], ["hw_counters"]) and name != "lifespan" and text.isdecimal():
                sums[name] += int(text)
    return counters


def _by_device(files: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The first line of each file, by its path below the device's folder."""
    devices: dict[str, dict[str, str]] = defaultdict(dict)
    for path in sorted(path for path in files if path.startswith(_CLASS)):
        name, _, rest = path.removeprefix(_CLASS).partition("/")
        devices[name][rest] = files[path].partition("\n")[0]
    return dict(sorted(devices.items()))


def _device(name: str, files: dict[str, str]) -> RdmaDevice:
    def texts(pattern: str) -> list[str]:
        return [text for path, text in files.items() if fnmatchcase(path, pattern)]

    # IP over InfiniBand shows under device/net, and RoCE in the GID table.
    interfaces = {path.removeprefix("device/net/") for path in files if path.startswith("device/net/")}
    description = files.get("node_desc", "")
    return RdmaDevice(
        name=name,
        link_layer=["", *texts("ports/*/link_layer")][-1],
        interfaces=frozenset(interfaces.union(texts("ports/*/gid_attrs/ndevs/*")) - {""}),
        active=any(state.endswith("ACTIVE") for state in texts("ports/*/state")),
        # An administrator may overwrite the description; `parent` is an attribute of rxe alone.
        software=description == "rxe" or description.startswith("Software iWARP") or any(texts("parent")),
    )
