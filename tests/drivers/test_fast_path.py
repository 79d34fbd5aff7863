"""The fast path: its evidence, its refusals, and what it leaves in the kernel."""

import contextlib
import ctypes
import os
import platform
import re
import shutil
import signal
import struct
import tempfile
from pathlib import Path

import pytest

from lab import tool, wait_until
from lab.taps import Tap, at, counts
from socklab.hosts import open_hosts
from socklab.hosts.agent.launchers import standalone_file
from socklab.trial import Placement

MAP_DELETE_ELEM, MAP_GET_NEXT_KEY, MAP_GET_FD_BY_ID = 3, 4, 14


@pytest.fixture
def fast(trial, needs):
    needs("fast_path")
    return lambda **settings: trial(fast_path=True, **settings)


def bpf(command, attributes):
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    return ctypes.CDLL(None).syscall(number, command, attributes, len(attributes))


def map_of(pid):
    (found,) = re.findall(
        r"map_id:\s*(\d+)", "".join(f.read_text() for f in Path(f"/proc/{pid}/fdinfo").iterdir())
    )
    return int(found)


@contextlib.contextmanager
def opened(map_id):
    """A descriptor of the map, or -1 if the kernel has it no more."""
    handle = bpf(MAP_GET_FD_BY_ID, struct.pack("III", map_id, 0, 0))
    yield handle
    if handle >= 0:
        os.close(handle)


def exists(map_id):
    with opened(map_id) as handle:
        return handle >= 0


def test_the_evidence_shows_that_no_message_became_a_segment(trial, fast):
    def segments(done):
        return done.row["path"], [role["evidence"]["data_segments_sent"] for role in done.roles]

    assert segments(fast(count=500, verify=True)) == ("fast_path", [1, 0])  # the opening header
    path, sent = segments(trial(count=500))
    assert (path, min(sent) >= 500) == ("tcp", True)


def test_a_trial_that_went_through_the_stack_is_never_labelled_fast(fast, local):
    def empty_the_map(tap):
        key = ctypes.create_string_buffer(8)
        with opened(map_of(tap.pids["receiver"])) as handle:
            while bpf(MAP_GET_NEXT_KEY, struct.pack("IQQ", handle, 0, ctypes.addressof(key))) == 0:
                assert bpf(MAP_DELETE_ELEM, struct.pack("IQ", handle, ctypes.addressof(key))) == 0

    row = fast(on=Tap(local, at("receiver", "start", empty_the_map)), count=50).row
    assert counts(row, "status", "path", "received") == ("failed", "tcp", 50)
    assert "asked for fast_path, but the messages went by tcp" in row["reason"]


def test_nothing_stays_in_the_kernel_after_sigkill(fast, local):
    def kill(tap):
        maps.append(map_of(tap.pids["receiver"]))
        maps.append(exists(maps[0]))
        for pid in tap.pids.values():
            os.kill(pid, signal.SIGKILL)

    maps = []
    row = fast(on=Tap(local, at("sender", "started", kill)), duration="60s").row
    assert (row["status"], maps[1]) == ("failed", True)
    wait_until(lambda: not exists(maps[0]))  # the program holds the map, so it is gone too


@pytest.mark.parametrize("engine", ["socket", "uring"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "both"])
def test_the_end_of_a_stream_overtakes_none_of_its_bytes(fast, needs, engine, direction):
    needs(engine)
    stream = {"workload": "stream", "size": 10_007, "flows": 3, "count": 90, "verify": True, "work": "100us"}
    row = fast(**stream, engine=engine, direction=direction).row
    assert counts(row, "status", "path", "bytes_received") == ("ok", "fast_path", row["bytes_sent"])


def test_a_stream_to_a_slow_reader_queues_a_bounded_amount(fast):
    row = fast(workload="stream", duration="1s", work="10ms").row
    # In that time the reader takes 100 messages at most. All that was sent beyond them was queued.
    assert row["status"] == "ok"
    assert row["bytes_sent"] <= (100 << 16) + (2 << 20)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"transport": "udp"}, "TCP connections only"),
        ({"transport": "unix"}, "TCP connections only"),
        ({"workload": "connect"}, "TCP connections only"),
        ({"workload": "stream", "zerocopy": True}, "always copies"),
        ({"workload": "stream", "skip_copy": True}, "always copies"),
        ({"workload": "rpc", "size": "16 MiB", "depth": 1024}, "no back-pressure"),
    ],
    ids=str,
)
def test_what_the_fast_path_cannot_do_is_unsupported(fast, settings, reason):
    row = fast(count=1, **settings).row
    assert counts(row, "status", "path", "sent") == ("unsupported", None, None)
    assert reason in row["reason"]
    assert row["warnings"][0]["remedy"]


def test_an_unprivileged_user_is_told_why_and_can_run_the_rest(trial, local_with):
    nobody = [str(tool("setpriv", "util-linux")), "--reuid=65534", "--regid=65534", "--clear-groups"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        host = local_with(
            agent=shutil.copy(standalone_file(), folder), prefix=nobody if os.geteuid() == 0 else []
        )
        row = trial(on=host, fast_path=True, count=5).row
        assert row["status"] == "unsupported"
        assert "CAP_BPF and CAP_NET_ADMIN" in row["reason"]
        assert [trial(on=host, transport=name, count=5).row["received"] for name in ("tcp", "shm")] == [5, 5]


def test_it_crosses_network_namespaces_but_not_kernels(trial, fast, bare_lab, local_with):
    a, b = bare_lab.add_host("a"), bare_lab.add_host("b", own_kernel_id=True)
    crossed = bare_lab.count(a, b, "tcp")
    sender, receiver = (local_with(prefix=host.enter()[:2], address=host.address) for host in (a, b))
    row = fast(on=Placement([sender], [receiver]), count=500).row
    assert counts(row, "status", "path", "received") == ("ok", "fast_path", 500)
    assert 0 < crossed.packets < 20
    with open_hosts(["b"], bare_lab.inventory) as hosts:
        for settings in ({"fast_path": True}, {"transport": "shm"}, {"transport": "unix"}):
            row = trial(on=Placement([sender], [hosts["b"]]), **settings).row
            assert (row["status"], "needs one kernel" in row["reason"]) == ("unsupported", True)
