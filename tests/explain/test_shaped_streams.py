"""Causes of streams that fill a link of 8 ms, from scripted counters."""

from dataclasses import replace

import pytest

from socklab.analysis.explain.causes import find_causes
from socklab.analysis.explain.observations import Observation


def stream(link_mbit=60, segment=1448, buffer=660_000, srtt_ms=25, used=1, window_share=0, resent=0, **tcp):
    goodput_bps = used * link_mbit * 1e6 * segment / (segment + 66)
    acked = goodput_bps / 8
    totals = {"busy_ns": 1e9, "bytes_acked": acked, "flows": 1, "send_buffer_ns": 0}
    evidence = {"data_segments_sent": acked / segment + resent, "retransmits": resent}
    sender = {
        "role": "sender",
        "threads": 1,
        "options": {"send_buffer": {"effective": buffer / 2}},
        "own_counters": {"min_rtt_ns": 8e6, "srtt_ns": srtt_ms * 1e6},
        "evidence": evidence | {"tcp_totals": totals | {"receive_window_ns": window_share * 1e9}},
        "shared_counters": {"messages": 100, "TcpExt.TCPDelivered": acked / segment}
        | {f"TcpExt.{name}": count for name, count in tcp.items()},
        **dict.fromkeys(("cpus_other_percent", "cpus_steal_percent")),
    }
    figures = {"goodput_bps": goodput_bps, "messages_per_s": acked / 65536}
    return [Observation(repetition, figures, [sender]) for repetition in range(3)]


def names(these, others):
    return [cause.name for cause in find_causes(these, others, "worse", paired=True)]


@pytest.mark.parametrize(
    ("case", "first"),
    [
        ({"link_mbit": 15, "resent": 2}, "full_path"),
        ({"segment": 248}, "headers"),
        ({"buffer": 32_768, "srtt_ms": 15, "used": 0.6}, "send_buffer_in_flight"),
        ({"srtt_ms": 9, "used": 0.2, "resent": 20}, "retransmits"),
        ({"srtt_ms": 8, "used": 0.43, "TCPDeliveredCE": 1354}, "ecn_marks"),
        ({"srtt_ms": 9, "used": 0.4, "resent": 20, "TCPSACKReorder": 90, "TCPTSReorder": 5}, "reordering"),
        ({"srtt_ms": 9, "used": 0.4, "resent": 20, "TCPRcvQDrop": 20}, "tcp_memory_drops"),
        ({"srtt_ms": 9, "used": 0.4, "TCPTimeouts": 3}, "timeouts"),
    ],
    ids=str,
)
def test_the_limit_comes_first_and_no_other_limit_is_named(case, first):
    found = names(stream(**case), stream())
    assert found[0] == first
    assert not {"full_path", "headers", "send_buffer_in_flight"} & set(found[1:])


def test_the_shorter_queue_of_a_slower_stream_is_no_cause():
    marked = stream(srtt_ms=8, used=0.43, TCPDeliveredCE=1354)
    assert names(marked, stream()) == ["ecn_marks"]
    assert [cause.name for cause in find_causes(stream(), marked, "better", paired=True)] == ["ecn_marks"]


def test_the_window_of_one_hop_is_no_cause_behind_a_proxy():
    held = stream(srtt_ms=8, used=0.5, window_share=0.9)
    assert names(held, stream())[0] == "receive_window"
    assert names([replace(seen, proxied=True) for seen in held], stream()) == []
