"""The lab as pytest fixtures; tests/conftest.py offers them to every test."""

import pytest

from lab.containers import Containers
from lab.loopback import LoopbackLab
from lab.network import Lab, why_no_namespaces
from lab.rack import Rack


@pytest.fixture
def bare_lab(monkeypatch):
    if reason := why_no_namespaces():
        pytest.skip(f"needs {reason}")
    _forget_the_user(monkeypatch)
    with Lab() as made:
        yield made


@pytest.fixture
def lab(bare_lab):
    bare_lab.add_host("a")
    bare_lab.add_host("b")
    return bare_lab


@pytest.fixture
def rack(monkeypatch):
    if reason := why_no_namespaces():
        pytest.skip(f"needs {reason}")
    _forget_the_user(monkeypatch)
    with Rack() as made:
        yield made


@pytest.fixture
def containers(bare_lab):
    with Containers(bare_lab) as made:
        yield made


@pytest.fixture
def ssh_lab(request, monkeypatch):
    if not why_no_namespaces():
        yield request.getfixturevalue("lab")
        return
    _forget_the_user(monkeypatch)
    with LoopbackLab() as made:
        made.add_host("a")
        made.add_host("b")
        yield made


def _forget_the_user(monkeypatch):
    """No test may offer the keys of whoever runs it, or open their password dialog."""
    for name in ("SSH_AUTH_SOCK", "SSH_ASKPASS", "SSH_ASKPASS_REQUIRE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("socklab.hosts.access.ssh.prompts.terminal", lambda: None)
