"""Datagrams that were dropped, doubled, held back or foreign, against the count of whatever did it."""

import socket
import time

import pytest

from lab import wait_until
from lab.relays import relayed
from lab.taps import Tap, at, codes, counts, udp_socket_state, went_well
from socklab.figures.link_speed import wire_bytes

SPLIT = ("lost", "lost_overflow", "lost_refused", "lost_other")


@pytest.fixture
def flood(roomy):
    return {"workload": "flood", "size": 64, "rate": 10_000, "count": 2000, "recv_buffer": roomy}


def test_loss_on_the_path_equals_the_firewalls_counter(trial, lab, a_to_b, flood):
    flood |= {"on": a_to_b, "drain": "1500ms"}
    dropped = lab.drop(lab.a, lab.b, every=10)
    row = trial(**flood).row
    assert dropped.packets == 200
    assert counts(row, "sent", "received", "loss_ratio", *SPLIT) == (2000, 1800, 0.1, 200, 0, 0, 200)

    lab.clear_rules()
    lab.drop(lab.a, lab.b, numbers=range(1800, 2000))
    assert counts(trial(**flood).row, "received", "lost") == (1800, 200)

    lab.clear_rules()
    lab.drop(lab.a, lab.b)
    row = trial(**flood).row
    assert counts(row, "status", "received", "lost", "one_way_p50_ns") == ("failed", 0, 2000, None)
    row = trial(**flood | {"workload": "paced", "transport": "udp", "timeout": "50ms", "drain": 0}).row
    assert counts(row, "status", "received", "lost") == ("failed", 0, 2000)
    assert {value for column, value in row.items() if column.startswith(("rtt_", "jitter_"))} == {None}


def test_what_the_senders_own_queue_drops_is_refused(trial, lab, a_to_b, flood):
    lab.a.shape("1mbit", burst="2kb", latency="1ms")
    arrived = lab.count(lab.a, lab.b)
    row = trial(on=a_to_b, **flood | {"drain": "30s"}).row
    assert 0 < row["received"] == arrived.packets < 2000
    assert counts(row, *SPLIT) == (2000 - arrived.packets, 0, 2000 - arrived.packets, 0)


def test_a_tail_that_is_only_delayed_is_not_lost(trial, local, flood):
    def delay_tail(number, data):
        if number == 1800:
            time.sleep(0.3)
        return [data]

    with relayed(local, "udp", delay_tail) as host:
        row = trial(on=host, drain="30s", **flood).row
    assert counts(row, "received", "lost") == (2000, 0)
    assert row["one_way_max_ns"] >= 300e6


def test_a_path_that_stops_delivering_degrades_the_trial(trial, local, flood):
    with relayed(local, "udp", lambda number, data: [data] * (number < 100)) as host:
        row = trial(on=host, **flood | {"rate": 1000, "drain": "1500ms"}).row
    assert counts(row, "status", "lost") == ("degraded", 1900)
    assert "delivery_stopped" in codes(row)


@pytest.mark.parametrize("workload", ["flood", "paced"])
def test_drops_duplicates_and_reordering_are_told_apart(trial, local, flood, workload):
    held = {}

    def disturb(number, data):
        if number % 200 == 50:
            held[number + 3] = data
        elif number % 100 != 10:
            yield from [data] * (2 if number % 100 == 20 else 1)
        if number in held:
            yield held.pop(number)

    patience = {"drain": "1500ms"} if workload == "flood" else {"timeout": "2s", "drain": 0}
    with relayed(local, "udp", disturb) as host:
        row = trial(on=host, transport="udp", **flood | patience | {"workload": workload, "count": 1000}).row
    assert counts(row, "received", "lost", "duplicates", "reordered", "late") == (990, 10, 10, 5, 0)


