"""What limited a stream, from scripted counters of one second on a path of 100 ms."""

import pytest

import socklab
from socklab.measurement.agent_result import AgentResult
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import degraded
from socklab.workloads.stream.limits import limited_by

SECOND = 10**9
BUFFER = 2_000_000


def endpoint(role, cpu=0.1, srtt=0.1, **tcp_limits):
    (case,) = socklab.Scenario(workload="stream").cases()
    head = {"threads": [], "min_rtt_ns": SECOND // 10, "srtt_ns": srtt * SECOND}
    result = AgentResult(head | {"options_after": {"send_buffer": {"effective": BUFFER}}}, b"")
    result.threads = [
        {
            "output": {"begin_ns": SECOND, "end_ns": 2 * SECOND},
            "usage": [{"thread_cpu_ns": 0}, {"thread_cpu_ns": cpu * SECOND}],
            "cpu_span_ns": SECOND,
            "flow_bytes": [0],
            "tcp_limits": {"busy_ns": SECOND} | tcp_limits,
        }
    ]
    return Endpoint(role, 0, object(), case.settings(role), background=False, result=result)


def limit(sender, receiver_cpu=0.1, goodput_bps=50e6, faults=(), proxy=None):
    group = Group([endpoint("sender", **sender)], [endpoint("receiver", cpu=receiver_cpu)], None)
    group.proxy = proxy
    return limited_by(group, {"goodput_bps": goodput_bps, "forward_goodput_bps": goodput_bps}, faults)


@pytest.mark.parametrize(
    ("sender", "others", "expected"),
    [
        ({}, {}, "congestion_window"),
        ({"cpu": 0.99}, {}, "sender_cpu"),
        ({"receive_window_ns": SECOND}, {"receiver_cpu": 0.99}, "receiver_cpu"),
        ({"receive_window_ns": SECOND}, {}, "receive_window"),
        ({"send_buffer_ns": SECOND}, {}, "send_buffer"),
        # The kernel counted no waiting, but most of the buffer is in flight and the window is larger still.
        ({"cwnd_bytes": 3 * BUFFER}, {"goodput_bps": 250e6}, "send_buffer"),
        # Its own bursts lengthen the round trip, but the link is idle between them.
        ({"cwnd_bytes": 3 * BUFFER, "srtt": 0.15}, {"goodput_bps": 250e6}, "send_buffer"),
        # A queue stands on the path, so a larger window would not help.
        ({"receive_window_ns": SECOND, "srtt": 0.2}, {}, None),
        ({"receive_window_ns": SECOND}, {"proxy": endpoint("receiver")}, None),
        ({"busy_ns": SECOND // 2}, {}, None),
        ({}, {"faults": [degraded("warmup_too_short", "", "")]}, "slow_start"),
    ],
)
def test_the_limit_that_the_counters_show(sender, others, expected):
    assert limit(sender, **others) == expected


def test_a_send_buffer_that_waits_for_delayed_acks_on_loopback_is_the_limit(trial):
    row = trial(workload="stream", send_buffer="4 KiB", warmup="100ms", duration="300ms").row
    # Time that a hypervisor takes from a thread is charged to it.
    busy = [f"{role}_cpu" for role in ("sender", "receiver") if row[f"{role}_cpu_ns"] > 0.8 * 300e6]
    assert row["limited_by"] in ("send_buffer", *busy)
