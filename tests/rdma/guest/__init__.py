"""A guest with Soft-RoCE and SMC-R, for a machine whose kernel has neither.

The guest is Debian's kernel under qemu's software emulation, without a network card. It sees this machine's
files read-only, at the same paths. Only agents run in it: the tests and the controller stay outside, where
Python is fast, and each host of the inventory has a `prefix` that carries its commands in.

    controller ── channel.py ── Relay ── a virtio port ── inside.py ── agent

Hosts `a` and `b` have the rxe devices on the two ends of one veth pair. They share a network namespace, as
rxe needs, and routing rules force their traffic across the pair.
"""

import platform

import pytest

GUEST_MARKS = [
    pytest.mark.timeout(1500),
    pytest.mark.skipif(
        platform.machine() != "x86_64", reason="the guest is x86-64, and runs this machine's programs"
    ),
]
"""For every test that boots it."""