@pytest.mark.parametrize("engine", ["socket", "uring"])
def test_udp_ping_pong_survives_a_lost_and_a_late_reply(trial, local, needs, engine):
    needs(engine)
    held = []

    def disturb(number, data):
        if number == 21:  # the next request is waiting, so the late reply comes while it could be mistaken
            yield held.pop()
            time.sleep(0.02)
        if number == 20:
            held.append(data)
        elif number != 10:
            yield data

    with relayed(local, "udp", back=disturb) as host:
        done = trial(on=host, transport="udp", engine=engine, count=50, timeout="1500ms", drain=0)
    assert counts(done.row, "sent", "received", "lost", "late", "duplicates") == (50, 48, 2, 1, 0)
    assert (done.row["status"], codes(done.row)) == ("degraded", {"messages_lost"})
    rtt_ns = dict(zip(done.samples["sequence"], done.samples["rtt_ns"], strict=True))
    assert set(rtt_ns) == set(range(50)) - {10, 20}
    assert rtt_ns[21] >= 20e6


def test_multishot_receive_is_armed_again_after_its_buffers_ran_out(trial, local, needs):
    needs("uring")
    burst, drops = [], []

    def burst_then_pace(number, data):
        if number >= 1000:
            yield data
            return
        burst.append(data)
        if number == 999:
            with host.stopped("receiver"):
                yield from burst
            wait_until(lambda: udp_socket_state(host.port)[0] == 0)
            drops.append(udp_socket_state(host.port)[1])

    receiver = {"engine": "uring", "ring_buffers": 8}
    with relayed(local, "udp", burst_then_pace) as host:
        done = trial(
            on=host, workload="flood", size=64, rate=10_000, count=1100, drain="30s", receiver=receiver
        )
    assert done.row["received"] == 1000 - drops[0] + 100
    assert done.roles[1]["evidence"]["ring_buffers"] == 8
    assert done.roles[1]["evidence"]["buffer_ring_ran_dry"] > 0


@pytest.mark.parametrize("workload", ["pingpong", "flood", "paced"])
def test_stray_datagrams_are_counted_and_never_answered(trial, local, workload):
    shape = {"rate": 5000} if workload != "pingpong" else {}
    shape |= {"timeout": "30s"} if workload != "flood" else {}
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:

        def intrude(tap):
            for size in (0, 1, 63, 64, 65, 9000):
                stranger.sendto(bytes(size), ("127.0.0.1", tap.port))

        host = Tap(local, at("sender", "start", intrude))
        row = trial(on=host, workload=workload, transport="udp", size=64, count=50, drain="30s", **shape).row
        with pytest.raises(BlockingIOError):
            stranger.recv(1, socket.MSG_DONTWAIT)
    assert went_well(row, "rate_missed")
    assert counts(row, "sent", "received", "bytes_received", "strays") == (50, 50, 3200, 6)


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
def test_stray_connections_are_counted_and_hold_nothing_up(trial, local, workload):
    with socket.socket() as talker, socket.socket() as silent:

        def intrude(tap):
            for stranger in (silent, talker):
                stranger.connect(("127.0.0.1", tap.port))
            talker.sendall(bytes(16))

        row = trial(on=Tap(local, at("sender", "prepare", intrude)), workload=workload, count=50).row
        assert (talker.recv(1), silent.recv(1)) == (b"", b"")
    assert counts(row, "status", "received", "strays") == ("ok", 50, 2)


@pytest.mark.parametrize(
    ("size", "ipv6", "expected"),
    [
        (1024, False, 1090),
        (1472, False, 1538),
        (1452, True, 1538),
        (1473, False, 1538 + 84),  # one byte more, padded to the smallest frame
        (3000, True, 2 * (48 + 1448 + 38) + (48 + 112 + 38)),
    ],
)
def test_a_datagram_occupies_the_link_with_all_its_framing(size, ipv6, expected):
    assert wire_bytes(size, 1500, ipv6) == expected


def test_the_share_of_the_link_counts_framing(trial):
    row = trial(workload="flood", rate=5000, count=50, link_speed="1Gbit/s", drain="30s").row
    assert row["link_share"] == pytest.approx(row["messages_per_s"] * 1090 * 8 / 1e9)
    assert trial(workload="flood", rate=5000, count=50, drain="30s").row["link_share"] is None
