"""Every receiver design of a flood, and every other set-up in which threads or agents work together.

`make test-native` also runs this file against the agent under ThreadSanitizer.
"""

import contextlib

import pytest

from lab.taps import UNEVEN, Tap, codes, counts, udp_socket_state, went_well

DESIGNS = {
    "one-a-call": {},
    "shared-socket": {"threads": 3},
    "shared-epoll": {"threads": 3, "wait": "epoll"},
    "batched": {"threads": 2, "batch": 16},
    "gro": {"gro": True, "batch": 4},
    "multishot": {"engine": "uring", "threads": 2},
    "multishot-gro": {"engine": "uring", "gro": True},
    "single-shot": {"engine": "uring", "multishot": False, "registered_buffers": True},
    "hybrid": {"wait": "hybrid", "threads": 3, "batch": 16, "wake_threshold": 8},
    "hybrid-multishot": {"engine": "uring", "wait": "hybrid", "threads": 3, "wake_threshold": 8},
    "workers": {"workers": 3, "batch": 16},
    "shards": {"reuseport": True, "threads": 3},
}
designs = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def receiving(done, kind="io"):
    return [t for t in done.threads if (t["role"], t["kind"]) == ("receiver", kind)]


def held_up(host, drops=None):
    """The receiver stands still while the whole flood is sent. `drops` gets the kernel's count."""

    def hold(tap, role, head):
        if (role, head["type"]) == ("sender", "start"):
            stop.enter_context(tap.stopped("receiver"))
        elif role == "sender" and head["type"] in ("result", "end"):
            with stop:
                if drops == []:
                    drops.append(udp_socket_state(tap.port)[1])

    stop = contextlib.ExitStack()
    return Tap(host, hold)


@designs
def test_a_design_delivers_everything_at_a_rate_that_it_can_take(trial, needs, roomy, design):
    needs(design.get("engine", "socket"))
    flood = {"workload": "flood", "size": 100, "rate": 20_000, "count": 1000, "flows": 4, "warmup": "5ms"}
    done = trial(**flood, verify=True, drain="30s", receiver=design | {"recv_buffer": roomy, "work": "2us"})
    assert went_well(done.row, "rate_missed")
    assert counts(done.row, "received", "lost", "duplicates", "bytes_received") == (1000, 0, 0, 100_000)
    assert (len(receiving(done)), len(receiving(done, "worker"))) == (
        design.get("threads", 1),
        design.get("workers", 0),
    )
    for threads in filter(None, (receiving(done), receiving(done, "worker"))):
        assert sum(thread["messages"] for thread in threads) == 1000
        assert sum(thread["share"] for thread in threads) == pytest.approx(1)
    assert done.series["messages"].sum() == done.histograms["one_way"].count == 1000


@designs
def test_a_design_that_overflows_says_so_and_dequeues_as_set(trial, local, needs, design):
    needs(design.get("engine", "socket"))
    drops = []
    gso = bool(design.get("gro"))
    flood = {"workload": "flood", "size": 100, "count": 6400, "gso": gso, "drain": "30s"}
    row = trial(on=held_up(local, drops), **flood, receiver=design | {"recv_buffer": 100_000}).row
    assert 0 < row["lost"] == 6400 - row["received"] < 6400
    assert counts(row, "status", "lost_overflow", "lost_refused", "lost_other") == ("ok", row["lost"], 0, 0)
    if not design.get("reuseport"):
        assert row["lost"] == drops[0] * (64 if gso else 1)
    if design.get("engine") != "uring":
        assert row["dequeue_max"] == design.get("batch", 1) * (64 if gso else 1)
    else:
        assert (row["dequeue_max"] > 1) == design.get("multishot", True)
    assert 1 <= row["dequeue_min"] <= row["dequeue_mean"] <= row["dequeue_max"]


