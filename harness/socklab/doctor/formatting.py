"""Formats the doctor's checks as text and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

from socklab.doctor.checks import Section, Status
from socklab.doctor.overview import MOST_HOSTS_IN_FULL, overview
from socklab.report.table import WIDTH, printable, wrap

_MAX_NAME_WIDTH = 30


def to_json(sections: Sequence[Section]) -> dict[str, Any]:
    document: dict[str, Any] = {"format": 1, "hosts": [], "paths": []}
    for section in sections:
        checks = {"checks": [check._asdict() for check in section.checks]}
        if len(section.hosts) == 1:
            document["hosts"].append({"host": section.hosts[0], **checks, "facts": section.facts})
        else:
            document["paths"].append({"sender": section.hosts[0], "receiver": section.hosts[1], **checks})
    return document


def to_text(sections: Sequence[Section], *, in_full: bool = False) -> str:
    counts = Counter(check.status for section in sections for check in section.checks)
    total = ", ".join(f"{counts[status]} {status}" for status in get_args(Status))
    if not in_full and sum(len(section.hosts) == 1 for section in sections) > MOST_HOSTS_IN_FULL:
        sections = overview(sections)
        total += ". --all shows every check of every host."
    checks = [check for section in sections for check in section.checks]
    status_width = max(map(len, get_args(Status)))
    name_width = min(_MAX_NAME_WIDTH, max(len(check.name) for check in checks))
    indent = 2 + status_width + 2 + name_width + 2
    lines = []
    for section in sections:
        lines.append(printable(" to ".join(section.hosts)))
        for check in section.checks:
            prefix = f"  {check.status:<{status_width}}  {printable(check.name):<{name_width}}  "
            body = wrap(check.finding, WIDTH - indent)
            body += wrap(f"Remedy: {check.remedy}", WIDTH - indent) if check.remedy else []
            # A name that is wider than its column gets a line to itself.
            lines.append((prefix if len(prefix) > indent else prefix + body.pop(0)).rstrip())
            lines += [" " * indent + line for line in body]
        lines.append("")
    return "\n".join([*lines, total])
