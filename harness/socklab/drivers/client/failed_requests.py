"""Finds the failed requests that wrk and h2load report. Both count them in their rate, and exit with 0."""

import re
from collections.abc import Sequence

from socklab.settings.client import PrintedMetric

_COUNTS = {
    "replies with an error status": r"Non-2xx or 3xx responses: (\d+)",
    "failures to connect": r"Socket errors: connect (\d+)",
    "failed reads": r"Socket errors: connect \d+, read (\d+)",
    "failed writes": r"Socket errors: connect \d+, read \d+, write (\d+)",
    "timeouts": r"Socket errors: connect \d+, read \d+, write \d+, timeout (\d+)",
    "failed requests": r"succeeded, (\d+) failed, \d+ errored",
}


def undeclared(printed: Sequence[PrintedMetric], streams: Sequence[str]) -> str | None:
    """A cause that completes "the client". A count that a metric reads is for the user to judge."""
    for what, regex in _COUNTS.items():
        for text in streams:
            count = next((it for it in re.finditer(regex, text) if it[1].strip("0")), None)
            if count and not any(_reads(each.regex, count) for each in printed if each.regex):
                return (
                    f"reported {count[1][:20]} {what}; its figures are thus not those of good replies "
                    '(to measure with them, add a metric with better = "lower", default = 0 and '
                    f"regex = '{regex}')"
                )
    return None


def _reads(regex: str, count: re.Match[str]) -> bool:
    return any(
        found.start(group) < count.end(1) and count.start(1) < found.end(group)
        for found in re.finditer(regex, count.string, re.MULTILINE)
        for group in range(1, found.re.groups + 1)
    )
