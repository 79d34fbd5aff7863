"""The tags, settings and host facts that differ between two runs, and may explain their figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from socklab.results.manifest import Manifest

Kind = Literal["host", "setting", "tag", "socklab"]

# Facts that differ from one run to the next on a machine that nobody touched.
_VOLATILE_FACTS = (
    "kernel_id",
    "network_namespace",
    "load_average",
    "steal_percent",
    "nic_interrupt_cpus",
    "nic_lower",
)


@dataclass(frozen=True)
class Difference:
    """A host fact, setting or tag that has another value in the newer run. None means absent."""

    kind: Kind
    name: str
    old: Any
    new: Any

    @property
    def sides(self) -> list[str]:
        return ["(none)" if value is None else str(value) for value in (self.old, self.new)]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {' → '.join(self.sides)}"


def differences(old: Manifest, new: Manifest) -> list[Difference]:
    """Tags first, then settings, host facts and socklab's own version."""
    sides = _described(old), _described(new)
    # A setting that only one run has recorded, or only one kernel has, is not known to differ.
    networks = _network_settings(old), _network_settings(new)
    for side, network in zip(sides, networks, strict=True):
        shared = {key: value for key, value in network.items() if key in networks[0] and key in networks[1]}
        side["host"] = {**side["host"], **shared}
    return [
        Difference(kind, name, before.get(name), after.get(name))
        for (kind, before), after in zip(sides[0].items(), sides[1].values(), strict=True)
        for name in dict.fromkeys([*before, *after])
        if before.get(name) != after.get(name)
    ]


def conditions(manifest: Manifest) -> set[tuple[Kind, str, str]]:
    """Everything that `differences` looks at, as kind, name and value."""
    parts = [*_described(manifest).items(), ("host", _network_settings(manifest))]
    return {(kind, name, str(value)) for kind, part in parts for name, value in part.items()}


def version_of(manifest: Manifest) -> str:
    """The version of socklab that measured the run, or each of them if another one resumed it."""
    versions = [manifest.get("socklab"), *(entry.get("socklab") for entry in manifest.get("resumed") or [])]
    return " and ".join(dict.fromkeys(str(version) for version in versions if version)) or "unknown"


def version_note(old: str, new: str) -> str:
    return (
        f"socklab changed from version {old} to {new}. The difference may come from how socklab measures, "
        "and not from the network or the hosts."
    )


def placed_hosts(manifest: Manifest) -> dict[str, list[str]]:
    """The names of the hosts of each role that the run had."""
    placement = manifest.get("placement")
    if not placement:
        return {}
    backend = placement.get("backend")
    hosts = {
        "sender": placement.get("senders"),
        "receiver": placement.get("receivers"),
        "backend": [backend] if backend else None,
        "proxy": [placement["proxy"]] if "proxy" in placement else None,
    }
    return {role: names for role, names in hosts.items() if names}


def host_pair(manifest: Manifest) -> str:
    """Where a run was measured, as `a → b`. Only runs with the same hosts share a history."""
    return " → ".join(", ".join(names) for names in placed_hosts(manifest).values())


def _described(manifest: Manifest) -> dict[Kind, Mapping[str, Any]]:
    return {
        "tag": {**(manifest.get("tags") or {}), **_commits(manifest)},
        "setting": _settings(manifest),
        "host": _facts(manifest),
        "socklab": {"version": version_of(manifest)},
    }


def _commits(manifest: Manifest) -> dict[str, str]:
    """A branch moves while the settings stay the same, so its commit counts as a tag would."""
    return {f"commit of {each['revision']}": each["commit"][:12] for each in manifest.get("builds") or []}


def _roles(manifest: Manifest) -> dict[str, str]:
    """Facts are keyed by role, so that a run on other hosts is compared with the right machine."""
    placed = placed_hosts(manifest).items()
    return {f"{role}{place or ''}": name for role, names in placed for place, name in enumerate(names)}


def _facts(manifest: Manifest) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for role, name in _roles(manifest).items():
        known = (manifest.get("hosts") or {}).get(name) or {}
        facts[role] = name
        facts |= {f"{role}.{key}": v for key, v in known.items() if key not in _VOLATILE_FACTS}
    return facts


def _network_settings(manifest: Manifest) -> dict[str, Any]:
    hosts = manifest.get("network_settings") or {}
    placed = _roles(manifest).items()
    return {f"{role}.{key}": value for role, name in placed for key, value in hosts.get(name, {}).items()}


def _settings(manifest: Manifest) -> dict[str, Any]:
    scenario = manifest.get("scenario") or {}
    return dict(_flat({key: scenario[key] for key in scenario.keys() - {"seed", "description", "study"}}))


def _flat(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {item.get("label", place): item for place, item in enumerate(value, 1)}
    if isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _flat(value[key], f"{name}.{key}" if name else str(key))
    else:
        yield name, value