@pytest.mark.parametrize("engine", ["socket", "uring"])
@pytest.mark.parametrize(
    "sender", [{}, {"batch": 8}, {"gso": True, "batch": 2}], ids=["plain", "batch", "gso"]
)
def test_a_flat_out_flood_accounts_for_every_datagram(trial, needs, engine, sender):
    needs(engine)
    shape = {"workload": "flood", "duration": "300ms", "warmup": "10ms", "flows": 3, "verify": True}
    receiver = {"threads": 2, "work": "10us"}
    row = trial(**shape, drain="30s", sender=sender | {"engine": engine, "threads": 2}, receiver=receiver).row
    assert counts(row, "lost", "duplicates", "lost_other") == (row["sent"] - row["received"], 0, 0)
    assert row["gso_segments"] == (65507 // 1024 if "gso" in sender else None)


def test_a_flood_lost_whole_to_overflow_is_not_blamed_on_the_network(trial, local):
    flood = {"workload": "flood", "rate": 1000, "warmup": "1s", "count": 5, "recv_buffer": 4096}
    row = trial(on=held_up(local), **flood, drain="30s").row
    assert counts(row, "status", "lost_overflow") == ("failed", 5)
    assert "overflowed" in row["reason"]


def test_a_receiver_that_takes_a_flood_in_one_burst_is_no_faster_than_its_sender(trial, local):
    row = trial(on=held_up(local), workload="flood", size=64, rate=1000, count=100, drain="30s").row
    assert row["received"] == 100
    assert row["messages_per_s"] <= 1000


def test_threads_stay_asleep_below_the_wake_threshold(trial, roomy):
    receiver = {"wait": "hybrid", "threads": 3, "wake_threshold": 1000, "recv_buffer": roomy}
    done = trial(workload="flood", size=64, rate=500, count=100, warmup="1s", drain="30s", receiver=receiver)
    assert sorted(thread["messages"] for thread in receiving(done)) == [0, 0, 100]


def test_shards_divide_the_flows(trial, roomy):
    receiver = {"reuseport": True, "threads": 2, "recv_buffer": roomy}
    done = trial(workload="flood", size=64, flows=64, rate=20_000, count=640, drain="30s", receiver=receiver)
    shares = [thread["messages"] for thread in receiving(done)]
    assert sum(shares) == 640
    assert all(share > 0 and share % 10 == 0 for share in shares)


def test_auto_threads_are_sized_to_the_host_and_say_so(trial, local):
    done = trial(workload="flood", rate=5000, count=20, drain="30s", receiver={"threads": "auto"})
    assert done.row["receiver_threads"] == len(receiving(done)) == min(64, max(2, len(local.cpus) - 1))
    assert "sized_to_host" in codes(done.row)


@pytest.mark.parametrize(
    "shape",
    [
        {"workload": "rpc", "threads": 2, "flows": 5, "depth": 4},
        {"workload": "rpc", "threads": 2, "flows": 4, "transport": "shm"},
        {"workload": "rpc", "threads": 2, "transport": "udp", "reuseport": True, "timeout": "30s"},
        {"workload": "paced", "threads": 2, "rate": 4000, "transport": "udp", "batch": 4, "timeout": "30s"},
        {"workload": "flood", "threads": 2, "rate": 2000, "size": 64, "drain": "30s"},
        {"workload": "stream", "threads": 2, "flows": 3},
        {"workload": "connect", "threads": 2},
        {"workload": "tiered", "threads": 2, "backend": {"calls": 3, "transport": "unix"}},
    ],
    ids=lambda shape: f"{shape['workload']}-{shape.get('transport', 'default')}",
)
def test_several_senders_each_have_a_result_and_the_row_their_total(trial, shape):
    done = trial(senders=3, count=41, verify=True, **shape)
    senders = [role for role in done.roles if role["role"] == "sender"]
    assert went_well(done.row, "rate_missed")
    assert counts(done.row, "sent", "received", "lost") == (123, 123, 0)
    assert [counts(role, "index", "sent", "received") for role in senders] == [(i, 41, 41) for i in range(3)]
    assert done.row["sender_cpu_ns"] == sum(role["cpu_ns"] for role in senders)
    assert done.row.get("backend_received", 369) == 369
    if done.samples:
        assert sorted(done.samples["sender"]) == sorted([0, 1, 2] * 41)
        assert done.row["rtt_max_ns"] == max(role["rtt_max_ns"] for role in senders)


@pytest.mark.parametrize(
    "load",
    [
        {"workload": "stream"},
        {"workload": "stream", "direction": "reverse"},
        {"workload": "flood", "rate": 2000},
    ],
)
def test_a_background_load_runs_beside_the_probe_and_both_are_reported(trial, load):
    done = trial(count=100, work="10ms", background=load)
    row = done.row
    assert went_well(row, "rate_missed", *UNEVEN)
    assert counts(row, "sent", "received", "bytes_received") == (100, 100, 6400)
    assert row["background"] == load["workload"]
    assert row["background_received"] == row["background_sent"] - row["background_lost"] > 0
    assert row["background_elapsed_ns"] > 100e6
    assert [role["role"] for role in done.roles] == [
        "sender",
        "receiver",
        "background_sender",
        "background_receiver",
    ]


def test_a_shortfall_of_the_background_is_not_taken_for_the_probes(trial):
    load = {"workload": "flood", "rate": 1_000_000, "sender": {"work": "1ms"}}
    row = trial(count=50, work="20ms", background=load).row
    assert row["status"] == "degraded"
    assert row["reason"].startswith("background: the rate was not reached")


def test_senders_that_finish_early_do_not_raise_the_total_rate(trial):
    row = trial(senders=4, workload="rpc", depth=32, count=32, work="2ms").row
    assert row["messages_per_s"] == pytest.approx(row["received"] * 1e9 / row["elapsed_ns"])
