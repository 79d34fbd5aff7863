"""Every setting of a host's network stack that can change a result. It is read once for each run."""

import hashlib
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from glob import escape
from typing import Any

from socklab.results.units import show

_SYSCTL = "/proc/sys/"
_MOST_BYTES = 4096
# Keys and secrets must not be stored. The others change by themselves, or list what happens to be loaded.
_LEFT_OUT = re.compile(r".*(_key|_secret|_count|_available_\w+|_allowed_\w+|\.nf_log\.\w+)")
_TBF_PARAMETERS, _TBF_RATE64 = 1, 4


def settings_request(interface: str) -> dict[str, Any]:
    """The frame that asks for the namespace's `net.*` sysctls, and for the settings of this interface."""
    places = [f"net/*/{kind}/{escape(name)}/*" for kind in ("conf", "neigh") for name in ("all", interface)]
    patterns = ["net/*/*", "net/*/route/*", "net/*/icmp/*", *places]
    return {
        "type": "facts",
        "files": {f"{_SYSCTL}{pattern}": _MOST_BYTES for pattern in patterns},
        "settings_of": interface,
    }


def parse_settings(answer: Mapping[str, Any]) -> dict[str, Any]:
    """A flat JSON object. It is empty for a Windows host."""
    found: dict[str, Any] = {}
    if interface := answer.get("interface_settings"):
        if interface["qdiscs"] is not None:
            own = [each for each in interface["qdiscs"] if each["index"] == interface["index"]]
            found["qdisc"] = _qdisc_tree(own)
        found |= interface["numbers"] | {f"offload.{name}": on for name, on in interface["features"].items()}
    for path, text in (answer.get("files") or {}).items():
        name = path.removeprefix(_SYSCTL).replace("/", ".")
        if name.startswith("net.") and text and not _LEFT_OUT.fullmatch(name):  # a folder has no text
            value = " ".join(text.split())
            found[name] = int(value) if re.fullmatch(r"-?\d+", value) else value
    return found


def _qdisc_tree(qdiscs: list[dict[str, Any]]) -> str:
    """The root first. A NIC with many queues has many equal children."""
    described = Counter(_qdisc(each) for each in sorted(qdiscs, key=lambda each: not each["root"]))
    return ", ".join(text if n == 1 else f"{n} × {text}" for text, n in described.items()) or "noqueue"


def _qdisc(qdisc: Mapping[str, Any]) -> str:
    """Options that are not decoded get a digest, so that a change of them still shows."""
    kind, options = str(qdisc["kind"]), bytes.fromhex(qdisc["options"])
    if kind in ("pfifo", "bfifo", "pfifo_head_drop") and len(options) == 4:
        return f"{kind} limit {int.from_bytes(options, 'little')}"
    if kind == "tbf" and len((attributes := dict(_attributes(options))).get(_TBF_PARAMETERS, b"")) == 36:
        rate, limit, ticks = struct.unpack("<8xI12xII4x", attributes[_TBF_PARAMETERS])
        rate = int.from_bytes(attributes.get(_TBF_RATE64, b""), "little") or rate
        burst = rate * ticks * 64e-9
        return f"tbf rate {show(rate * 8, 'bps', trim=True)} burst {show(burst, 'bytes')} limit {limit} B"
    if kind == "htb":  # its options hold a count of packets
        return kind
    plain = not options or kind == "pfifo_fast"
    return kind if plain else f"{kind} (options {hashlib.sha256(options).hexdigest()[:6]})"


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) >= 4:
        length, kind = struct.unpack_from("<HH", data)
        yield kind, data[4:length]
        data = data[max(4, (length + 3) & ~3) :]
