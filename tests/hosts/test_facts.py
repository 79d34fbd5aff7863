import json
import os
from pathlib import Path

import pytest

from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.facts import parse_facts

IDLE = "/sys/devices/system/cpu/cpu0/cpuidle/state"


def test_the_facts_of_this_machine_agree_with_the_kernel():
    with open_hosts(["local"]) as hosts:
        host = hosts["local"]
    facts = json.loads(json.dumps(host.facts, allow_nan=False))
    assert (facts["kernel"], facts["arch"], facts["nic"]) == (os.uname().release, os.uname().machine, "lo")
    assert facts["net.ipv4.tcp_rmem"].split() == Path("/proc/sys/net/ipv4/tcp_rmem").read_text().split()
    assert set(host.cpus) == os.sched_getaffinity(0)
    assert not [value for value in facts.values() if isinstance(value, dict | list)]
    assert (host.address(), host.address("ipv6")) == ("127.0.0.1", "::1")


def test_an_arm_server_with_idle_states():
    files = {
        "/etc/os-release": 'NAME="X"\nPRETTY_NAME="Rocky Linux 8.9"\n',
        "/proc/cpuinfo": "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n",
        "/proc/stat": "cpu  50 0 30 900 7 0 10 10 0 0\ncpu0 1 1 1 1 1 1 1 1\n",
        "/proc/sys/kernel/hostname": "007\n",
    }
    for number, (name, latency, disable) in enumerate([("WFI", 1, 0), ("C2", 90, 0), ("C6", 900, 1)]):
        state = {"name": name, "latency": latency, "disable": disable}
        files |= {f"{IDLE}{number}/{key}": f"{value}\n" for key, value in state.items()}
    nic = {"name": "eth1", "speed_mbps": 25000, "offloads": {"gro": False}}
    facts = parse_facts({}, {"files": files, "interface": nic})
    assert (
        facts
        | {
            "os": "Rocky Linux 8.9",
            "hostname": "007",
            "cpu_model": "Arm implementer 0x41 part 0xd0c",
            "steal_percent": 10.0,
            "idle_states": "WFI,C2",
            "idle_exit_latency_ns": 90_000,
            "link_speed_bps": 25_000_000_000,
            "offload_gro": False,
            "governor": None,
            "virtual": None,
        }
        == facts
    )


def test_data_addresses(lab):
    lab.configure("b", address=lab.b.address)
    with open_hosts(["a", "b", "local"], lab.inventory) as hosts:
        a, b, local = hosts.values()
        assert (a.address(), a.address("ipv6")) == (lab.a.address, lab.a.address6)
        assert (a.facts["nic"], a.facts["mtu"], a.facts["nic_driver"]) == ("data0", 1500, "veth")
        assert (local.address_towards(a), local.address_towards(a, "ipv6")) == (lab.address, lab.address6)
        assert local.address_towards(local) == "127.0.0.1"
        with pytest.raises(HostError, match="host b has no ipv6 data address"):
            b.address("ipv6")


def test_only_kernel_arguments_that_bear_on_speed_are_kept():
    line = "root=/dev/sda isolcpus=2-3 join_token=secret nosmt intel_idle.max_cstate=1 -- idle=init\n"
    facts = parse_facts({}, {"files": {"/proc/cmdline": line}})
    assert facts["kernel_arguments"] == "isolcpus=2-3 nosmt intel_idle.max_cstate=1"
