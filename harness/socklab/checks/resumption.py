"""Whether a case that asked for TLS sessions to be resumed measured that."""

from collections.abc import Iterator

from socklab.checks.subjects import Result, has_failed
from socklab.results.findings import Finding, degraded, warning


def check_result(result: Result) -> Iterator[Finding]:
    """No connection can resume before the first has had a ticket, and flows that stay open need none."""
    row = result.trial.row
    if not row.get("tls_resume") or row.get("resumed_share") != 0 or has_failed(result.findings):
        return
    senders = [role for role in result.trial.roles if role["role"] == "sender"]
    flows = row["flows"] if isinstance(row["flows"], int) else 0  # `auto` gives each thread one
    if any(each["evidence"]["tls"]["handshakes"] > max(flows, each["threads"]) for each in senders):
        yield degraded(
            "tls_not_resumed",
            "tls.resume is set, but the server resumed no session, so every handshake was a full one",
            "Turn on the server's session tickets or its session cache.",
        )
    else:
        yield warning(
            "tls_nothing_to_resume",
            "tls.resume is set, but no connection was opened again",
            'Measure resumption with workload = "connect".',
        )
