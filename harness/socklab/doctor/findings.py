"""The doctor's findings, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from socklab.doctor.checks import Check
from socklab.report.table import WIDTH, printable, wrap


@dataclass
class Section:
    """The checks of one host, or of the path from a sender to a receiver."""

    hosts: tuple[str, ...]
    checks: list[Check] = field(default_factory=list)
    facts: dict[str, Any] | None = None

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)


def as_document(sections: Sequence[Section]) -> dict[str, Any]:
    document: dict[str, Any] = {"format": 1, "hosts": [], "paths": []}
    for section in sections:
        checks = {"checks": [check._asdict() for check in section.checks]}
        if len(section.hosts) == 1:
            document["hosts"].append({"host": section.hosts[0], **checks, "facts": section.facts})
        else:
            document["paths"].append({"sender": section.hosts[0], "receiver": section.hosts[1], **checks})
    return document


def as_text(sections: Sequence[Section]) -> str:
    checks = [check for section in sections for check in section.checks]
    names = min(30, max(len(check.name) for check in checks))
    lines = []
    for section in sections:
        lines.append(printable(" to ".join(section.hosts)))
        for check in section.checks:
            lead = f"  {check.status:<11}  {printable(check.name):<{names}}  "
            margin = names + 17
            body = wrap(check.finding, WIDTH - margin)
            body += wrap(f"Remedy: {check.remedy}", WIDTH - margin) if check.remedy else []
            lines.append((lead if len(lead) > margin else lead + body.pop(0)).rstrip())
            lines += [" " * margin + line for line in body]
        lines.append("")
    counts = Counter(check.status for check in checks)
    lines.append(
        ", ".join(f"{counts[status]} {status}" for status in ("ok", "warning", "unavailable", "failed"))
    )
    return "\n".join(lines)
