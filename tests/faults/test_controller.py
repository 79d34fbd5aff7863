"""The controller is interrupted, killed, or runs out of disk."""

import json
import os
import signal
import subprocess
import sys

import pytest

import socklab
from lab import SOCKLAB, tool, wait_until

SPINNING = """
seed = 3  # runs the cases as listed
repetitions = 1
warmup = 0
[[case]]
label = "short"
count = 20
[[case]]
label = "endless"
duration = "170s"
wait = "spin"
port = 7000
"""


@pytest.mark.parametrize(
    ("fault", "client", "status"),
    [
        (signal.SIGINT, "paramiko", 130),
        (signal.SIGKILL, "paramiko", -9),
        pytest.param(signal.SIGKILL, "system", -9, marks=pytest.mark.soak),
    ],
)
def test_a_signal_to_the_controller_ends_the_agents_and_keeps_the_trials(lab, fault, client, status):
    scenario = lab.folder / "spinning.toml"
    scenario.write_text(SPINNING)
    # The sender is the controller's own child, on a's network.
    lab.configure("a", ssh="local", prefix=lab.a.enter()[:2])
    lab.configure("b", client=client)
    requests = lab.count(lab.a, lab.b, "tcp dport 7000")
    with subprocess.Popen(
        [*SOCKLAB, "run", scenario, *lab.options], env=os.environ | {"TMPDIR": str(lab.folder)}
    ) as controller:
        wait_until(lambda: requests.packets > 100)
        assert lab.b.agents("receiver")
        assert lab.a.agents("sender")
        controller.send_signal(fault)
        assert controller.wait(60) == status
    wait_until(lambda: not lab.a.agents() and not lab.b.agents() and not lab.b.listening(7000))
    (folder,) = lab.out.iterdir()
    assert socklab.load(folder).trials[["case", "status"]].values.tolist() == [["short", "ok"]]


def whole_after_resuming(folder, repetitions):
    kept = socklab.load(folder).trials
    assert 0 < len(kept) < repetitions
    trials = socklab.run(resume=folder).trials
    assert sorted(trials.repetition) == sorted(set(trials.repetition))
    assert list(trials.status) == ["ok"] * repetitions
    assert list(trials.started[: len(kept)]) == list(kept.started)


def test_a_full_disk(lab):
    scenario, small = lab.folder / "s.toml", lab.folder / "small"
    scenario.write_text("count = 200\nwarmup = 0\nrepetitions = 20\n")
    small.mkdir()
    script = 'mount -n -t tmpfs -o size=160k none small; "$@"; status=$?; cp -r small copy; exit $status'
    argv = [tool("unshare", "util-linux"), "--mount", "sh", "-c", script, "sh", *SOCKLAB, "run", scenario]
    done = subprocess.run(
        [*argv, *lab.options, "--out", small, "--json"], cwd=lab.folder, capture_output=True
    )
    assert done.returncode == 1
    assert b"No space left on device" in done.stderr
    assert b"Traceback" not in done.stderr
    (folder,) = (lab.folder / "copy").iterdir()
    assert len(json.loads(done.stdout)["trials"]) == len(socklab.load(folder).trials)
    whole_after_resuming(folder, 20)


# The kernel cuts a write short at RLIMIT_FSIZE, and kills the writer when it goes on.
KILLED_IN_A_WRITE = """
import resource, signal, sys, socklab
from socklab.store.writer import RunWriter
append = RunWriter._append
def doomed(self, line):
    if self.trials == 2:
        limit = self._journal.tell() + len(line) // 2
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    append(self, line)
RunWriter._append = doomed
socklab.run(count=20, warmup=0, repetitions=4, hosts=sys.argv[1], out=sys.argv[2], sender="a", receiver="b")
"""


def test_a_kill_in_the_middle_of_a_write(ssh_lab):
    done = subprocess.run(
        [sys.executable, "-c", KILLED_IN_A_WRITE, ssh_lab.inventory, ssh_lab.out], capture_output=True
    )
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    (folder,) = ssh_lab.out.iterdir()
    assert len(socklab.load(folder).trials) == 2
    whole_after_resuming(folder, 4)
