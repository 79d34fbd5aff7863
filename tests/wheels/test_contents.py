"""What the two wheels hold."""

import re
import subprocess
import zipfile

import pytest

from lab.tools import CHECKOUT
from socklab.hosts.agent.launchers import build_id

pytestmark = pytest.mark.wheels

_X86_64, _ARM64 = b"\x3e\0", b"\xb7\0"
#: Where each program's header names its kind, and what it says there.
PROGRAMS = {
    "socklab/agents/linux-x86_64/socklab-agent": (18, _X86_64),
    "socklab/agents/linux-x86_64/socklab-agent-dynamic": (18, _X86_64),
    "socklab/agents/linux-x86_64/socklab-link": (18, _X86_64),
    "socklab/agents/linux-aarch64/socklab-agent": (18, _ARM64),
    "socklab/agents/linux-aarch64/socklab-agent-dynamic": (18, _ARM64),
    "socklab/agents/linux-aarch64/socklab-link": (18, _ARM64),
    "socklab/agents/windows-x86_64/socklab-agent.exe": (0, b"MZ"),
}


def files_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.endswith("/")}


def test_the_portable_wheel_is_under_10_mb(portable_wheel):
    assert portable_wheel.stat().st_size < 10_000_000


@pytest.mark.parametrize("wheel", ["portable_wheel", "linux_wheel"])
def test_a_wheel_has_static_programs_of_this_build_for_every_system(wheel, request):
    path = request.getfixturevalue(wheel)
    assert {name for name in files_in(path) if "/agents/" in name} == {*PROGRAMS, "socklab/agents/build-id"}
    with zipfile.ZipFile(path) as archive:
        assert archive.read("socklab/agents/build-id").decode().strip() == build_id()
        for name, (offset, kind) in PROGRAMS.items():
            program = archive.read(name)
            assert program[offset : offset + 2] == kind, name
            assert (b"/ld-linux" in program[:4096]) == name.endswith("-dynamic"), name
            assert b"libstdc++-6.dll" not in program and b"libstdc++.so" not in program, name
            assert name.endswith("link") or build_id().encode() in program, name
            assert archive.getinfo(name).external_attr >> 16 & 0o111, name


def test_the_wheels_differ_only_in_the_module(portable_wheel, linux_wheel):
    (module,) = files_in(portable_wheel) ^ files_in(linux_wheel)
    assert module.startswith("socklab/_native.") and module in files_in(linux_wheel)


def test_windows_and_macos_accept_every_name_in_the_repository_and_the_wheel(portable_wheel):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True).split("\0")[:-1]
    names = {*tracked, *files_in(portable_wheel)}
    refused = re.compile(r'[<>:"\\|?*\0-\x1f]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)([./]|$)', re.I)
    assert list(filter(refused.search, names)) == []
    assert len({name.lower() for name in names}) == len(names)
    assert [name for name in tracked if (CHECKOUT / name).is_symlink()] == []
