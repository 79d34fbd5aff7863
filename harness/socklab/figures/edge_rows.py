"""A row for each edge of a trial, with the counts and figures of its own traffic."""

from socklab.measurement.endpoints import Edge, Group
from socklab.measurement.traffic import Selection
from socklab.results.edges import edge_row
from socklab.results.trial import Row
from socklab.workloads import workload_of


def edge_rows(group: Group, row: Row) -> list[Row]:
    """`row` has the columns of the whole group."""
    return [_edge_row(group, edge, row) for edge in group.edges]


def _edge_row(group: Group, edge: Edge, row: Row) -> Row:
    sender_host, receiver_host = (
        None if end.is_running else end.host.name for end in (edge.client, edge.server)
    )
    if edge.client not in group.senders:  # a front tier times its calls, and nothing counts behind a proxy
        return edge_row(edge.label, sender_host, receiver_host, row, f"{edge.label}_")
    sender = edge.client if len(group.senders) > 1 else None
    receiver = edge.server if len(group.receivers) > 1 else None
    if sender or receiver:
        row = workload_of(group).measure_part(Selection(group, sender, receiver), row)
    return edge_row(edge.label, sender_host, receiver_host, row)
