"""Hosts and bastions for the tests that count login attempts."""

import subprocess

import pytest

from lab.openssh import PASSWORD_HASH, current_openssh
from socklab.errors import HostError
from socklab.hosts import open_hosts

ONE_LOGIN = {"connection": 1, "accepted": 1}
PASSWORD_ONLY = {"PasswordAuthentication": "yes", "PubkeyAuthentication": "no"}
BEHIND = ["a", "b", "c", "d"]
ROUTES = {
    "ProxyJump": "ProxyJump lab-gate",
    "plain ProxyCommand": "ProxyCommand ssh -F {config} -q -W %h:%p lab-gate",
    "other ProxyCommand": "ProxyCommand env ssh -F {config} -W %h:%p lab-gate",
}


def add(site, name, sshd=None, **entry):
    options = {"LogLevel": "VERBOSE", "PermitRootLogin": "yes"} | (sshd or {})
    return site.add_host(name, openssh=current_openssh(), sshd=options, password=PASSWORD_HASH, **entry)


def prepend(site, text):
    site.ssh_config.write_text(f"{text}\nMatch all\n{site.ssh_config.read_text()}")


def behind_a_gate(site, sshd, route="ProxyJump"):
    """Four hosts, which are enough for a lockout. They differ in their port, and are one sshd."""
    gate = add(site, "gate", sshd)
    inner = add(site, "inner", {"Port": "22\n" + "\n".join(f"Port {2201 + i}" for i in range(len(BEHIND)))})
    prepend(site, f"Host lab-inner\n {ROUTES[route].format(config=site.ssh_config)}")
    for number, name in enumerate(BEHIND):
        site.configure(name, ssh=f"lab-inner:{2201 + number}")
    return gate, inner


def answer_with(site, monkeypatch, script):
    """Returns the file that gets a line for each question."""
    program, questions = site.folder / "dialog", site.folder / "questions"
    program.write_text(f'#!/bin/sh\necho "$1" >>{questions}\n{script}\n')
    program.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(program))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    return questions


def plain_ssh(site, *words):
    argv = ["ssh", "-F", site.ssh_config, *words, "true"]
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, start_new_session=True
    ).returncode


def failure_of(site, names):
    with pytest.raises(HostError) as caught, open_hosts(names, site.inventory):
        pass
    assert len(str(caught.value).splitlines()) == len(names)
    return str(caught.value)
