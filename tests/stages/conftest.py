import socket

import pytest

import socklab
from lab import wait_until
from socklab.trial import Placement, run_trial

USUAL = {"timestamps": True, "warmup": "30ms", "stall_timeout": "30s"}


@pytest.fixture(scope="module", autouse=True)
def receive_timestamps_on():
    """The kernel turns them on some time after the first socket asks. On a busy machine that can be long."""
    so_timestamping, software_on_receive = 37, 0x18
    with socket.socket(type=socket.SOCK_DGRAM) as holder:
        holder.setsockopt(socket.SOL_SOCKET, so_timestamping, software_on_receive)
        holder.bind(("127.0.0.1", 0))
        wait_until(lambda: holder.sendto(b"x", holder.getsockname()) and holder.recvmsg(1, 256)[1])
        yield


@pytest.fixture
def usual(roomy):
    """Completes the settings. No datagram or timestamp is lost just because an agent stands still."""

    def complete(settings):
        patient = {"timeout": "10s", "recv_buffer": roomy} if settings.get("transport") == "udp" else {}
        return USUAL | patient | settings

    return complete


@pytest.fixture
def stamped(local, usual):
    """Runs one trial with timestamps on this machine."""

    def run(senders=1, **settings):
        (case,) = socklab.Scenario(**usual(settings)).cases()
        return run_trial(case, Placement([local] * senders, [local]), 0)

    return run


@pytest.fixture
def across(bare_lab, usual):
    """Runs one trial with timestamps from a to b. Gives its row, its samples, and each role's counters."""

    def run(**settings):
        if settings.get("transport") == "udp":
            settings = {"drain": "100ms"} | settings
        made = socklab.run(**bare_lab.placement | usual(settings), repetitions=1, progress=False)
        (row,) = made.trials.to_dict("records")
        assert row["status"] in ("ok", "degraded"), row["reason"]
        return row, made.samples(), dict(zip(made.roles.role, made.roles.evidence, strict=True))

    return run
