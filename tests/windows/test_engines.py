"""The designs that the conformance suite does not reach: batches, shared queues, and their settings."""

import socket
import threading

import pytest

import socklab
from lab import wait_until

pytestmark = pytest.mark.windows

HOSTS = {"socket": "wine", "iocp": "wine", "rio": "double"}
FLOOD = {"workload": "flood", "size": 64, "rate": 2000, "drain": "20s"}  # all of it fits a socket's buffer
queued = pytest.mark.parametrize("engine", ["iocp", "rio"])


def assert_all_arrived(result, count=100):
    row = result.row
    assert row["status"] == "ok" or "rate_missed" in codes(result), row["reason"]
    assert (row["sent"], row["received"], row["duplicates"]) == (count, count, 0)


def codes(result):
    return {warning["code"] for warning in result.row["warnings"]}


def features(result, role="receiver"):
    return next(row for row in result.roles if row["role"] == role)["features"]


def busy_threads(result):
    return sum(row["messages"] > 0 for row in result.threads if row["role"] == "receiver")


@queued
@pytest.mark.parametrize("wait", ["block", "spin", "hybrid"])
@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_threads_answer_from_one_queue(trial, engine, wait, transport):
    shape = {"depth": 4} if transport == "tcp" else {"timeout": "20s"}
    receiver = {
        "engine": engine,
        "wait": wait,
        "threads": 3,
        "batch": 1 if wait == "block" else 2,
        "work": "2ms",
    }
    result = trial(
        "linux",
        HOSTS[engine],
        workload="rpc",
        transport=transport,
        flows=6,
        size=1021,
        cpus="none",
        receiver=receiver,
        **shape,
    )
    assert_all_arrived(result)
    assert features(result)["shared_queue"]
    assert busy_threads(result) > 1


@queued
def test_a_stream_that_passes_between_threads_stays_in_order(trial, engine):
    receiver = {"engine": engine, "threads": 3}
    assert_all_arrived(
        trial(
            "linux",
            HOSTS[engine],
            workload="rpc",
            flows=3,
            depth=8,
            size=100_000,
            cpus="none",
            receiver=receiver,
        )
    )


def test_replies_wait_when_the_shared_pool_of_sends_is_empty(trial):
    """The pool has 21 sends, for 32 flows, and each comes back only after 300 ms."""
    receiver = {"engine": "rio", "threads": 2, "ring_buffers": 4}
    shape = {"workload": "rpc", "transport": "udp", "flows": 32, "response_size": 60_000, "timeout": "20s"}
    result = trial("linux", "double-slow-sends", count=64, warmup=0, receiver=receiver, **shape)
    assert_all_arrived(result, 64)
    assert result.row["rtt_max_ns"] > 250e6


@queued
@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_batch_bounds_a_dequeue(trial, engine, batch, transport):
    """While the receiver works on one request, the other flows' requests queue up."""
    receiver = {"engine": engine, "batch": batch, "work": "2ms"}
    patience = {"timeout": "20s"} if transport == "udp" else {}
    result = trial(
        "linux",
        HOSTS[engine],
        workload="rpc",
        transport=transport,
        flows=16,
        cpus="none",
        receiver=receiver,
        **patience,
    )
    assert_all_arrived(result)
    assert min(batch, 2) <= result.row["dequeue_max"] <= batch


@queued
def test_several_sends_of_a_stream_are_in_flight(trial, engine):
    assert_all_arrived(
        trial(HOSTS[engine], workload="stream", engine=engine, flows=2, threads=2, depth=4, batch=4)
    )


def evidence(result, role):
    return next(row for row in result.roles if row["role"] == role)["evidence"]


@pytest.mark.parametrize(
    ("settings", "in_flight"),
    [({}, 64), ({"send_buffer": 1 << 19}, 8), ({"send_buffer": 1 << 19, "depth": 4}, 8)],
)
def test_rio_keeps_a_window_of_a_stream_in_flight(trial, settings, in_flight):
    """Each send finishes 300 ms late, as if it waited for its acknowledgement on a long path."""
    shape = {"workload": "stream", "size": 1 << 16, "count": in_flight + 8, "warmup": 0}
    result = trial("double-slow-sends", engine="rio", **shape | settings)
    assert_all_arrived(result, shape["count"])
    assert evidence(result, "sender")["sends_in_flight"] == in_flight
    assert evidence(result, "receiver")["posted_receives"] == 32


