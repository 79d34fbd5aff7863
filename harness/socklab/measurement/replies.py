"""What became of the requests to a server: its replies by kind, and the requests that failed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from socklab.measurement.endpoints import Endpoint, threads_of
from socklab.measurement.traffic_row import TrafficRow
from socklab.results.trial import Row

_NIL = "nil"
_REDIS_KINDS = {
    "+": "status",
    "-": "error",
    "!": "error",
    ":": "integer",
    "(": "integer",
    "$": "string",
    "=": "string",
    "_": _NIL,
    "*": "array",
    "%": "map",
    "~": "set",
    ",": "double",
    "#": "boolean",
}
"""By the character with which each type begins on the wire."""
_FRAMED_KINDS = {"+": "ok", "_": _NIL, "-": "error"}
_UNANSWERED: Final = {
    "closed": "the server closed a connection without a reply to {}",
    "cut_off": "the server closed a connection in the middle of a reply to {}",
    "refused": "the server refused a connection for {}",
}


def reply_columns(senders: Iterable[Endpoint], protocol: str) -> Row:
    """`misses` and `replies`. An echo has no kinds."""
    kinds: Counter[str] = Counter()
    names = {"redis": _REDIS_KINDS, "framed": _FRAMED_KINDS}.get(protocol)
    for thread in threads_of(senders):
        for kind, count in enumerate(thread["server"]["replies"]):
            if count:
                kinds[names[chr(kind)] if names else str(kind)] += count
    return {"misses": kinds[_NIL], "replies": None if protocol == "echo" else dict(sorted(kinds.items()))}


def describe_errors(senders: Iterable[Endpoint], row: TrafficRow) -> Iterator[str]:
    """A clause for each way in which requests failed."""
    servers = [thread["server"] for thread in threads_of(senders)]
    unanswered = {
        "closed": sum(server["closed"] for server in servers),
        "cut_off": sum(server["cut_off"] for server in servers),
        "refused": sum(server["refused"] for server in servers),
    }
    if answered := (row["errors"] or 0) - sum(unanswered.values()):
        first = next(filter(None, (server["first_error"] for server in servers)), "")
        replies = sum(sum(server["replies"]) for server in servers)
        yield f'{answered:,} of {replies:,} replies were errors, the first "{first}"'
    for cause, count in unanswered.items():
        if count:
            yield _UNANSWERED[cause].format(f"{count:,} of {row['sent']:,} requests")
