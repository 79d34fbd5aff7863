"""In these tests sshd is current, and has its penalties on."""

import os
import subprocess

import pytest

from lab.openssh import current_openssh


@pytest.fixture
def site(bare_lab, monkeypatch):
    monkeypatch.setenv("PATH", f"{current_openssh()}:{os.environ['PATH']}")
    return bare_lab


@pytest.fixture
def ssh_agent(site, monkeypatch):
    address = site.folder / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()  # It prints its address once it listens.
            monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
            yield agent
        finally:
            agent.kill()
