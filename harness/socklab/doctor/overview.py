"""Folds the sections of many hosts into two, which say each thing once and name its hosts."""

import re
from collections import defaultdict
from collections.abc import Sequence

from socklab.doctor.checks import Check, Section

MOST_HOSTS_IN_FULL = 3
_COMPARED = ("system", "packet size")
"""These are shown even if they are `ok`, since one host that differs may explain an odd result."""
_MOST_NAMES = 8
_ORDER = ("failed", "warning", "unavailable", "ok")


def overview(sections: Sequence[Section]) -> list[Section]:
    folded = []
    for ends, noun in ((1, "host"), (2, "path")):
        if chosen := [section for section in sections if len(section.hosts) == ends]:
            folded.append(Section((_heading(chosen, noun),), _folded(chosen)))
    return folded


def _heading(sections: Sequence[Section], noun: str) -> str:
    failed = sum(section.failed for section in sections)
    return f"{len(sections)} {noun}{'s' * (len(sections) != 1)}, of which {failed or 'none'} failed a check"


def _folded(sections: Sequence[Section]) -> list[Check]:
    groups: dict[tuple[str, str, str], dict[Section, Check]] = defaultdict(dict)
    for section in sections:
        for check in section.checks:
            if check.status != "ok" or check.name in _COMPARED:
                groups[check.status, check.name, _gist(check, section)][section] = check
    examined = {section for section in sections if len(section.hosts) == 2 or section.facts is not None}
    everyone = "all" if len(examined) == len(sections) else "all others"
    folded, lacking = [], []
    for members in groups.values():
        section, first = next(iter(members.items()))
        is_general = len(members) > 1 and members.keys() == examined
        if is_general and first.status == "unavailable" and len(section.hosts) == 1:
            lacking.append(first.name)
            continue
        who = everyone if is_general else _names(list(members))
        example = "" if len(set(members.values())) == 1 else f", such as {' to '.join(section.hosts)}"
        folded.append(first._replace(finding=f"{who}{example}: {first.finding}"))
    if lacking:
        folded.append(Check("features", "unavailable", f"{everyone}: {', '.join(lacking)}"))
    return sorted(folded, key=lambda check: _ORDER.index(check.status))


def _gist(check: Check, section: Section) -> str:
    """Findings that differ only in the host's name, or in a figure such as the load, are one."""
    if check.status == "ok":
        return check.finding
    text = f"{check.finding} {check.remedy}"
    for name in section.hosts:
        text = re.sub(rf"\b{re.escape(name)}\b", "", text)
    return re.sub(r"\d[\d.,]*", "", text)


def _names(sections: Sequence[Section]) -> str:
    """Whatever failed is named, however many they are."""
    names = [" to ".join(section.hosts) for section in sections]
    if len(names) <= _MOST_NAMES or all(section.failed for section in sections):
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1} more"
