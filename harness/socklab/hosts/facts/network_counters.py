"""The counters of a Linux network stack, from the raw readings of native/platform/linux/counters.cpp."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

Reading = Mapping[str, Any]

_GAUGES = ("Tcp.CurrEstab", "MPTcpExt.MPCurrEstab")
_INTERFACE_COLUMNS = {3: "rx_errors", 4: "rx_dropped", 11: "tx_errors", 12: "tx_dropped"}
_SOFTNET_COLUMNS = {1: "dropped", 2: "time_squeeze"}
_WORD = 1 << 32  # the counters of softnet and of qdiscs wrap here


def risen(before: Reading, after: Reading) -> dict[str, int]:
    """The counters that rose between two readings. One that fell was reset, and is left out."""
    old, new = dict(counters_in(before)), dict(counters_in(after))
    rises = {name: int(new[name]) - int(old[name]) for name in new if old.get(name, new[name]) != new[name]}
    rises |= _softnet(before, after) | _qdiscs(before, after)
    return {name: rise for name, rise in rises.items() if rise > 0 and name not in _GAUGES}


def of_interfaces(rises: dict[str, int], interfaces: Collection[str]) -> dict[str, int]:
    """Leaves out the counters of all other interfaces, and of their qdiscs."""

    def is_kept(name: str) -> bool:
        kind, _, rest = name.partition(".")
        return kind not in ("interface", "qdisc") or rest.rpartition(".")[0] in interfaces

    return {name: rise for name, rise in rises.items() if is_kept(name)}


def counters_in(reading: Reading) -> Iterator[tuple[str, str]]:
    """Each name with its value. snmp and netstat have a line of names, then one of values, per protocol."""
    for file in ("snmp", "netstat"):
        lines = reading.get(file, "").splitlines()
        for names, values in zip(lines[::2], lines[1::2], strict=False):
            protocol, _, rest = names.partition(":")
            yield from zip((f"{protocol}.{name}" for name in rest.split()), values.split()[1:], strict=False)
    words = reading.get("snmp6", "").split()
    yield from zip((name.replace("6", "6.", 1) for name in words[::2]), words[1::2], strict=False)
    for line in reading.get("dev", "").splitlines()[2:]:
        row = line.replace(":", " ").split()
        for column, name in _INTERFACE_COLUMNS.items():
            yield f"interface.{row[0]}.{name}", row[column]


def _softnet(before: Reading, after: Reading) -> dict[str, int]:
    """There is a line for each CPU that is online."""
    old, new = (reading.get("softnet_stat", "").splitlines() for reading in (before, after))
    if len(old) != len(new):
        return {}
    moved = [(a.split(), b.split()) for a, b in zip(old, new, strict=True) if a != b]
    return {
        f"softnet.{name}": sum((int(b[column], 16) - int(a[column], 16)) % _WORD for a, b in moved)
        for column, name in _SOFTNET_COLUMNS.items()
    }


def _qdiscs(before: Reading, after: Reading) -> dict[str, int]:
    """A root qdisc counts its children's drops too. Only a shaper's `overlimits` rise."""
    old, new = (
        {(each["interface"], each["kind"]): each for each in reading.get("qdiscs") or () if each["root"]}
        for reading in (before, after)
    )
    return {
        f"qdisc.{key[0]}.{name}": rise
        for key in old.keys() & new.keys()
        for name in ("drops", "overlimits")
        if (rise := (new[key][name] - old[key][name]) % _WORD) < _WORD // 2
    }
