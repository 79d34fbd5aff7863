"""The table of requests: a row for each name of `server.requests`, in each trial."""

from socklab.results.metrics import STATISTICS

REQUEST_COLUMNS = (
    *("name", "sent", "received", "errors", "misses", "bytes_sent", "bytes_received", "messages_per_s"),
    *(f"rtt_{each}_ns" for each in STATISTICS),
)


def delay_of(name: str) -> str:
    """The name under which a run stores the histogram of these requests."""
    return f"rtt:{name}"
