"""Which endpoints a case needs, on which hosts they run, and with how many threads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from socklab.errors import InputError
from socklab.hosts import Host
from socklab.hosts.shared_agents import SharedAgents
from socklab.measurement.endpoints import Endpoint, Group, by_kernel
from socklab.results.findings import Finding, failed, unsupported
from socklab.scenario.case import Case
from socklab.workloads import workload_of

MAX_SENDERS = 255
MAX_RECEIVERS = 64
_MOST_AUTO_THREADS = 64


@dataclass(frozen=True)
class Placement:
    senders: list[Host]
    receivers: list[Host]
    backend: Host | None = None
    proxy: Host | None = None
    env: Mapping[tuple[str, str], Mapping[str, str]] = field(default_factory=dict, repr=False)
    """The environment of the agents, by role and host name."""
    unready: tuple[Finding, ...] = ()
    """Why the hosts could not be made ready for the trial."""
    supplied: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The variables whose values depend on the host, by its name."""
    shared_agents: SharedAgents | None = None
    """Agents that are running already, and play its roles."""
    measuring_from: Callable[[int], None] = lambda time_ns: None
    """Is told when the measured time begins, on the controller's monotonic clock."""
    paths: Mapping[int, Sequence[Host]] = field(default_factory=dict)
    """The sender and the receiver as a flow with an `rtt` of its own reaches them, by that time."""

    def of_roles(self, roles: Sequence[str]) -> list[tuple[str, Host]]:
        """Each role with each of its hosts that is present."""
        return [(role, host) for role, host in self._all_of(roles) if not host.absent]

    def absences(self, roles: Sequence[str]) -> list[Finding]:
        return absences(host for _, host in self._all_of(roles))

    def _all_of(self, roles: Sequence[str]) -> list[tuple[str, Host]]:
        hosts = {
            "sender": self.senders,
            "receiver": self.receivers,
            "backend": [self.backend] if self.backend else self.receivers,
            "proxy": [self.proxy or self.receivers[0]],
        }
        return [(role, host) for role in roles for host in hosts[role]]


def absences(hosts: Iterable[Host | None]) -> list[Finding]:
    """What fails traffic that needs all of these."""
    return [failed("host_absent", host.absent, root=True) for host in hosts if host and host.absent]


def check_placement(case: Case, senders: int, receivers: int) -> None:
    """Raises InputError if the case cannot run on this many hosts."""
    if senders > MAX_SENDERS or receivers > MAX_RECEIVERS:
        raise InputError(f"a trial has at most {MAX_SENDERS} senders and {MAX_RECEIVERS} receivers")
    if case.flows and senders * receivers > 1:
        raise InputError(
            f"case {case.name}: flows run between one pair of hosts; give one --sender and one --receiver"
        )
    if receivers > 1 and not case.settings("sender").multicast:
        raise InputError(
            f"case {case.name}: several receivers need multicast; "
            "set multicast = true in a flood or paced case over udp, set a pattern, or give one --receiver"
        )


def unsupported_edges(groups: Sequence[Group]) -> list[Finding]:
    """What rules the case out before anything starts."""
    edges = (edge for group in groups for edge in group.edges)
    return [finding for edge in edges if (finding := _unsupported(edge.client, edge.server))]


def _unsupported(client: Endpoint, server: Endpoint) -> Finding | None:
    path = "fast_path" if server.settings.fast_path else server.settings.transport
    between = f"{client.host.name} and {server.host.name}"
    remedy = "run both roles on one host, or choose tcp or udp without fast_path"
    if path in ("unix", "shm", "fast_path") and client.host.kernel_id != server.host.kernel_id:
        return unsupported(f"{path} needs one kernel, and {between} are two machines", remedy)
    if path == "unix" and len({p.host.facts.get("network_namespace") for p in (client, server)}) > 1:
        return unsupported(f"unix needs one network namespace, and {between} are in two", remedy)
    return None


def assign_roles(case: Case, placement: Placement) -> list[Group[Host]]:
    """The group that is measured, and then the background's if there is one."""
    groups = _groups(case, placement)
    _fit(groups)
    return groups