def test_a_stream_in_both_directions_ends_after_its_last_send(trial):
    shape = {"workload": "stream", "direction": "both", "count": 20, "warmup": 0}
    assert_all_arrived(trial("double-slow-sends", "linux", sender={"engine": "rio"}, **shape), 40)


@pytest.mark.parametrize("slow", ["sender", "receiver"])
def test_a_stream_goes_on_after_its_other_direction_has_ended(trial, slow):
    """Small buffers hold one direction back, so that its calls still wait when the other one is closed."""
    roles = {"sender": {"engine": "rio"}, "receiver": {}}
    for role, settings in roles.items():
        settings["send_buffer" if role == slow else "recv_buffer"] = 8192
    shape = {"workload": "stream", "direction": "both", "size": 1 << 19, "depth": 4, "count": 4, "warmup": 0}
    assert_all_arrived(trial("double", "linux", **roles, **shape), 8)


def test_a_request_does_not_wait_for_the_send_before_it(trial):
    shape = {"workload": "rpc", "depth": 2, "count": 20, "warmup": 0}
    result = trial("double-slow-sends", "linux", sender={"engine": "rio"}, **shape)
    assert_all_arrived(result, 20)
    assert evidence(result, "sender")["sends_in_flight"] > 1


def test_a_stream_is_put_in_order_however_its_receives_are_dequeued(trial):
    receiver = {"engine": "rio", "ring_buffers": 8, "batch": 8, "work": "1ms"}
    assert_all_arrived(trial("linux", "double-reversed-results", workload="stream", receiver=receiver))


@queued
@pytest.mark.parametrize("threshold", [2, 1024])
def test_the_hybrid_takes_a_flood_below_and_above_its_threshold(trial, engine, threshold):
    receiver = {"engine": engine, "wait": "hybrid", "threads": 3, "batch": 8, "wake_threshold": threshold}
    assert_all_arrived(trial("linux", HOSTS[engine], work="1ms", cpus="none", receiver=receiver, **FLOOD))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_dedicated_thread_reposts_the_buffers(trial, threads):
    """Four buffers carry 100 datagrams only if they are posted again."""
    receiver = {"engine": "rio", "threads": threads, "batch": 4, "ring_buffers": 4, "reposter": True}
    result = trial("linux", "double", receiver=receiver, **FLOOD)
    assert_all_arrived(result)
    assert features(result)["reposter"]


@queued
def test_a_reader_feeds_workers(trial, engine):
    assert_all_arrived(trial("linux", HOSTS[engine], receiver={"engine": engine, "workers": 2}, **FLOOD))


@pytest.mark.parametrize("engine", HOSTS)
@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_ipv6(trial, engine, transport):
    patience = {"timeout": "20s"} if transport == "udp" else {}
    assert_all_arrived(
        trial(HOSTS[engine], engine=engine, transport=transport, family="ipv6", count=20, **patience), 20
    )


@pytest.mark.parametrize("engine", HOSTS)
def test_multicast_reaches_a_windows_receiver(trial, engine):
    result = trial(
        "linux",
        HOSTS[engine],
        workload="paced",
        transport="udp",
        multicast=True,
        rate=500,
        count=20,
        timeout="20s",
        receiver={"engine": engine},
    )
    assert_all_arrived(result, 20)


