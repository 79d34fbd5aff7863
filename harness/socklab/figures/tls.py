"""What the TLS handshakes of a trial agreed on, and how many of them resumed a session."""

from collections.abc import Iterable

from socklab.measurement.endpoints import Group, results_of
from socklab.measurement.traffic import quotient
from socklab.results.trial import Row
from socklab.workloads import workload_of


def columns(group: Group, row: Row) -> Row:
    """Those of the senders' connections. The `evidence` of each role has its own."""
    reports = [tls for result in results_of(group.senders) if (tls := result.head["evidence"].get("tls"))]
    if not (handshakes := sum(each["handshakes"] for each in reports)):
        return {}
    found: Row = {
        "tls_library": _joined(each["library"] for each in reports),
        "tls_version": _joined(name.removeprefix("TLSv") for each in reports for name in each["versions"]),
        "tls_cipher": _joined(name for each in reports for name in each["ciphers"]),
        "handshakes": handshakes,
        "resumed_share": sum(each["resumed"] for each in reports) / handshakes,
    }
    if workload_of(group).keeps_connections:
        return found
    resumed = sum(sender.counted("tls_resumed") for sender in group.senders)
    return found | {
        "handshakes": row["received"],
        "resumed_share": quotient(resumed, row["received"]),
        "handshakes_per_s": row["messages_per_s"],
    }


def _joined(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))
