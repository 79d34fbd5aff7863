"""The documented cross-build, and its agent under qemu-user. `make test-arm64` runs this."""

import subprocess

import pytest

import socklab
from lab import tool
from lab.tools import CHECKOUT

pytestmark = [pytest.mark.arm64, pytest.mark.timeout(1800)]


def test_an_arm64_agent_talks_to_this_machines(lab):
    compiler = tool("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")
    subprocess.run(["make", "agent", "ARCH=aarch64", f"CROSS_CXX={compiler}"], cwd=CHECKOUT, check=True)
    emulator = tool("qemu-aarch64-static", "qemu-user-static")
    lab.configure("b", agent=CHECKOUT / "build/agent-aarch64/socklab-agent", prefix=[emulator])
    cases = [
        {"label": "tcp"},
        {"label": "udp", "transport": "udp"},
        {"label": "stream", "workload": "stream"},
    ]
    for sender, receiver in ("ab", "ba"):
        placement = lab.placement | {"sender": sender, "receiver": receiver}
        run = socklab.run(case=cases, count=200, warmup=0, repetitions=1, verify=True, **placement)
        assert run.trials[["status", "received"]].values.tolist() == [["ok", 200]] * 3
        assert run.manifest["hosts"]["b"]["arch"] == "aarch64"
        assert set(run.roles[run.roles.host == "b"].launcher) == {"standalone"}