def assign_edges(
    case: Case, placement: Placement, pairs: Sequence[tuple[Host, Host]]
) -> list[list[Group[Host]]]:
    """The same for each of several senders with its receiver, which run at once and share their agents."""
    edges = [_groups(case, replace(placement, senders=[one], receivers=[other])) for one, other in pairs]
    groups = [group for own in edges for group in own]
    _fit(groups)
    played = defaultdict(list)
    for endpoint in (each for group in groups for each in group.endpoints):
        played[endpoint.host, endpoint.role, endpoint.background].append(endpoint)
    for together in played.values():
        for endpoint in together:
            endpoint.shares_agent = len(together) > 1
    return edges


def assign_flows(case: Case, placement: Placement) -> list[Group[Host]]:
    """A group for each of the case's flows."""
    groups = []
    for flow in case.flows:
        ends = (
            [*placement.senders, *placement.receivers]
            if flow.rtt_ns is None
            else placement.paths[flow.rtt_ns]
        )
        own = replace(placement, senders=[ends[0]], receivers=[ends[1]])
        groups.append(group := _group(flow.case, own, background=False))
        group.settings.max_samples //= len(case.flows)  # the cap is the trial's
        for endpoint in group.endpoints:
            endpoint.flow = flow.label
    _fit(groups)
    return groups


def _groups(case: Case, placement: Placement) -> list[Group[Host]]:
    groups = [_group(case, placement, background=False)]
    if load := case.background:
        receivers = placement.receivers if load.settings("sender").multicast else placement.receivers[:1]
        groups.append(_group(load, replace(placement, receivers=receivers), background=True))
    return groups


def _fit(groups: Sequence[Group[Host]]) -> None:
    for endpoints in by_kernel(groups):
        _fit_threads(endpoints)
    for group in groups:
        _agree_on_flows(group)


def _group(case: Case, placement: Placement, background: bool) -> Group[Host]:
    def endpoints(role: str, hosts: list[Host]) -> list[Endpoint[Host]]:
        return [
            Endpoint(
                role,
                i,
                host,
                case.settings(role, placement.supplied.get(host.name)),
                background,
                placement.env.get((role, host.name), {}),
                case.secrets,
                case.stand_in(role, placement.supplied.get(host.name)),
            )
            for i, host in enumerate(hosts)
        ]

    backend = None
    if "backend" in case.roles:
        remote = None if case.settings("backend").local else placement.backend
        (backend,) = endpoints("backend", [remote or placement.receivers[0]])
    senders = endpoints("sender", placement.senders)
    for sender in senders:  # the cap is the trial's, so they share it
        sender.settings.max_samples = len(range(sender.index, sender.settings.max_samples, len(senders)))
    group = Group(senders, endpoints("receiver", placement.receivers), backend)
    if case.proxy:
        (group.proxy,) = endpoints("proxy", [placement.proxy or placement.receivers[0]])
    return group


def _fit_threads(endpoints: list[Endpoint]) -> None:
    """`threads = "auto"` shares out the cores that the other roles on this kernel leave."""
    unsized = [endpoint for endpoint in endpoints if not endpoint.settings.threads]
    taken = sum(
        endpoint.settings.workers if endpoint in unsized else endpoint.threads for endpoint in endpoints
    )
    for endpoint in unsized:
        share = (len(endpoint.host.cpus) - taken) // len(unsized)
        least = workload_of(endpoint).least_auto_receiver_threads if endpoint.role == "receiver" else 1
        endpoint.settings.threads = min(max(least, share), endpoint.settings.workers or _MOST_AUTO_THREADS)
        endpoint.sized = True


def _agree_on_flows(group: Group) -> None:
    """A thread serves whole flows, so a role that was sized to its host gets no more threads than flows."""
    flows = group.settings.flows
    if not flows:
        flows = min(sender.settings.threads for sender in group.senders)
    for endpoint in group.endpoints:
        most = flows
        endpoint.settings.flows = flows
        if endpoint.role == "backend":
            most = endpoint.settings.flows = group.receivers[0].settings.threads
            endpoint.settings.depth = 1
        elif endpoint.role == "receiver":
            one_socket = endpoint.settings.transport == "udp" or not workload_of(group).keeps_connections
            most = endpoint.threads if one_socket else flows * len(group.senders)
        if endpoint.sized or endpoint.role == "backend":
            endpoint.sized |= endpoint.settings.threads > most
            endpoint.settings.threads = min(endpoint.settings.threads, most)
