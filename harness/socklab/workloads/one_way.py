"""What the workloads have in common in which nothing is answered."""

from socklab.measurement import spans
from socklab.measurement.endpoints import Group
from socklab.measurement.traffic_row import TrafficRow
from socklab.workloads.base import Workload


class OneWay(Workload):
    one_way = True

    def observed_ns(self, group: Group, row: TrafficRow) -> int:
        if not row["elapsed_ns"]:
            return 0
        ends = [[peer for peer in agent.arrivals() if peer["bytes"]] for agent in group.agents]
        seen = (
            max(p["last_ns"] for p in peers) - min(p["first_ns"] for p in peers) for peers in ends if peers
        )
        # At a low rate, `elapsed_ns` reaches past the end of the trial.
        spent = map(spans.sending_ns, group.agents) if group.settings.rate else [row["elapsed_ns"]]
        return int(max([*spent, *seen]))
