"""Reads what a sockperf client prints, and the log that it writes with --full-log."""

import io
import re
from dataclasses import dataclass

import numpy as np

from socklab.results.histogram import Integers

WARMUP_NS = 400_000_000
COOLDOWN_NS = 50_000_000
"""sockperf leaves these times at the start and the end out of its log."""

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COMPLAINT = re.compile(r"(?:ERROR|No messages were|No valid observations|A connection was forcibly).*")
_TABLE = re.compile(r"^packet, txTime\(sec\), rxTime\(sec\).*\n", re.MULTILINE)
_VALID = re.compile(r"\[Valid Duration\] RunTime=[\d.]+ sec; SentMessages=(\d+); ReceivedMessages=(\d+)")
_ERRORS = re.compile(
    r"dropped messages = (\d+); # duplicated messages = (\d+); # out-of-order messages = (\d+)"
)
_LONGEST_S = 1e9


@dataclass(frozen=True)
class Log:
    """The times are those of the replies that came in order, from the first of their requests."""

    sent_ns: Integers
    replied_ns: Integers
    dropped: int
    duplicates: int
    reordered: int


def complaint(output: str) -> str | None:
    """sockperf exits with 0 after most errors."""
    found = _COMPLAINT.search(output)
    if found and found[0].startswith("No valid"):  # its own advice names options that socklab chooses
        return "no round trip came after its warm-up; a ping-pong over UDP stops at the first lost datagram"
    return _COLOUR.sub("", found[0]).removeprefix("ERROR: ") if found else None


def read_log(output: str) -> Log:
    """Raises ValueError unless the log is whole.

    A round trip is taken from its two times, so it does not matter whether sockperf has halved its own.
    """
    table, valid, errors = (pattern.search(output) for pattern in (_TABLE, _VALID, _ERRORS))
    if not (table and valid and errors):
        raise ValueError(f"it has no log of round trips, and ends with {output.strip()[-80:]!r}")
    end = output.find("\n---", table.end())
    if end < 0:
        raise ValueError("its log is cut short")
    try:
        lines = io.BytesIO(output[table.end() : end].encode())
        times = np.loadtxt(lines, delimiter=",", usecols=(1, 2), ndmin=2)
    except ValueError:
        raise ValueError("its log has a line that is not a round trip") from None
    if len(times) != int(valid[2]) or not len(times):
        raise ValueError(f"its log has {len(times):,} of {int(valid[2]):,} round trips")
    times -= times[0, 0]
    if not ((times >= 0) & (times < _LONGEST_S)).all():
        raise ValueError("its log has a time that is impossible")
    sent_ns, replied_ns = np.rint(times * 1e9).astype(np.int64).T
    if (replied_ns < sent_ns).any() or (np.diff(sent_ns) < 0).any():
        raise ValueError("its clock ran backwards")
    return Log(sent_ns, replied_ns, *map(int, errors.groups()))
