"""The double catches each breach of RIO's contract, so the engine's passing against it means something."""

import pytest

from windows.wine import BUILD

pytestmark = pytest.mark.windows

BREACHES = {
    "unlocked-requests": "threads used a request queue without a lock",
    "unlocked-completions": "threads used a completion queue without a lock",
    "never-armed": "a thread waits for a notification that nobody asked for",
    "not-re-armed": "a thread waits for a notification that nobody asked for",
    "armed-twice": "a notification was asked for twice",
    "overfull-requests": "a request queue is overfull",
    "overfull-completions": "a completion queue is overfull",
    "send-touched": "a send's buffer was touched in flight",
    "receive-touched": "a receive's buffer was touched in flight",
    "posted-twice": "a buffer was posted while it was in flight",
    "registration-shared": "a registration with a send in flight was used for another request",
    "deregistered": "a buffer was deregistered in flight",
    "out-of-bounds": "a buffer lies outside every registration",
    "uncommitted": "a thread waits with deferred requests uncommitted",
    "plain-socket": "a socket was not opened for Registered I/O",
}


@pytest.mark.parametrize("name", BREACHES)
def test_it_catches(wine, name):
    done = wine.run("rio-breaches.exe", name)
    assert (done.returncode, done.stderr.strip()) == (3, f"breach: {BREACHES[name]}")


def test_a_program_that_keeps_the_contract_gets_its_bytes(wine):
    done = wine.run("rio-breaches.exe", "none")
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "payload", "")


@pytest.mark.parametrize(("design", "queue"), [({"threads": 2}, ""), ({"reposter": True}, "request queue")])
def test_the_engine_would_fail_without_its_locks(trial, design, queue):
    receiver = {"engine": "rio", "wait": "spin"} | design
    row = trial(
        "linux", "double-blind-to-locks", workload="flood", rate=2000, drain="20s", receiver=receiver
    ).row
    assert row["status"] == "failed"
    assert f"{queue} without a lock" in row["reason"]


def test_a_corrupt_completion_queue_fails_the_trial(trial):
    row = trial("double-corrupt-queue", engine="rio", wait="spin").row
    assert row["status"] == "failed"
    assert "completion queue is corrupt" in row["reason"]


def test_the_shipped_agent_holds_no_double():
    assert b"SOCKLAB_DOUBLE" in (BUILD / "tests/windows/agent-with-doubles.exe").read_bytes()
    assert b"SOCKLAB_DOUBLE" not in (BUILD / "socklab-agent.exe").read_bytes()
