"""Why nothing may have got through: the loss of a private link, or else something on a real path."""

from collections.abc import Iterator

from socklab.checks.subjects import Result
from socklab.results.findings import Finding, hint
from socklab.settings.quantities import format_share

_HEAVY_LOSS = 0.1
"""From this share on, the loss alone can keep a connection from being made or from moving."""


def check_result(result: Result) -> Iterator[Finding]:
    codes = {each.code for each in result.findings if each.severity == "failed"}
    dropped = result.link and any(report["dropped_frames"] for report in result.link.reports)
    loss = result.link.settings.loss if result.link and dropped else 0
    if loss >= _HEAVY_LOSS and codes - {"command_failed"}:
        advice = 'a bare 1 means 100%, so write "1%" for one in a hundred' if loss == 1 else "try less"
        yield hint(
            "link_loss", f"link.loss drops {format_share(loss)} of the packets in each direction ({advice})"
        )
    elif "unreachable" in codes:
        yield hint("check_path", "check the host's `address`, routes and firewall")
