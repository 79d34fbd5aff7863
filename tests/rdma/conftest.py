import functools
import secrets
import subprocess
from pathlib import Path

import pytest

from lab import tool
from rdma.guest import devices


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    """The guest for host settings. The tests of RDMA boot their own."""
    with devices.booted(tmp_path_factory.mktemp("guest")) as hosts:
        yield hosts


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Builds one of libraries/*.c, and returns its path."""

    @functools.cache
    def build(name):
        built = tmp_path_factory.mktemp("library") / f"lib{name}.so"
        source = Path(__file__).with_name("libraries") / f"{name}.c"
        rendezvous = f'-DRENDEZVOUS="socklab-{secrets.token_hex(8)}"'
        subprocess.run([tool("gcc"), "-shared", "-fPIC", rendezvous, "-o", built, source], check=True)
        return str(built)

    return build
