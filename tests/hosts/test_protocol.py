"""One protocol suite, over every way to start the agent."""

import contextlib
import os
import queue
import signal
import struct

import pytest

from lab import wait_until
from lab.sshd import agent_pids
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.agent.channel import next_frame
from socklab.hosts.facts.host_facts import facts_request
from socklab.scenario.inventory import HostEntry, Inventory


@pytest.fixture(params=["module", "standalone"])
def launcher(request):
    return request.param


@pytest.fixture(params=["local", "paramiko", "system"])
def host(request, launcher):
    inventory = Inventory(hosts={"a": HostEntry(ssh="local", launcher=launcher)})
    if request.param != "local":
        lab = request.getfixturevalue("ssh_lab")
        lab.configure("a", launcher=launcher, client=request.param)
        inventory = lab.inventory
    with open_hosts(["a"], inventory) as hosts:
        yield hosts["a"]


@contextlib.contextmanager
def greeted(host, role="receiver", env=None):
    inbox = queue.SimpleQueue()
    with contextlib.closing(host.start_agent(role, inbox, env)) as agent:
        hello = next_frame(inbox, agent, "hello").head
        yield agent, lambda *types: next_frame(inbox, agent, *types).head, hello


def speaks_first_and_answers_in_order(host):
    with greeted(host) as (agent, expect, hello):
        assert (hello["launcher"], hello["protocol"]) == (host.launcher, 1)
        agent.send(facts_request(None) | {"padding": "µ" * 100_000})
        agent.send({"type": "lock", "holder": "me", "path": os.environ["SOCKLAB_LOCK"]})
        assert expect("facts")["kernel_id"] == host.kernel_id
        expect("locked")
        agent.end_input()
        with pytest.raises(HostError, match="receiver on a: the agent exited with status 0"):
            expect("nothing")
        with pytest.raises(HostError):
            agent.send({"type": "facts"})


def refuses_what_it_does_not_know(host):
    with greeted(host) as (agent, expect, _):
        agent.send({"type": "dance"})
        assert "dance" in str(expect("error"))
        with pytest.raises(HostError, match="exited with status 1"):
            expect("nothing")


def refuses_an_oversize_frame_unread(host):
    with greeted(host) as (agent, expect, _):
        agent._outbox.put(struct.pack("<II", 2**32 - 1, 0) + b"{}")
        assert "limit" in str(expect("error"))


def ends_with_its_lease(host):
    with greeted(host) as (agent, expect, _):
        agent.send({"type": "renew", "lease_ns": 1_000_000})
        with pytest.raises(HostError, match=r"hard deadline|killed|status 255"):
            expect("nothing")


def gets_its_environment_and_is_killed_when_stopped(host):
    value = f"it's $(id) \\ ! {os.getpid()}"
    with greeted(host, env={"SOCKLAB_TEST": value}):

        def marked(pid):
            with open(f"/proc/{pid}/environ", "rb") as file:  # noqa: PTH123
                return f"SOCKLAB_TEST={value}\0".encode() in file.read()

        (pid,) = agent_pids(marked)
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not agent_pids(marked))


def test_the_protocol(host, launcher):
    """One test runs them all, as a connection costs more than any of them."""
    assert host.launcher == host.facts["launcher"] == launcher
    speaks_first_and_answers_in_order(host)
    refuses_what_it_does_not_know(host)
    refuses_an_oversize_frame_unread(host)
    ends_with_its_lease(host)
    gets_its_environment_and_is_killed_when_stopped(host)
    assert host.alive()
