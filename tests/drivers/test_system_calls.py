"""What the agent really asks of the kernel, as strace sees it."""

import re
import sys
from collections import Counter

import pytest

from lab import tool
from lab.taps import counts

REFUSE_IO_URING = (
    "import ctypes as c, os, struct, sys;"
    # Load the call's number; if it is io_uring_setup return EPERM, else allow it.
    "rules = struct.pack('HBBI' * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 425, 6, 0, 0, 0x50001, 6, 0, 0, 0x7FFF0000);"
    "kept = c.create_string_buffer(rules); prctl = c.CDLL(None).prctl; zero = c.c_ulong(0);"
    "assert prctl(38, c.c_ulong(1), zero, zero, zero) == 0;"  # PR_SET_NO_NEW_PRIVS
    "assert prctl(22, c.c_ulong(2), struct.pack('HP', 4, c.addressof(kept))) == 0;"  # PR_SET_SECCOMP
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
def traced(trial, local_with, tmp_path):
    """Runs a trial, and returns it with the calls of each measuring thread."""
    host = local_with(
        launcher="standalone", prefix=[str(tool("strace")), "-ff", "-s0", "-o", f"{tmp_path}/calls"]
    )

    def run(**settings):
        done = trial(on=host, **settings)
        assert done.row["status"] == "ok"
        texts = (file.read_text() for file in tmp_path.iterdir())
        return done, [text for text in texts if "PR_SET_TIMERSLACK" in text]

    return run


def completed(text):
    """A wait that timed out did nothing, and the clock is a call only where the vDSO cannot read it.

    The alarm is put off, and rings, by the time that passes.
    """
    return Counter(
        re.findall(r"^(?!clock_gettime|timer_settime|rt_sigreturn)(\w+)\(.* = \d+", text, re.MULTILINE)
    )


@pytest.mark.parametrize("transport", ["tcp", "udp", "unix"])
def test_a_blocking_round_trip_is_one_send_and_one_receive_a_side(traced, transport):
    _, threads = traced(transport=transport, count=200)
    assert len(threads) == 2
    for calls in map(completed, threads):
        assert calls.pop("sendto") == 200
        assert calls.pop("recvfrom") in (200, 201)  # and the end of the stream
        assert max(calls.values()) < 40, calls


def test_an_alarm_ends_a_long_sleep_in_place_of_a_receive_timeout(traced):
    _, threads = traced(count=2, receiver={"work": "350ms"})
    (sender,) = (text for text in threads if "timer_create" in text)
    assert "SO_RCVTIMEO" not in sender and "si_code=SI_TIMER" in sender


def test_a_user_who_may_have_no_timer_can_measure_round_trips(trial, local_with):
    row = trial(on=local_with(prefix=["prlimit", "--sigpending=0"]), count=5).row
    assert counts(row, "status", "received") == ("ok", 5)


@pytest.mark.parametrize(("workload", "copies"), [("pingpong", True), ("connect", False)])
def test_a_thread_copies_the_descriptors_only_if_its_sockets_are_fixed(traced, workload, copies):
    _, threads = traced(workload=workload, count=5)
    assert ["CLOSE_RANGE_UNSHARE" in text for text in threads] == [copies, copies]


def test_a_library_that_the_host_preloads_keeps_the_descriptors_shared(trial, local_with, tmp_path):
    prefix = [str(tool("strace")), "-ff", "-s0", "-o", f"{tmp_path}/calls", "-E", "LD_PRELOAD=libm.so.6"]
    assert trial(on=local_with(launcher="module", prefix=prefix), count=5).row["status"] == "ok"
    calls = "".join(file.read_text() for file in tmp_path.iterdir())
    assert calls.count("PR_SET_TIMERSLACK") == 2
    assert "CLOSE_RANGE_UNSHARE" not in calls and "timer_create" not in calls


def test_the_only_receiver_of_connections_sleeps_in_accept(traced):
    """It polls only after a connection whose request has not yet come."""
    _, threads = traced(workload="connect", count=20)
    (receiver,) = (text for text in threads if "accept(" in text)
    assert len(re.findall(r"^close\(.*\n(?:(?!p?poll).*\n)*?accept\(", receiver, re.MULTILINE)) >= 10


@pytest.mark.parametrize(
    ("settings", "call", "least"),
    [
        ({"wait": "epoll"}, r"epoll_p?wait", 2 * 64),
        ({"workload": "flood", "size": 64, "batch": 16, "drain": "30s"}, r"sendmmsg\(.* = 16$", 4),
        ({"workload": "flood", "size": 64, "gso": True, "drain": "30s"}, r"sendto\(.* = 4096$", 1),
        ({"workload": "stream", "size": 1000, "zerocopy": True}, "MSG_ZEROCOPY", 64),
        ({"workload": "stream", "size": 1000, "zerocopy": "sendfile"}, "sendfile", 64),
        ({"workload": "stream", "size": 1000, "zerocopy": "splice"}, r"^splice\(.* = 1000$", 64),
        ({"workload": "stream", "skip_copy": True}, r"recvfrom\(.*MSG_TRUNC", 16),
        ({"transport": "shm", "work": "100us"}, r"FUTEX_WAIT,", 1),
    ],
    ids=["epoll", "batch", "gso", "zerocopy", "sendfile", "splice", "skip_copy", "futex"],
)
def test_a_setting_changes_the_calls(traced, settings, call, least):
    _, threads = traced(count=64, **settings)
    assert len(re.findall(call, "".join(threads), re.MULTILINE)) >= least


@pytest.mark.parametrize("waiting", [{"wait": "spin"}, {"wait": "hybrid", "spin_time": "10s"}], ids=str)
def test_spinning_on_the_fast_path_receives_only_what_poll_has_announced(traced, needs, waiting):
    needs("fast_path")
    _, threads = traced(fast_path=True, count=20, work="2ms", **waiting)
    assert len(threads) == 2
    for text in threads:
        assert len(re.findall(r"^p?poll\(", text, re.MULTILINE)) >= 20
        assert len(re.findall(r"^recvfrom\(.*EAGAIN", text, re.MULTILINE)) < 5


def test_io_uring_moves_the_messages_without_socket_calls(traced, needs):
    needs("uring")
    _, threads = traced(engine="uring", count=200)
    for calls in map(completed, threads):
        assert calls["io_uring_enter"] >= 200
        assert not calls.keys() & {"sendto", "recvfrom", "sendmsg", "recvmsg"}


def test_io_uring_refused_with_eperm_is_unsupported_with_the_reason(trial, local_with):
    host = local_with(prefix=[sys.executable, "-I", "-S", "-c", REFUSE_IO_URING])
    row = trial(on=host, engine="uring", count=5).row
    assert counts(row, "status", "received") == ("unsupported", None)
    assert "EPERM" in row["reason"]
    assert "EPERM" in host.capabilities["uring"]["reason"]
    assert 'engine = "socket"' in row["warnings"][0]["remedy"]
    assert trial(on=host, count=5).row["status"] == "ok"
