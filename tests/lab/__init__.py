"""The test lab: a controller and hosts in network namespaces, each host with a real sshd.

    def test_loss(lab):
        dropped = lab.drop(lab.a, lab.b, "udp", every=10)
        run = socklab.run(scenario, **lab.placement)        # sender a, receiver b, results in the lab
        assert run.trials.lost.sum() == dropped.packets

The test's thread is the controller: it sits in the controller's namespace, with every thread and process
that it starts, so `socklab.run(...)` and `subprocess.run([*SOCKLAB, "run", ..., *lab.options])` just work.

    controller ── management bridge 10.78.0.0/24, fd78::/64 ── mgmt0 of each host (sshd)
    10.7x.0.254 ─ data bridge       10.77.0.0/24, fd77::/64 ── data0 of each host (a is .1, b is .2)

Fixtures, each fresh for its test:
    lab        hosts `lab.a` and `lab.b`. Skips where namespaces cannot be made.
    bare_lab   the same without hosts, for `add_host` with options.
    rack       the same for many hosts, with `add_hosts` and faults on the switch. See `lab.rack`.
    ssh_lab    `lab`, or without root two sshd on loopback. For tests that need SSH and no network faults.

Lab:      inventory, placement, options, out, add_host, configure, drop, duplicate, mark, count, when
LabHost:  address, address6, home, shape, delay, undelay, cut, heal, drop_connections, agents,
          packets_received, run, popen

`lab.a.delay(Way(delay_ms=100, mbit_per_s=10))` gives a path with a round trip of 200 ms.
`wiring` adds a second link, a router or NAT between a and b.

Hosts share the machine's files, clock and CPUs, but each has its own home and cannot see the checkout.
The namespaces have no names and end with a pipe to the test process, so labs cannot collide or linger.
`tool` finds or fetches a program that a test needs.

`trials` has fixtures that run one trial, `taps` acts at an exact step of a trial, and `relays` plants a fault
on its data path.

Tests run side by side, on a machine that may be busy. A test may therefore assert counts, lower bounds on
time, and agreement with another record of the same trial. Any process may stand still for two seconds, and
stolen time may count as its CPU time, so a timeout that must not expire leaves more than that to spare, and
a short trial ends by `count`. Checks of speed or accuracy go behind the `idle` fixture or marker,
or into tests/bench.
"""

import sys

from lab.delay import Way
from lab.network import Lab, LabHost
from lab.tools import missing, tool, unpack
from lab.waiting import wait_until

SOCKLAB = (sys.executable, "-m", "socklab")

__all__ = ["SOCKLAB", "Lab", "LabHost", "Way", "missing", "tool", "unpack", "wait_until"]
