"""Why nothing may have got through: the loss of a private link, or else something on a real path."""

from collections.abc import Iterator

from socklab.checks.subjects import Result
from socklab.results.findings import Finding, hint
from socklab.settings.quantities import format_share

_HEAVY_LOSS = 0.1
"""From this share on, the loss alone can keep a connection from being made or from moving."""


def check_result(result: Result) -> Iterator[Finding]:
    codes = {each.code for each in result.findings if each.severity == "failed"}
    ways = zip(result.link.settings.ways, result.link.reports, strict=True) if result.link else ()
    out, back = [way.loss if report["dropped_frames"] else 0 for way, report in ways] or (0, 0)
    loss = max(out, back)
    if loss >= _HEAVY_LOSS and codes - {"command_failed"}:
        advice = 'a bare 1 means 100%, so write "1%" for one in a hundred' if loss == 1 else "try less"
        key, where = "link.loss", "in each direction"
        if result.link and result.link.settings.loss != result.link.settings.ways[1].loss:
            key, where = (key, "on the way out") if out > back else ("link.reverse.loss", "on the way back")
        yield hint("link_loss", f"{key} drops {format_share(loss)} of the packets {where} ({advice})")
    elif "unreachable" in codes:
        yield hint("check_path", "check the host's `address`, routes and firewall")