@pytest.mark.parametrize("engine", HOSTS)
def test_an_oversize_or_empty_datagram_is_one_stray_and_stops_nothing(trial, wine, site, engine):
    """Requests are dropped until the strays are sent, so that the trial cannot end without them."""
    port = 5200 + list(HOSTS).index(engine)
    dropped = site.drop(site.hosts["linux"], wine.host, f"udp dport {port}")

    def disturb():
        try:
            wait_until(lambda: dropped.packets > 0, 120)
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
                for size in (1400, 0, 1400):
                    stranger.sendto(bytes(size), (wine.host.address, port))
        finally:
            site.clear_rules()

    thread = threading.Thread(target=disturb)
    thread.start()
    shape = {"transport": "udp", "port": port, "timeout": "500ms", "drain": "100ms", "warmup": 0}
    row = trial("linux", HOSTS[engine], receiver={"engine": engine}, **shape).row
    thread.join()
    assert row["strays"] == 3 and row["received"] > 0, row["reason"]


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("congestion", {"congestion": "cubic"}),
        ("tos", {"tos": 32}),
        ("busy_poll", {"busy_poll": "50us"}),
        ("gso", {"workload": "flood", "gso": True}),
        ("gro", {"workload": "flood", "gro": True}),
        ("reuseport", {"workload": "flood", "reuseport": True}),
        ("batch", {"workload": "flood", "sender": {"batch": 4}}),
        ("batch", {"workload": "flood", "receiver": {"batch": 4}}),
        ("zerocopy", {"workload": "stream", "zerocopy": True}),
        ("cork", {"workload": "stream", "cork": True}),
        ("skip_copy", {"workload": "stream", "skip_copy": True, "verify": False}),
        ("timestamps", {"timestamps": True}),
        ("preload", {"preload": "libfast.so"}),
        ("epoll", {"wait": "epoll"}),
        ("uring", {"engine": "uring"}),
        ("shm", {"transport": "shm"}),
        ("unix", {"transport": "unix"}),
        ("mptcp", {"transport": "mptcp"}),
    ],
)
def test_what_cannot_act_on_windows_is_refused(trial, key, settings):
    row = trial("wine", **settings).row
    assert row["status"] == "unsupported"
    assert (key if key != "shm" else "ring") in row["reason"]
    assert row["warnings"][0]["remedy"]


@pytest.mark.parametrize(
    ("settings", "lack"), [({"engine": "rio"}, "Registered I/O"), ({"fast_path": True}, "loopback fast path")]
)
def test_what_wine_lacks_is_unsupported_with_the_reason(trial, host, settings, lack):
    row = trial("wine", **settings).row
    assert row["status"] == "unsupported"
    assert f"Wine has no {lack}" in row["reason"] and "10045" in row["reason"]
    capability = host("wine").capabilities[settings.get("engine", "fast_path")]
    assert not capability["available"] and lack in capability["reason"]


def test_a_run_under_wine_says_so_and_one_without_does_not(trial):
    assert "wine" in codes(trial("linux", "wine", count=5))
    assert "wine" in codes(trial("wine", "linux", count=5))
    assert "wine" not in codes(trial("linux", count=5))


@pytest.mark.parametrize("engine", HOSTS)
def test_the_fast_path_is_asked_for_at_both_ends_before_they_meet(trial, engine):
    result = trial("double-demands-fast-path", engine=engine, fast_path=True, count=20)
    assert_all_arrived(result, 20)
    assert result.row["path"] == "fast_path"
    assert {"fast_path_deprecated", "fast_path_unconfirmed"} & codes(result) == {"fast_path_deprecated"}
    assert next(row for row in result.roles if row["role"] == "receiver")["evidence"]["confirmed"] is True


@pytest.mark.parametrize("nodelay", [True, False])
def test_the_probe_of_the_fast_path_has_the_options_of_the_trial(trial, nodelay):
    result = trial("double-slow-with-nodelay", fast_path=True, nodelay=nodelay, count=20)
    assert evidence(result, "receiver")["confirmed"] is not nodelay


def test_the_double_notices_an_end_without_the_fast_path(trial):
    assert "without the fast path" in trial("double-demands-fast-path").row["reason"]


@pytest.mark.parametrize(
    ("plays", "cause"), [("filter-driver", "IP layer counted"), ("loopback-uncounted", "do not see loopback")]
)
def test_a_fast_path_that_cannot_be_confirmed_says_so(trial, plays, cause):
    result = trial(f"double-{plays}", fast_path=True, count=20)
    (warning,) = (each for each in result.row["warnings"] if each["code"] == "fast_path_unconfirmed")
    assert cause in warning["cause"]


@pytest.mark.parametrize(
    ("scenario", "sender", "receiver", "settings"),
    [
        ("windows-loopback", "double", "double", {}),
        (
            "windows-udp-server-designs",
            "linux",
            "double",
            {"rate": 2000, "size": 64, "work": 0, "drain": "20s"},
        ),
    ],
)
def test_a_shipped_study_runs_every_row(site, host, scenario, sender, receiver, settings):
    host(receiver)
    short = {"repetitions": 1, "count": 50, "warmup": "2ms", "stall_timeout": "30s"}
    run = socklab.run(
        scenario, hosts=site.inventory, sender=sender, receiver=receiver, out=site.out, **short | settings
    )
    assert list(run.trials.received) == [50] * 5, list(run.trials.reason)
