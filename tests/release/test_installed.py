"""The package as a stranger installs it. `make test-release` runs these."""

import json
import os
import platform
import subprocess
import sys
import tarfile
import zipfile

import pytest

import socklab
from release.stranger import pythons

pytestmark = [pytest.mark.release, pytest.mark.timeout(1800)]

PROGRAMS = f"socklab/agents/linux-{platform.machine()}"
BRIEFLY = ("--set", "repetitions=1", "--set", "count=200")


def test_the_wheel_holds_all_that_a_run_needs_and_nothing_else(clone, dist):
    (wheel,) = dist.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        agent_mode = archive.getinfo(f"{PROGRAMS}/socklab-agent").external_attr >> 16
        info = f"socklab-{socklab.__version__}.dist-info"
        entry_points = archive.read(f"{info}/entry_points.txt").decode()
    sources = [file for file in (clone / "harness").rglob("*") if file.is_file()]
    expected = {str(file.relative_to(clone / "harness")) for file in sources}
    expected |= {f"socklab/scenarios/{file.name}" for file in (clone / "scenarios").iterdir()}
    assert "socklab/py.typed" in expected and expected <= names
    rest = sorted(name for name in names - expected if not name.startswith(info) and not name.endswith("/"))
    built = [
        "socklab/_native",
        "socklab/agents/build-id",
        f"{PROGRAMS}/socklab-agent",
        f"{PROGRAMS}/socklab-agent-dynamic",
        f"{PROGRAMS}/socklab-link",
    ]
    assert [name.partition(".")[0] for name in rest] == built
    assert agent_mode & 0o111
    assert "[console_scripts]" in entry_points and "[pytest11]" in entry_points


def test_the_sdist_holds_no_build_output(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as archive:
        tops = {name.split("/")[1] for name in archive.getnames()}
    assert {"CMakeLists.txt", "native", "harness", "scenarios", "README.md"} <= tops
    assert not tops & {"build", ".venv", ".cache", "results", "dist"}


def test_on_linux_a_failed_build_is_an_error(clone, tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "-w", tmp_path, clone]
    done = subprocess.run(build, env=os.environ | {"CXX": "/bin/false"}, capture_output=True, text=True)
    assert done.returncode != 0 and "CMake configuration failed" in done.stdout + done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("source", ["wheel", "sdist on the newest Python", "git on the oldest Python"])
def test_an_installation_runs_here_and_over_ssh(source, request, stranger):
    if source == "wheel":
        user = stranger(pythons()[sys.version_info[1]])
        user.install(user.take(next(request.getfixturevalue("dist").glob("*.whl"))))
    elif source.startswith("sdist"):
        user = stranger(pythons()[max(pythons())])
        user.install(user.take(next(request.getfixturevalue("dist").glob("*.tar.gz"))))
    else:
        user = stranger(pythons()[min(pythons())])
        user.install(f"git+file://{user.take(request.getfixturevalue('clone'))}")

    assert user.run("id", "-u") != "0\n"
    assert user.run("socklab", "--version") == f"socklab {socklab.__version__}\n"
    printed = user.run("socklab", "run", "quickstart", *BRIEFLY)
    assert "p99" in printed
    assert (user.home / printed.rpartition("Plot: ")[2].strip()).read_bytes().startswith(b"\x89PNG")

    # Only now: the lab has no way to the package index.
    inventory = user.admit_to(request.getfixturevalue("ssh_lab"))
    placement = ("--hosts", inventory, "--sender", "a", "--receiver", "b")
    trials = json.loads(user.run("socklab", "run", "tcp-vs-udp", *placement, *BRIEFLY, "--json"))["trials"]
    assert [(t["sender_host"], t["receiver_host"], t["received"] > 0) for t in trials] == [
        ("a", "b", True)
    ] * 2
