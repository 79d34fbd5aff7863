"""Measurements on one machine never overlap, and nobody waits for ever."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import wait_until
from socklab.errors import HostError
from socklab.hosts import lock, lock_hosts, open_hosts
from socklab.scenario.inventory import HostEntry, Inventory


class Busy(Exception):
    pass


def holder_of(hosts):
    def give_up(name, holder):
        raise Busy(name, holder)

    try:
        with lock_hosts(hosts, "asking", give_up):
            return None
    except Busy as busy:
        return busy.args


def wait_until_free(hosts):
    """A lock ends with its agent, which may take a moment. This gives up before a lease would end it."""
    wait_until(lambda: holder_of(hosts) is None, 20)


@pytest.fixture
def machines(bare_lab, monkeypatch):
    """Two hosts with a lock file each. Like containers, they share a kernel."""
    monkeypatch.setenv("SOCKLAB_LOCK", "/run/socklab.lock")
    bare_lab.add_host("a")
    bare_lab.add_host("b")
    return bare_lab


def test_a_waiter_is_told_the_holder_and_goes_on_when_that_is_killed():
    script = (
        "from socklab.hosts import *\n"
        "with open_hosts(['local']) as h, lock_hosts(h, 'scenario night'): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        told = []

        def on_wait(name, holder):
            told.append((name, holder))
            first.kill()

        with open_hosts(["local"]) as hosts, lock_hosts(hosts, "second", on_wait):
            ((name, holder),) = told
    assert name == "local"
    assert holder.startswith("scenario night (")
    assert holder.endswith(f"pid {first.pid})")


def wait_in_line(pool, hosts, name, served):
    """Returns once the run has been told to wait."""
    waiting = threading.Event()

    def work():
        with lock_hosts(hosts, name, lambda *_: waiting.set()):
            served.append(name)

    outcome = pool.submit(work)
    assert waiting.wait(60)
    return outcome


def test_waiters_are_served_in_order_and_a_dead_one_is_passed_over():
    script = (
        "from socklab.hosts import *\n"
        "with open_hosts(['local']) as h, lock_hosts(h, 'dies', lambda *_: print(flush=True)): pass"
    )
    served = []
    with contextlib.ExitStack() as stack:
        first, *others = (stack.enter_context(open_hosts(["local"])) for _ in range(6))
        pool = stack.enter_context(ThreadPoolExecutor(5))
        with (
            lock_hosts(first, "first"),
            subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as doomed,
        ):
            doomed.stdout.readline()
            outcomes = [wait_in_line(pool, hosts, str(n), served) for n, hosts in enumerate(others)]
            doomed.kill()
        with lock_hosts(first, "again"):
            served.append("again")
        for outcome in outcomes:
            outcome.result(60)
    assert served == [*"01234", "again"]


def test_a_run_on_two_hosts_is_not_starved_by_runs_on_each(machines):
    served, needs_a = [], threading.Event()

    def on_both():
        with lock_hosts(both, "both", lambda name, _: (needs_a if name == "a" else needs_b).set()):
            served.append("both")

    needs_b = threading.Event()
    with (
        open_hosts("ab", machines.inventory) as both,
        open_hosts("a", machines.inventory) as only_a,
        open_hosts("b", machines.inventory) as only_b,
        ThreadPoolExecutor() as pool,
        contextlib.ExitStack() as on_b,
    ):
        on_b.enter_context(lock_hosts(only_b, "b"))
        outcome = pool.submit(on_both)
        assert needs_b.wait(60)
        with lock_hosts(only_a, "a"):
            on_b.close()
            assert needs_a.wait(60)
            later = wait_in_line(pool, only_b, "later", served)  # b is free, and kept for the older run
        outcome.result(60)
        later.result(60)
    assert served == ["both", "later"]


def test_one_run_whose_hosts_are_one_machine_does_not_wait_for_itself():
    inventory = Inventory(hosts={name: HostEntry(ssh="local") for name in "xy"})
    with open_hosts(["x", "y", "local"], inventory) as hosts, open_hosts(["local"]) as others:
        with lock_hosts(hosts, "mine", lambda *_: pytest.fail("it waited")):
            assert all(host.alive() for host in hosts.values())
            assert holder_of(others)[1].startswith("mine")
        wait_until_free(others)


def test_a_lock_that_cannot_be_opened_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("SOCKLAB_LOCK", str(tmp_path / "absent" / "lock"))
    with open_hosts(["local"]) as hosts, pytest.raises(HostError, match=r"No such file.*set SOCKLAB_LOCK"):
        holder_of(hosts)


def test_two_machines_with_one_lock_file(bare_lab):
    for name in "ab":
        bare_lab.add_host(name, own_kernel_id=True)
    with open_hosts("ab", bare_lab.inventory) as hosts, lock_hosts(hosts, "run"):
        assert hosts["a"].kernel_id != hosts["b"].kernel_id
        assert all(host.alive() for host in hosts.values())


def test_two_hosts_with_one_lock_file_on_a_full_disk(bare_lab, monkeypatch):
    monkeypatch.setenv("SOCKLAB_LOCK", "/run/lock/socklab.lock")
    fill = "mount -n -t tmpfs -o size=4k none /run/lock; head -c 4096 /dev/zero >/run/lock/filler"
    bare_lab.add_host("a", setup=fill)
    bare_lab.configure("twin", ssh="lab-a")
    with open_hosts(["a", "twin"], bare_lab.inventory) as hosts:
        with pytest.raises(HostError, match=r"the disk of host a that holds /run/lock/socklab\.lock is full"):
            holder_of(hosts)
        wait_until_free([hosts["a"]])


def test_runs_that_want_the_same_hosts_in_opposite_order_take_turns(machines):
    # Locks are tried in the order of the names, so these two runs begin at opposite ends.
    machines.configure("y", ssh="lab-b")
    machines.configure("z", ssh="lab-a")
    inside, seen, start = [], [], threading.Barrier(2)

    def work(names):
        with open_hosts(names, machines.inventory) as hosts:
            for _ in range(3):
                start.wait(60)
                with lock_hosts(hosts, names):
                    inside.append(names)
                    time.sleep(0.05)
                    seen.append(len(inside))
                    inside.remove(names)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, ["ab", "yz"]))
    assert seen == [1] * 6


def test_a_waiter_holds_nothing_and_outlasts_a_dropped_connection(machines):
    with (
        open_hosts("ab", machines.inventory) as both,
        open_hosts("a", machines.inventory) as only_a,
        open_hosts("b", machines.inventory) as only_b,
        ThreadPoolExecutor() as pool,
    ):
        waiting = threading.Event()

        def wait_for_both():
            with lock_hosts(both, "both", lambda *_: waiting.set()):
                return both["b"].alive()

        with lock_hosts(only_b, "first"):
            outcome = pool.submit(wait_for_both)
            assert waiting.wait(60)
            wait_until_free(only_a)
            both["b"].access.connection.close()
        assert outcome.result(60)


def test_a_lease_is_renewed_and_expires_behind_a_cut_link(bare_lab, monkeypatch):
    a = bare_lab.add_host("a")
    monkeypatch.setattr(lock, "LEASE_S", 4)
    monkeypatch.setattr(lock, "_RENEWALS_PER_LEASE", 40)  # so that nearly all of it is left at any moment
    with (
        open_hosts("a", bare_lab.inventory) as hosts,
        open_hosts(["local"]) as others,
        lock_hosts(hosts, "far"),
    ):
        time.sleep(4.2)
        assert holder_of(others)[1].startswith("far")
        a.cut("mgmt")
        wait_until(lambda: not a.agents("lock"))
        wait_until_free(others)
        a.heal("mgmt")


def test_nothing_is_measured_once_the_lock_is_lost(bare_lab):
    a = bare_lab.add_host("a")
    with open_hosts("a", bare_lab.inventory) as hosts, lock_hosts(hosts, "run"):
        host, inbox = hosts["a"], queue.SimpleQueue()
        os.kill(*a.agents("lock"), 9)
        wait_until(lambda: not host.alive())
        host.start_agent("sender", inbox)
        _, refusal = inbox.get(timeout=60)
        assert isinstance(refusal, HostError)
        assert "the lock on the host was lost" in str(refusal)
        host.reconnect()
        assert host.alive()
        assert len(a.agents("lock")) == 1


def test_two_hosts_that_take_a_lock_over_at_once_both_hold_it(monkeypatch):
    """The second reads the file just before the first has written the run's mark into it."""
    file, ask, answered = Path(os.environ["SOCKLAB_LOCK"]), lock._LockAgent.ask, threading.Event()
    inventory = Inventory(hosts={name: {"ssh": "local"} for name in "abc"})
    with open_hosts("abc", inventory) as hosts, lock_hosts(hosts, "run"), ThreadPoolExecutor(1) as threads:
        holder, first, second = hosts.values()
        asked = []

        def ask_with_a_late_mark(locker, *arguments):
            other = ask(locker, *arguments)
            if locker.agent.host_name == second.name:
                answered.set()
            elif not asked:
                mark = file.read_bytes()
                file.write_bytes(b"")
                asked.append(threads.submit(second.locks.held, second))
                assert answered.wait(60)
                file.write_bytes(mark)
            return other

        holder_agent = holder.locks._lockers[holder].agent
        holder_agent.end_input()
        assert holder_agent.wait(60)
        monkeypatch.setattr(lock._LockAgent, "ask", ask_with_a_late_mark)
        assert first.locks.held(first)
        assert asked[0].result()
