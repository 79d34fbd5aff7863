"""An ordinary user without a compiler installs a wheel, and drives hosts of two CPU architectures."""

import json
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from lab import tool
from release.stranger import Stranger, pythons

pytestmark = [pytest.mark.wheels, pytest.mark.timeout(1800)]

BRIEFLY = ("--set", "repetitions=2", "--set", "count=50", "--set", "warmup=0")
_HIDE = 'mount -n -t tmpfs none /proc && mount -n -t tmpfs none /sys && PATH=$0 exec "$@"'


@pytest.fixture(scope="module")
def user(portable_wheel):
    with tempfile.TemporaryDirectory(prefix="socklab-stranger-") as home:
        made = Stranger(Path(home), pythons()[sys.version_info[1]])
        made.forget_the_systems_programs()
        for name in ("ssh", "ssh-keygen"):
            made.alias(name, tool(name, "openssh-client"))
        made.install(made.take(portable_wheel))
        yield made


@pytest.fixture
def placement(user, bare_lab):
    """Host b says that it is an arm64 machine, and its prefix runs only arm64 agents, under qemu-user."""
    bare_lab.add_host("a")
    b = bare_lab.add_host("b", python=None)
    emulator = tool("qemu-aarch64-static", "qemu-user-static")
    scripts = {
        "uname": "echo Linux aarch64",
        "as-arm64": f'case $1 in */socklab-agent-*) exec {emulator} "$@" ;; esac; exec "$@"',
    }
    for name, line in scripts.items():
        (b.bin / name).unlink(missing_ok=True)
        (b.bin / name).write_text(f"#!/bin/sh\n{line}\n")
        (b.bin / name).chmod(0o755)
    bare_lab.configure("b", prefix=["as-arm64"])
    inventory = user.admit_to(bare_lab)
    assert "agent" not in inventory.read_text()
    return ("--hosts", inventory, "--sender", "a", "--receiver", "b")


@pytest.fixture
def like_macos(user, bare_lab):
    """Keywords for `user.run` that hide /proc, /sys, UTF-8 and what Python offers only on Linux."""
    folder = user.home / "like_macos"
    if not folder.exists():
        user.take(Path(__file__).with_name(folder.name))
    path = f"PATH={Path(shutil.which('mount')).parent}"
    hide = ["/usr/bin/env", path, tool("unshare", "util-linux"), "--mount", "/bin/sh", "-c", _HIDE]
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    return {
        "through": [*hide, user.run("python", "-c", "import os; print(os.environ['PATH'])").strip()],
        "env": {"PYTHONPATH": str(folder), **ascii_only},
    }


def measure_and_report(user, placement, out, **how):
    """Runs tcp-vs-udp from a to b, writes its report, and returns the facts of the hosts."""
    printed = user.run("socklab", "run", "tcp-vs-udp", *placement, *BRIEFLY, "--out", out, "--json", **how)
    trials = json.loads(printed)["trials"]
    assert sorted(
        (t["transport"], t["sender_host"], t["receiver_host"], t["received"] > 0) for t in trials
    ) == [
        *[("tcp", "a", "b", True)] * 2,
        *[("udp", "a", "b", True)] * 2,
    ]
    user.run("socklab", "report", out, "-o", f"{out}.html", **how)
    page = (user.home / f"{out}.html").read_text(encoding="utf-8")
    assert "tcp-vs-udp" in page and "aarch64" in page and "data:image/svg+xml" in page
    (manifest,) = (user.home / out).glob("*/manifest.json")
    hosts = json.loads(manifest.read_bytes())["hosts"]
    assert {name: facts["arch"] for name, facts in hosts.items()} == {"a": platform.machine(), "b": "aarch64"}
    return hosts


def test_the_user_has_no_compiler_no_module_and_no_privileges(user):
    look = (
        "import importlib.util, os, shutil; print(os.getuid() == 0, "
        "importlib.util.find_spec('socklab._native'), *map(shutil.which, ['cc', 'c++', 'g++', 'cmake']))"
    )
    assert user.run("python", "-c", look).split() == ["False", *["None"] * 5]


def test_the_portable_wheel_drives_hosts_of_two_architectures(user, placement):
    hosts = measure_and_report(user, placement, "portable")
    assert [facts["launcher"] for facts in hosts.values()] == ["standalone"] * 2
    assert "no native module" in hosts["a"]["launcher_reason"]


def test_it_does_so_without_what_only_linux_has(user, placement, like_macos):
    look = (
        "import os, socket; "
        "print(os.getuid() == 0, hasattr(os, 'sched_getaffinity'), hasattr(socket, 'TCP_QUICKACK'))"
    )
    assert user.run("python", "-c", look, **like_macos).split() == ["False"] * 3
    assert user.run("/bin/ls", "-A", "/proc", "/sys", **like_macos).split() == ["/proc:", "/sys:"]
    measure_and_report(user, placement, "hidden", **like_macos)
    checked = user.run("socklab", "doctor", "a", "b", *placement[:2], **like_macos)
    assert "aarch64" in checked


def test_a_mac_refuses_to_measure_itself_and_names_the_remedy(user, like_macos):
    refusal = user.run("socklab", "run", "quickstart", "--out", "refused", status=1, **like_macos)
    assert "this machine runs macOS" in refusal and "--sender HOST --receiver HOST" in refusal
    assert "Traceback" not in refusal and not (user.home / "refused").exists()


def test_on_linux_the_portable_wheel_measures_here_and_over_a_private_link(user):
    scenario = user.home / "linked.toml"
    scenario.write_text('[[case]]\nlabel = "loopback"\n[[case]]\nlabel = "link"\nlink.rtt = "2ms"\n')
    scenario.chmod(0o644)
    trials = json.loads(user.run("socklab", "run", scenario, *BRIEFLY, "--json"))["trials"]
    assert [(t["sender_launcher"], t["received"] > 0) for t in trials] == [("standalone", True)] * 4
    assert [t["rtt_p50_ns"] >= 2_000_000 for t in trials if t["case"] == "link"] == [True] * 2


def test_the_linux_wheel_prefers_its_module_and_has_the_other_agents(user, linux_wheel, placement):
    user.run("python", "-m", "pip", "install", "--no-deps", "--target", "linux", user.take(linux_wheel))
    hosts = measure_and_report(user, placement, "native", env={"PYTHONPATH": str(user.home / "linux")})
    assert {name: facts["launcher"] for name, facts in hosts.items()} == {"a": "module", "b": "standalone"}
