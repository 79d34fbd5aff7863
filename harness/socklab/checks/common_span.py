"""Whether the edges of a step were measured at the same time."""

from collections.abc import Iterator, Sequence

from socklab.measurement.endpoints import Endpoint, Group
from socklab.measurement.tolerances import MATERIAL
from socklab.results.findings import Finding, warning


def check_step(groups: Sequence[Group]) -> Iterator[Finding]:
    senders = [
        sender for group in groups for sender in group.senders if not (sender.background or sender.flow)
    ]
    if len(senders) < 2 or not (duration_ns := senders[0].settings.duration_ns):
        return
    if any(_lateness_ns(sender) > MATERIAL * duration_ns for sender in senders):
        yield warning(
            code="start_skew",
            cause=f"the edges of a step may have begun over {MATERIAL:.0%} of its duration apart, so their "
            "total rate may be too high",
            remedy="Raise duration, or give the controller and the hosts idle CPUs.",
        )


def _lateness_ns(sender: Endpoint) -> float:
    """Infinite if its clock could not be read in time."""
    assert sender.result
    settings = sender.settings
    due_ns = sender.start_at_ns and sender.start_at_ns + settings.warmup_ns
    due_ns = sender.measure_at_ns if settings.auto_warmup else due_ns
    return sender.result.head["measure_ns"] - due_ns if due_ns else float("inf")
