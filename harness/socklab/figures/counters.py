"""The counters that are stored with each role, for `explain`. docs/explaining.md lists them."""

from socklab.hosts.facts.network_counters import risen
from socklab.measurement.endpoints import Endpoint, Group, output_of, threads_of
from socklab.results.trial import Row
from socklab.workloads import workload_of

_FOREIGN_CALLS = ("preload", "rsocket")
"""On these paths a library makes the system calls, and the agent cannot count them."""


def shared_counters(group: Group, endpoint: Endpoint) -> Row | None:
    """How far the counters of its network namespace rose."""
    readings = endpoint.result.head.get("network", []) if endpoint.result else []
    if len(readings) != 2 or not all(readings):
        return None
    return {"messages": _sent_in_first_turn(group)} | risen(*readings)


def own_counters(group: Group, endpoint: Endpoint) -> Row:
    assert endpoint.result
    head, totals = endpoint.result.head, [thread["totals"] for thread in endpoint.result.threads]
    own: Row = {"messages": _handled(group, endpoint), "polls": endpoint.polls or endpoint.spins}
    names = [name for name in totals[0] if all(name in each for each in totals)]
    if endpoint.settings.preload or head["evidence"]["path"] in _FOREIGN_CALLS:
        names = [name for name in names if name not in ("system_calls", "sends")]
    own |= {name: sum(each[name] for each in totals) for name in names}
    for name in ("system_calls", "wake_ups"):
        if name in own and own["messages"]:
            own[f"{name}_per_message"] = own[name] / own["messages"]
    own |= {name: head[name] for name in ("min_rtt_ns", "srtt_ns") if head[name]}
    return own | {"hardware": head["hardware"]}


def _sent_in_first_turn(group: Group) -> int:
    """With the warm-up. Replies are not counted."""
    outputs = [thread["output"] for thread in threads_of(group.agents)]
    return sum(
        each["first_turn"] if each["first_turn"] >= 0 else each["sent"] + each["warm"] for each in outputs
    )


def _handled(group: Group, endpoint: Endpoint) -> int:
    """The messages, or round trips, that the endpoint took part in. A backend's are the pages."""
    if endpoint.role == "sender":
        back = output_of(group.receivers, "sent", "warm")  # a stream may run the other way too
        return output_of([endpoint], "sent", "warm") + back // len(group.senders)
    if workload_of(group).one_way and not workload_of(group).counts_bytes:  # it never saw what was lost
        return endpoint.datagrams_received
    return output_of(group.agents, "sent", "warm")
