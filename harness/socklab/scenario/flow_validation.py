"""Refuses flows that cannot run together."""

from collections.abc import Callable, Iterator, Sequence

from socklab.errors import BadKeyError
from socklab.scenario.case_settings import CaseSettings
from socklab.scenario.flows import FlowKeys
from socklab.scenario.link_table import LINK
from socklab.scenario.section import Given
from socklab.settings.flows import MOST_FLOWS


def check_flows(case: CaseSettings, validate: Callable[[CaseSettings], None]) -> None:
    """Raises BadKeyError, as `validate` does for a flow alone. A flow needs our own agents at both ends."""
    for key, cause in _refusals(case.declared_flows, case.given):
        raise BadKeyError(key, cause)
    for table in case.tables:
        if not (table.suits_patterns or table is LINK):
            raise BadKeyError("flow", f"cannot be used with a [{table.name}]; put a [background] beside that")
    ports = set()
    for flow in case.flows:
        prefix = flow.keys.prefix
        try:
            validate(flow.case)
        except BadKeyError as problem:
            if problem.key in flow.keys.own:
                raise BadKeyError(prefix + problem.key, problem.cause) from None
            raise BadKeyError(problem.key, f"in flow {flow.label}, {problem.cause}") from None
        view = flow.case.view()
        if "backend" in flow.case.roles:
            raise BadKeyError(f"{prefix}workload", f"{view['workload']} has more than two ends; use rpc")
        if view["port"] and view["port"] in ports:
            raise BadKeyError(
                f"{prefix}port", "another flow listens there; give each its own, or leave port out"
            )
        ports.add(view["port"])
        if flow.rtt_ns is not None and not (case.link and case.link.emulated):
            raise BadKeyError(
                f"{prefix}rtt", 'acts only on a private link; add one, such as link.rate = "100 Mbit/s"'
            )
        if flow.rtt_ns is not None:
            _check_own_path(flow.case, f"{prefix}rtt", flow.keys.values["rtt"])


def _check_own_path(flow: CaseSettings, key: str, rtt: str) -> None:
    """The link's limits hold for a path of any length."""
    if flow.view()["multicast"]:
        raise BadKeyError(key, "a multicast has no path of its own; leave out one of the two")
    try:
        _ = CaseSettings({**flow.given, "link.rtt": rtt}).link
    except BadKeyError as problem:
        raise BadKeyError(key, f"in the place of link.rtt, {problem}") from None


def _refusals(declared: Sequence[FlowKeys], given: Given) -> Iterator[tuple[str, str]]:
    """Each key that rules the flows out before any of them is looked at, with the cause and the remedy."""
    if not (running := sum(each.values["enabled"] for each in declared)):
        yield "flow", "no flow is enabled; enable one"
    if running > MOST_FLOWS:
        yield "flow", f"{running} flows are more than the limit of {MOST_FLOWS}; give one several `flows`"
    if given.get("count"):
        yield "count", "flows start and stop by the clock; set duration"
    if given.get("pattern"):
        yield "pattern", "flows run between one pair of hosts; leave out the pattern or the flows"
    if given.get("tool", "socklab") != "socklab":
        yield "tool", f'{given["tool"]} cannot run as a flow; set tool = "socklab"'
    if given.get("profile"):
        yield "profile", "flows cannot be profiled; profile one of them as a case of its own"
